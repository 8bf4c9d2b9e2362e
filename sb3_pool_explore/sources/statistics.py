"""A source's ``VecNormalize`` statistics, read without running the file's pickled code."""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_pool_explore.errors import InputError


class Scale(NamedTuple):
    """The normalisation of one array of an observation."""

    mean: np.ndarray
    deviation: np.ndarray
    clip: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.mean) / self.deviation, -self.clip, self.clip).astype(np.float32)


# By the key of a dict observation, or by None for a plain one.
Scales = dict[str | None, Scale]


def scales_of(normalizer: Any) -> Scales:
    """A copy of a ``VecNormalize``'s present statistics."""
    if not normalizer.norm_obs:
        return {}
    moments = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {None: normalizer.obs_rms}
    return {
        key: Scale(np.array(rms.mean, float), np.sqrt(rms.var + normalizer.epsilon), float(normalizer.clip_obs))
        for key, rms in moments.items()
    }


def read_scales(path: Path) -> Scales:
    """The statistics in a file from ``VecNormalize.save``."""
    try:
        with path.open("rb") as file:
            return scales_of(_ArraysOnly(file).load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} holds no VecNormalize statistics ({error}). State the right file as vec_normalize=..."
        ) from error


class _Inert:
    """Takes the place of every class and function that a pickle names, and only keeps attributes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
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
