"""Files of plain state: containers, numbers, text, arrays and tensors. Reading one runs no code."""

import io
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
import zstandard

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.system.files import atomic_write
from sb3_pool_explore.system.limits import free_memory

State = dict[str, Any]

_ARRAY = "numpy array"  # the one key of a dict that holds an array as a tensor


def save_state(state: State, path: Path) -> None:
    raw = io.BytesIO()
    th.save(_packed(state), raw)
    with atomic_write(path) as file:  # Atari frames shrink tens of times, faster than a disk would take them
        file.write(zstandard.ZstdCompressor(level=1, write_checksum=True).compress(raw.getbuffer()))


def load_state(path: Path) -> State:
    try:
        content = path.read_bytes()
        if not 0 <= 2 * zstandard.frame_content_size(content) < free_memory():
            raise MemoryError
        return _unpacked(th.load(io.BytesIO(zstandard.decompress(content)), map_location="cpu", weights_only=True))
    except Exception as error:  # zstandard and torch each have their own ways to fail
        cause = type(error).__name__
        raise InputError(f"{path} cannot be read ({cause}). Copy its folder again, or start a new run.") from error


def _packed(value: object) -> object:
    if isinstance(value, np.ndarray):
        return {_ARRAY: th.from_numpy(np.require(value, requirements=["C", "W"]))}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {_packed(key): _packed(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_packed, value))
    if isinstance(value, list | deque):
        return list(map(_packed, value))
    if value is None or isinstance(value, th.Tensor) or type(value) in (bool, int, float, str):
        return value
    raise InputError(f"A checkpoint cannot hold a {type(value).__name__}. Keep state in numbers, text and arrays.")


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict) and _ARRAY in value:
        return value[_ARRAY].numpy()
    if isinstance(value, dict):
        return {key: _unpacked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_unpacked, value))
    return value
