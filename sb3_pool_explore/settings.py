"""Settings in rl-zoo3's format, as people type them."""

import pkgutil
import re
from pathlib import Path
from typing import Any

import torch as th
import yaml
from stable_baselines3.common.utils import LinearSchedule

from sb3_pool_explore.errors import InputError, MissingFileError

Settings = dict[str, Any]

# The keys that build the env or the run. All others are arguments of the algorithm.
ENV_KEYS = ("n_envs", "env_wrapper", "env_kwargs", "vec_env_wrapper", "frame_stack", "normalize", "native_env")
RUN_KEYS = ("policy", "n_timesteps")

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COUNTS = re.compile(
    r"(.*_)?(steps|timesteps|step|size|starts|interval|freq|envs|update|stack|episodes|evaluations|seeds)"
)
_TEXT_KEYS = ("source_models", "init_from", "name", "env", "title", "baseline")
_EXPRESSIONS = ("policy_kwargs", "replay_buffer_kwargs", "strategy_kwargs", "normalize")


class _Loader(yaml.SafeLoader):
    """YAML would silently keep only the last of two equal keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Settings:
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}. Check the path.")
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML (it must be UTF-8, indented with spaces): {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return with_numbers(content)


def with_numbers(value: Any, key: str = "") -> Any:
    """YAML reads ``3e5`` and ``"4"`` as text. Make numbers of such values, and whole numbers of counts."""
    if key in _TEXT_KEYS:
        return value
    if isinstance(value, dict):
        return {name: with_numbers(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item, key) for item in value]
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = int(value) if value.lstrip("+-").isdigit() else float(value)
    return int(value) if isinstance(value, float) and value.is_integer() and _COUNTS.fullmatch(key) else value


def with_objects(value: Any, key: str = "") -> Any:
    """Make objects of the values that YAML can only name: classes, ``dict(...)`` and ``lin_`` schedules."""
    if isinstance(value, dict):
        return {name: with_objects(item, str(name)) for name, item in value.items()}
    if key == "train_freq" and isinstance(value, list):
        return tuple(value)
    if not isinstance(value, str):
        return value
    if key in _EXPRESSIONS:
        return eval(value, {"th": th, "nn": th.nn})  # as the zoo does: a settings file is the user's own code
    if key == "learning_rate" and value.startswith("lin_"):
        return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    return imported(value) if "." in value and key.endswith(("_class", "_fn", "policy")) else value


def imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path} ({error}). Give the full path, as in package.module.Class.") from error


def algorithm_arguments(settings: Settings) -> Settings:
    return with_objects({key: value for key, value in settings.items() if key not in (*ENV_KEYS, *RUN_KEYS)})
