"""A source's ``observation`` option: which of the env's values it sees."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pool_explore.envs.observations import Observations, arrays, take
from sb3_pool_explore.errors import InputError, unknown


class Selection:
    """The env's observations as they are. Each subclass is one way to take something else from them."""

    runs_user_code = False

    def space(self, offered: spaces.Space) -> spaces.Space | None:
        """The space of what it gives, or None if only a call can tell."""
        return offered

    def __call__(self, observations: Observations) -> Observations:
        return observations

    def content(self) -> list[object]:
        """Plain values that tell it from another."""
        return []


class Part(Selection):
    """One key of a dict, and then a selection from that."""

    def __init__(self, key: str, then: Selection) -> None:
        self._key, self._then = key, then

    def space(self, offered: spaces.Space) -> spaces.Space | None:
        if not isinstance(offered, spaces.Dict):
            raise InputError(f"it takes the key {self._key!r}, but the env's observations are {offered}, not a dict.")
        if self._key not in offered.spaces:
            raise unknown("key of the env's observations:", self._key, offered.spaces)
        return self._then.space(offered[self._key])

    def __call__(self, observations: Observations) -> Observations:
        return self._then(observations[self._key])

    def content(self) -> list[object]:
        return [self._key, *self._then.content()]


class Features(Selection):
    """Values of a vector by their indices. Where the index is None, the source sees its ``usual`` value, or zero."""

    def __init__(self, indices: list[int | None], usual: np.ndarray | None) -> None:
        self.indices = indices
        self._usual = usual if usual is not None and usual.shape == (len(indices),) else np.zeros(len(indices))
        self._is_present = np.array([index is not None for index in indices])
        self._columns = np.array([index or 0 for index in indices])

    def space(self, offered: spaces.Space) -> spaces.Space:
        if not isinstance(offered, spaces.Box) or len(offered.shape) != 1:
            raise InputError(f"indices need a vector, but the env gives {offered}. Give a function as its observation.")
        if self._columns.max() >= offered.shape[0]:
            raise InputError(f"its observation must hold indices from 0 to {offered.shape[0] - 1}, not {self.indices}.")
        return spaces.Box(-np.inf, np.inf, self._columns.shape, np.float32)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return np.where(self._is_present, observations[:, self._columns], self._usual).astype(np.float32)

    def content(self) -> list[object]:
        return [self.indices]


class Mapped(Selection):
    """The user's function of one observation, or one key of its result. It gets a copy, as replay gets the original."""

    runs_user_code = True

    def __init__(self, function: Any, key: str | None = None) -> None:
        self._function, self._key = function, key

    def space(self, offered: spaces.Space) -> None:
        return None

    def __call__(self, observations: Observations) -> Observations:
        rows = [self._function(deepcopy(take(observations, row))) for row in range(len(arrays(observations)[0]))]
        return np.array(rows if self._key is None else [row[self._key] for row in rows])

    def content(self) -> list[object]:
        return function_content(self._function)


def function_content(function: Any) -> list[object]:
    """Its code, and the plain values that it has captured."""
    if not (code := getattr(function, "__code__", None)):
        return []
    values = (
        *code.co_consts,
        *(function.__defaults__ or ()),
        *(cell.cell_contents for cell in function.__closure__ or ()),
    )
    return [(code.co_code, code.co_names, [value for value in values if isinstance(value, int | float | str)])]


def selection_for(stated: Any, key: str | None, usual: np.ndarray | None) -> Selection:
    """How one part of a source's observation is taken from the env's.

    :param key: That part's, if the source's observations are a dict.
    """
    if key is not None and callable(stated):
        return Mapped(stated, key)
    if key is not None and stated is not None:
        if not isinstance(stated, Mapping):
            raise InputError(f"its observations are a dict, so state them by key: {{{key!r}: ENV_KEY_OR_INDICES}}.")
        stated = stated.get(key)
    if callable(stated):
        return Mapped(stated)
    if isinstance(stated, str):
        return Part(stated, Selection())
    within = Selection() if stated is None else Features(_indices(stated), usual)
    return within if key is None else Part(key, within)


def _indices(stated: Any) -> list[int | None]:
    if not (isinstance(stated, list) and stated and all(one is None or _is_index(one) for one in stated)):
        raise InputError(f"its observation must be a key, a function, or a list of indices and None, not {stated!r}.")
    return [None if one is None else int(one) for one in stated]


def _is_index(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0
