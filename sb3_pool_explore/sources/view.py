"""The env's observations as a source expects them: selected, repainted, stacked and scaled, in that order."""

from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pool_explore.envs.normalization import Scales
from sb3_pool_explore.envs.observations import Observations
from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.sources.pictures import Repainting
from sb3_pool_explore.sources.selection import Features, selection_for

# What a source remembers about one env's present episode. It is emptied when the next begins.
Memory = dict[Any, Any]


class View:
    """Turns raw observations into a source's inputs.

    :param depth: Frames in the source's stack. If unknown, images are taken to be RGB when their channels divide
        by three and grey when not, and anything else to be one frame.
    :param stated: The user's ``observation`` option.
    """

    def __init__(self, space: spaces.Space, depth: int | None, scales: Scales, stated: Any = None) -> None:
        self.space, self.depth, self.scales, self.is_stated = space, depth, scales, stated is not None
        self._parts = _parts(space)
        for key, scale in scales.items():
            part = self._parts.get(key)
            if part is None or scale.mean.shape not in (part.shape, self._frame_shape(part)):
                raise InputError(
                    f"its VecNormalize statistics do not fit its observations, {space}. State the right file."
                )
        for key in stated.keys() - self._parts.keys() if isinstance(stated, dict) else ():
            raise unknown("key of its observations:", key, [own for own in self._parts if own])
        usual = {key: scale.mean for key, scale in scales.items()}
        self.selections = {key: selection_for(stated, key, usual.get(key)) for key in self._parts}
        self._repaintings: dict[str | None, Repainting] = {}
        self._target = None if self.is_stated else space

    @property
    def changes_values(self) -> bool:
        """Whether the source's network sees other numbers than the env gives."""
        return bool(self.scales or self.is_stated or self._repaintings)

    def fitted(self, target: spaces.Space, target_depth: int) -> "View":
        """A copy for an env's observations, or an error that says what to state."""
        fitted = copy(self)
        fitted._target, fitted._repaintings = target, {}
        for key, part in self._parts.items():
            selection = self.selections[key]
            if (offered := selection.space(target)) is None:
                continue
            depth = 1 if isinstance(selection, Features) else target_depth
            if is_image_space(part) and is_image_space(offered):
                if repainting := self._repainting(part, offered, depth):
                    fitted._repaintings[key] = repainting
            elif not self._fits(part, offered, depth):
                raise InputError(
                    f"it expects observations {_describe(part)}, but the env gives {_describe(offered)}. "
                    + _mend(key, part, offered)
                )
        return fitted

    def is_batch(self, observations: Observations) -> bool | None:
        """None if there is no telling."""
        if self._target is None:
            return None
        key, part = next(iter(_parts(self._target).items()))
        return np.ndim(observations if key is None else observations[key]) > len(part.shape or ())

    def __call__(self, observations: Observations, memories: list[Memory]) -> Observations:
        seen = {key: self._array(key, select(observations), memories) for key, select in self.selections.items()}
        return seen.get(None, seen)

    def _frame_shape(self, part: spaces.Space) -> tuple[int, ...]:
        depth = self.depth
        if depth is None and is_image_space(part):
            channels = part.shape[0]  # type: ignore[index]
            depth = channels if channels % 3 else channels // 3
        return _one_frame(part, depth or 1)

    def _repainting(self, part: Any, offered: Any, offered_depth: int) -> Repainting | None:
        wanted, given = self._frame_shape(part), _one_frame(offered, offered_depth)
        differ_in_colour = {wanted[0], given[0]} == {1, 3}
        if part.shape[0] == offered.shape[0] and not (self.depth and differ_in_colour):
            wanted, given, offered_depth = part.shape, offered.shape, 1  # whatever the channels are, they agree
        if wanted == given:
            return None
        is_guess = self.depth is None and wanted[0] == 3  # three grey frames look like one in colour
        if wanted[0] != given[0] and (is_guess or not differ_in_colour):
            raise InputError(
                f"it expects observations {_describe(part)}, but the env gives {_describe(offered)}. State the frames "
                "in its stack, as in source_models=[{'source': PATH, 'frame_stack': 1}], or an 'observation' function."
            )
        is_same_depth = part.shape[0] // wanted[0] == offered_depth
        return Repainting(offered.shape, given[0], wanted, offered_depth if is_same_depth else 1)

    def _fits(self, part: spaces.Space, offered: spaces.Space, offered_depth: int) -> bool:
        if not isinstance(part, spaces.Box) or not isinstance(offered, spaces.Box):
            return type(part) is type(offered) and spaces.flatdim(part) == spaces.flatdim(offered)
        if is_image_space(part):
            return False
        return part.shape == offered.shape or self._frame_shape(part) == _one_frame(offered, offered_depth)

    def _array(self, key: str | None, values: np.ndarray, memories: list[Memory]) -> np.ndarray:
        part, scale = self._parts[key], self.scales.get(key)
        shape = part.shape or ()
        if key in self._repaintings:
            values = self._repaintings[key](values)
        elif len(shape) == 3 and values.shape[2:] != shape[1:] and values.shape[1:3] == shape[1:]:
            values = values.transpose(0, 3, 1, 2)
        scales_frames = scale is not None and scale.mean.shape != shape
        if values.shape[1:] != shape or scales_frames:
            frames = self._newest_frames(values, part, is_stack=not self.selections[key].runs_user_code)
            if scale is not None and scales_frames:
                frames, scale = scale(frames), None
            values = np.stack([_push(memory, key, frame, part) for memory, frame in zip(memories, frames, strict=True)])
        return scale(values) if scale else values

    def _newest_frames(self, values: np.ndarray, part: spaces.Space, is_stack: bool) -> np.ndarray:
        axis, shape, given = _stack_axis(part), self._frame_shape(part), values.shape[1:]
        if shape and len(given) == len(shape) and (is_stack or given == part.shape) and not given[axis] % shape[axis]:
            values = np.split(values, given[axis] // shape[axis], axis)[-1]
        if values.shape[1:] != shape:
            raise InputError(f"it expects observations {_describe(part)}, not {given}.")
        return values


def _mend(key: str | None, part: spaces.Space, offered: spaces.Space) -> str:
    """The line to write."""
    example: object = "FUNCTION"
    if isinstance(offered, spaces.Dict):
        example = repr(next((name for name, one in offered.items() if one.shape == part.shape), next(iter(offered))))
    elif len(part.shape or ()) == len(offered.shape or ()) == 1 and isinstance(offered, spaces.Box):
        (wanted,), (given,) = part.shape or (), offered.shape
        indices = [index if index < given else None for index in range(min(wanted, 12))]
        example = str(indices).replace("]", ", ...]" if wanted > 12 else "]")
    stated = example if key is None else f"{{{key!r}: {example}}}"
    return (
        f"Say what it is to see, as in source_models=[{{'source': PATH, 'observation': {stated}}}], "
        "or state its frame_stack if only that differs."
    )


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
