import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from helpers import SMALL, Echo, Watch, always, balance, weights
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, ResumeCallback, make_atari_vec_env, preset
from sb3_pool_explore.envs import EpisodeRecorder
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning.journal import ReplayJournal
from sb3_pool_explore.learning.replay import FrameReplayBuffer
from sb3_pool_explore.runs import resuming
from sb3_pool_explore.system import files

pytestmark = pytest.mark.usefixtures("device")

STEPS = 480
QUICK = SMALL | {"buffer_size": 200, "train_freq": 8, "target_update_interval": 40}


class Flicker(Echo):
    """Its pictures and the lengths of its episodes come from np_random."""

    def __init__(self):
        super().__init__(space=spaces.Box(0, 255, (36, 36, 1), np.uint8))

    def picture(self):
        return self.np_random.integers(256, size=(36, 36, 1), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return self.picture(), {}

    def step(self, action):
        is_over = self.np_random.random() < 0.1
        return self.picture(), float(action == 2) * (1 if is_over else 0.01), is_over, False, {}


def as_dict(env):
    return TransformObservation(env, lambda seen: {"a": seen}, spaces.Dict(a=env.observation_space))


def taught(algorithm=PoolDQN, source=balance, **kwargs):
    return algorithm("MlpPolicy", make_vec_env("CartPole-v1", 2), source_models=source, n_steps=3, **QUICK | kwargs)


def in_subprocesses():
    options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    return make_vec_env("CartPole-v1", 2, wrapper_class=EpisodeRecorder, **options)


MODELS = {
    "dueling": lambda: taught(dueling=True, cooling_steps=100, learning_rate=lambda left: 1e-3 * left),
    "cooldown": lambda: taught(cooldown_fraction=0.9, overlap=True),
    "held": lambda: taught(held_exploration=True, exploration_final_eps=0.5),
    "quantiles": lambda: taught(PoolQRDQN, strategy="thesis", policy_kwargs={"n_quantiles": 3}),
    "pictures": lambda: PoolDQN(
        "CnnPolicy",
        VecFrameStack(make_vec_env(Flicker, 2), 3),
        source_models=always(2),
        centered_weights=True,
        n_steps=2,
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}},
        **QUICK,
    ),
    "compact": lambda: PoolDQN(
        "CnnPolicy", VecFrameStack(make_vec_env(Flicker, 2), 3), **preset("atari") | QUICK | {"overlap": True}
    ),
    "normalised dict": lambda: DoubleDQN(
        "MultiInputPolicy",
        VecNormalize(VecFrameStack(make_vec_env("CartPole-v1", 2, wrapper_class=as_dict), 2)),
        **QUICK,
    ),
}


def stop_at(step, number=signal.SIGTERM):
    return Watch(lambda callback: callback.num_timesteps == step and signal.raise_signal(number))


def learn_with_stops(make, stops, steps=STEPS):
    for step in stops:
        with pytest.raises(SystemExit) as ending:
            make().learn(steps, [stop_at(step), ResumeCallback("run")])
        assert ending.value.code == 128 + signal.SIGTERM
    watch = Watch(lambda callback: callback.num_timesteps)
    model = make().learn(steps, [watch, ResumeCallback("run")])
    assert stops[-1] < watch.seen[0] <= stops[-1] + 9 * model.n_envs
    return model


@pytest.mark.parametrize("kind", MODELS)
def test_a_stopped_run_equals_an_unbroken_one(kind):
    unbroken = MODELS[kind]().learn(STEPS)
    resumed = learn_with_stops(MODELS[kind], stops=[6, 130, 390])
    assert np.array_equal(weights(resumed), weights(unbroken))
    assert resumed._n_updates == unbroken._n_updates > 0
    assert [game["r"] for game in resumed.ep_info_buffer] == [game["r"] for game in unbroken.ep_info_buffer]
    if hasattr(unbroken, "pool"):
        assert resumed.scoreboard.to_json() == unbroken.scoreboard.to_json()
    if kind == "pictures":
        assert unbroken.pool_summary().helpers


@pytest.mark.cpu_only
def test_recorded_envs_in_subprocesses_go_on_exactly():
    def make():
        return DoubleDQN("MlpPolicy", in_subprocesses(), **QUICK)

    assert np.array_equal(weights(learn_with_stops(make, [200])), weights(make().learn(STEPS)))


