"""An env's ``action_masks()``, as sb3-contrib defines them: True where an action is allowed."""

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.errors import InputError


def allowed_actions(env: VecEnv) -> np.ndarray:
    return checked_masks(get_action_masks(env), env.num_envs, int(env.action_space.n))  # type: ignore[attr-defined]


def checked_masks(given: object, rows: int, n_actions: int) -> np.ndarray:
    """As booleans, with a row for each observation."""
    masks = np.asarray(given, bool)
    if masks.size != rows * n_actions:
        raise InputError(
            f"The action masks have shape {masks.shape}, for {rows} observations and {n_actions} actions. Give one "
            "entry for each action. A wrapper that changes the actions needs an action_masks() of its own."
        )
    masks = masks.reshape(rows, n_actions)
    if not masks.any(axis=1).all():
        raise InputError("An action mask allows nothing. End the episode in such a state, or allow an action.")
    return masks


def best_allowed(scores: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    return (scores if allowed is None else np.where(allowed, scores, -np.inf)).argmax(axis=1)


def made_allowed(actions: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Each forbidden action gives way to a random allowed one, so that random actions stay uniform."""
    if allowed is None:
        return actions
    is_allowed = allowed[np.arange(len(actions)), actions]
    return np.where(is_allowed, actions, best_allowed(np.random.random(allowed.shape), allowed))
