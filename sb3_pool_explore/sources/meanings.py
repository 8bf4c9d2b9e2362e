"""What a source's actions mean, and the table that turns them into the target's."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.games import find_rom, game_actions
from sb3_pool_explore.envs.joystick import FULL_JOYSTICK, nearest_actions
from sb3_pool_explore.errors import InputError

# The sizes at which all of ALE's games agree on the joystick, each with a game that has it.
GAME_BY_ACTION_COUNT = {7: "assault", 12: "turmoil", 16: "journey_escape", 18: "alien"}

_ENV_ID = re.compile(r"[A-Za-z0-9]+-v\d")


def infer_meanings(n_actions: int, env_id: str | None, path: Path | None) -> tuple[str, ...] | None:
    """From the env that the side files name, else a game in the path, else the count. None if it would be a guess."""
    if n_actions == len(FULL_JOYSTICK):  # any game can be played with full_action_space
        return FULL_JOYSTICK
    roms = {find_rom(env_id)} if env_id else _roms_in(path)
    if not roms and n_actions in GAME_BY_ACTION_COUNT:
        roms = {GAME_BY_ACTION_COUNT[n_actions]}
    joysticks = {game_actions(rom) for rom in roms if rom}
    return next((found for found in joysticks if len(joysticks) == 1 and len(found) == n_actions), None)


def _roms_in(path: Path | None) -> set[str | None]:
    """The games named by the innermost part of the path that names any."""
    if path is None:
        return set()
    for names in ([path.stem], *map(_ENV_ID.findall, reversed(path.parts))):
        if roms := set(map(find_rom, names)) - {None}:
            return roms
    return set()


def stated_table(action_map: Sequence[int] | Mapping[int, int], n_actions: int | None) -> np.ndarray:
    """The user's table as an array: entry i is the target's action for the source's action i."""
    pairs = action_map.items() if isinstance(action_map, Mapping) else enumerate(action_map)
    entries = {int(action): target for action, target in pairs}
    count = n_actions or len(entries)
    table = np.array([entries.get(action) for action in range(count)])
    if len(entries) != count or table.dtype.kind not in "iu":
        raise InputError(f"action_map needs one whole number for each of its {count} actions, not {action_map}.")
    return table


def action_table(
    n_actions: int, meanings: Sequence[str] | None, n_targets: int, target_meanings: Sequence[str] | None
) -> np.ndarray:
    """The table for a source whose user gave none."""
    if target_meanings and set(target_meanings) <= set(FULL_JOYSTICK):
        if not meanings:
            raise InputError(
                f"nothing says which joystick its {n_actions} actions belong to. State its game, as in "
                "source_models=[{'source': PATH, 'game': 'Pong'}], or put the game's id in the file's name."
            )
        return nearest_actions(meanings, target_meanings)
    if n_actions != n_targets:
        raise InputError(
            f"it has {n_actions} actions and the env has {n_targets}. Give the env's action for each of its own, "
            f"as in source_models=[{{'source': PATH, 'action_map': {[i % n_targets for i in range(n_actions)]}}}]."
        )
    return np.arange(n_actions)


def action_vectors(env: VecEnv, shape: tuple[int, ...]) -> np.ndarray:
    """The vector that each of the env's actions stands for, from the ``ActionWrapper`` that made them discrete."""
    actions = range(int(env.action_space.n)) if env.env_is_wrapped(gym.ActionWrapper)[0] else ()  # type: ignore[attr-defined]
    vectors = np.array([env.env_method("action", action, indices=[0])[0] for action in actions], float)
    if vectors.shape[1:] != shape:
        raise InputError(
            f"its actions are vectors of shape {shape}, and the env's do not stand for such vectors. Make the env "
            "discrete with sb3_pool_explore.envs.DiscreteActions, or with an ActionWrapper of your own."
        )
    return vectors.reshape(len(vectors), -1)


def nearest_vectors(actions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """For each action, the row of the nearest vector. Each entry is measured by the range that it has there."""
    spans = np.ptp(vectors, axis=0)
    offsets = (actions.reshape(len(actions), 1, -1) - vectors) / np.where(spans, spans, 1)
    return np.square(offsets).sum(axis=2).argmin(axis=1)