def test_sb3s_own_dqn_goes_on_exactly_inside_guarding():
    def learn(*others):
        callback, model = ResumeCallback("run"), DQN("MlpPolicy", "CartPole-v1", **QUICK)
        with callback.guarding():
            return model.learn(STEPS, [*others, callback])

    with pytest.raises(InputError, match="guarding"):
        DQN("MlpPolicy", "CartPole-v1").learn(8, ResumeCallback("run"))
    with pytest.raises(KeyboardInterrupt):
        learn(stop_at(200, signal.SIGINT))
    assert np.array_equal(weights(learn()), weights(DQN("MlpPolicy", "CartPole-v1", **QUICK).learn(STEPS)))


def test_atari_games_restart_and_all_else_goes_on():
    def make():
        env = make_atari_vec_env("Breakout", 2, screen_size=36)
        return PoolDQN("CnnPolicy", env, source_models="held", n_steps=3, **QUICK | {"buffer_size": 1000})

    first = make().learn(160, ResumeCallback("run"))
    watch = Watch(lambda callback: weights(callback.model) if callback.n_calls == 1 else None)
    second = make().learn(320, [watch, ResumeCallback("run")])
    before, after = first.replay_buffer, second.replay_buffer
    assert np.array_equal(watch.seen[0], weights(first)) and after.size() == 160
    assert th.equal(after.next_observations[:80, :], before.next_observations[:80, :])
    assert after.dones[79].all() and not before.dones[79].all()  # no return runs on into the new games
    assert sum(player.steps for player in (second.scoreboard.learner, *second.scoreboard.sources)) == 320


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_an_env_with_randomness_of_its_own_restarts_and_hindsight_replay_is_kept():
    def learn(steps):
        model = DoubleDQN("MultiInputPolicy", BitFlippingEnv(7), replay_buffer_class=HerReplayBuffer, **QUICK)
        return model.learn(steps, ResumeCallback("run")).replay_buffer

    before, after = learn(80), learn(160)
    assert np.array_equal(before.observations["desired_goal"][:80], after.observations["desired_goal"][:80])
    assert not before.dones[79] and after.dones[79] and after.ep_start[80] == 80


def test_a_source_that_changed_meanwhile_is_judged_afresh():
    def learn(action, steps):
        source = {"source": always(action), "name": "agent"}
        return PoolDQN("MlpPolicy", Echo(), source_models=source, **QUICK).learn(steps, ResumeCallback("run"))

    assert learn(2, 200).scoreboard.teacher == "agent"
    model = learn(0, 240)
    assert (model.scoreboard.teacher, model.pool.demonstrations, model.pool_summary().helpers) == (None, None, [])


@pytest.mark.cpu_only
@pytest.mark.parametrize("survived_writes", range(4, 8))
def test_a_failure_at_any_write_leaves_a_checkpoint_that_gives_the_same_run(survived_writes, monkeypatch):
    writes, fsync = list(range(survived_writes)), os.fsync
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(resuming, "_TIME_SHARE", np.inf)
        patch.setattr(os, "fsync", lambda file: (writes.pop(), fsync(file)))
        patch.setattr(Path, "unlink", lambda *args, **kwargs: None)  # a killed process tidies nothing
        taught().learn(STEPS, ResumeCallback("run", seconds=0))
    watch = Watch(lambda callback: callback.num_timesteps)
    assert np.array_equal(
        weights(taught().learn(STEPS, [watch, ResumeCallback("run")])), weights(taught().learn(STEPS))
    )
    assert watch.seen[0] > 2 and not list(Path("run").glob("*.partial"))


