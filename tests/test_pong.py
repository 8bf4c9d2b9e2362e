import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL, Watch
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env

from sb3_pool_explore import DoubleDQN, PoolDQN, make_atari_vec_env
from sb3_pool_explore.envs import DistancePhaseCallback, DistanceReward, PongDistanceReward, VecPongDistanceReward
from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.pong import positions
from sb3_pool_explore.envs.pong.rewards import BONUS_KEY, arrival_height
from sb3_pool_explore.errors import InputError

PONG = "PongNoFrameskip-v4"
IDLE = SMALL | {"learning_starts": 10**6}


def centre_of(frame, colour):
    rows, columns = np.nonzero((frame[34:194] == colour).all(axis=2))
    return np.array([columns.mean(), rows.mean() + 34]) if len(rows) else None


def held_actions(count):
    return np.random.default_rng(0).choice([0, 2, 3], count).repeat(12)[:count]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("euclidean", np.linalg.norm), ("manhattan", sum), ("chessboard", max), ("city_block", min)],
)
def test_distance_matches_the_rendered_frame(metric, expected):
    env = PongDistanceReward(gym.make(PONG), metric)
    assert np.isnan(env.reset(seed=0)[1]["distance"])
    errors, serves = [], 0
    for step, action in enumerate(held_actions(1200)):
        frame, reward, *_, info = env.step(action)
        ball, paddle = centre_of(frame, (236, 236, 236)), centre_of(frame, (92, 186, 92))
        if np.isnan(info["distance"]):
            serves += 1
            assert ball is None and np.isfinite(reward)
        elif step > 60 and ball is not None:
            errors.append(abs(info["distance"] - expected(abs(ball - paddle))))
    assert serves > 100 and len(errors) > 400
    assert np.median(errors) <= 1 and max(errors) <= 3


def test_pixels_agree_with_ram():
    env = AtariWrapper(gym.make(PONG))
    env.reset(seed=0)
    frames, truth = [], []
    for action in held_actions(600):
        frames.append(env.step(action)[0][..., 0])
        truth.append(positions.from_ram(env.unwrapped.ale.getRAM())[0])
    seen, truth = positions.from_frames(np.array(frames))[20:], np.array(truth)[20:]
    in_play = (truth[:, 0] > 25) & (truth[:, 0] < 135)
    assert np.isnan(seen[np.isnan(truth[:, 0]), 0]).all()
    assert np.isnan(seen[in_play]).mean() < 0.02
    # A frame is the brighter of the last two screens, so it lags by half a screen's movement.
    errors = abs(seen - truth)[in_play]
    assert (np.nanmedian(errors, axis=0) < 1.5).all() and (np.nanpercentile(errors, 99, axis=0) < [2, 3, 7]).all()


def test_arrival_follows_the_bounce():
    before, now = (
        np.array([[97.5, 60, 0], [97.5, 44, 0], [105.5, 60, 0]]),
        np.array([[101.5, 62, 0], [101.5, 40, 0], [101.5, 60, 0]]),
    )
    np.testing.assert_allclose(arrival_height(before, now), [82, 68, np.nan])


@given(st.integers(0, 10**6), st.sampled_from(["manhattan", "arrival", "city_block"]), st.sampled_from([0.9, 0.99]))
def test_potential_adds_nothing_to_any_games_discounted_return(seed, metric, gamma):
    """So every policy keeps its return, and the best stays the best."""
    generator, shaping = np.random.default_rng(seed), DistanceReward(metric, "potential", gamma=gamma)
    shaping.reset(1)
    for length in (30, 20):
        path = generator.uniform(34, 140, (length, 1, 3))
        path[generator.random(length) < 0.2, :, :2] = np.nan
        ends = (np.arange(length) == length - 1)[:, None]
        bonuses = np.ravel([shaping(now, np.zeros(1), end, end)[1] for now, end in zip(path, ends, strict=True)])
        assert abs(bonuses).max() > 0
        assert bonuses @ gamma ** np.arange(length) == pytest.approx(0, abs=1e-9)


def two_phase_env(native, n_envs):
    shaping = {PongDistanceReward: {"metric": "manhattan", "form": "two_phase", "switch_step": 400}}
    return make_env(
        PONG, {"env_wrapper": [AtariWrapper, shaping], "n_envs": n_envs, "native_env": native, "frame_stack": 4}
    )


def is_shaped(rewards):
    return (np.abs(rewards - np.round(rewards)) > 1e-5).any()


@pytest.mark.parametrize("native", [True, False])
def test_the_switch_comes_at_the_runs_step_across_a_resume_and_clears_replay(native):
    model = DoubleDQN("CnnPolicy", two_phase_env(native, 2), **IDLE).learn(240)
    assert is_shaped(model.replay_buffer.rewards)
    model.save("model")
    model.save_replay_buffer("replay")
    model = DoubleDQN.load("model", two_phase_env(native, 2))
    model.load_replay_buffer("replay")
    watch = Watch(lambda callback: is_shaped(callback.locals["rewards"]))
    model.learn(400, watch, reset_num_timesteps=False)
    assert all(watch.seen[78:80]) and not any(watch.seen[80:])
    assert not is_shaped(model.replay_buffer.rewards)
    assert model.replay_buffer.rewards[:100].min() == pytest.approx(-1)  # points lost in the first phase


def test_taking_the_wrapper_off_ends_the_first_phase_too():
    model = DoubleDQN("CnnPolicy", two_phase_env(True, 2), gamma=0.9, **IDLE).learn(200)
    assert model.env.distance_reward.gamma == 0.9
    model.set_env(make_atari_vec_env("Pong", 2))
    assert not is_shaped(model.learn(8).replay_buffer.rewards)


def test_plain_dqn_takes_the_callback():
    model = DQN("CnnPolicy", two_phase_env(True, 2), **IDLE).learn(420, DistancePhaseCallback())
    assert not is_shaped(model.replay_buffer.rewards)


@pytest.mark.parametrize("native", [True, False])
def test_scores_and_the_bandit_stay_the_games_own(native):
    limit = {"max_num_frames_per_episode": 800}
    if native:
        env = VecPongDistanceReward(make_atari_vec_env("Pong", **limit))
    else:
        env = PongDistanceReward(AtariWrapper(gym.make(PONG, **limit)))
    watch = Watch(lambda callback: callback.locals["infos"][0])
    model = PoolDQN("CnnPolicy", env, source_models="held", strategy="thesis", **IDLE).learn(220, watch)
    (score,) = [info["episode"]["r"] for info in watch.seen if "episode" in info]
    assert is_shaped(model.replay_buffer.rewards) and abs(sum(info[BONUS_KEY] for info in watch.seen)) > 0.01
    assert score < 0 and score == round(score) == pytest.approx(model.pool_summary()[0].mean_return, abs=1e-4)


def test_a_wrapper_order_that_would_clip_the_reward_is_refused():
    with pytest.raises(InputError, match="other order"):
        DoubleDQN("CnnPolicy", AtariWrapper(PongDistanceReward(gym.make(PONG))), **IDLE).learn(100)


def test_other_games_and_metrics_fail_clearly():
    with pytest.raises(InputError, match=r"only on Pong.*breakout"):
        PongDistanceReward(gym.make("BreakoutNoFrameskip-v4"))
    with pytest.raises(InputError, match=r"only on Pong.*breakout"):
        VecPongDistanceReward(make_atari_env("BreakoutNoFrameskip-v4"))
    with pytest.raises(InputError, match="Did you mean 'manhattan'"):
        PongDistanceReward(gym.make(PONG), "manhatan")
