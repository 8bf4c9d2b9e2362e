import pickle
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch as th
from gymnasium import spaces
from helpers import SMALL, Echo, Watch, images
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_pool_explore import DoubleDQN, make_atari_vec_env
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning.frames import FrameStore
from sb3_pool_explore.learning.replay import FrameReplayBuffer

EVENTS = st.sampled_from(["step"] * 4 + ["terminated", "truncated", "skipped", "noise"])


def assert_equal_samples(ours, theirs):
    batches = []
    for buffer in (ours, theirs):
        np.random.seed(0)
        batches.append(buffer.sample(200))
    for mine, expected in zip(*batches, strict=True):
        assert expected is None or th.equal(mine, expected)


@given(
    events=st.lists(st.tuples(EVENTS, EVENTS, EVENTS), min_size=1, max_size=40),
    n_envs=st.integers(1, 3),
    size=st.integers(1, 30),
    n_steps=st.integers(1, 4),
    depth=st.integers(1, 4),
    channels=st.sampled_from([1, 3]),
    told_depth=st.sampled_from([None, None, 2]),
)
def test_samples_equal_sb3s(events, n_envs, size, n_steps, depth, channels, told_depth):
    generator, space = np.random.default_rng(0), spaces.Box(0, 255, (depth * channels, 2, 2), np.uint8)
    common = (size, space, spaces.Discrete(5), "cpu", n_envs)
    ours = FrameReplayBuffer(*common, frame_stack=told_depth or depth, n_steps=n_steps)
    theirs = NStepReplayBuffer(*common, n_steps=n_steps) if n_steps > 1 else ReplayBuffer(*common)

    def pushed(stack):
        return np.concatenate([stack[channels:], generator.integers(256, size=(channels, 2, 2), dtype=np.uint8)])

    blank = np.zeros(space.shape, np.uint8)
    stacks = [pushed(blank) for _ in range(n_envs)]
    for step, row in enumerate(events):
        row = row[:n_envs]
        nexts = [pushed(pushed(s)) if event == "noise" else pushed(s) for s, event in zip(stacks, row, strict=True)]
        dones = np.isin(row, ["terminated", "truncated"])
        infos = [{"TimeLimit.truncated": event == "truncated"} for event in row]
        transition = np.array(stacks), np.array(nexts), generator.integers(5, size=n_envs), generator.random(n_envs)
        for buffer in (ours, theirs):
            buffer.add(*transition, dones, infos)
        stacks = [
            pushed(blank) if done else pushed(s) if event == "skipped" else s
            for s, done, event in zip(nexts, dones, row, strict=True)
        ]
        if step % 7 == 3:
            ours = pickle.loads(pickle.dumps(ours))
        assert_equal_samples(ours, theirs)


@pytest.mark.parametrize("native", [True, False])
def test_interrupted_learn_calls_store_what_sb3_stores(native):
    def collect(**kwargs):
        frames = make_vec_env(lambda: Echo(7, space=spaces.Box(0, 255, (36, 36, 1), np.uint8)), 2)
        env = make_atari_vec_env("Breakout", 2) if native else VecFrameStack(frames, 4)
        model = DoubleDQN("CnnPolicy", env, **SMALL | {"buffer_size": 150, "learning_starts": 10**6}, **kwargs)
        model.learn(100, Watch(stop_after=30)).learn(60, reset_num_timesteps=False).learn(70)
        return model.replay_buffer

    ours = collect(n_steps=3)
    assert isinstance(ours, FrameReplayBuffer) and ours.frames.depth == 4 and ours.full
    assert_equal_samples(ours, collect(replay_buffer_class=NStepReplayBuffer, replay_buffer_kwargs={"n_steps": 3}))


def test_a_saved_atari_transition_takes_under_7500_bytes(tmp_path):
    model = DoubleDQN("CnnPolicy", make_atari_vec_env("Breakout", 2), **SMALL | {"learning_starts": 10**6}).learn(2100)
    model.save_replay_buffer(tmp_path / "replay")
    assert (tmp_path / "replay.pkl").stat().st_size / 2000 < 7500
    before = model.replay_buffer
    model.load_replay_buffer(tmp_path / "replay")
    assert_equal_samples(model.replay_buffer, before)


def test_a_buffer_from_another_number_of_envs_is_refused():
    DoubleDQN("MlpPolicy", Echo(), **SMALL).save_replay_buffer("replay")
    model = DoubleDQN("MlpPolicy", make_vec_env(Echo, 2), **SMALL)
    model.load_replay_buffer("replay")
    with pytest.raises(InputError, match="filled by 1 envs"):
        model.learn(8)


@pytest.mark.parametrize("space", [images(size=84), spaces.Box(-1, 1, (100,))])
def test_on_a_small_machine_a_short_run_works_and_a_long_one_is_refused(space, monkeypatch):
    model = DoubleDQN("MlpPolicy", Echo(space=space), learning_starts=10**6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    assert model.learn(40).learn(60).replay_buffer.size() == 100
    with pytest.raises(InputError, match=r"GB of replay.*buffer_size=\d+"):
        model.learn(10**6)


def test_a_gpu_too_small_for_the_frames_leaves_them_in_host_memory(monkeypatch):
    monkeypatch.setattr(th.cuda, "mem_get_info", lambda device: (10**6, 10**9))
    store = FrameStore(1000, 1, (4, 84, 84), 4, th.device("cuda"))
    store.reserve(1000)
    stacks = np.random.default_rng(0).integers(256, size=(2, 1, 4, 84, 84), dtype=np.uint8)
    for which, stack in enumerate(stacks):
        store.write(which, 0, stack)
    assert not store.on_gpu
    assert np.array_equal(store.read(1, np.array([0]), np.array([0])), stacks[1])
