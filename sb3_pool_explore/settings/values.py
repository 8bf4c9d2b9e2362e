"""From typed values to an algorithm's arguments, and which of two settings wins."""

import os
import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch as th
from stable_baselines3.common.utils import LinearSchedule

from sb3_pool_explore.errors import InputError

Settings = dict[str, Any]

# The keys that build the env or the run. All others are arguments of the algorithm.
ENV_KEYS = ("n_envs", "env_wrapper", "env_kwargs", "vec_env_wrapper", "frame_stack", "normalize", "native_env")
RUN_KEYS = ("policy", "n_timesteps")

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COUNTS = re.compile(r"(.*_)?(steps|timesteps|step|size|starts|interval|freq|envs|update|stack|episodes)")
_TEXT_KEYS = ("source_models", "init_from", "name", "env")
_FUNCTION = re.compile(r"(?!starter:)[^\W\d][\w.]+:[^\W\d]\w*")
_EXPRESSIONS = ("policy_kwargs", "replay_buffer_kwargs", "strategy_kwargs", "normalize")


class Suggested(dict):
    """A preset's ``policy_kwargs``. Unlike the user's own, they give way to the architecture of ``init_from``."""


def layered(*layers: Mapping[str, Any]) -> Settings:
    """Settings in which a later layer's key replaces an earlier one's whole.

    ``exploration_steps`` outranks ``exploration_fraction``, so a layer that gives only the fraction drops the steps.
    """
    settings: Settings = {}
    for layer in layers:
        if "exploration_fraction" in layer:
            settings.pop("exploration_steps", None)
        settings.update(layer)
    return settings


def as_list(value: Any) -> list[Any]:
    """A setting that may be nothing, one thing or many."""
    if value is None:
        return []
    if isinstance(value, str | Mapping) or callable(value) or not isinstance(value, Iterable):
        return [value]
    return sorted(value, key=str) if isinstance(value, set) else list(value)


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
    if isinstance(value, float) and value.is_integer() and _COUNTS.fullmatch(key):
        return int(value)
    return value


def with_objects(value: Any, key: str = "") -> Any:
    """Make objects of what YAML can only name: classes, functions, ``dict(...)`` and ``lin_`` schedules."""
    if isinstance(value, dict):
        return {name: with_objects(item, str(name)) for name, item in value.items()}
    if key == "train_freq" and isinstance(value, list):
        return tuple(value)
    if key == "source_models" and isinstance(value, list):
        return [with_objects(item, key) for item in value]
    if not isinstance(value, str):
        return value
    if key in _EXPRESSIONS:
        return eval(value, {"th": th, "nn": th.nn})  # as the zoo does: a settings file is the user's own code
    if key in ("learning_rate", "clip_range") and value.startswith("lin_"):
        return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    return imported(value) if _is_import_path(value, key) else value


def code_in(value: object, key: str = "") -> Iterator[str]:
    """The texts that :func:`with_objects` would evaluate or import."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from code_in(item, str(name))
    elif key == "source_models" and isinstance(value, list):
        for item in value:
            yield from code_in(item, key)
    elif isinstance(value, str) and (key in _EXPRESSIONS or _is_import_path(value, key)):
        yield value


def names_function(source: str) -> bool:
    """Whether a source is given as ``module:name``."""
    return bool(_FUNCTION.fullmatch(source)) and not os.path.exists(source)


def _is_import_path(text: str, key: str) -> bool:
    if key in ("source_models", "source"):
        return names_function(text)
    return "." in text and key.endswith(("_class", "_fn", "policy"))


def imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path} ({error}). Give the full path, as in package.module.Class.") from error


def algorithm_arguments(settings: Settings) -> Settings:
    return with_objects({key: value for key, value in settings.items() if key not in (*ENV_KEYS, *RUN_KEYS)})