@pytest.mark.cpu_only
def test_a_killed_script_goes_on_from_its_last_checkpoint():
    script = """
import os, sys
from sb3_pool_explore import DoubleDQN, ResumeCallback
from sb3_pool_explore.runs import resuming
resuming._TIME_SHARE = float("inf")
model = DoubleDQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
model.learn(200, [ResumeCallback("run", seconds=0), lambda *_: model.num_timesteps < 150 or os.kill(os.getpid(), 9)])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    watch = Watch(lambda callback: callback.num_timesteps)
    resumed = DoubleDQN("MlpPolicy", "CartPole-v1", seed=0).learn(200, [watch, ResumeCallback("run")])
    assert watch.seen[0] == 149
    assert np.array_equal(weights(resumed), weights(DoubleDQN("MlpPolicy", "CartPole-v1", seed=0).learn(200)))


@pytest.mark.cpu_only
@pytest.mark.parametrize(("cost", "checkpoints"), [(0.5, 20), (2, 10)])
def test_checkpoints_come_each_minute_unless_they_cost_over_two_percent(cost, checkpoints, monkeypatch):
    clock, times = [0.0], []

    def spend(seconds):
        clock[0] += seconds

    monkeypatch.setattr(resuming, "time", type("Clock", (), {"monotonic": staticmethod(lambda: clock[0])}))
    callback = ResumeCallback("run", on_checkpoint=lambda: (times.append(clock[0]), spend(cost)))
    DoubleDQN("MlpPolicy", Echo(), train_freq=1, learning_starts=10**6).learn(
        480, [Watch(lambda _: spend(2)), callback]
    )
    assert len(times) - 1 == checkpoints  # and one at the end


@pytest.mark.cpu_only
@given(
    batches=st.lists(st.integers(0, 25), min_size=1, max_size=8),
    size=st.integers(2, 20),
    kind=st.sampled_from(["frames", "arrays", "shared arrays"]),
)
def test_a_journal_gives_back_the_buffer_and_writes_each_row_once(batches, size, kind, tmp_path_factory):
    def new_buffer():
        common = (2 * size, spaces.Box(0, 255, (3, 2, 2), np.uint8), spaces.Discrete(5), "cpu", 2)
        if kind == "shared arrays":
            return ReplayBuffer(*common, optimize_memory_usage=True, handle_timeout_termination=False)
        return FrameReplayBuffer(*common, frame_stack=3) if kind == "frames" else NStepReplayBuffer(*common)

    def draw(buffer):
        np.random.seed(0)
        return buffer.sample(100)[:5] if buffer.size() else ()

    folder, generator = tmp_path_factory.mktemp("journal"), np.random.default_rng(0)
    original, restored, stacks = new_buffer(), new_buffer(), np.zeros((2, 3, 2, 2), np.uint8)
    journal = ReplayJournal(restored, folder)
    for rows in batches:
        for _ in range(rows):
            following = np.concatenate([stacks[:, 1:], generator.integers(256, size=(2, 1, 2, 2), dtype=np.uint8)], 1)
            dones, others = generator.random(2) < 0.2, (generator.integers(5, size=2), generator.random(2))
            for buffer in (original, restored):
                buffer.add(stacks, following, *others, dones, [{}, {}])
            stacks = following * ~dones[:, None, None, None]
        before = set(folder.iterdir())
        state = journal.write(rows)
        journal.prune()
        counts = {folder / f"{name}.replay": count for name, count in state["slices"]}
        assert set(folder.iterdir()) == set(counts) and sum(counts.values()) < 2 * size
        assert sum(count for path, count in counts.items() if path not in before) == min(rows, size)
        journal = ReplayJournal(restored := new_buffer(), folder)
        journal.read(state)
        assert all(map(th.equal, draw(restored), draw(original)))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "seed is 0"), ({"buffer_size": 50}, "buffer_size is 200"), ({"dueling": True}, "network")],
)
def test_another_runs_folder_is_refused_and_left_whole(change, message):
    taught().learn(32, ResumeCallback("run"))
    before = Path("run/state").read_bytes()
    with pytest.raises(InputError, match=f"another run: its {message}"):
        taught(**change).learn(64, ResumeCallback("run"))
    assert Path("run/state").read_bytes() == before


@pytest.mark.cpu_only
def test_a_damaged_checkpoint_is_named():
    taught().learn(32, ResumeCallback("run"))
    Path("run/state").write_bytes(Path("run/state").read_bytes()[:-9])
    with pytest.raises(InputError, match="state cannot be read"):
        taught().learn(64, ResumeCallback("run"))


@pytest.mark.cpu_only
def test_one_folder_serves_one_run_at_a_time(monkeypatch):
    monkeypatch.setattr(files, "LOCK_SECONDS", 0)
    with pytest.raises(InputError, match="Another process"):
        taught().learn(32, [ResumeCallback("run"), Watch(lambda _: taught().learn(32, ResumeCallback("run")))])


@pytest.mark.cpu_only
def test_signals_are_given_back_after_an_error_and_ignored_ones_stay_ignored():
    previous, ours = signal.signal(signal.SIGHUP, signal.SIG_IGN), signal.getsignal(signal.SIGTERM)
    try:
        assert taught().learn(64, [stop_at(8, signal.SIGHUP), ResumeCallback("run")]).num_timesteps == 64
        with suppress(ZeroDivisionError):
            taught().learn(128, [ResumeCallback("run"), Watch(lambda _: 1 / 0)])
        assert signal.getsignal(signal.SIGTERM) is ours
    finally:
        signal.signal(signal.SIGHUP, previous)


@pytest.mark.cpu_only
def test_weights_that_have_diverged_never_replace_a_checkpoint():
    good = weights(taught().learn(96, ResumeCallback("run")))
    spoil = Watch(lambda callback: callback.model.q_net.q_net[0].weight.data.fill_(np.nan), stop_after=1)
    with pytest.raises(InputError, match="diverged"):
        taught().learn(200, [spoil, ResumeCallback("run")])
    assert np.array_equal(weights(taught().learn(96, ResumeCallback("run"))), good)
