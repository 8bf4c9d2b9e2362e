"""Spaces and policy arguments, from the readable text that SB3 saves beside each pickle."""

import ast
import math
import re
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_pool_explore.envs.observations import MAX_VALUES
from sb3_pool_explore.errors import InputError

_CLASS = re.compile(r"<class '([^']+)'>")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_DICT_ENTRY = re.compile(r"'([^']*)'[:,] (Box|Discrete|MultiDiscrete|MultiBinary)\(")
_BOX_BODY = re.compile(r"(?P<bounds>.*)\((?P<shape>[\d, ]*)\), (?P<dtype>\w+)\)", re.DOTALL)
_UNUSED_ARGUMENTS = ("optimizer_class", "optimizer_kwargs", "sde_net_arch", "device")


def _space_kind(saved: dict[str, Any]) -> str:
    """``Box``, ``Discrete`` and so on, whether Gym or Gymnasium saved it."""
    return saved[":type:"].rstrip("'>").rpartition(".")[2]


def read_space(saved: dict[str, Any]) -> spaces.Space:
    """A space with the saved one's shape and meaning to a network. Bounds are kept only for images."""
    kind = _space_kind(saved)
    if kind == "Dict":
        _, *parts = _DICT_ENTRY.split(saved["spaces"])
        entries = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
        _check_size([_BOX_BODY.findall(body)[0][1] for _, kind, body in entries if kind == "Box"])
        return spaces.Dict([(key, _space_from_text(kind, body)) for key, kind, body in entries])
    if kind == "Box":
        shape = saved["_shape"] if "_shape" in saved else saved["shape"]
        _check_size([shape])
        return _box(_integers(shape), saved["dtype"], f"{saved['low']} {saved['high']}")
    return _space_from_text(kind, str(saved["nvec" if kind == "MultiDiscrete" else "n"]))


def read_action_space(saved: dict[str, Any]) -> spaces.Space:
    """With a ``Box``'s bounds, to which a policy scales its actions."""
    space = read_space(saved)
    if not isinstance(space, spaces.Box):
        return space
    low, high = (
        np.array(re.findall(r"[^\s\[\]]+", saved[key]), np.float32).reshape(space.shape) for key in ("low", "high")
    )
    return spaces.Box(low, high)


def _check_size(shapes: list[object]) -> None:
    if (size := sum(math.prod(_integers(shape)) for shape in shapes)) > MAX_VALUES:
        raise InputError(
            f"its observations have {size:,} values, past the limit of {MAX_VALUES:,}. "
            "If you trust it, load it yourself and pass the live model."
        )


def _space_from_text(kind: str, body: str) -> spaces.Space:
    if kind == "Box":
        match = _BOX_BODY.match(body)
        assert match, f"unreadable Box({body}"
        return _box(_integers(match["shape"]), match["dtype"], match["bounds"])
    sizes = _integers(body.partition("start")[0])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(sizes)
    if kind == "Discrete":
        return spaces.Discrete(sizes[0])
    return spaces.MultiBinary(sizes[0] if len(sizes) == 1 else sizes)


def _box(shape: list[int], dtype: str, bounds: str) -> spaces.Box:
    if dtype == "uint8" and set(_integers(bounds)) == {0, 255}:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _integers(text: object) -> list[int]:
    return [int(digits) for digits in re.findall(r"\b\d+\b", str(text))]


def read_policy_kwargs(saved: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    """The arguments that built the policy. Those that the user states are not read."""
    skipped = (":type:", ":serialized:", *_UNUSED_ARGUMENTS, *stated)
    return {key: _read_value(key, value) for key, value in saved.items() if key not in skipped} | stated


def _read_value(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        literal = ast.literal_eval(_CLASS.sub(lambda match: repr(match[0]), _NUMPY_SCALAR.sub(r"\1", value)))
    except (ValueError, SyntaxError) as error:
        raise InputError(
            f"its {key} is {value}, which cannot be rebuilt. State policy_kwargs={{{key!r}: ...}}."
        ) from error
    return _with_classes(literal)


def _with_classes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_classes(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_with_classes, value))
    match = _CLASS.fullmatch(value) if isinstance(value, str) else None
    return _imported_module_class(match[1]) if match else value


def _imported_module_class(path: str) -> type[nn.Module]:
    """A network class that the program already has. A file never makes us import anything."""
    exact = [cls for cls in _descendants(nn.Module) if f"{cls.__module__}.{cls.__qualname__}" == path]
    name = path.rpartition(".")[2]
    moved = {cls for cls in _descendants(BaseFeaturesExtractor) if cls.__name__ == name}
    if exact or len(moved) == 1:
        return exact[-1] if exact else moved.pop()
    raise InputError(f"it needs the class {path}. Import it first, or state features_extractor_class={name}.")


def _descendants(cls: type) -> list[Any]:
    children: list[type] = type.__subclasses__(cls)
    return [found for child in children for found in (child, *_descendants(child))]
