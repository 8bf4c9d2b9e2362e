"""Training speed through each interface, beside its peer in the same run.

    python benchmarks/speed.py [--game Seaquest] [--seconds 10] [CASE ...]

Beside SB3, work is equal: the Nature CNN or SB3's default MLP, batch 32, one update per 4 steps, epsilon 0.05. The
command and the zoo run the Atari preset beside the Python API. Each case is timed in a process of its own, once
learning has begun. Run it on an otherwise idle machine. The SBX cases need `pip install sbx-rl`.
"""

import argparse
import contextlib
import io
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from statistics import fmean
from typing import NamedTuple

import psutil
import torch as th
from figures import HAS_BF16, markdown, write_figures
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack
from torch import nn

from sb3_pool_explore import PoolDQN, PoolQRDQN, cli, make_atari_vec_env, preset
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
ENDLESS = 10**7


def on_sb3_pipeline(game, algorithm, n_envs=1, vec_env_cls=None, **kwargs):
    env = make_atari_env(f"ale_py:{game}NoFrameskip-v4", n_envs, 0, vec_env_cls=vec_env_cls)
    algorithm("CnnPolicy", VecFrameStack(env, 4), **EQUAL | kwargs).learn(ENDLESS)


def native(game, algorithm=PoolDQN, pool=0, **kwargs):
    games = starter_games()
    sources = [{"source": f"starter:{games[index % len(games)]}", "name": str(index)} for index in range(pool)]
    env = make_atari_vec_env(game, N_ENVS, 0)
    algorithm("CnnPolicy", env, source_models=sources, steps_per_update=4, **EQUAL | kwargs).learn(ENDLESS)


def mlp(algorithm, n_envs=1):
    rhythm = {"train_freq": 1, "gradient_steps": n_envs // 4} if n_envs > 1 else {}
    algorithm("MlpPolicy", make_vec_env("MountainCar-v0", n_envs), **EQUAL | rhythm).learn(ENDLESS)


def with_preset(game, name="atari", n_envs=N_ENVS, cores=None, **changes):
    if cores:
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:cores])
        th.set_num_threads(cores)
    PoolDQN("CnnPolicy", make_atari_vec_env(game, n_envs, 0), seed=0, **preset(name) | changes).learn(ENDLESS)


class OwnStack(BaseFeaturesExtractor):
    """An extractor as a user writes one. It is the network of Mnih et al. 2013."""

    def __init__(self, space):
        super().__init__(space, 256)
        self.first, self.second, self.dense = nn.Conv2d(4, 16, 8, 4), nn.Conv2d(16, 32, 4, 2), nn.Linear(2592, 256)

    def forward(self, x):
        return self.dense(self.second(self.first(x).relu()).relu().flatten(1)).relu()


OWN_STACK = {"features_extractor_class": OwnStack, "net_arch": []}


