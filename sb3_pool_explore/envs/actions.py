"""``Discrete`` actions for an env that has vectors of them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pool_explore.errors import InputError

MAX_ACTIONS = 10_000


class DiscreteActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Numbers the actions of a ``MultiDiscrete``, ``MultiBinary`` or ``Box`` env, the last entry changing fastest.

    :param levels: For a ``Box``: how many evenly spaced values each entry takes, both bounds among them.
    :param actions: The env's own actions to offer, in place of every combination.
    """

    def __init__(self, env: gym.Env, levels: int = 3, actions: Sequence | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, levels=levels, actions=actions)
        gym.ActionWrapper.__init__(self, env)
        space = env.action_space
        if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box):
            raise InputError(f"DiscreteActions takes MultiDiscrete, MultiBinary or Box actions, not {space}.")
        listed = _combinations(space, levels) if actions is None else actions
        self._table = [np.asarray(action, space.dtype) for action in listed]
        for action, given in zip(self._table, listed, strict=True):
            if action not in space or not np.allclose(action, given):
                raise InputError(f"{given} is not one of the env's actions, {space}.")
        self.action_space = spaces.Discrete(len(self._table))
        if env.has_wrapper_attr("action_masks") and not isinstance(space, spaces.Box):
            sizes = (
                space.nvec.ravel() if isinstance(space, spaces.MultiDiscrete) else np.full(math.prod(space.shape), 2)
            )
            entries = np.reshape(self._table, (len(self._table), -1)) - np.ravel(getattr(space, "start", 0))
            self._places = entries + np.cumsum(sizes) - sizes  # sb3-contrib puts the entries' masks end to end
            self.action_masks = self._allowed_combinations

    def _allowed_combinations(self) -> np.ndarray:
        return np.ravel(self.env.get_wrapper_attr("action_masks")())[self._places].all(axis=1)

    def action(self, action: int) -> np.ndarray:
        return self._table[action].copy()


def _combinations(space: spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box, levels: int) -> list[np.ndarray]:
    bounds: list[tuple[Any, Any, int]]
    if isinstance(space, spaces.Box):
        if levels < 2 or not space.is_bounded():
            raise InputError(f"{space} cannot be cut into {levels} levels. Give DiscreteActions a list of actions.")
        bounds = [(low, high, levels) for low, high in zip(space.low.flat, space.high.flat, strict=True)]
    elif isinstance(space, spaces.MultiDiscrete):
        bounds = [(low, low + n - 1, int(n)) for low, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    else:
        bounds = [(0, 1, 2)] * math.prod(space.shape)
    if (count := math.prod(n for *_, n in bounds)) > MAX_ACTIONS:
        raise InputError(
            f"{space} has {count:,} combinations, past the limit of {MAX_ACTIONS:,}. "
            "Give DiscreteActions a list of the actions that matter."
        )
    choices = [np.linspace(*entry).astype(space.dtype) for entry in bounds]
    return [np.reshape(action, space.shape) for action in itertools.product(*choices)]
