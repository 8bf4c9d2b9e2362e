import json
import pickle
import subprocess
import sys
import zipfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch as th
from helpers import SMALL, Echo, Watch, always, balance, images, rewrite, weights
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, load_source, make_atari_vec_env, preset
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.networks.forward import networks_of
from sb3_pool_explore.sources import finding

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.cpu_only
def test_a_dueling_pool_model_opens_and_trains_in_plain_dqn_without_this_package():
    model = PoolDQN(
        "CnnPolicy", make_atari_vec_env("Breakout"), source_models="held", **preset("nature") | SMALL
    ).learn(100)
    model.save("model")
    batch = model.replay_buffer.sample(4).observations
    th.save((batch, model.q_net(batch).detach()), "expected.pt")
    script = """
import sys; sys.modules["sb3_pool_explore"] = None
import torch, ale_py
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
model = DQN.load("model", VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4"), 4), "cpu")
batch, expected = torch.load("expected.pt")
torch.testing.assert_close(model.q_net(batch), expected)
model.learn(55)
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True)


def test_dueling_training_goes_on_the_same_after_a_load():
    model = DoubleDQN("MlpPolicy", Echo(), dueling=True, **SMALL).learn(200)
    model.save("model")
    loaded = DoubleDQN.load("model", Echo())
    loaded.replay_buffer = model.replay_buffer
    loaded.set_logger(model.logger)
    for one in (model, loaded):
        np.random.seed(0)
        one.train(5, 8)
    th.testing.assert_close(loaded.q_net.state_dict(), model.q_net.state_dict())


@pytest.mark.parametrize(("plain", "ours"), [(DQN, PoolDQN), (QRDQN, PoolQRDQN)])
def test_plain_files_open_and_take_a_pool(plain, ours):
    original = plain("MlpPolicy", Echo(), exploration_fraction=0.5, **SMALL).learn(200)
    original.save("plain")
    model = ours.load("plain", Echo(), source_models=[always(2)], strategy="thesis")
    assert np.array_equal(weights(model), weights(original))
    watch = Watch(lambda callback: callback.model.exploration_rate)
    model.learn(1000, watch, reset_num_timesteps=False)
    assert set(watch.seen) == {original.exploration_final_eps}
    assert model.pool_summary()[0].steps > 0


@pytest.mark.parametrize("strategy", ["thesis", "adaptive"])
def test_resume_goes_on_with_other_envs(strategy, cartpole_zip):
    epsilon = {"exploration_fraction": 2.0, "exploration_initial_eps": 1.0, "exploration_final_eps": 0.0}
    model = PoolDQN("MlpPolicy", "CartPole-v1", source_models=[cartpole_zip], strategy=strategy, **epsilon, **SMALL)
    model.learn(400).save("model")
    loaded = PoolDQN.load("model", make_vec_env("CartPole-v1", 4), batch_size=4)
    assert loaded.scoreboard.to_json() == model.scoreboard.to_json()
    clock = "own_steps" if strategy == "adaptive" else "step"
    watch = Watch(lambda callback: (callback.model.exploration_rate, getattr(callback.model.scoreboard, clock)))
    loaded.learn(2000, watch, reset_num_timesteps=False)
    assert [epsilon for epsilon, _ in watch.seen] == pytest.approx(
        [max(1 - own / 800, 0) for _, own in watch.seen], abs=0.011
    )
    assert loaded.num_timesteps == 2400 == loaded.scoreboard.learner.steps + loaded.scoreboard.pool_steps


def test_imitation_goes_on_after_a_resume():
    model = PoolDQN("MlpPolicy", Echo(), source_models=[always(2)], exploration_steps=5000, **SMALL).learn(200)
    model.save("model")
    loaded = PoolDQN.load("model", Echo(), source_models=[always(2)]).learn(20, reset_num_timesteps=False)
    assert loaded.pool_summary().helpers[0].taught_steps == model.pool_summary().helpers[0].taught_steps + 20


@pytest.mark.parametrize("algorithm", [DQN, DoubleDQN])
@pytest.mark.parametrize("space", [None, images()])
def test_overrides_at_load_reach_the_replay(algorithm, space):
    algorithm("MlpPolicy", Echo(space=space), n_steps=3, **SMALL).save("model")
    buffer = DoubleDQN.load("model", Echo(space=space), n_steps=5, gamma=0.5).replay_buffer
    assert (buffer.n_steps, buffer.gamma, hasattr(buffer, "frames")) == (5, 0.5, space is not None)


def test_missing_sources_allow_predict_and_are_named_by_learn(cartpole_zip, tmp_path):
    old = rewrite(cartpole_zip, tmp_path / "old" / "agent.zip")
    model = PoolDQN("MlpPolicy", "CartPole-v1", source_models=[old, balance], strategy="thesis", **SMALL).learn(100)
    model.save("model")
    old.parent.rename("new")
    loaded = PoolDQN.load("model", make_vec_env("CartPole-v1"))
    assert loaded.predict(np.zeros(4), deterministic=True)[0] == model.predict(np.zeros(4), deterministic=True)[0]
    loaded.save("again")
    with pytest.raises(FileNotFoundError, match=r"balance.*agent\.zip.*source_models="):
        PoolDQN.load("again", make_vec_env("CartPole-v1")).learn(10)
    mended = PoolDQN.load("model", make_vec_env("CartPole-v1"), source_models=["new", balance])
    assert mended.learn(4, reset_num_timesteps=False).pool_summary()[0].episodes == model.pool_summary()[0].episodes > 0
    assert PoolDQN.load("model", make_vec_env("CartPole-v1"), source_models=[]).learn(4).pool_summary() == []


def test_a_full_disk_leaves_the_last_good_file(tmp_path, monkeypatch):
    model = DoubleDQN("MlpPolicy", Echo(), **SMALL)
    model.save("model")
    good = (tmp_path / "model.zip").read_bytes()

    def full_disk(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(th, "save", full_disk)
    with pytest.raises(OSError, match=r"No space left.*unchanged.*model\.zip"):
        model.learn(60).save("model")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model.zip": good}


@pytest.mark.cpu_only
def test_a_kill_in_mid_save_leaves_the_last_good_file():
    script = """
