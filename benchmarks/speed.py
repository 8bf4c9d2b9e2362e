"""Training speed through each interface, beside its peer in the same run.

    python benchmarks/speed.py [--game Seaquest] [--seconds 10] [CASE ...]

Work is equal: the Nature CNN or SB3's default MLP, batch 32, one update per 4 steps, epsilon 0.05. Each case is timed
in a process of its own, once learning has begun. Run it on an otherwise idle machine.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import torch as th
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

from sb3_pool_explore import DoubleDQN, PoolDQN, PoolQRDQN, make_atari_vec_env
from sb3_pool_explore.sources.finding import starter_games

EQUAL = {
    "buffer_size": 50_000,
    "learning_starts": 200,
    "exploration_initial_eps": 0.05,
    "exploration_final_eps": 0.05,
    "seed": 0,
}
N_ENVS = 16
WARM_UP_SECONDS = 3


def sb3_env(game, n_envs=1, **kwargs):
    return VecFrameStack(make_atari_env(f"ale_py:{game}NoFrameskip-v4", n_envs, 0, **kwargs), 4)


def native(game, algorithm=PoolDQN, **kwargs):
    env = make_atari_vec_env(game, N_ENVS, 0)
    return algorithm("CnnPolicy", env, steps_per_update=4, **EQUAL | kwargs)


def starters(count):
    games = starter_games()
    return [{"source": f"starter:{games[index % len(games)]}", "name": str(index)} for index in range(count)]


def sbx(game):
    import sbx

    return sbx.DQN("CnnPolicy", sb3_env(game), **EQUAL)


# Each case: its peer, and what builds its model. Under the thesis's rule, sources play nearly every step here.
CASES = {
    "sb3": (None, lambda game: DQN("CnnPolicy", sb3_env(game), **EQUAL)),
    "pool-12": ("sb3", lambda game: native(game, source_models=starters(12), strategy="thesis")),
    "pool-12-fp32": ("sb3", lambda game: native(game, source_models=starters(12), strategy="thesis", precision="fp32")),
    "name-changed": ("sb3", lambda game: PoolDQN("CnnPolicy", sb3_env(game), **EQUAL)),
    "no-pool": ("sb3", native),
    "adaptive-12": ("no-pool", lambda game: native(game, source_models=starters(12))),
    "adaptive-100": ("no-pool", lambda game: native(game, source_models=starters(100))),
    "sb3-qrdqn": (None, lambda game: QRDQN("CnnPolicy", sb3_env(game), **EQUAL)),
    "pool-qrdqn": ("sb3-qrdqn", lambda game: native(game, PoolQRDQN, source_models=starters(12))),
    "sb3-mlp": (None, lambda game: DQN("MlpPolicy", "MountainCar-v0", **EQUAL)),
    "mlp": ("sb3-mlp", lambda game: DoubleDQN("MlpPolicy", "MountainCar-v0", **EQUAL)),
}
ON_REQUEST = {
    "sbx": ("sb3", sbx),
    "sb3-16-subprocesses": (
        "sb3",
        lambda game: DQN(
            "CnnPolicy", sb3_env(game, 16, vec_env_cls=SubprocVecEnv), train_freq=1, gradient_steps=4, **EQUAL
        ),
    ),
    "large-batch": ("sb3", lambda game: native(game, batch_size=256, train_freq=1, gradient_steps=1)),
}


class Stopwatch(BaseCallback):
    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.marks = seconds, []

    def _on_step(self):
        if self.model._n_updates:
            self.marks.append((time.perf_counter(), self.num_timesteps))
        return not self.marks or self.marks[-1][0] - self.marks[0][0] < WARM_UP_SECONDS + self.seconds

    def steps_per_second(self):
        start = next(mark for mark in self.marks if mark[0] > self.marks[0][0] + WARM_UP_SECONDS)
        return (self.marks[-1][1] - start[1]) / (self.marks[-1][0] - start[0])


def measure(case, game, seconds):
    started = time.perf_counter()
    model, watch = (CASES | ON_REQUEST)[case][1](game), Stopwatch(seconds)
    building = time.perf_counter() - started
    model.learn(10**7, watch)
    buffer = model.replay_buffer
    frames = getattr(buffer, "frames", None)
    size = frames.row_bytes / buffer.n_envs if frames else 2 * buffer.observations[0, 0].nbytes
    return watch.steps_per_second(), building, size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES | ON_REQUEST))
    parser.add_argument("--game", default="Seaquest")
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    device = th.cuda.get_device_name() if th.cuda.is_available() else "no GPU"
    print(f"{arguments.game}, {th.get_num_threads()} threads, {device}, torch {th.__version__}")
    print(f"{'case':22}{'steps/s':>9}{'ratio':>7}  {'to':11}{'built in':>9}{'observation bytes':>19}")
    speeds = {}
    for wanted in arguments.cases or CASES:
        for case in ((CASES | ON_REQUEST)[wanted][0], wanted):
            if case and case not in speeds:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    speeds[case], building, size = pool.submit(
                        measure, case, arguments.game, arguments.seconds
                    ).result()
                peer = (CASES | ON_REQUEST)[case][0]
                ratio, peer = (f"{speeds[case] / speeds[peer]:.2f}", peer) if peer in speeds else ("", "")
                print(f"{case:22}{speeds[case]:9,.0f}{ratio:>7}  {peer:11}{building:8.1f}s{size:19,.0f}", flush=True)


if __name__ == "__main__":
    main()
