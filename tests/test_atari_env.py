import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecTransposeImage

from sb3_pool_explore import DoubleDQN, make_atari_vec_env
from sb3_pool_explore.envs import ActionRemap
from sb3_pool_explore.envs.games import game_actions, game_names
from sb3_pool_explore.envs.inspection import action_meanings, stack_depth
from sb3_pool_explore.envs.joystick import FULL_JOYSTICK, action_vector, nearest_actions
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.sources.meanings import GAME_BY_ACTION_COUNT


def assert_same_pixels(ours, theirs):
    """ALE pools and greys in the other order, which matters only where two colours meet."""
    gap = np.abs(ours.astype(int) - theirs)
    assert gap.max() <= 40
    assert (gap > 1).mean() < 0.01


@pytest.mark.parametrize(
    ("game", "frames", "steps"), [("Breakout", 108_000, 300), ("Pong", 402, 150), ("AirRaid", 108_000, 500)]
)
def test_native_env_equals_sb3_pipeline(game, frames, steps):
    env_id, limit = f"{game}NoFrameskip-v4", {"max_num_frames_per_episode": frames}
    ours = make_atari_vec_env(env_id, 2, seed=0, noop_max=0, **limit)
    theirs = make_atari_env(env_id, 2, seed=0, wrapper_kwargs={"noop_max": 0}, env_kwargs=limit)
    theirs = VecTransposeImage(VecFrameStack(theirs, 4))
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_same_pixels(ours.reset(), theirs.reset())
    events = set()
    for actions in np.random.default_rng(0).integers(ours.action_space.n, size=(steps, 2)):
        (seen, rewards, dones, infos), expected = ours.step(actions), theirs.step(actions)
        assert_same_pixels(seen, expected[0])
        assert (rewards.tolist(), dones.tolist()) == (expected[1].tolist(), expected[2].tolist())
        for info, wanted in zip(infos, expected[3], strict=True):
            for key in ("lives", "TimeLimit.truncated"):
                assert info[key] == wanted[key]
            if "terminal_observation" in wanted:
                compared = slice(3 if "episode" in info else 4)  # a game that ends in mid-step leaves a stale frame
                assert_same_pixels(info["terminal_observation"][compared], wanted["terminal_observation"][compared])
                events.add("time" if info["TimeLimit.truncated"] else "game" if "episode" in info else "life")
            assert [info.get("episode", {}).get(key) for key in "rl"] == [
                wanted.get("episode", {}).get(key) for key in "rl"
            ]
    assert events >= {"Breakout": {"life", "game"}, "Pong": {"time"}, "AirRaid": set()}[game]


def test_one_seed_gives_one_game_even_past_32_bits():
    def play(seed):
        env = make_atari_vec_env("ALE/Breakout-v5", 2, seed)
        env.reset()
        return np.array([env.step(np.array([step % 4] * 2))[0] for step in range(30)])

    first = play(np.int64(2**32 - 5))
    assert np.array_equal(first, play(2**32 - 5))
    assert not np.array_equal(first, play(3))


def test_an_interrupted_step_does_not_leave_the_env_behind():
    clean, interrupted = (make_atari_vec_env("Breakout") for _ in range(2))
    interrupted.reset()
    interrupted.step_async(np.array([2]))
    for env in (clean, interrupted):
        env.seed(0)
        env.reset()
    assert np.array_equal(clean.step(np.array([3]))[0], interrupted.step(np.array([3]))[0])


def test_a_step_in_the_background_equals_a_plain_one():
    plain, halved = (make_atari_vec_env("Breakout", 3, 0) for _ in range(2))
    assert np.array_equal(plain.reset(), halved.reset())
    lives_lost = 0
    for actions in np.random.default_rng(0).integers(4, size=(80, 3)):
        halved.step_async(actions)
        expected, found = plain.step(actions), halved.step_wait()
        assert all(map(np.array_equal, expected[:3], found[:3]))
        lives_lost += found[2].sum()
    assert lives_lost


def test_monitor_log_and_eval_callback_see_whole_games(tmp_path):
    env = make_atari_vec_env("Breakout", 1, 0, monitor_dir=tmp_path / "log")
    evaluation = EvalCallback(
        make_atari_vec_env("Breakout", 1, 1), n_eval_episodes=1, eval_freq=300, deterministic=False, log_path="."
    )
    DoubleDQN("CnnPolicy", env, exploration_final_eps=1, **SMALL | {"learning_starts": 1000}).learn(300, evaluation)
    assert load_results(str(tmp_path / "log"))["l"].min() > 400  # frames; a life takes about 100
    assert evaluation.evaluations_length[0][0] > 400


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("DemonAtack", "Did you mean 'DemonAttack'"),
        ("Pong-v4", "PongNoFrameskip-v4"),
        ("PongNoFrameskip-v5", "Did you"),
    ],
)
def test_bad_ids_get_a_suggestion(env_id, message):
    with pytest.raises(InputError, match=message):
        make_atari_vec_env(env_id)


def test_skipping_frames_twice_is_refused():
    with pytest.raises(InputError, match="skipped twice"):
        DoubleDQN("CnnPolicy", make_atari_env("ALE/Pong-v5"))


def test_env_questions_reach_subprocesses():
    env = VecFrameStack(
        make_atari_env(
            "ale_py:BreakoutNoFrameskip-v4", vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
        ),
        3,
    )
    assert (action_meanings(env), stack_depth(env)) == (("NOOP", "FIRE", "RIGHT", "LEFT"), 3)
    env.close()


@pytest.mark.parametrize(
    ("wanted", "offered", "expected"),
    [
        ("UPRIGHTFIRE", "NOOP FIRE RIGHT LEFT RIGHTFIRE LEFTFIRE", "RIGHTFIRE"),
        ("UP", "NOOP FIRE RIGHT LEFT", "NOOP"),
        ("RIGHTFIRE", "NOOP RIGHT FIRE LEFT", "FIRE"),
        ("UPRIGHT", "NOOP UP RIGHT", "RIGHT"),
        ("NOOP", "LEFT RIGHT", "LEFT"),
    ],
)
def test_nearest_action_and_its_tie_rule(wanted, offered, expected):
    assert offered.split()[nearest_actions([wanted], offered.split())[0]] == expected


@given(st.lists(st.sampled_from(FULL_JOYSTICK), min_size=1, unique=True))
def test_no_action_is_nearer_than_the_mapped_one(target):
    vectors = np.array([action_vector(action) for action in target])
    for wanted, chosen in zip(FULL_JOYSTICK, nearest_actions(FULL_JOYSTICK, target), strict=True):
        distances = np.linalg.norm(vectors - action_vector(wanted), axis=1)
        assert distances[chosen] == distances.min()


def test_action_remap_offers_another_joystick():
    env = ActionRemap(gym.make("BreakoutNoFrameskip-v4"), "Alien")
    assert env.get_action_meanings() == list(FULL_JOYSTICK)
    assert env.action(FULL_JOYSTICK.index("DOWNLEFT")) == 3
    with pytest.raises(InputError, match="needs an Atari env"):
        ActionRemap(gym.make("CartPole-v1"), "Pong")


def test_unambiguous_action_counts_match_ale():
    joysticks = {game_actions(rom) for rom in game_names()}
    unique = {len(one): one for one in joysticks if sum(len(other) == len(one) for other in joysticks) == 1}
    assert unique == {count: game_actions(rom) for count, rom in GAME_BY_ACTION_COUNT.items()}
