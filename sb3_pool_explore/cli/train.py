"""``sb3-pool train``."""

import math
import signal
from argparse import Namespace
from pathlib import Path

from sb3_pool_explore.algorithms import PoolDQN
from sb3_pool_explore.algorithms.building import default_settings, make_model
from sb3_pool_explore.cli.progress import LiveScore
from sb3_pool_explore.envs.building import make_env, wrapper_list
from sb3_pool_explore.envs.games import env_spec, is_atari
from sb3_pool_explore.envs.pong.wrappers import PongDistanceReward
from sb3_pool_explore.files import new_folder
from sb3_pool_explore.pool import ThesisStrategy
from sb3_pool_explore.settings import Settings
from sb3_pool_explore.study.pictures import panels
from sb3_pool_explore.study.scoring import Judge
from sb3_pool_explore.study.statistics import Estimate, mean_interval
from sb3_pool_explore.study.tables import as_text

DEFAULT_SECONDS = 240  # of training; start-up and the final games fit in the rest of five minutes
FINAL_GAMES = 10


def train(arguments: Namespace) -> None:
    name = env_spec(arguments.game).id.replace("/", "-")
    settings = _settings(arguments)
    env = make_env(arguments.game, settings, arguments.seed)
    if arguments.resume:
        stated = {"source_models": arguments.sources, "strategy": arguments.strategy}
        overrides = {key: value for key, value in stated.items() if value is not None}
        model = PoolDQN.load(arguments.resume, env, arguments.device, **overrides)
    else:
        model = make_model("pool_dqn", env, settings, arguments.seed)
    judge = Judge(arguments.game, settings, arguments.seed, FINAL_GAMES)
    steps = arguments.steps or settings["n_timesteps"]
    live = LiveScore(judge, steps, math.inf if arguments.steps else DEFAULT_SECONDS)
    folder = new_folder(arguments.out, name)
    handler = signal.signal(signal.SIGINT, lambda *_: live.stop())  # end at a whole step, then save
    try:
        model.learn(steps, live, log_interval=None, reset_num_timesteps=not arguments.resume)
    finally:
        if model.num_timesteps:
            model.save(folder / f"{name}.zip")
            print(f"Saved {folder / name}.zip after {model.num_timesteps:,} steps.")
        signal.signal(signal.SIGINT, handler)
    print(f"\n{model.pool_summary()}\n")
    players = {} if live.stopped else {"the learner": model, "uniform random": "uniform", "held random": "held"}
    scores = {label: mean_interval(judge(player)) for label, player in players.items()}
    if scores:
        print(
            as_text(
                [{"player": label, f"score of {FINAL_GAMES} games [95%]": score} for label, score in scores.items()]
            )
        )
    _draw(name, live.curve, model.num_timesteps, scores, folder / "curve.png")
    print(f"\nDrew {folder / 'curve.png'}")


def _settings(arguments: Namespace) -> Settings:
    settings = default_settings("pool_dqn", arguments.game, arguments.preset) | {"device": arguments.device}
    if arguments.sources is not None:
        settings["source_models"] = arguments.sources
    elif is_atari(arguments.game) and arguments.preset != "pong_paper":
        settings["source_models"] = "starter"
    if arguments.n_envs:
        settings["n_envs"] = arguments.n_envs
    if arguments.strategy:
        settings["strategy"] = arguments.strategy
    if arguments.strategy == "thesis" and settings.get("source_models"):
        settings |= ThesisStrategy().defaults()
    if is_atari(arguments.game) and isinstance(env_spec(arguments.game).kwargs["frameskip"], int):
        settings["env_kwargs"] = {"frameskip": 1}  # a -v5 id would skip frames a second time
    stated = {"metric": arguments.distance, "form": arguments.distance_form}
    if shaping := {key: value for key, value in stated.items() if value}:
        wrappers = dict(wrapper_list(settings.get("env_wrapper")))
        wrappers[PongDistanceReward] = wrappers.get(PongDistanceReward, {}) | shaping
        settings["env_wrapper"] = [{wrapper: kwargs} for wrapper, kwargs in wrappers.items()]
    return settings


def _draw(name: str, curve: list[tuple[int, float]], step: int, scores: dict[str, Estimate], file: Path) -> None:
    figure, (axis,) = panels([name], "steps", "score of a whole game")
    axis.plot(
        [step for step, _ in curve], [score for _, score in curve], marker=".", label="the learner, while training"
    )
    for index, (label, score) in enumerate(scores.items()):
        if index == 0:
            axis.errorbar(
                step, score.value, score.high - score.value, fmt="o", color="C1", label=f"{label}, at the end"
            )
        else:
            axis.axhline(score.value, color="0.5", linestyle=("--", ":")[index - 1], label=label)
    axis.legend(frameon=False)
    figure.savefig(file, dpi=100)
