"""Who is ahead, and how surely: the statistics of the adaptive strategy."""

import math
from collections.abc import Callable, Iterable
from statistics import fmean

from sb3_pool_explore.pool.scoreboard import Player, Scoreboard

_LEARNER_WINDOW = 10  # the learner improves, so only its latest returns count
_DOUBT = 2.0  # standard errors that a source must be ahead by
_FULL_LEAD = 2.0  # standard deviations beyond that, at which it is far ahead


class Standings:
    """The players' recent mean returns, and how far apart they are in units of the returns' noise."""

    def __init__(self, board: Scoreboard, returns: Callable[[Player], list[float]]) -> None:
        samples = {player: sample for player in board.sources if (sample := returns(player))}
        own = returns(board.learner)[-_LEARNER_WINDOW:]
        self.levels = {source: fmean(sample) for source, sample in samples.items()}
        self.learner_level = fmean(own) if own else -math.inf
        repeated = [sample for sample in (own, *samples.values()) if len(sample) > 1]
        squares = sum(math.dist(sample, [fmean(sample)] * len(sample)) ** 2 for sample in repeated)
        self.noise = math.sqrt(squares / max(sum(len(sample) - 1 for sample in repeated), 1)) + 1e-6
        self._margins = {
            source: (self.levels[source] - self.learner_level) / self.noise
            - _DOUBT * math.sqrt(1 / len(sample) + 1 / len(own))
            for source, sample in samples.items()
            if own and len(sample) > 1
        }

    @classmethod
    def by_episode(cls, board: Scoreboard) -> "Standings":
        return cls(board, lambda player: player.recent)

    @classmethod
    def by_segment(cls, board: Scoreboard) -> "Standings":
        return cls(board, lambda player: player.laps)

    def might_lead(self, source: Player) -> bool:
        """Whether it is ahead of the learner by a little, however unsurely."""
        return self.levels.get(source, -math.inf) > self.learner_level + self.noise / 2

    def leader(self, rivals: Iterable[Player]) -> tuple[Player | None, float]:
        """Which of these is most surely ahead of the learner, if any, and its lead: 1 is far ahead."""
        ahead = [source for source in rivals if self._margins.get(source, 0) > 0]
        if not ahead:
            return None, 0.0
        leader = max(ahead, key=self._margins.__getitem__)
        return leader, min(self._margins[leader] / _FULL_LEAD, 1.0)
