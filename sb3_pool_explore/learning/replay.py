"""SB3's replay buffer on top of a store that keeps each frame once."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.learning.frames import NEXT_OBSERVATION, OBSERVATION, FrameStore
from sb3_pool_explore.networks.compact import halved
from sb3_pool_explore.system.limits import free_memory

_REFILL_STEPS = 20_000


class _Stacks:
    """Stands in for one of SB3's two arrays of observations, indexed by position and env."""

    def __init__(self, store: FrameStore, which: int, size: int, n_envs: int) -> None:
        self._store, self._which = store, which
        self.shape = (size, n_envs, *store.shape)

    def __setitem__(self, position: int, stacks: np.ndarray) -> None:
        if stacks.shape[1:] != self._store.shape:
            stacks = halved(th.from_numpy(stacks)).numpy()
        self._store.write(self._which, position, stacks)

    def __getitem__(self, index: Any) -> th.Tensor:
        positions, envs = (grid[index] for grid in np.broadcast_arrays(*np.indices(self.shape[:2], sparse=True)))
        return self._store.read(self._which, positions.ravel(), envs.ravel()).view(*positions.shape, *self.shape[2:])


class FrameReplayBuffer(NStepReplayBuffer):
    """Replay for channels-first images, at one frame a transition. Sampling and n-step returns are SB3's own.

    :param frame_stack: Frames in an observation. A wrong number costs memory, never correctness.
    :param halve: Whether pictures are kept and sampled at half their height and width, for ``CompactCNN``.
    """

    format_version = 1

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        *,
        frame_stack: int = 4,
        n_steps: int = 1,
        halve: bool = False,
        **kwargs: Any,
    ) -> None:
        nothing = spaces.Box(0, 255, (0,), np.uint8)
        super().__init__(buffer_size, nothing, action_space, device, n_envs, n_steps=n_steps, **kwargs)
        self.observation_space, self.obs_shape = observation_space, observation_space.shape or ()
        self.format_version = self.format_version  # stored with each saved buffer
        depth = 1 if self.obs_shape[0] % frame_stack else frame_stack
        channels, height, width = self.obs_shape
        kept = (channels, height // 2, width // 2) if halve else self.obs_shape
        self.frames = FrameStore(self.buffer_size, n_envs, kept, depth, self.device)
        self.observations, self.next_observations = (  # type: ignore[assignment]
            _Stacks(self.frames, which, self.buffer_size, n_envs) for which in (OBSERVATION, NEXT_OBSERVATION)
        )

    def to_torch(self, array: np.ndarray | th.Tensor, copy: bool = True) -> th.Tensor:
        return th.as_tensor(array, device=self.device)  # every sample is a fresh copy already


SB3_BUFFERS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)


def replay_of(model: BaseAlgorithm) -> ReplayBuffer | None:
    """An on-policy algorithm has none."""
    return getattr(model, "replay_buffer", None)


def is_ordinary(buffer: ReplayBuffer) -> bool:
    """Whether we know all that the buffer holds and does."""
    return type(buffer) in (*SB3_BUFFERS, FrameReplayBuffer)


def is_halved(buffer: ReplayBuffer) -> bool:
    return isinstance(buffer, FrameReplayBuffer) and buffer.frames.shape != tuple(buffer.obs_shape)


def cut_episodes(buffer: ReplayBuffer) -> None:
    """Before the envs are reset: end their episodes as a time limit would, or n-step returns run on into the next."""
    if isinstance(buffer, HerReplayBuffer):
        buffer.truncate_last_trajectory()
    elif is_ordinary(buffer) and buffer.size() and buffer.handle_timeout_termination:
        last = buffer.pos - 1
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1


def is_refilling(buffer: ReplayBuffer, steps: int) -> bool:
    """Whether it holds far less than a run of so many steps would have, as when a model is loaded without it.

    Updates on a few hundred transitions would undo what the model has learned.
    """
    wanted = min(steps // 4, buffer.buffer_size * buffer.n_envs // 2, _REFILL_STEPS)
    return 0 < buffer.size() * buffer.n_envs < wanted


def make_room(buffer: ReplayBuffer, n_envs: int, steps: int) -> None:
    """Prepare for a run of ``steps`` steps, or refuse it if the replay that it fills would not fit in memory."""
    if buffer.n_envs != n_envs:
        raise InputError(
            f"The replay buffer was filled by {buffer.n_envs} envs, but there are now {n_envs}. "
            "Use the same number, or go on without loading the buffer."
        )
    rows = min(-(-steps // buffer.n_envs), buffer.buffer_size - buffer.size())
    frames = buffer.frames if isinstance(buffer, FrameReplayBuffer) else None
    row_bytes = frames.row_bytes if frames else _array_bytes(vars(buffer)) // buffer.buffer_size
    available = free_memory()
    if rows * row_bytes > available:
        fitting = int(0.8 * available / row_bytes + buffer.size()) * buffer.n_envs
        raise InputError(
            f"This run would fill {rows * row_bytes / 1e9:.1f} GB of replay, but {available / 1e9:.1f} GB of memory "
            f"is free. Pass buffer_size={fitting} or less."
        )
    if frames:
        frames.device = buffer.device
        frames.reserve(rows + 1)


def _array_bytes(fields: dict[str, Any]) -> int:
    nested = sum(_array_bytes(value) for value in fields.values() if isinstance(value, dict))
    return nested + sum(value.nbytes for value in fields.values() if isinstance(value, np.ndarray))
