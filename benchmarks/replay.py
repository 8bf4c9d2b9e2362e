"""Replay of a million Atari transitions: its memory, its sampling speed beside a tenth of it, saving and reloading.

    python benchmarks/replay.py [--size 1000000]

It needs that much memory and disk, about 7.5 GB. Real play is recorded once and stored again and again.
"""

import argparse
import resource
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from sb3_pool_explore import DoubleDQN, make_atari_vec_env

N_ENVS, RECORDED_STEPS = 16, 300


def gigabytes():
    return psutil.Process().memory_info().rss / 1e9


def recorded_play(env):
    observations, play = env.reset(), []
    for _ in range(RECORDED_STEPS):
        actions = np.random.randint(env.action_space.n, size=N_ENVS)
        after, rewards, dones, infos = env.step(actions)
        ends = np.array([info.get("terminal_observation", one) for one, info in zip(after, infos, strict=True)])
        play.append((observations, ends, actions, rewards, dones, infos))
        observations = after
    return play


def filled(env, play, size):
    model = DoubleDQN("CnnPolicy", env, buffer_size=size, n_steps=6, device="cpu")
    model.replay_buffer.frames.reserve(size // N_ENVS)  # as `learn` does
    for step in range(size // N_ENVS):
        model.replay_buffer.add(*play[step % len(play)])
    return model


def sampling_milliseconds(*models):
    """Each model's best time for a batch of 64. They take turns, so that a slow spell hits them alike."""
    rounds = [[timeit.timeit(partial(one.replay_buffer.sample, 64), number=100) for one in models] for _ in range(20)]
    return np.min(rounds, axis=0) * 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    size = parser.parse_args().size
    env = make_atari_vec_env("Seaquest", N_ENVS, 0)
    play = recorded_play(env)
    tenth = filled(env, play, size // 10)
    before = gigabytes()
    model = filled(env, play, size)
    print(f"{size:,} transitions take {gigabytes() - before:.2f} GB")
    small, large = sampling_milliseconds(tenth, model)
    print(f"A batch of 64 takes {large:.2f} ms, {large / small:.2f} times as long as at a tenth of the size")
    with tempfile.TemporaryDirectory() as folder:
        for verb, action in {"Saving": model.save_replay_buffer, "Loading": model.load_replay_buffer}.items():
            started = time.perf_counter()
            action(Path(folder, "replay.pkl"))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            print(f"{verb} takes {time.perf_counter() - started:.0f} s; peak memory so far {peak - before:.2f} GB")
            model.replay_buffer = None  # as in a new process


if __name__ == "__main__":
    main()
