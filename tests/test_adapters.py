"""An old model plays an env whose observations or actions differ from its own."""

import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from helpers import SMALL, Echo, Steered, Watch, assert_plays_alike, echoes, images, lively, rewrite
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import QRDQN, TQC
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.atari_wrappers import WarpFrame
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, load_source, preset
from sb3_pool_explore.envs import DiscreteActions
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.runs.spec import RunSpec, resolved

VECTOR = spaces.Box(-1, 1, (4,))
BATCH = np.random.default_rng(0).uniform(-1, 1, (60, 6)).astype(np.float32)


def wide(size=6, n_actions=6):
    return Echo(space=spaces.Box(-1, 1, (size,)), n_actions=n_actions)


def greedy(model, batch):
    return model.predict(batch, deterministic=True)[0].tolist()


def screens(stack, *wrappers):
    """Echo's colour pictures, channels-last."""

    def make():
        env = Echo(space=spaces.Box(0, 255, (50, 60, 3), np.uint8), n_actions=6)
        for wrapper in wrappers:
            env = wrapper(env)
        return env

    return VecFrameStack(make_vec_env(make, 2), stack)


def resized(env):
    return gym.wrappers.ResizeObservation(env, (36, 40))


def greyed(env):
    return WarpFrame(env, 40, 36)


def grey_in_colour(env):
    return TransformObservation(env, lambda frame: frame.repeat(3, 2), spaces.Box(0, 255, (36, 40, 3), np.uint8))


@pytest.mark.parametrize(("own_stack", "env_stack"), [(4, 4), (4, 1), (2, 3), (3, 1)])
@pytest.mark.parametrize(
    ("own", "offered"),
    [([greyed], []), ([resized], []), ([greyed, grey_in_colour], [greyed])],
    ids=["grey", "size", "rgb"],
)
def test_pictures_come_in_the_sources_size_colours_and_depth(own, offered, own_stack, env_stack):
    model = lively(DoubleDQN, screens(own_stack, *own), "CnnPolicy")
    model.save("model")
    source = load_source("model", screens(env_stack, *offered))
    assert_plays_alike(source, model, screens(env_stack, *offered), screens(own_stack, *own))


def test_three_channels_of_unknown_meaning_are_not_guessed_at():
    lively(DQN, echoes(images(3)), "CnnPolicy").save("model")
    with pytest.raises(InputError, match="'frame_stack': 1"):
        load_source("model", screens(4, greyed))
    assert load_source("model", screens(4, greyed), frame_stack=3).view.changes_values


@pytest.fixture(scope="module")
def old_model():
    model = lively(DQN, echoes(), policy_kwargs={"net_arch": [9, 7], "activation_fn": nn.Tanh})
    model.q_net.q_net[0].weight.data += th.randn(9, 4)  # or four equal features would tie all actions
    return model


@given(st.lists(st.none() | st.integers(0, 5), min_size=4, max_size=4))
def test_features_follow_their_indices_as_a_source_and_as_a_start(old_model, indices):
    seen = np.stack([np.zeros(len(BATCH)) if index is None else BATCH[:, index] for index in indices], axis=1)
    assert greedy(load_source(old_model, wide(), observation=indices), BATCH) == greedy(old_model, seen)
    learner = DoubleDQN("MlpPolicy", wide(), init_from={"source": old_model, "observation": indices}, **SMALL)
    th.testing.assert_close(learner.q_net(th.as_tensor(BATCH)), old_model.q_net(th.as_tensor(seen)))


def test_a_dropped_feature_is_given_its_mean():
    model = lively(PPO, VecNormalize(echoes()))
    normalizer = model.get_vec_normalize_env()
    normalizer.obs_rms.mean[:] = [0, 0, 0, 7]
    expected = greedy(model, np.c_[BATCH[:, :3], np.zeros(len(BATCH))])
    assert greedy(load_source(model, wide(3), observation=[0, 1, 2, None]), BATCH[:, :3]) == expected