import os, torch
from sb3_pool_explore import DoubleDQN
model = DoubleDQN("MlpPolicy", "CartPole-v1").learn(8)
model.save("model")
torch.save = lambda *args: os._exit(9)
model.learn(16).save("model")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert DoubleDQN.load("model").num_timesteps == 8


def test_files_carry_a_format_and_a_newer_one_is_refused():
    DoubleDQN("MlpPolicy", Echo(), **SMALL).save("model")
    assert json.loads(zipfile.ZipFile("model.zip").read("data"))["pool_explore_format"] == 1
    with pytest.raises(InputError, match="Upgrade"):
        DoubleDQN.load(rewrite("model.zip", "newer.zip", data=lambda data: data.update(pool_explore_format=2)))


@pytest.mark.parametrize("algorithm", [PoolDQN, PoolQRDQN])
def test_fine_tuning_carries_the_head_across_joysticks(algorithm):
    kwargs = {"n_quantiles": 3} if algorithm is PoolQRDQN else {}
    source = algorithm("CnnPolicy", make_atari_vec_env("Breakout", screen_size=36), policy_kwargs=dict(kwargs), **SMALL)
    env = make_atari_vec_env("Pong", screen_size=36)
    model = algorithm("CnnPolicy", env, init_from=source, policy_kwargs=dict(kwargs), **SMALL | {"seed": 1})
    batch = th.as_tensor(env.reset(), device=model.device)
    for network in networks_of(model.policy):  # RIGHTFIRE and LEFTFIRE start as FIRE
        th.testing.assert_close(network(batch), networks_of(source.policy)[0](batch)[..., [0, 1, 2, 3, 1, 1]])


def test_fine_tuning_names_a_layer_that_differs():
    source = DQN("CnnPolicy", Echo(space=images()), **SMALL)
    kwargs = {"features_extractor_kwargs": {"features_dim": 256}}
    with pytest.raises(InputError, match=r"linear.*512.*256.*policy_kwargs"):
        DoubleDQN("CnnPolicy", Echo(space=images()), init_from=source, policy_kwargs=kwargs, **SMALL)


