"""Time to a good Atari score on one core, beside SB3's DQN, QRDQN and PPO with the zoo's tuned settings.

    python benchmarks/reach.py [GAME ...] [--seeds 1 2 3] [--core 0] [--minutes 60]

A game's landmark is the best score of the three after a million steps. A learner reaches it in the middle of the first
100,000 steps whose training games average it. The peers' steps are read from their published curves, and their speed is
measured just before each of our runs, on the same core. A run ends at the landmark, or once it can no longer be twice
as soon as the best peer; with --minutes it takes that long. Finished runs are kept, so give a second core other games.
Then it prints the table of all runs. tables.py draws them.
"""

import argparse
import csv
import math
import time
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np
import psutil
import torch as th
import yaml
from figures import FOLDER, markdown, read_figures, write_figures
from matplotlib.ticker import ScalarFormatter
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_pool_explore import PoolDQN, make_atari_vec_env, preset
from sb3_pool_explore.settings import with_numbers
from sb3_pool_explore.study.pictures import panels

TUNED_ON = ("Breakout", "MsPacman", "Pong", "Qbert", "RoadRunner", "Seaquest")
HELD_OUT = ("BeamRider", "Enduro", "SpaceInvaders")
WINDOW, N_ENVS, MOST_STEPS = 100_000, 16, 10**7
# The zoo's settings that bear on speed and are not SB3's defaults. Epsilon is that of the first million steps.
PEERS = {
    "dqn": (DQN, 1, {"exploration_initial_eps": 0.5, "exploration_final_eps": 0.5, "target_update_interval": 1000}),
    "qrdqn": (QRDQN, 1, {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}),
    "ppo": (PPO, 8, {"n_steps": 128, "n_epochs": 4, "batch_size": 256}),
}
RANDOM_STEPS = {"dqn": 100_000, "qrdqn": 50_000, "ppo": 0}  # before the first update


def published(game):
    """Each peer's (steps, score) pairs."""
    with (Path(__file__).parent / "peers" / "sb3_zoo.csv").open() as file:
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
    return speeds | {"random": speed("dqn", 2000, learning_starts=MOST_STEPS)}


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


def train(game, seed, variant, is_over):
    """Our (minutes, score) pairs, from before the env is made."""
    started, curve, scores, middle = time.process_time(), [], [], 0.0
    settings = dict(variant)
    env = make_atari_vec_env(game, N_ENVS, 1000 * seed, repeat_action_probability=settings.pop("sticky", 0.0))
    model = PoolDQN("CnnPolicy", env, seed=seed, device="cpu", **preset(settings.pop("preset", "atari")) | settings)

    def watch(variables, _):
        nonlocal middle
        scores.extend(info["episode"]["r"] for info in variables["infos"] if "episode" in info)
        if model.num_timesteps % WINDOW == WINDOW // 2:
            middle = (time.process_time() - started) / 60
        if model.num_timesteps % WINDOW or not scores:
            return True
        curve.append((round(middle, 2), round(fmean(scores), 1)))
        scores.clear()
        print(f"{game} seed {seed} {variant or ''}: {curve[-1][1]} at step {model.num_timesteps:,}", flush=True)
        return not is_over(curve)

    model.learn(MOST_STEPS, watch)
    return curve, model.num_timesteps


def run(game, seed, variant, minutes):
    words = [game, str(seed), *(f"{key}={value}" for key, value in variant.items())]
    name = "reach/" + "_".join([*words, f"{minutes:g}min"] if minutes else words)
    if read_figures(name):
        return
    speeds = peer_speeds(game)

    def is_over(curve):
        now, score = curve[-1]
        if minutes:
            return now >= minutes
        return score >= landmark(game) or now > rival(game, speeds)[0] / 2

    curve, steps = train(game, seed, variant, is_over)
    row = {"game": game, "seed": seed, "variant": variant, "steps": steps, "peer_steps_per_second": speeds}
    write_figures(name, [row | {"minutes_and_scores": curve}], on_gpu=False)


def stored_runs(variant):
    """The longest run of each seed, by game."""
    rows = [read_figures(f"reach/{file.stem}")[0] for file in FOLDER.glob("reach/*.json")]
    games = {}
    for row in sorted(rows, key=lambda row: (row["game"], row["steps"])):
        if row["variant"] == variant:
            games.setdefault(row["game"], {})[row["seed"]] = row
    return {game: [seeds[seed] for seed in sorted(seeds)] for game, seeds in games.items()}


def table(games):
    rows, medians = [], []
    for game, runs in games.items():
        theirs, peers = zip(*(rival(game, one["peer_steps_per_second"]) for one in runs), strict=True)
        ours = [minutes_to(landmark(game), one["minutes_and_scores"]) for one in runs]
        ratios = np.divide(theirs, ours)
        medians.append(median(ratios))
        rows.append([game + " (held out)" * (game in HELD_OUT), f"{landmark(game):,.0f}", peers[0].upper()])
        rows[-1] += [f"{median(theirs):.0f}", f"{median(ours):.1f}".replace("inf", ""), _times(medians[-1])]
        rows[-1].append(", ".join(map(_times, ratios)))
    if medians:  # a game that was given up leaves only a bound
        mean = "under " * (0 in medians) + _times(geometric_mean([ratio or 2 for ratio in medians]))
        rows.append([f"Geometric mean of {len(medians)}", *[""] * 4, mean, ""])
    return markdown(["Game", "Landmark", "Best peer", "Its minutes", "Our minutes", "Times sooner", "By seed"], rows)


def _times(ratio):
    return f"{ratio:.1f}" if ratio else "under 2"


def draw(games, path):
    figure, axes = panels(list(games), "minutes of one core", "training score")
    for (game, runs), axis in zip(games.items(), axes, strict=True):
        speeds = runs[0]["peer_steps_per_second"]
        for one in runs:  # a run on another processor is scaled by the peer's time on the two
            scale = rival(game, speeds)[0] / rival(game, one["peer_steps_per_second"])[0]
            minutes, scores = np.transpose(one["minutes_and_scores"])
            axis.plot(minutes * scale, scores, "o-", markersize=3, color="#d55e00", label="PoolDQN, no pool")
        for peer, colour in zip(PEERS, ("#0072b2", "#56b4e9", "#009e73"), strict=True):
            axis.plot(*np.transpose(peer_curve(game, peer, speeds)[:30]), color=colour, label=f"SB3's {peer.upper()}")
        axis.axhline(landmark(game), color="grey", linestyle=":", label="landmark")
        axis.set(xscale="log", xlim=(0.5, None))
        axis.xaxis.set_major_formatter(ScalarFormatter())
    lines = {label: line for line, label in zip(*axes[0].get_legend_handles_labels(), strict=True)}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("games", nargs="*", metavar="GAME", default=sorted(TUNED_ON + HELD_OUT))
    parser.add_argument("--seeds", nargs="*", type=int, default=[1, 2, 3], help="none, for the table alone")
    parser.add_argument("--core", type=int, default=0)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--variant", default="{}", help="changes, as in '{sticky: 0.25, preset: nature, gamma: 0.9}'")
    arguments = parser.parse_args()
    variant = with_numbers(yaml.safe_load(arguments.variant))
    psutil.Process().cpu_affinity([arguments.core])  # so the process's own clock is the wall time of an idle core
    th.set_num_threads(1)
    for seed in arguments.seeds:
        for game in arguments.games:
            run(game, seed, variant, arguments.minutes)
    print(table(stored_runs(variant)))


if __name__ == "__main__":
    main()