def test_dicts_are_matched_by_key_or_as_stated(old_model):
    env = Echo(space=spaces.Dict(body=VECTOR, extra=spaces.Box(-1, 1, (6,))), n_actions=6)
    batch, expected = {"body": BATCH[:, :4], "extra": -BATCH}, greedy(old_model, BATCH[:, :4])
    for stated in ("body", lambda observation: -observation["extra"][:4]):
        assert greedy(load_source(old_model, env, observation=stated), batch) == expected
    model = lively(DQN, echoes(spaces.Dict(arm=VECTOR, extra=spaces.Box(-1, 1, (2,)))), "MultiInputPolicy")
    expected = greedy(model, {"arm": BATCH[:, :4], "extra": -BATCH[:, [5, 0]]})
    for stated in ({"arm": "body", "extra": (5, 0)}, lambda one: {"arm": one["body"], "extra": one["extra"][[5, 0]]}):
        assert greedy(load_source(model, env, observation=stated), batch) == expected


@pytest.mark.parametrize(
    ("env", "stated", "words"),
    [
        (wide(), None, r"'observation': \[0, 1, 2, 3\]"),
        (wide(3), None, r"'observation': \[0, 1, 2, None\]"),
        (Echo(space=spaces.Dict(a=spaces.Discrete(2), b=VECTOR)), None, "'observation': 'b'"),
        (Echo(space=spaces.Dict(body=VECTOR)), "bodi", "Did you mean 'body'"),
        (wide(), "body", "not a dict"),
        (wide(), [0, 1, 2, 6], "from 0 to 5"),
        (wide(), [0, 1, 2, -1], "list of indices"),
        (wide(), [0, 1, 2], r"shape \(4,\).*shape \(3,\)"),
        (wide(8), lambda observation: observation, r"shape \(4,\).*not \(8,\)"),
    ],
)
def test_a_misfit_says_what_to_write_before_any_step(old_model, env, stated, words):
    policy, watch = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy", Watch()
    with pytest.raises(InputError, match=words):
        PoolDQN(policy, env, source_models={"source": old_model, "observation": stated}, **SMALL).learn(100, watch)
    assert not watch.n_calls


def test_a_saved_pool_keeps_indices_and_asks_again_for_a_function(old_model):
    old_model.save("old")
    for name, stated in (("indices", np.arange(4)), ("function", lambda observation: observation[:4])):
        sources = {"source": "old", "observation": stated}
        PoolDQN("MlpPolicy", wide(), source_models=sources, **SMALL).learn(60).save(name)
    model = PoolDQN.load("indices", wide()).learn(10, reset_num_timesteps=False)
    assert pickle.loads(pickle.dumps(model.pool.members.fitted["old"])).predict(BATCH)[0].shape == (60,)
    with pytest.raises(InputError, match="Name the whole pool"):
        PoolDQN.load("function", wide()).learn(10)
    assert len({load_source("old", observation=one).digest() for one in (None, [0, 1, 2, 3], [1, 0, 2, 3])}) == 3


def test_a_function_sees_only_what_the_env_gave():
    seen, watch = [], Watch(lambda callback: callback.model._last_obs[0].tolist())
    model = PoolDQN("MlpPolicy", Echo(), source_models=lambda one: seen.append(one.tolist()) or 0, **SMALL)
    assert not seen
    model.learn(100, watch)
    assert seen and all(one in watch.seen for one in seen)


@pytest.mark.parametrize(
    ("space", "options", "expected"),
    [
        (spaces.MultiBinary(2), {}, [[0, 0], [0, 1], [1, 0], [1, 1]]),
        (spaces.MultiDiscrete([2, 2], start=[-1, 3]), {}, [[-1, 3], [-1, 4], [0, 3], [0, 4]]),
        (spaces.Box(-0.1, 0.3, (1,)), {}, [[-0.1], [0.1], [0.3]]),
        (spaces.Box(-1, 1, (2,)), {"actions": [[0, 0.5], [1, 1]]}, [[0, 0.5], [1, 1]]),
    ],
)
def test_discrete_actions_number_the_envs_own(space, options, expected):
    env, taken = DiscreteActions(Steered(space), **options), []
    env.reset()
    for action in range(env.action_space.n):
        env.step(action)
        taken.append(env.unwrapped.latest)
    np.testing.assert_allclose(taken, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        (spaces.MultiBinary(100), {}, "past the limit"),
        (spaces.Box(-np.inf, np.inf, (1,)), {}, "list of actions"),
        (spaces.MultiDiscrete([2, 2]), {"actions": [[0, 0.5]]}, "not one of"),
        (spaces.Discrete(2), {}, "takes MultiDiscrete"),
    ],
)
def test_discrete_actions_refuse_what_they_cannot_number(space, options, words):
    with pytest.raises(InputError, match=words):
        DiscreteActions(Steered(space), **options)


