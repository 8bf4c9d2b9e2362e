"""A teacher's actions on the latest observations, for the learner to imitate."""

from dataclasses import dataclass

import numpy as np

from sb3_pool_explore.envs.observations import Observations, each, put, take

CAPACITY = 8192


@dataclass
class Demonstrations:
    """A ring of (observation, advised action). It is apart from replay, so any replay buffer can be used."""

    teacher: str
    observations: Observations
    actions: np.ndarray
    added: int = 0

    @classmethod
    def empty(cls, teacher: str, like: Observations) -> "Demonstrations":
        observations = each(lambda batch: np.zeros((CAPACITY, *batch.shape[1:]), batch.dtype), like)
        return cls(teacher, observations, np.zeros(CAPACITY, np.int64))

    def add(self, observations: Observations, actions: np.ndarray) -> None:
        rows = (self.added + np.arange(len(actions))) % CAPACITY
        put(self.observations, rows, observations)
        self.actions[rows] = actions
        self.added += len(actions)

    def sample(self, size: int, generator: np.random.Generator) -> tuple[Observations, np.ndarray]:
        rows = generator.integers(min(self.added, CAPACITY), size=size)
        return take(self.observations, rows), self.actions[rows]
