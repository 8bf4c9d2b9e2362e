"""Time to a good Atari score on one core, beside SB3's DQN, QRDQN and PPO with the zoo's tuned settings.

    python benchmarks/reach.py [GAME ...] [--seeds 1 2 3] [--core 0] [--minutes 60]

A game's landmark is the best score of the three after a million steps. A learner reaches it in the middle of the first
100,000 steps whose training games average it. The peers' steps are read from their published curves, and their speed is
measured just before each of our runs, on the same core. A run ends at the landmark, or once it can no longer be twice
as soon as the best peer; with --minutes it takes that long, and ends with the preset's cooldown. Finished runs are kept
and stopped ones go on, so give a second core other games. Then it prints the table of all runs. tables.py draws them.
"""

import argparse
import shutil
import time
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np
import psutil
import torch as th
import yaml
from figures import FOLDER, machine, markdown, read_figures, write_figures
from matplotlib.ticker import ScalarFormatter
from peers.zoo import PEERS, WINDOW, landmark, minutes_to, peer_curve, peer_speeds, published, rival
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore import PoolDQN, PoolQRDQN, ResumeCallback, make_atari_vec_env, preset
from sb3_pool_explore.runs.resuming import STATE_FILE
from sb3_pool_explore.settings import with_numbers
from sb3_pool_explore.study.pictures import panels

TUNED_ON = ("Breakout", "Enduro", "MsPacman", "Pong", "Qbert", "RoadRunner", "Seaquest")
HELD_OUT = ("BeamRider", "SpaceInvaders")
N_ENVS, MOST_STEPS = 16, 10**7


class Curve(BaseCallback):
    """Our (minutes, score) pairs. The clock starts when this is made, and goes on after a resume."""

    def __init__(self, game, minutes, speeds):
        super().__init__()
        self.game, self.limit, self.speeds = game, minutes, speeds
        self.points, self.scores, self.middle, self.started = [], [], 0.0, time.process_time()

    def _on_rollout_start(self):
        if self.limit:  # so that the run ends with the preset's cooldown
            self.model.progress = (time.process_time() - self.started) / 60 / self.limit

    def _on_step(self):
        self.scores.extend(info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)
        if self.num_timesteps % WINDOW == WINDOW // 2:
            self.middle = (time.process_time() - self.started) / 60
        if self.num_timesteps % WINDOW or not self.scores:
            return True
        score, self.scores = round(fmean(self.scores), 1), []
        self.points.append((round(self.middle, 2), score))
        print(f"{self.game} seed {self.model.seed}: {score} at step {self.num_timesteps:,}", flush=True)
        if self.limit:
            return self.middle < self.limit
        return score < landmark(self.game) and self.middle <= rival(self.game, self.speeds)[0] / 2

    def state_dict(self):
        kept = {name: getattr(self, name) for name in ("speeds", "points", "scores", "middle")}
        return kept | {"seconds": time.process_time() - self.started}

    def load_state_dict(self, state):
        vars(self).update(state, started=time.process_time() - state["seconds"])


def make_model(game, seed, variant):
    settings = dict(variant)
    env = make_atari_vec_env(game, N_ENVS, 1000 * seed, repeat_action_probability=settings.pop("sticky", 0.0))
    name = settings.pop("preset", "atari")
    algorithm = PoolQRDQN if name.endswith("qrdqn") else PoolDQN
    return algorithm("CnnPolicy", env, seed=seed, device="cpu", **preset(name) | settings)


def run(game, seed, variant, minutes, checkpoints):
    words = [game, str(seed), *(f"{key}={value}" for key, value in variant.items())]
    name = "reach/" + "_".join([*words, f"{minutes:g}min"] if minutes else words)
    if read_figures(name):
        return
    folder = checkpoints / f"{name}_on_cpu_{machine()['cpu_family']}"  # one run's minutes are of one kind of core
    curve = Curve(game, minutes, None if (folder / STATE_FILE).exists() else peer_speeds(game))
    model = make_model(game, seed, variant).learn(MOST_STEPS, [curve, ResumeCallback(folder, 300, {"curve": curve})])
    row = {"game": game, "seed": seed, "variant": variant, "steps": model.num_timesteps, "cooldown": bool(minutes)}
    row |= {"peer_steps_per_second": curve.speeds, "minutes_and_scores": curve.points}
    write_figures(name, [row], on_gpu=False)
    shutil.rmtree(folder)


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


def hour_table(games):
    """The runs that lasted an hour, beside the zoo's DQN after five million steps."""
    rows = []
    for game, runs in games.items():
        for one in (one for one in runs if one["minutes_and_scores"][-1][0] >= 60):
            scores = [score for minutes, score in one["minutes_and_scores"] if minutes <= 60]
            figures = one["seed"], len(scores) * WINDOW, scores[-1], dict(published(game)["dqn"])[5_000_000]
            rows.append([game, "Yes" if one.get("cooldown") else "No", *(f"{figure:,.0f}" for figure in figures)])
    return markdown(["Game", "Cooldown", "Seed", "Our steps", "Our score", "DQN's at five million steps"], rows)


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
    parser.add_argument("--variant", default="{}", help="changes, as in '{sticky: 0.25, preset: pool_qrdqn}'")
    parser.add_argument("--checkpoints", type=Path, default="runs")
    arguments = parser.parse_args()
    variant = with_numbers(yaml.safe_load(arguments.variant))
    psutil.Process().cpu_affinity([arguments.core])  # so the process's own clock is the wall time of an idle core
    th.set_num_threads(1)
    for seed in arguments.seeds:
        for game in arguments.games:
            run(game, seed, variant, arguments.minutes, arguments.checkpoints)
    print(table(stored_runs(variant)), hour_table(stored_runs(variant)), sep="\n\n")


if __name__ == "__main__":
    main()