@pytest.mark.parametrize("way", ["custom_objects", "kwargs"])
def test_settings_given_at_load_hold(way):
    DQN("MlpPolicy", Echo(), **SMALL).save("plain")
    PoolDQN("MlpPolicy", Echo(), exploration_steps=10**6, **SMALL).save("ours")
    given = {"exploration_fraction": 0.1, "steps_per_update": 10, "source_models": "held", "learning_starts": 0}
    for file in ("plain", "ours"):
        model = PoolDQN.load(file, Echo(), **given if way == "kwargs" else {"custom_objects": given})
        watch = Watch(lambda callback: callback.model.exploration_rate)
        model.learn(200, watch)
        assert (watch.seen[10], watch.seen[21]) == pytest.approx((0.525, 0.05))
        assert model._n_updates == 20 and model.pool_summary()[0].name == "held"


def test_the_memory_option_does_not_spoil_the_file():
    PoolDQN("CnnPolicy", Echo(space=images()), optimize_memory_usage=True, **SMALL).save("model")
    assert DQN.load("model", Echo(space=images())).learn(8).num_timesteps == 8


@pytest.mark.parametrize("clone", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["copy", "pickle"])
def test_a_copy_trains_as_its_original_does_and_apart_from_it(clone):
    DQN("CnnPolicy", Echo(space=images()), **SMALL).save("source")
    env = Echo(space=images())
    model = PoolDQN("CnnPolicy", env, source_models="source", strategy="thesis", dueling=True, **SMALL).learn(60)
    twin, before, after = clone(model), weights(model), []
    for one in (twin, model):
        assert np.array_equal(weights(model), before)
        np.random.seed(0)
        after.append(weights(one.learn(12, reset_num_timesteps=False)))
    assert np.array_equal(*after) and not np.array_equal(after[0], before)
    twin.save("twin")
    assert DQN.load("twin").num_timesteps == 72


def test_a_model_without_its_replay_plays_before_it_learns_again():
    model = DoubleDQN("MlpPolicy", Echo(), train_freq=100, **SMALL).learn(900)
    model.save("model")
    model.save_replay_buffer("replay")
    for has_replay, first_update in ((True, 100), (False, 300)):
        loaded, watch = DoubleDQN.load("model", Echo()), Watch(lambda callback: callback.model._n_updates)
        if has_replay:
            loaded.load_replay_buffer("replay")
        loaded.learn(1000, watch, reset_num_timesteps=False)
        assert watch.seen.index(model._n_updates + 1) == first_update


def test_a_record_goes_with_its_sources_content(cartpole_zip):
    rewrite(cartpole_zip, "agent.zip")
    model = PoolDQN("MlpPolicy", "CartPole-v1", source_models="agent", strategy="thesis", **SMALL).learn(100)
    model.save("model")
    Path("agent.zip").rename("renamed.zip")
    DQN("MlpPolicy", "CartPole-v1", **SMALL | {"seed": 5}).save("agent")
    loaded = PoolDQN.load("model", make_vec_env("CartPole-v1"), source_models=["agent", "renamed"])
    assert [(row.name, row.steps) for row in loaded.pool_summary()] == [("agent", 0), ("renamed", 100)]


@pytest.mark.cpu_only
def test_a_model_that_names_a_starter_trains_on_when_that_has_another_network(monkeypatch):
    env = make_atari_vec_env("Breakout")
    settings = preset("atari") | SMALL | {"learning_starts": 1000}
    PoolDQN("CnnPolicy", env, source_models="starter:Carnival", strategy="thesis", **settings).learn(30).save("model")
    DoubleDQN("MlpPolicy", make_atari_vec_env("Carnival"), **SMALL).save("starters/Carnival")
    monkeypatch.setattr(finding, "STARTER_FOLDER", Path("starters"))
    loaded = PoolDQN.load("model", env).learn(20, reset_num_timesteps=False)
    assert [(row.name, row.steps) for row in loaded.pool_summary()] == [("Carnival", 20)]


def test_one_source_serves_models_on_two_devices(device, cartpole_zip):
    source = load_source(cartpole_zip)
    pool = {"source_models": source, "strategy": "thesis"}
    models = [PoolDQN("MlpPolicy", "CartPole-v1", device=place, **pool, **SMALL) for place in ("cpu", device)]
    assert [model.learn(20).pool_summary()[0].steps for model in models] == [20, 20]
    assert source.actor.policy.device.type == "cpu"
