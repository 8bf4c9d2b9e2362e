"""What a pickle holds, read without running its code."""

import base64
import codecs
import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from sb3_pool_explore.envs.normalization import Scales, scales_of
from sb3_pool_explore.errors import InputError


def read_scales(path: Path) -> Scales:
    """The statistics in a file from ``VecNormalize.save``."""
    try:
        with path.open("rb") as file:
            return scales_of(_ArraysOnly(file).load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} holds no VecNormalize statistics ({error}). State the right file as vec_normalize=..."
        ) from error


def is_pickled(value: object) -> bool:
    """For a value of a model's JSON."""
    return isinstance(value, dict) and ":serialized:" in value


def read_pickled(value: dict[str, Any]) -> Any:
    """Such a value, with stand-ins for all but arrays and containers."""
    return _ArraysOnly(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()


class _Inert:
    """Takes the place of every class and function that a pickle names, and only keeps arguments and attributes."""

    arguments: tuple

    def __new__(cls, *arguments: object, **_: object) -> "_Inert":
        inert = super().__new__(cls)
        inert.arguments = arguments
        return inert

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


_ALLOWED = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy", "_reconstruct"): np.zeros(1).__reduce__()[0],
    ("numpy", "_frombuffer"): np.zeros(1).__reduce_ex__(5)[0],
    ("numpy", "scalar"): np.float64(0).__reduce__()[0],
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): codecs.encode,
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _ALLOWED.get((module.partition(".")[0], name)) or type(name, (_Inert,), {})
