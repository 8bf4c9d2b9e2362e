"""A teacher's actions on the latest observations, for the learner to imitate."""

from typing import Any

import numpy as np

from sb3_pool_explore.observations import arrays, each, take

CAPACITY = 8192


class Lessons:
    """A ring of (observation, advised action). It is apart from replay, so any replay buffer can be used."""

    def __init__(self, observations: Any) -> None:
        self._observations = each(lambda batch: np.empty((CAPACITY, *batch.shape[1:]), batch.dtype), observations)
        self._actions = np.empty(CAPACITY, np.int64)
        self._added = 0

    def add(self, observations: Any, actions: np.ndarray) -> None:
        rows = (self._added + np.arange(len(actions))) % CAPACITY
        for ring, batch in zip(arrays(self._observations), arrays(observations), strict=True):
            ring[rows] = batch
        self._actions[rows] = actions
        self._added += len(actions)

    def sample(self, size: int, generator: np.random.Generator) -> tuple[Any, np.ndarray]:
        rows = generator.integers(min(self._added, CAPACITY), size=size)
        return take(self._observations, rows), self._actions[rows]
