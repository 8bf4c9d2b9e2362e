import gymnasium as gym
import pytest
import torch as th
from hypothesis import settings
from stable_baselines3 import DQN

th.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cartpole_zip(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "cartpole.zip"
    DQN("MlpPolicy", gym.make("CartPole-v1"), seed=0, buffer_size=100).save(path)
    return path
