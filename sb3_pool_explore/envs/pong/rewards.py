"""Distances between ball and paddle, and the rewards made from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sb3_pool_explore.envs.pong.positions import BOTTOM, PADDLE_X, TOP
from sb3_pool_explore.errors import unknown

BONUS_KEY = "distance_bonus"  # in `info`: the part of the reward that is not the game's

Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Functions of the horizontal and vertical gaps. The paper's "city block" is not the usual one, which is Manhattan.
METRICS: dict[str, Metric] = {
    "euclidean": np.hypot,
    "manhattan": np.add,
    "chessboard": np.maximum,
    "city_block": np.minimum,
    "vertical": lambda across, up: up,
    "arrival": lambda across, up: up,
}
# Each form's default weight.
FORMS = {"potential": 0.5, "two_phase": 0.1}

_REACH = 20.0  # pixels over which closeness falls by a factor of e


@dataclass
class DistanceReward:
    """The shaping of a batch of games. Both wrappers take these arguments.

    Closeness is ``weight * exp(-distance / 20)``, and zero when there is no ball. It is never negative, or losing the
    ball would pay.

    :param metric: The paper's ``"euclidean"``, ``"manhattan"``, ``"chessboard"`` or ``"city_block"``; ``"vertical"``;
        or ``"arrival"``, the vertical gap to where an approaching ball will reach the paddle.
    :param form: ``"potential"`` adds the discounted change in closeness, which keeps the optimal policy.
        ``"two_phase"`` is the paper's: closeness alone until ``switch_step``, then the score alone.
    :param weight: By default 0.5 for the potential and 0.1 for the two phases.
    :param gamma: The potential's discount. This package's algorithms set it to their own.
    """

    metric: str = "arrival"
    form: str = "potential"
    weight: float | None = None
    switch_step: int = 30_000
    gamma: float = 0.99

    def __post_init__(self) -> None:
        for kind, name, known in (("distance metric", self.metric, METRICS), ("form", self.form, FORMS)):
            if name not in known:
                raise unknown(kind, name, known)
        self._weight = FORMS[self.form] if self.weight is None else self.weight
        self.step = 0  # of the whole run, summed over its envs

    def follow(self, step: int, gamma: float) -> None:
        """Take on the run's step count and the learner's discount."""
        self.step, self.gamma = step, gamma

    def reset(self, n_games: int) -> None:
        self._positions = np.full((n_games, 3), np.nan)
        self._closeness = np.zeros(n_games)

    def __call__(
        self, positions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, dones: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distance after a step (NaN with no ball to measure to), and what to add to its reward."""
        x, y, paddle = positions.T
        if self.metric == "arrival":
            y = arrival_height(self._positions, positions)
        distances = METRICS[self.metric](abs(PADDLE_X - x), abs(paddle - y))
        closeness = np.where(np.isnan(distances), 0.0, self._weight * np.exp(distances / -_REACH))
        if self.form == "potential":  # Ng et al. 1999; a finished game's potential is zero
            bonus = np.where(terminated, 0.0, self.gamma * closeness) - self._closeness
        else:
            bonus = (closeness - rewards) * (self.step < self.switch_step)
        self._positions = np.where(dones[:, None], np.nan, positions)
        self._closeness = np.where(dones, 0.0, closeness)
        self.step += len(rewards)
        return distances, bonus


def arrival_height(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Where the ball's line, reflected by the walls, meets the paddle's. NaN unless the ball is on its way there."""
    across, up, _ = (now - before).T
    remaining, height = PADDLE_X - now[:, 0], BOTTOM - TOP
    unfolded = now[:, 1] + up * remaining / np.where((across > 0.5) & (remaining > 0), across, np.nan)
    return BOTTOM - abs((unfolded - TOP) % (2 * height) - height)
