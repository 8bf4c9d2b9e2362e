"""SB3's samples, less the transitions that are not to be learned from, and with their action masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pool_explore.envs.observations import take
from sb3_pool_explore.learning.replay import is_ordinary


def forbidden_in(buffer: ReplayBuffer) -> np.ndarray:
    """By position, env and action. It is kept on the buffer, so it is saved with it."""
    if "forbidden" not in vars(buffer):
        vars(buffer)["forbidden"] = np.zeros((*buffer.dones.shape, buffer.action_space.n), bool)  # type: ignore[attr-defined]
    return vars(buffer)["forbidden"]


def draw(
    buffer: ReplayBuffer, size: int, normalizer: VecNormalize | None, left_out: np.ndarray | None, masked: bool
) -> tuple[Any, th.Tensor | None]:
    """Samples, and if ``masked`` the forbidden actions before and after each. Repeats fill in for rows left out.

    :param left_out: A mask by position and env. Only an ordinary buffer heeds it.
    """
    if not (masked or (left_out is not None and is_ordinary(buffer))):
        return buffer.sample(size, env=normalizer), None
    with _watched(buffer, "actions") as first, _watched(buffer, "dones") as last:  # SB3 does not tell what it drew
        samples = buffer.sample(size, env=normalizer)
    unwanted = np.zeros(size, bool) if left_out is None else left_out[first.index]
    forbidden = None
    if masked:  # no mask is known for the newest observation, nor for the one at which a time limit struck
        after = (last.index[0] + 1) % buffer.buffer_size
        unwanted |= np.where(buffer.dones[last.index], buffer.timeouts[last.index] > 0, after == buffer.pos)
        forbidden = np.stack([forbidden_in(buffer)[index] for index in (first.index, (after, last.index[1]))], axis=1)
    rows = np.arange(size)
    if unwanted.any() and not unwanted.all():
        rows[unwanted] = np.resize(rows[~unwanted], np.count_nonzero(unwanted))
        columns = {name: take(column, rows) for name, column in samples._asdict().items() if column is not None}
        samples = samples._replace(**columns)
    return samples, None if forbidden is None else th.as_tensor(forbidden[rows], device=buffer.device)


class _Watched:
    """Stands in for an array, and keeps the positions and envs that were read last."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            self.index = index[:2]
        return self._array[index]


@contextmanager
def _watched(buffer: ReplayBuffer, name: str) -> Iterator[_Watched]:
    array = getattr(buffer, name)
    setattr(buffer, name, watched := _Watched(array))
    try:
        yield watched
    finally:
        setattr(buffer, name, array)
