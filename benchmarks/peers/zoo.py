"""SB3's DQN, QRDQN and PPO with the zoo's tuned settings: their published curves, and their speed on this core."""

import csv
import math
import time
from pathlib import Path

from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

WINDOW = 100_000  # the steps whose training games make one point of a curve
# The zoo's settings that bear on speed and are not SB3's defaults. Epsilon is that of the first million steps.
PEERS = {
    "dqn": (DQN, 1, {"exploration_initial_eps": 0.5, "exploration_final_eps": 0.5, "target_update_interval": 1000}),
    "qrdqn": (QRDQN, 1, {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}),
    "ppo": (PPO, 8, {"n_steps": 128, "n_epochs": 4, "batch_size": 256}),
}
RANDOM_STEPS = {"dqn": 100_000, "qrdqn": 50_000, "ppo": 0}  # before the first update


def published(game):
    """Each peer's (steps, score) pairs."""
    with Path(__file__).with_name("sb3_zoo.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["game"] == game]
    return {peer: [(int(row["steps"]), float(row["score"])) for row in rows if row["algo"] == peer] for peer in PEERS}


def landmark(game):
    return max(dict(curve)[1_000_000] for curve in published(game).values())


def peer_speeds(game):
    """Steps per second of each peer while it learns, and of SB3's DQN while it plays at random."""

    def speed(peer, steps, **changes):
        algorithm, n_envs, settings = PEERS[peer]
        replay = {} if algorithm is PPO else {"buffer_size": 5000, "learning_starts": 40}
        env = VecFrameStack(make_atari_env(f"ale_py:{game}NoFrameskip-v4", n_envs, 0), 4)
        model = algorithm("CnnPolicy", env, device="cpu", **settings | replay | changes).learn(80)
        started, before = time.process_time(), model.num_timesteps
        model.learn(steps, reset_num_timesteps=False)
        return round((model.num_timesteps - before) / (time.process_time() - started), 1)

    speeds = {"dqn": speed("dqn", 400), "qrdqn": speed("qrdqn", 200), "ppo": speed("ppo", 1024)}
    return speeds | {"random": speed("dqn", 2000, learning_starts=10**7)}


def peer_curve(game, peer, speeds):
    """(minutes, score) pairs, at the middle of each window."""
    curve = []
    for end, score in published(game)[peer]:
        random = min(end - WINDOW / 2, RANDOM_STEPS[peer])
        curve.append(((random / speeds["random"] + (end - WINDOW / 2 - random) / speeds[peer]) / 60, score))
    return curve


def minutes_to(score, curve):
    return next((minutes for minutes, found in curve if found >= score), math.inf)


def rival(game, speeds):
    """The fewest minutes in which a peer reaches the landmark, and which peer."""
    return min((minutes_to(landmark(game), peer_curve(game, peer, speeds)), peer) for peer in PEERS)