@pytest.mark.parametrize(
    ("algorithm", "space", "settings"),
    [
        (PPO, spaces.MultiDiscrete([3, 2]), {}),
        (A2C, spaces.MultiBinary(3), {}),
        (A2C, None, {"use_sde": True}),
        (SAC, None, {"buffer_size": 10}),
        (SAC, None, {"buffer_size": 10, "use_sde": True}),
        (TD3, None, {"buffer_size": 10}),
        (TQC, None, {"buffer_size": 10, "policy_kwargs": {"n_quantiles": 3, "net_arch": [8]}}),
    ],
)
def test_a_source_of_vectors_plays_the_nearest_action(algorithm, space, settings):
    model, env = lively(algorithm, Steered(space), **settings), DiscreteActions(Steered(space), levels=5)
    if algorithm is A2C:
        model.learn(5)  # it then holds a graph of gradients
    model.save("model")
    wanted = np.array(greedy(model, 3 * BATCH[:, :4]))
    half_steps = 0 if space else (env.unwrapped.action_space.high - env.unwrapped.action_space.low) / 8
    for source in ("model", model):
        chosen = greedy(load_source(source, env), 3 * BATCH[:, :4])
        assert len(set(chosen)) > 2 and (abs(np.array([*map(env.action, chosen)]) - wanted) <= half_steps + 1e-5).all()
    assert PoolDQN("MlpPolicy", env, source_models="model", **SMALL).learn(100).pool_summary()[0].steps


def test_a_folders_unusable_file_is_named_and_skipped_unless_the_user_named_it(cartpole_zip):
    def pool(sources):
        return [row.name for row in PoolDQN("MlpPolicy", "CartPole-v1", source_models=sources, **SMALL).pool_summary()]

    rewrite(cartpole_zip, Path("old/good.zip"))
    Path("old/torn.zip").write_text("hello")
    DQN("MlpPolicy", "Acrobot-v1", buffer_size=1).save("old/other")
    for place in ("old", "old/*.zip"):
        with pytest.warns(UserWarning, match=r"other\.zip.*shape"), pytest.warns(UserWarning, match=r"torn\.zip"):
            assert pool(place) == ["good", "held"]
    for named in (["old", "old/torn.zip"], ["old/torn.zip", "old"]):
        with pytest.raises(InputError, match=r"^Source.*torn"):
            pool(named)
    with pytest.raises(InputError, match="None of the 2 sources"):
        pool("old/[ot]*")


@pytest.mark.parametrize(("theirs", "ours"), [(DQN, PoolDQN), (QRDQN, PoolQRDQN)])
def test_init_from_brings_its_architecture_past_a_preset(theirs, ours):
    kwargs = {"net_arch": [9], "activation_fn": nn.ELU} | ({"n_quantiles": 3} if theirs is QRDQN else {})
    model, algo = lively(theirs, "CartPole-v1", policy_kwargs=kwargs), "pool_qrdqn" if theirs is QRDQN else "pool_dqn"
    model.save("old")
    settings = resolved(algo, "CartPole-v1", None, {"init_from": "old"})
    spec = RunSpec(env_id="CartPole-v1", algo=algo, settings=settings, seed=0, evaluations=0, eval_episodes=1)
    learners = [
        ours("MlpPolicy", "CartPole-v1", init_from="old"),
        ours("MlpPolicy", "CartPole-v1", init_from="old", **preset(algo, "CartPole-v1")),
        spec.make_model(make_vec_env("CartPole-v1")),
    ]
    learners[1].save("new")
    for learner in (*learners, theirs.load("new")):
        assert greedy(learner, BATCH[:, :4]) == greedy(model, BATCH[:, :4])


def test_weights_cannot_follow_a_function(old_model):
    with pytest.raises(InputError, match="only by indices"):
        DoubleDQN("MlpPolicy", wide(4), init_from={"source": old_model, "observation": np.negative})
