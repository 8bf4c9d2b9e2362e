"""A study file, checked and spread out into runs."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, ValidationInfo

from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import env_spec
from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.runs.source_files import digests, side_files, source_files, with_located_sources
from sb3_pool_explore.runs.spec import RunSpec, argument_names, resolved
from sb3_pool_explore.settings import Settings, as_list, layered, read_yaml, with_numbers
from sb3_pool_explore.settings.checking import Checked, Count, Whole

MAX_RUNS = 100_000

_DURATIONS = ("n_timesteps", "exploration_steps", "cooling_steps", "learning_starts", "steps", "switch_step")
_NAME = re.compile(r"\w[\w .,+=()-]{0,79}")
_SEED_SPACING = 1000  # env i gets the seed plus i, so neighbouring seeds would share most of their envs


class StudyRun(RunSpec):
    """A run with its place in a study, and the digests of the files that it reads."""

    is_open_ended: ClassVar[bool] = False  # a later study must not find an unfinished model in its folder

    task: str
    method: str
    source_digests: dict[str, str]
    side_digests: dict[str, str]

    @property
    def model_seed(self) -> int:
        return self.seed * _SEED_SPACING % 2**31

    @property
    def model_name(self) -> str:
        return "model"

    @property
    def folder(self) -> str:
        return f"runs/{self.task}/{self.method}/seed-{self.seed}"


@dataclass
class Study:
    title: str
    baseline: str
    targets: dict[str, float]
    scale: float
    runs: list[StudyRun]


def _named(value: object, info: ValidationInfo) -> dict[str, object]:
    """Tasks or methods: a mapping from names to settings, or a list of names and such mappings."""
    key, named = info.field_name, dict[str, object]()
    for entry in as_list(value):
        for name, settings in (entry if isinstance(entry, dict) else {entry: None}).items():
            if not isinstance(name, str):
                raise InputError(f"YAML read a name under `{key}:` as {name!r}. Put it in quotes.")
            if not isinstance(settings, dict | None):
                raise InputError(f"`{name}:` must be followed by `key: value` settings, not {settings!r}.")
            safe = _folder_name(name)
            if not _NAME.fullmatch(safe) or safe.lower() in map(str.lower, named):
                raise InputError(
                    f"{name!r} under `{key}:` becomes a folder. Give it a name of its own, in letters and digits."
                )
            named[safe] = ({"env": name} if key == "tasks" else {}) | with_numbers(settings or {})
    return named


def _folder_name(name: str) -> str:
    return re.sub(r"[/:]", "-", name)  # ALE/Pong-v5


_Named = Annotated[dict[str, Settings], BeforeValidator(_named), Field(min_length=1, description="a list of names")]


class _StudyFile(Checked):
    tasks: _Named
    methods: _Named
    title: str | None = Field(None, description="text (put it in quotes)")
    baseline: str | None = Field(None, description="a method's name")
    seeds: Count | list[Whole] = Field(5, description="a whole number from 1 up, or a list of whole numbers")
    evaluations: Count = 10
    eval_episodes: Count = 10
    settings: Annotated[Settings | None, BeforeValidator(lambda value: with_numbers(value))] = Field(
        None, description="`key: value` settings"
    )


class _Task(Checked):
    target: float = Field(strict=True, description="a number")


def read_study(file: Path, scale: float = 1.0, seeds: int | None = None, only: Sequence[str] = ()) -> Study:
    """Read a study, or a smaller form of it.

    :param scale: Multiplies the length of the runs and of their schedules.
    :param seeds: Replaces the file's seeds.
    :param only: The tasks to keep.
    """
    content = _StudyFile.checked(read_yaml(file))
    sys.path.append(str(file.parent.absolute()))  # the user's wrappers may lie beside the file
    for name in set(only) - content.tasks.keys():
        raise unknown("task", name, content.tasks)
    tasks = {name: task for name, task in content.tasks.items() if name in only or not only}
    all_seeds = _seeds(seeds or content.seeds, len(tasks) * len(content.methods))
    baseline = _folder_name(content.baseline or next(iter(content.methods)))
    if baseline not in content.methods:
        raise unknown("baseline method", baseline, content.methods)
    targets = {
        name: _Task.checked({"target": task.pop("target")}).target for name, task in tasks.items() if "target" in task
    }
    runs = []
    for task_name, task in tasks.items():
        for method_name, method in content.methods.items():
            fields = _run_fields(layered(content.settings or {}, task, method), task_name, file.parent, scale)
            fields |= {"evaluations": content.evaluations, "eval_episodes": content.eval_episodes}
            first = StudyRun.checked(fields | {"task": task_name, "method": method_name, "seed": 0})
            runs += [first.model_copy(update={"seed": seed}) for seed in all_seeds]
    runs.sort(key=lambda run: run.seed)  # so that a study cut short has every method
    return Study(content.title or file.stem, baseline, targets, scale, runs)


def rehearse(run: StudyRun) -> None:
    """Build the run's env and model, so that bad settings fail before anything trains."""
    sizes = {"n_envs": 1} | dict.fromkeys({"buffer_size"} & argument_names(run.algo), 1)
    small = run.model_copy(update={"settings": run.settings | sizes | {"device": "cpu"}})
    try:
        env = make_env(small.env_id, small.settings)
        small.make_model(env)
        env.close()
    except Exception as error:  # the settings reach any constructor
        raise InputError(f"Task {run.task}, method {run.method}: {error}") from error


def _run_fields(given: Settings, task: str, folder: Path, scale: float) -> dict[str, object]:
    env_id, algo, preset = str(given.pop("env")), given.pop("algo", "pool_dqn"), given.pop("preset", None)
    env_spec(env_id)
    settings = _scaled(with_located_sources(resolved(algo, env_id, preset, given), task, folder), scale)
    files = {"source_digests": digests(source_files(settings)), "side_digests": digests(side_files(settings))}
    return {"env_id": env_id, "algo": algo, "settings": settings, **files}


def _scaled(value: Any, scale: float, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _scaled(item, scale, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_scaled(item, scale) for item in value]
    return math.ceil(value * scale) if key in _DURATIONS and type(value) is int else value


def _seeds(seeds: int | list[int], cells: int) -> list[int]:
    count = len(seeds) if isinstance(seeds, list) else seeds
    if not 0 < count * cells <= MAX_RUNS:
        raise InputError(f"The study has {count * cells:,} runs, but must have 1 to {MAX_RUNS:,}. Change its seeds.")
    return list(dict.fromkeys(seeds)) if isinstance(seeds, list) else list(range(count))
