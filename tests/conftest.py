import warnings

import gymnasium as gym
import pytest
import torch as th
from hypothesis import HealthCheck, settings
from simulated_cuda import simulated_cuda
from stable_baselines3 import DQN
from stable_baselines3.common import base_class, utils

th.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

CUDA = ["simulated cuda:0", "simulated cuda:1", pytest.param("real", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cartpole_zip(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "cartpole.zip"
    DQN("MlpPolicy", gym.make("CartPole-v1"), seed=0, buffer_size=100, device="cpu").save(path)
    return path


@pytest.fixture
def simulated():
    with simulated_cuda() as machine:
        yield machine


@pytest.fixture(params=CUDA)
def cuda(request):
    return _device(request)


@pytest.fixture(params=["cpu", *CUDA[1:]])  # a second GPU also catches code that assumes the first
def device(request, monkeypatch):
    """What `device="auto"` gives. On a GPU, a test fails if its model has to do without graphs."""
    chosen = _device(request)
    monkeypatch.setattr(base_class, "get_device", lambda name: utils.get_device(chosen if name == "auto" else name))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Going on without CUDA graphs")
        yield chosen


def _device(request):
    if request.param.startswith("simulated"):
        request.getfixturevalue("simulated")
    if request.param != "real":
        return th.device(request.param.removeprefix("simulated "))
    if not th.cuda.is_available():
        pytest.skip("needs a GPU")
    return th.device("cuda", th.cuda.device_count() - 1)


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        return not item.get_closest_marker("cpu_only") or item.callspec.params["device"] == "cpu"

    items[:] = filter(is_wanted, items)
