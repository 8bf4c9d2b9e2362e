"""The rule of Ying Li's thesis (National Taiwan University, 2018), algorithms 1 and 2."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy


def ucb1(mean: float, plays: float, all_plays: int, scale: float = 1.0) -> float:
    """UCB1's index (Auer et al. 2002), for returns that spread over about ``scale``."""
    return mean + scale * math.sqrt(2 * math.log(all_plays) / plays)


@dataclass
class ThesisStrategy(Strategy):
    """A source plays with a probability that falls linearly, and UCB1 picks which.

    :param initial_probability: That probability at step 0.
    :param final_probability: The one at which it stays.
    :param steps: Steps over which that probability falls, and epsilon too unless the algorithm is told otherwise.
    """

    initial_probability: float = 1.0
    final_probability: float = 0.02
    steps: int = 300_000

    def defaults(self) -> dict[str, Any]:
        return {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.02, "exploration_steps": self.steps}

    def probability(self, step: int) -> float:
        progress = min(step / max(self.steps, 1), 1.0)
        return self.initial_probability + progress * (self.final_probability - self.initial_probability)

    def choose(self, board: Scoreboard, generator: np.random.Generator) -> Player:
        if generator.random() >= self.probability(board.step):
            return board.learner
        # With several envs, an episode in progress counts as that source's first turn.
        waiting = [source for source in board.sources if not source.turns]
        scored = [source for source in board.sources if source.episodes]
        if waiting or not scored:
            return min(waiting or board.sources, key=lambda source: source.playing)
        all_plays = board.episodes
        return max(scored, key=lambda source: ucb1(source.mean_return, source.episodes, all_plays))
