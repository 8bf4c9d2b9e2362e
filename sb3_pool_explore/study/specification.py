"""A study file, checked and spread out into runs."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sb3_pool_explore.algorithms.building import check_keys, default_settings, make_model
from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import env_spec
from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.settings import Settings, read_yaml
from sb3_pool_explore.sources.loading import as_list
from sb3_pool_explore.study.run_sources import source_digests, with_located_sources

MAX_RUNS = 100_000

_DEFAULTS = {"seeds": 5, "evaluations": 10, "eval_episodes": 10, "baseline": None, "settings": None, "title": None}
_DURATIONS = ("n_timesteps", "exploration_steps", "cooling_steps", "learning_starts", "steps", "switch_step")
_NAME = re.compile(r"\w[\w .,+=()-]{0,79}")


@dataclass
class Run:
    """All that decides one run's result."""

    task: str
    method: str
    seed: int
    env_id: str
    algo: str
    settings: Settings
    evaluations: int
    eval_episodes: int
    source_digests: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return f"runs/{self.task}/{self.method}/seed-{self.seed}"


@dataclass
class Study:
    title: str
    baseline: str
    targets: dict[str, float]
    runs: list[Run]


def read_study(file: Path, scale: float = 1.0, seeds: int | None = None, only: Sequence[str] = ()) -> Study:
    """Read a study, or a smaller form of it.

    :param scale: Multiplies the length of the runs and of their schedules.
    :param seeds: Replaces the file's seeds.
    :param only: The tasks to keep.
    """
    content = read_yaml(file)
    for key in content.keys() - {*_DEFAULTS, "tasks", "methods"}:
        raise unknown(f"key in {file.name}:", key, [*_DEFAULTS, "tasks", "methods"])
    content = _DEFAULTS | content
    sys.path.append(str(file.parent.absolute()))  # the user's wrappers may lie beside the file
    tasks, methods = _named(content, "tasks"), _named(content, "methods")
    for name in set(only) - tasks.keys():
        raise unknown("task", name, tasks)
    tasks = {name: task for name, task in tasks.items() if name in only or not only}
    all_seeds = _seeds(seeds or content["seeds"], len(tasks) * len(methods))
    baseline = str(content["baseline"] or next(iter(methods)))
    if baseline not in methods:
        raise unknown("baseline method", baseline, methods)
    targets = {
        name: _number(task.pop("target"), f"The target of {name}") for name, task in tasks.items() if "target" in task
    }
    evaluations, episodes = (_count(content[key], key) for key in ("evaluations", "eval_episodes"))
    shared, runs = _mapping(content["settings"], "settings"), []
    for task_name, task in tasks.items():
        for method_name, method in methods.items():
            env_id, algo, settings = _resolve(shared | task | method, task_name, file.parent)
            settings = _scaled(settings, scale)
            digests = source_digests(settings)
            runs += [
                Run(task_name, method_name, seed, env_id, algo, settings, evaluations, episodes, digests)
                for seed in all_seeds
            ]
    runs.sort(key=lambda run: run.seed)  # so that a study cut short has every method
    return Study(str(content["title"] or file.stem), baseline, targets, runs)


def rehearse(run: Run) -> None:
    """Build the run's env and model, so that bad settings fail before anything trains."""
    try:
        env = make_env(run.env_id, run.settings | {"n_envs": 1})
        make_model(run.algo, env, run.settings | {"buffer_size": 1, "device": "cpu"}, None)
        env.close()
    except Exception as error:  # the settings reach any constructor
        raise InputError(f"Task {run.task}, method {run.method}: {error}") from error


def _resolve(given: Settings, task: str, folder: Path) -> tuple[str, str, Settings]:
    env_id, algo = str(given.pop("env", task)), given.pop("algo", "pool_dqn")
    env_spec(env_id)
    defaults = default_settings(algo, env_id, given.pop("preset", None))
    if "exploration_fraction" in given:
        defaults.pop("exploration_steps", None)
    extra_wrappers = as_list(given.pop("extra_wrappers", None))
    settings = defaults | given
    if extra_wrappers:
        settings["env_wrapper"] = [*as_list(settings.get("env_wrapper")), *extra_wrappers]
    check_keys(algo, settings)
    _count(settings["n_timesteps"], "n_timesteps")
    return env_id, algo, with_located_sources(settings, task, folder)


def _scaled(value: Any, scale: float, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _scaled(item, scale, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_scaled(item, scale) for item in value]
    return math.ceil(value * scale) if key in _DURATIONS and isinstance(value, int) else value


def _named(content: Settings, key: str) -> dict[str, Settings]:
    """Tasks or methods: a mapping from names to settings, or a list of names and such mappings."""
    pairs = [
        pair for one in as_list(content.get(key)) for pair in (one if isinstance(one, dict) else {one: None}).items()
    ]
    if not pairs:
        raise InputError(f"The study has no {key}. List them under `{key}:`.")
    named: dict[str, Settings] = {}
    for name, settings in pairs:
        if not isinstance(name, str):
            raise InputError(f"YAML read a name under `{key}:` as {name!r}. Put it in quotes.")
        safe = re.sub(r"[/:]", "-", name)  # ALE/Pong-v5
        if not _NAME.fullmatch(safe) or safe.lower() in map(str.lower, named):
            raise InputError(
                f"{name!r} under `{key}:` becomes a folder. Give it a name of its own, in letters and digits."
            )
        named[safe] = ({"env": name} if key == "tasks" else {}) | _mapping(settings, name)
    return named


def _mapping(value: Any, name: str) -> Settings:
    if not isinstance(value, dict | None):
        raise InputError(f"`{name}:` must be followed by `key: value` settings, not {value!r}.")
    return dict(value or {})


def _seeds(value: Any, cells: int) -> list[int]:
    count = len(value) if isinstance(value, list) else _count(value, "seeds")
    if not 0 < count * cells <= MAX_RUNS:
        raise InputError(f"The study has {count * cells:,} runs, but must have 1 to {MAX_RUNS:,}. Change its seeds.")
    seeds = value if isinstance(value, list) else range(count)
    return list(dict.fromkeys(_count(seed, "A seed", least=0) for seed in seeds))


def _count(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise InputError(f"{name} must be a whole number from {least} up, such as 20000 or 2e4, not {value!r}.")
    return value


def _number(value: Any, name: str) -> float:
    if type(value) not in (int, float):
        raise InputError(f"{name} must be a number, not {value!r}.")
    return value
