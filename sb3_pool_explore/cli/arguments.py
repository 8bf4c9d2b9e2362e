"""The command's arguments."""

import argparse
from pathlib import Path

from sb3_pool_explore.zoo import COMMANDS

_SOURCES = "model files, zoo runs, folders, globs, hf://owner/repo, starter or starter:GAME"
_TRUST = "let the run's stored settings import modules and pass arguments to its env"


def count(text: str) -> int:
    """A positive whole number, which may be written 3e5 or 300_000."""
    value = float(text)
    if not (value >= 1 and value.is_integer()):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(value)


def factor(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to {2**31 - 1}")
    return int(text)


def path(text: str) -> Path:
    return Path(text).expanduser()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-pool", description="Train a Double DQN while old models explore for it.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train on one game; takes about five minutes unless --steps is given")
    train.add_argument("game", nargs="?", help="an Atari game, such as Breakout, or a Gymnasium id or module:Env-v0")
    train.add_argument("--steps", type=count, help="train for this many steps, however long it takes")
    train.add_argument("--sources", nargs="*", help=f"{_SOURCES} (default on Atari: starter; give none for no pool)")
    train.add_argument("--compare", action="store_true", help="then make the same run without the pool, and show both")
    train.add_argument("--strategy", choices=["adaptive", "thesis"], help="who plays when (default: adaptive)")
    train.add_argument("--preset", help="pool_dqn (default), nature, large_batch, thesis or pong_paper")
    train.add_argument("--algo", help="pool_dqn (default), double_dqn or pool_qrdqn")
    train.add_argument("--conf-file", type=path, metavar="FILE", help="settings in rl-zoo3's YAML, over the preset's")
    train.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="as in gamma=0.9 env_kwargs.size=8"
    )
    train.add_argument(
        "--evaluations", type=count, help="this many, at even steps (default: as 2%% of the time allows)"
    )
    train.add_argument("--distance", nargs="?", const="arrival", metavar="METRIC", help="add Pong's distance reward")
    train.add_argument(
        "--distance-form", metavar="FORM", help="how the distance becomes a reward; the paper's is two_phase"
    )
    train.add_argument("--resume", type=path, metavar="RUN", help="go on with a run's folder, or from a model's .zip")
    train.add_argument("--trust", action="store_true", help=_TRUST)
    train.add_argument("--n-envs", type=count, help="games played at once")
    train.add_argument("--seed", type=seed, help="(default: 0)")
    train.add_argument("--device", help="(default: auto)")
    train.add_argument("--out", type=path, default=Path("runs"), help="gets a new folder for the run (default: runs)")

    play = commands.add_parser("play", help="score a model, and record a game")
    play.add_argument("run", metavar="RUN", help="a run's folder, or a model's .zip")
    play.add_argument("game", nargs="?", help="(default: the one that it was trained on by this command)")
    play.add_argument("--best", action="store_true", help="the run's best model, in place of its latest")
    play.add_argument("--episodes", type=count, default=10, help="whole games (default: 10)")
    play.add_argument("--video", type=path, metavar="FILE", help="an .mp4 or .gif of one game")
    play.add_argument("--seed", type=seed, default=0)
    play.add_argument("--trust", action="store_true", help=_TRUST)

    audition = commands.add_parser("audition", help="score sources on games, beside random actions")
    audition.add_argument("games", metavar="GAME", help="a game, or several with commas between")
    audition.add_argument("sources", metavar="SOURCE", nargs="+", help=_SOURCES)
    audition.add_argument("--episodes", type=count, default=10, help="whole games per source (default: 10)")
    audition.add_argument("--seed", type=seed, default=0)
    audition.add_argument(
        "--out", type=path, help="folder for the CSV and heat map (default for several games: a new one)"
    )

    study = commands.add_parser("study", help="run tasks x methods x seeds from a YAML file, then write the report")
    study.add_argument("file", type=path)
    study.add_argument(
        "--out", type=path, required=True, help="the study's folder; its runs are kept, and go on where they stopped"
    )
    study.add_argument("--scale", type=factor, default=1.0, help="multiplies the length of runs and schedules")
    study.add_argument("--seeds", type=count, help="this many seeds, in place of the file's")
    study.add_argument("--tasks", nargs="+", default=[], metavar="TASK", help="only these tasks")
    study.add_argument("--workers", type=count, help="runs at once (default: one per core)")
    study.add_argument(
        "--ray", nargs="?", const="local", metavar="ADDRESS", help="run on a Ray cluster, or a local one"
    )

    report = commands.add_parser("report", help="write report.html for a study, or for a folder of runs or logs")
    report.add_argument("folder", type=path)

    zoo = commands.add_parser("zoo", help="rl-zoo3, with --algo pool_dqn, double_dqn and pool_qrdqn added")
    zoo.add_argument("script", choices=COMMANDS)
    zoo.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the zoo")
    return parser
