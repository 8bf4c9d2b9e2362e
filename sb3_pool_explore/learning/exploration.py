"""Random actions, and a mask of the envs that are to act greedily instead. Each env throws its own coin."""

import numpy as np
from gymnasium import spaces

_LONGEST_HOLD = 100
# A hold has n steps with a chance of 1/n² over ζ(2), and the longest stands for all beyond it.
_MEAN_HOLD = _LONGEST_HOLD - sum((_LONGEST_HOLD - n) / n**2 for n in range(1, _LONGEST_HOLD)) * 6 / np.pi**2

Epsilon = float | np.ndarray


def random_steps(epsilon: Epsilon, space: spaces.Space, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
    greedy = np.random.random(n_envs) >= epsilon
    return np.array([0 if is_greedy else space.sample() for is_greedy in greedy.tolist()]), greedy


def no_holds(n_envs: int) -> np.ndarray:
    """A row per env: its held action, and the steps that it has left."""
    return np.zeros((n_envs, 2), np.int64)


def let_go(holds: np.ndarray, envs: list[bool]) -> None:
    holds[envs] = 0


def random_holds(epsilon: Epsilon, space: spaces.Space, holds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Advances ``holds`` by a step. They begin seldom enough that epsilon is still the share of random steps."""
    chance = epsilon / (epsilon + _MEAN_HOLD * (1 - epsilon))
    actions, steps = holds.T
    for env in np.flatnonzero((steps == 0) & (np.random.random(len(holds)) < chance)):
        holds[env] = space.sample(), min(np.random.zipf(2), _LONGEST_HOLD)
    greedy = steps == 0
    steps -= ~greedy
    return actions.copy(), greedy
