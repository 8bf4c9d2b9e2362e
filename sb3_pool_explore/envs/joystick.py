"""What Atari actions mean, and how one joystick's actions map to another's."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pool_explore.envs.games import game_actions, require_rom
from sb3_pool_explore.errors import InputError, unknown

_MOVES = ("UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT")
FULL_JOYSTICK = ("NOOP", "FIRE", *_MOVES, *(move + "FIRE" for move in _MOVES))


def joystick(actions: str | Sequence[str]) -> tuple[str, ...]:
    """Action meanings, from a game's name or from a list of them."""
    if isinstance(actions, str):
        return game_actions(require_rom(actions))
    meanings = tuple(str(action).upper() for action in actions)
    for meaning in meanings:
        if meaning not in FULL_JOYSTICK:
            raise unknown("action", meaning, FULL_JOYSTICK)
    return meanings


def action_vector(meaning: str) -> tuple[int, int, int]:
    """An action as (up 1 / down -1, right 1 / left -1, fire 1)."""
    vertical = ("UP" in meaning) - ("DOWN" in meaning)
    horizontal = ("RIGHT" in meaning) - ("LEFT" in meaning)
    return vertical, horizontal, int("FIRE" in meaning)


def nearest_actions(source: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """For each source action, the index of the target action at the least Euclidean distance.

    A tie goes to the action that keeps the fire button, then to the one that keeps left or right, then to the first.
    """

    def remoteness(wanted: str, offered: str) -> tuple[int, int, int]:
        vertical, horizontal, fire = np.subtract(action_vector(wanted), action_vector(offered)) ** 2
        return vertical + horizontal + fire, fire, horizontal

    return np.array([min(range(len(target)), key=lambda i: remoteness(wanted, target[i])) for wanted in source])


class ActionRemap(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Play a game with another joystick: each of its actions becomes the game's nearest.

    :param env: An Atari env. Put this wrapper outside ``AtariWrapper``, whose reset presses FIRE by index.
    :param actions: The joystick to offer: a game's name, or meanings such as ``["NOOP", "RIGHT", "LEFT"]``.
    """

    def __init__(self, env: gym.Env, actions: str | Sequence[str]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, actions=actions)
        super().__init__(env)
        if not env.has_wrapper_attr("get_action_meanings"):
            raise InputError(f"ActionRemap needs an Atari env, but {env.unwrapped} has no get_action_meanings().")
        self._meanings = joystick(actions)
        self._table = nearest_actions(self._meanings, env.get_wrapper_attr("get_action_meanings")())
        self.action_space = spaces.Discrete(len(self._meanings))

    def action(self, action: int) -> int:
        return int(self._table[action])

    def get_action_meanings(self) -> list[str]:
        return list(self._meanings)
