"""The target's observations as a source expects them: its own channel order, statistics and frame stack."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pool_explore.envs.normalization import Scales
from sb3_pool_explore.envs.observations import Observations
from sb3_pool_explore.errors import InputError

# What a source remembers about one env's present episode. It is emptied when the next begins.
Memory = dict[Any, Any]


class View:
    """Turns raw observations into a source's inputs.

    :param depth: Frames in the source's stack. If unknown, images are taken to be RGB when their channels divide
        by three and grey when not, and anything else to be one frame.
    """

    def __init__(self, space: spaces.Space, depth: int | None, scales: Scales) -> None:
        self.space, self.depth, self.scales = space, depth, scales
        self._parts = _parts(space)
        for key, scale in scales.items():
            part = self._parts.get(key)
            if part is None or scale.mean.shape not in (part.shape, self._frame_shape(part)):
                raise InputError(
                    f"its VecNormalize statistics do not fit its observations, {space}. State the right file."
                )

    def check(self, target: spaces.Space, target_depth: int) -> None:
        """Refuse a target whose frames are not the source's."""
        offered = _parts(target)
        if not all(
            key in offered and self._fits(part, offered[key], target_depth) for key, part in self._parts.items()
        ):
            raise InputError(
                f"it expects observations {_describe(self.space)}, but the env gives {_describe(target)}. "
                "Preprocess the env as the source's was, or state the source's frame_stack if only that differs."
            )

    def is_batch(self, observations: Observations) -> bool:
        key, part = next(iter(self._parts.items()))
        return np.ndim(observations if key is None else observations[key]) > len(part.shape or ())

    def __call__(self, observations: Observations, memories: list[Memory]) -> Observations:
        if None in self._parts:
            return self._array(None, observations, memories)
        return {key: self._array(key, observations[key], memories) for key in self._parts}

    def _frame_shape(self, part: spaces.Space) -> tuple[int, ...]:
        depth = self.depth
        if depth is None and is_image_space(part):
            channels = part.shape[0]  # type: ignore[index]
            depth = channels if channels % 3 else channels // 3
        return _one_frame(part, depth or 1)

    def _fits(self, part: spaces.Space, offered: spaces.Space, offered_depth: int) -> bool:
        if not isinstance(part, spaces.Box) or not isinstance(offered, spaces.Box):
            return type(part) is type(offered) and spaces.flatdim(part) == spaces.flatdim(offered)
        if is_image_space(part) and not is_image_space(offered):
            return False
        return part.shape == offered.shape or self._frame_shape(part) == _one_frame(offered, offered_depth)

    def _array(self, key: str | None, values: np.ndarray, memories: list[Memory]) -> np.ndarray:
        part, scale = self._parts[key], self.scales.get(key)
        shape = part.shape or ()
        if len(shape) == 3 and values.shape[2:] != shape[1:] and values.shape[1:3] == shape[1:]:
            values = values.transpose(0, 3, 1, 2)
        scales_frames = scale is not None and scale.mean.shape != shape
        if values.shape[1:] != shape or scales_frames:
            axis, frame_shape = _stack_axis(part), self._frame_shape(part)
            frames = np.split(values, max(values.shape[1:][axis] // frame_shape[axis], 1), axis)[-1]
            if frames.shape[1:] != frame_shape:
                raise InputError(f"The source expects observations {_describe(part)}, not {values.shape[1:]}.")
            if scale is not None and scales_frames:
                frames, scale = scale(frames), None
            values = np.stack([_push(memory, key, frame, part) for memory, frame in zip(memories, frames, strict=True)])
        return scale(values) if scale else values


def _push(memory: Memory, key: str | None, frame: np.ndarray, part: Any) -> np.ndarray:
    """Add a frame to the episode's stack, which starts blank as ``VecFrameStack``'s does."""
    axis = _stack_axis(part)
    stack = memory["stack", key] if ("stack", key) in memory else np.zeros(part.shape, frame.dtype)
    memory["stack", key] = np.concatenate([np.split(stack, [frame.shape[axis]], axis)[1], frame], axis)
    return memory["stack", key]


def _parts(space: spaces.Space) -> dict[str | None, spaces.Space]:
    return dict(space.spaces.items()) if isinstance(space, spaces.Dict) else {None: space}


def _stack_axis(part: spaces.Space) -> int:
    return -3 if len(part.shape or ()) == 3 else -1


def _one_frame(part: spaces.Space, depth: int) -> tuple[int, ...]:
    shape = list(part.shape or ())
    if shape and shape[_stack_axis(part)] % depth == 0:
        shape[_stack_axis(part)] //= depth
    return tuple(shape)


def _describe(space: spaces.Space) -> str:
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {_describe(part)}" for key, part in space.spaces.items()) + "}"
    return f"of shape {space.shape} ({space.dtype})" if isinstance(space, spaces.Box) else str(space)
