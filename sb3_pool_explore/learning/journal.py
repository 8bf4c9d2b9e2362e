"""A replay buffer on disk, to which each checkpoint adds only the new observations."""

import uuid
from pathlib import Path

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_pool_explore.envs.observations import Observations, arrays, put, take
from sb3_pool_explore.learning.replay import FrameReplayBuffer, is_ordinary
from sb3_pool_explore.system.state import State, load_state, save_state

_SLICE_BYTES = 2**25
_OBSERVATIONS = ("observations", "next_observations")


class ReplayJournal:
    """Observations go into slices: files that never change, so a kill spoils none that the last checkpoint names.

    The buffer's other arrays are small and may change anywhere, so they are part of each checkpoint's state.
    """

    def __init__(self, buffer: ReplayBuffer, folder: Path) -> None:
        self._buffer, self._folder = buffer, folder
        self._slices: list[tuple[str, int]] = []  # names and numbers of rows, oldest first
        self._pos = 0

    @staticmethod
    def suits(buffer: ReplayBuffer) -> bool:
        return is_ordinary(buffer) or (type(buffer) is HerReplayBuffer and not buffer.copy_info_dict)

    def write(self, most_new_rows: int) -> State:
        """Write slices for the rows that have come since the last call. Gives the state that :meth:`read` takes."""
        buffer, count = self._buffer, self._buffer.size()
        if self._slices and most_new_rows < count:
            count = (buffer.pos - self._pos) % buffer.buffer_size
        self._pos = buffer.pos
        # With optimize_memory_usage, the latest next observation is in the row that is to come.
        positions = np.arange(buffer.pos - count, buffer.pos + buffer.optimize_memory_usage) % buffer.buffer_size
        per_slice = max(_SLICE_BYTES // self._row_bytes(), 1)
        for first in range(0, len(positions), per_slice):
            name, part = uuid.uuid4().hex, positions[first : first + per_slice]
            save_state({"positions": part, "observations": self._slice_at(part)}, self._path(name))
            self._slices.append((name, min(len(part), count - first)))
        while sum(rows for _, rows in self._slices[1:]) >= buffer.buffer_size:
            del self._slices[0]
        small = {
            name: value if name.startswith("_") else value[: buffer.size()]  # HER's private array has a value per env
            for name, value in vars(buffer).items()
            if isinstance(value, np.ndarray) and value.dtype != object and name not in _OBSERVATIONS
        }
        return {"slices": list(self._slices), "arrays": small, "pos": buffer.pos, "full": buffer.full}

    def read(self, state: State) -> None:
        buffer = self._buffer
        self._slices, buffer.pos, buffer.full = state["slices"], state["pos"], state["full"]
        self._pos = buffer.pos
        for name, saved in state["arrays"].items():
            if name not in vars(buffer):  # action masks are added at the first step
                setattr(buffer, name, np.zeros((buffer.buffer_size, *saved.shape[1:]), saved.dtype))
            getattr(buffer, name)[: len(saved)] = saved
        for name, _ in self._slices:
            saved = load_state(self._path(name))
            if isinstance(buffer, FrameReplayBuffer):
                buffer.frames.load_slice(saved["positions"], saved["observations"])
            else:
                for key, observations in self._observations().items():
                    put(observations, saved["positions"], saved["observations"][key])

    def prune(self) -> None:
        """Delete the slices that the latest state does not name."""
        for path in set(self._folder.glob("*.replay")) - {self._path(name) for name, _ in self._slices}:
            path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.replay"

    def _observations(self) -> dict[str, Observations]:
        return {key: getattr(self._buffer, key) for key in _OBSERVATIONS if hasattr(self._buffer, key)}

    def _slice_at(self, positions: np.ndarray) -> State:
        if isinstance(self._buffer, FrameReplayBuffer):
            return self._buffer.frames.slice_at(positions)
        return {key: take(observations, positions) for key, observations in self._observations().items()}

    def _row_bytes(self) -> int:
        if isinstance(self._buffer, FrameReplayBuffer):
            return self._buffer.frames.row_bytes
        return sum(array[0].nbytes for observations in self._observations().values() for array in arrays(observations))