def command(line):
    """Runs `sb3-pool`, with a scratch folder as the last argument."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        cli.main([*line.split(), folder])


def sbx_dqn():
    import sbx

    return sbx.DQN


class Case(NamedTuple):
    peer: str | None
    train: Callable[[str], None]
    by_default: bool = True
    at_once: int = 1


HAS_SBX = bool(find_spec("sbx"))
CASES = {
    "sb3": Case(None, lambda game: on_sb3_pipeline(game, DQN)),
    "sbx": Case("sb3", lambda game: on_sb3_pipeline(game, sbx_dqn()), HAS_SBX),
    # Under the thesis's rule, sources play nearly every step here.
    "pool-12": Case("sb3", lambda game: native(game, pool=12, strategy="thesis")),
    "pool-12-fp32": Case("sb3", lambda game: native(game, pool=12, strategy="thesis", precision="fp32")),
    "name-changed": Case("sb3", lambda game: on_sb3_pipeline(game, PoolDQN)),
    "no-pool": Case("sb3", native),
    "adaptive-12": Case("no-pool", lambda game: native(game, pool=12)),
    "adaptive-100": Case("no-pool", lambda game: native(game, pool=100)),
    "two-at-once": Case("no-pool", native, at_once=2),
    "sb3-qrdqn": Case(None, lambda game: on_sb3_pipeline(game, QRDQN)),
    "pool-qrdqn": Case("sb3-qrdqn", lambda game: native(game, PoolQRDQN, pool=12)),
    "sb3-mlp": Case(None, lambda _: mlp(DQN)),
    "sbx-mlp": Case("sb3-mlp", lambda _: mlp(sbx_dqn()), HAS_SBX),
    "mlp": Case("sb3-mlp", lambda _: mlp(PoolDQN)),
    "sb3-mlp-16": Case(None, lambda _: mlp(DQN, 16)),
    "mlp-16": Case("sb3-mlp-16", lambda _: mlp(PoolDQN, 16)),
    "sb3-own-stack": Case(None, lambda game: on_sb3_pipeline(game, DQN, policy_kwargs=OWN_STACK)),
    "own-stack": Case("sb3-own-stack", lambda game: native(game, policy_kwargs=OWN_STACK)),
    "one-core": Case(None, lambda game: with_preset(game, cores=1)),
    "python": Case("one-core", with_preset),
    "overlap": Case("one-core", lambda game: with_preset(game, overlap=True)),
    "command": Case("python", lambda game: command(f"train {game} --steps 1e5 --sources --out")),
    "zoo": Case("python", lambda game: command(f"zoo train --algo pool_dqn --env {game}NoFrameskip-v4 -f")),
    "sb3-16-subprocesses": Case(
        "sb3", lambda game: on_sb3_pipeline(game, DQN, 16, SubprocVecEnv, train_freq=1, gradient_steps=4), False
    ),
    "large-batch": Case("python", lambda game: with_preset(game, "large_batch", 64), False),
}

# What the manual calls the cases that it shows.
LABELS = {
    "sb3": "SB3's DQN",
    "sbx": "SBX's DQN",
    "no-pool": "Native env, no pool",
    "pool-12": "Native env, a pool of 12 playing nearly every step",
    "pool-12-fp32": "That pool in fp32",
    "name-changed": "Only the class name changed, on SB3's pipeline",
    "two-at-once": "Each of two runs at once",
    "sb3-qrdqn": "sb3-contrib's QRDQN",
    "pool-qrdqn": "`PoolQRDQN` with 12 sources",
    "sb3-mlp": "SB3's MLP on MountainCar",
    "mlp": "Our MLP on MountainCar",
    "sb3-mlp-16": "SB3's MLP on 16 envs",
    "mlp-16": "Our MLP on 16 envs",
    "sb3-own-stack": "A user's two convolutions in SB3",
    "own-stack": "A user's two convolutions, on the native env",
    "one-core": "The Atari preset on one core",
    "python": "The preset on two cores",
    "overlap": "The preset on two, with `overlap`",
    "command": "The preset from the command, while it trains",
    "zoo": "The preset from the zoo, while it trains",
}


def table(rows):
    cells = [
        [LABELS[row["case"]], f"{row['steps_per_second']:,}"]
        + ([f"{row['ratio']:.2f}", LABELS[row["to"]]] if "to" in row else ["", ""])
        for row in rows
        if row["case"] in LABELS
    ]
    return markdown(["Case", "Steps/s", "Ratio", "To"], cells)


class TimeIsUp(Exception):
    pass


def measure(name, game, seconds):
    """Steps per second, and the seconds before the first step. Every case stores its steps through one SB3 method."""
    store, started, first_step, marks = OffPolicyAlgorithm._store_transition, time.perf_counter(), [], []

    def timed(model, *args):
        store(model, *args)
        now = time.perf_counter()
        if not first_step:
            first_step.append(now - started)
        if model._n_updates:
            marks.append((now, model.num_timesteps))
            if now - marks[0][0] > WARM_UP_SECONDS + seconds:
                raise TimeIsUp

    OffPolicyAlgorithm._store_transition = timed
    with contextlib.suppress(TimeIsUp), contextlib.redirect_stdout(io.StringIO()):
        CASES[name].train(game)
    start, end = next(mark for mark in marks if mark[0] > marks[0][0] + WARM_UP_SECONDS), marks[-1]
    return (end[1] - start[1]) / (end[0] - start[0]), first_step[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--game", default="Seaquest")
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    device = th.cuda.get_device_name() if th.cuda.is_available() else "no GPU"
    print(f"{arguments.game}, {th.get_num_threads()} threads, {device}, torch {th.__version__}")
    print(f"{'case':22}{'steps/s':>9}{'ratio':>7}  {'to':14}{'first step':>11}")
    wanted = arguments.cases or [name for name, case in CASES.items() if case.by_default]
    speeds, rows = {}, []
    for name in dict.fromkeys(one for case in wanted for one in (CASES[case].peer, case) if one):
        peer, _, _, at_once = CASES[name]
        with ProcessPoolExecutor(at_once, multiprocessing.get_context("spawn")) as pool:
            runs = [pool.submit(measure, name, arguments.game, arguments.seconds) for _ in range(at_once)]
        speeds[name], wait = map(fmean, zip(*(run.result() for run in runs), strict=True))
        ratio, peer = (f"{speeds[name] / speeds[peer]:.2f}", peer) if peer in speeds else ("", "")
        print(f"{name:22}{speeds[name]:9,.0f}{ratio:>7}  {peer:14}{wait:10.1f}s", flush=True)
        rows.append({"case": name, "game": arguments.game, "steps_per_second": round(speeds[name])})
        rows[-1] |= {"ratio": float(ratio), "to": peer} if peer else {}
    write_figures("speed" if HAS_BF16 else "speed_without_bf16", rows)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sb3_pool_explore", "--help"], check=True, capture_output=True)
    print(f"sb3-pool --help took {time.perf_counter() - started:.2f}s")


if __name__ == "__main__":
    main()
