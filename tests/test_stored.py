"""Files that released versions wrote must open whole. Never write these again: add a folder for each new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, Echo

from sb3_pool_explore import PoolDQN, ResumeCallback
from sb3_pool_explore.cli import main

STORED = ROOT / "tests" / "stored" / "format_1"


def test_model_and_replay():
    model = PoolDQN.load(STORED / "model.zip", Echo(space=spaces.Box(0, 255, (2, 3, 3), np.uint8)))
    model.load_replay_buffer(STORED / "replay.pkl")
    with np.load(STORED / "expected.npz") as expected:
        assert np.array_equal(model.replay_buffer.observations[:, 0], expected["observations"])
        values = model.q_net(model.replay_buffer.observations[:, 0]).detach()
        assert values.numpy() == pytest.approx(expected["values"], abs=1e-5)
    assert [(row.name, row.steps) for row in model.pool_summary()] == [("held", 40)]
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == 68


def test_checkpoint():
    shutil.copytree(STORED / "checkpoint", "checkpoint")
    env, settings = Echo(space=spaces.Box(0, 255, (2, 3, 3), np.uint8)), {"policy_kwargs": {"net_arch": [4]}}
    model = PoolDQN("MlpPolicy", env, source_models="held", buffer_size=100, learning_starts=8, seed=0, **settings)
    model.learn(60, ResumeCallback("checkpoint"), log_interval=None)  # it was written at step 60
    with np.load(STORED / "checkpoint.npz") as expected:
        assert np.array_equal(model.replay_buffer.observations[:60, 0], expected["observations"])
        assert np.array_equal(model.policy.parameters_to_vector(), expected["weights"])
        assert model.pool_summary()[0].steps == expected["held_steps"]


def test_study_folder():
    shutil.copytree(STORED / "study", "study")
    assert main(["report", "study"]) == 0
    assert "CartPole-v1,pool,held" in Path("study/sources.csv").read_text()
