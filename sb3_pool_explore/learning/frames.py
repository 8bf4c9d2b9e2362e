"""Storage for frame stacks that keeps each frame once."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_pool_explore.system.limits import free_memory
from sb3_pool_explore.system.state import State

OBSERVATION, NEXT_OBSERVATION = 0, 1

_GPU_SHARE = 0.8  # of the free memory; the rest is for networks and graphs


class FrameStore:
    """A ring that holds the newest frame of every next observation. A stack is a window onto the ring.

    Where the window would be wrong (after a reset, an interrupted run or any other jump) the stack has a *patch*: the
    frames that replace its oldest ones. Jumps are found by comparing pixels, so nothing is assumed of the caller.
    """

    def __init__(self, size: int, n_envs: int, shape: tuple[int, ...], depth: int, device: th.device) -> None:
        self.shape, self.depth, self.device = shape, depth, device
        self._frame_shape = (shape[0] // depth, *shape[1:])
        self._capacity = size + depth
        self._ring = th.zeros((depth, n_envs, *self._frame_shape), dtype=th.uint8)
        self._written = depth  # rows so far; the first `depth` are only ever read under a patch
        self._rows = np.zeros(size, np.int64)
        self._patches = np.empty((2, size, n_envs), object)
        self._blank = np.zeros(self._frame_shape, np.uint8)
        self.row_bytes = n_envs * math.prod(self._frame_shape)
        self._forget_latest()

    def _forget_latest(self) -> None:
        n_envs = self._ring.shape[1]
        self._latest = np.zeros((n_envs, self.depth, *self._frame_shape), np.uint8)
        self._latest_patches = [(self._blank,) * self.depth] * n_envs

    @property
    def on_gpu(self) -> bool:
        return self._ring.is_cuda

    def reserve(self, more_rows: int) -> None:
        """Make room for more steps: on the GPU if they fit, else on the host, whose pages cost nothing until used."""
        rows = min(self._written + more_rows, self._capacity)
        if rows > len(self._ring) or self._ring.device.type != self.device.type:
            if self.device.type == "cuda" and rows * self.row_bytes < _GPU_SHARE * th.cuda.mem_get_info(self.device)[0]:
                self._move(rows, self.device)
            elif rows > len(self._ring):
                all_fit = self._capacity * self.row_bytes < free_memory()
                self._move(self._capacity if all_fit else rows, th.device("cpu"))

    def write(self, which: int, position: int, stacks: np.ndarray) -> None:
        """Store one step's observations, and then its next observations."""
        stacks = np.ascontiguousarray(stacks).reshape(self._latest.shape)
        shift = int(which == NEXT_OBSERVATION)
        expected, found = self._latest[:, shift:], stacks[:, : self.depth - shift]
        follows = (expected == found).reshape(len(stacks), -1).all(axis=1)
        for env, patch in enumerate(self._latest_patches):
            patch = patch[shift:] if follows[env] else self._patch_of(found[env])
            self._patches[which, position, env] = self._latest_patches[env] = patch
        self._latest = stacks
        if shift:
            self._append(position, stacks[:, -1])

    def read(self, which: int, positions: np.ndarray, envs: np.ndarray) -> th.Tensor:
        """The stacks at the given positions and envs, on the device that holds the ring."""
        rows = (self._rows[positions, None] + np.arange(which - self.depth, which)) % self._capacity
        cells = th.from_numpy((rows * self._ring.shape[1] + envs[:, None]).ravel())
        frames = self._ring.flatten(0, 1).index_select(0, cells.to(self._ring.device))
        patched = {
            sample * self.depth + age: frame
            for sample, patch in enumerate(self._patches[which, positions, envs])
            for age, frame in enumerate(patch or ())
        }
        if patched:
            frames[list(patched)] = th.from_numpy(np.stack(list(patched.values()))).to(frames.device)
        return frames.view(len(positions), *self.shape)

    def slice_at(self, positions: np.ndarray) -> State:
        """All that the stacks at some consecutive positions are made of."""
        rows = np.unique((self._rows[positions, None] + np.arange(-self.depth, 1)) % self._capacity)
        patches = self._patches[:, positions]
        cells = np.argwhere(patches.astype(bool))
        found = [patches[tuple(cell)] for cell in cells]
        frames = {id(frame): frame for patch in [(self._blank,), *found] for frame in patch}  # stacks share them
        numbers = {key: number for number, key in enumerate(frames)}
        return {
            "rows": self._rows[positions],
            "ring_rows": th.from_numpy(rows),
            "ring": self._ring.index_select(0, th.from_numpy(rows).to(self._ring.device)).cpu(),
            "patched_cells": cells,
            "patches": [[numbers[id(frame)] for frame in patch] for patch in found],
            "patch_frames": np.stack(list(frames.values())),
            "written": self._written,
        }

    def load_slice(self, positions: np.ndarray, state: State) -> None:
        self.reserve(state["written"] - self._written)
        self._rows[positions], self._written = state["rows"], state["written"]
        self._ring.index_copy_(0, state["ring_rows"].to(self._ring.device), state["ring"].to(self._ring.device))
        self._patches[:, positions] = None
        self._forget_latest()
        frames = list(state["patch_frames"])
        for (which, index, env), patch in zip(state["patched_cells"], state["patches"], strict=True):
            self._patches[which, positions[index], env] = tuple(frames[number] for number in patch)

    def _patch_of(self, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(frame.copy() if frame.any() else self._blank for frame in frames)

    def _append(self, position: int, frames: np.ndarray) -> None:
        row = self._rows[position] = self._written % self._capacity
        if row >= len(self._ring):
            self.reserve(self._written)
        self._ring[row].copy_(th.from_numpy(frames))
        self._written += 1

    def _move(self, rows: int, device: th.device) -> None:
        used = self._ring[: self._written]
        self._ring = th.empty((rows, *used.shape[1:]), dtype=th.uint8, device=device)
        self._ring[: len(used)] = used

    def __getstate__(self) -> dict[str, Any]:
        # Pickle writes and reads a NumPy array in place, where a tensor would be copied.
        return self.__dict__ | {"_ring": self._ring[: self._written].cpu().numpy(), "device": th.device("cpu")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_ring": th.from_numpy(state["_ring"])}
