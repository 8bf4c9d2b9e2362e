import subprocess
import sys

import pytest
import torch as th
from helpers import SMALL, Echo, Watch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_pool_explore import DoubleDQN
from sb3_pool_explore.system import cores


@pytest.fixture
def four_cores(monkeypatch):
    """Four threads on four cores, of which other programs keep `busy[0]` busy. Each look is a second later."""
    clock, busy = [0.0, 0.0], [0.0]

    def used_by_others(_):
        clock[1] += busy[0]
        return clock[1]

    def now():
        clock[0] += 1
        return clock[0]

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "usable_cores", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(cores, "core_count", lambda: 4)
    monkeypatch.setattr(cores, "seconds_used_by_others", used_by_others)
    monkeypatch.setattr(cores, "time", type("Clock", (), {"monotonic": staticmethod(now)}))
    th.set_num_threads(4)
    yield busy
    th.set_num_threads(1)


def threads_under(loads, busy):
    def look(callback):
        busy[0] = loads[callback.n_calls % len(loads)]
        return th.get_num_threads()

    busy[0], watch = loads[0], Watch(look)
    DoubleDQN("MlpPolicy", Echo(), train_freq=1, **SMALL).learn(len(loads), watch)
    return watch.seen


def test_threads_follow_the_free_cores_and_are_given_back(four_cores):
    assert threads_under([0.2, 2.1, 0, 1, 4], four_cores) == [4, 2, 4, 3, 1]
    assert th.get_num_threads() == 4


def test_a_stated_number_of_threads_is_kept(four_cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert threads_under([3, 3], four_cores) == [4, 4]


def test_another_programs_work_is_seen():
    before = cores.seconds_used_by_others(cores.usable_cores())
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.4: pass"], check=True)
    assert cores.seconds_used_by_others(cores.usable_cores()) - before > 0.2


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_a_dead_env_worker_is_named_and_the_model_can_go_on(start_method):
    env = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": start_method})
    model = DoubleDQN("MlpPolicy", VecNormalize(env), **SMALL)
    with pytest.raises(EOFError, match=r"env 1 ended with code -9\. It was killed"):
        model.learn(1000, Watch(lambda callback: callback.n_calls == 40 and env.processes[1].kill()))
    stopped_at = model.num_timesteps
    model.set_env(VecNormalize(make_vec_env("CartPole-v1", 2)))
    assert model.learn(80, reset_num_timesteps=False).num_timesteps == stopped_at + 80


def test_an_envs_own_error_in_its_worker_ends_the_run():
    class Faulty(Echo):
        def step(self, action):
            raise ZeroDivisionError

    env = make_vec_env(Faulty, 1, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    with pytest.raises(EOFError, match=r"env 0 ended with code 1\. Its own error"):
        DoubleDQN("MlpPolicy", env, **SMALL).learn(10)
