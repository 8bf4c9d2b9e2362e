"""Who is ahead of whom, and how surely."""

import math
from functools import cached_property, lru_cache
from statistics import fmean
from typing import NamedTuple

from sb3_pool_explore.pool.scoreboard import Player, Scoreboard

_LATEST = 5  # returns that count for a player that is learning, or one for each env if that is more


class Gap(NamedTuple):
    """A difference of mean returns and its standard error, in units of the returns' noise. NaN without returns."""

    size: float
    error: float

    @property
    def least(self) -> float:
        """What it surely is. Above 0, the first player is surely ahead."""
        return self.size - 2 * self.error


class _Sample(NamedTuple):
    length: int
    mean: float
    squares: float


@lru_cache(maxsize=4096)
def _summed(returns: tuple[float, ...]) -> _Sample:
    mean = fmean(returns) if returns else math.nan
    return _Sample(len(returns), mean, sum((one - mean) ** 2 for one in returns))


class _Scale:
    """The players' returns of one kind, and their common noise."""

    def __init__(self, board: Scoreboard, kind: str) -> None:
        self._board, self._kind = board, kind
        self._latest = max(_LATEST, board.learner.playing + board.pool_playing)

    def sample(self, player: Player, but_best: bool = False) -> _Sample:
        is_learning = player is self._board.learner or player is self._board.apprentice
        returns = getattr(player, self._kind)[-self._latest * is_learning :]
        return _summed(tuple(sorted(returns)[:-1] if but_best else returns))

    @cached_property
    def noise(self) -> float:
        samples = [self.sample(player) for player in self._board.players if player.laps or player.recent]
        freedom = sum(max(sample.length - 1, 0) for sample in samples)
        return math.sqrt(sum(sample.squares for sample in samples) / max(freedom, 1)) + 1e-6


class Standings:
    """Two players are compared by their latest episodes, or by segments until both have finished one."""

    def __init__(self, board: Scoreboard) -> None:
        self._board, self._episodes, self._segments = board, _Scale(board, "recent"), _Scale(board, "laps")

    def gap(self, player: Player, other: Player, by_segment: bool = False, but_best: bool = False) -> Gap:
        """With ``but_best``, the first player's best return is left out."""
        by_episode = len(player.recent) > but_best and other.recent and not by_segment
        scale = self._episodes if by_episode else self._segments
        one, two = scale.sample(player, but_best), scale.sample(other)
        if not (one.length and two.length):
            return Gap(math.nan, math.nan)
        return Gap((one.mean - two.mean) / scale.noise, math.sqrt(1 / one.length + 1 / two.length))

    def is_safer(self, player: Player, other: Player) -> bool:
        """Whether it is ahead once a standard error is taken off each, so that luck seldom beats a long record."""
        doubts = self.gap(player, player).error - self.gap(other, other).error
        return self.gap(player, other).size > doubts / math.sqrt(2)

    def leader(self, players: list[Player]) -> Player | None:
        """Which of these is most surely ahead of the learner, if any."""
        leads = {one: lead for one in players if (lead := self._lead(one)) > 0}
        return max(leads, key=leads.__getitem__, default=None)

    def _lead(self, player: Player) -> float:
        """It must hold without its best return too, since among many players one is always lucky."""
        learner = self._board.learner
        return self.gap(player, learner, but_best=True).least if self.gap(player, learner).least > 0 else 0.0

    def explorer(self) -> Player | None:
        """Who has lately had a return well above any of the learner's or a model's, whatever its mean."""
        board = self._board
        if board.learner.episodes < board.learner.playing:  # on many envs, the first to end are the shortest
            return None
        known = [board.learner, *(source for source in board.sources if source.teaches)]
        record = max((one for player in known for one in player.recent), default=math.inf) + self._episodes.noise
        finders = [player for player in board.players if max(player.recent, default=-math.inf) > record]
        return max((one for one in finders if one is not board.stand_in), key=lambda one: max(one.recent), default=None)

    def is_fine_tuning(self) -> bool:
        """Whether the apprentice keeps up on weights that do not score here, so know no small reward to settle for."""
        board = self._board
        if not (board.apprentice and board.borrowed_from) or board.teacher or board.stand_in:
            return False
        return not self.gap(board.learner, board.apprentice).size > 0.5

    def is_blank(self) -> bool:
        """Whether the learner's returns are all the same and nobody has a better one, so that nothing is found yet."""
        own = set(self._board.learner.recent)
        return len(own) == 1 and max(own) == max(one for player in self._board.players for one in player.recent)
