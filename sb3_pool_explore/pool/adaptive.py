"""The default rule: sources must earn their turns, and the learner imitates one that is clearly ahead."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.thesis import ucb1

_LEARNER_WINDOW = 10  # the learner improves, so only its latest returns count
_DOUBT = 2.0  # standard errors that a source must be ahead by
_FULL_LEAD = 2.0  # standard deviations beyond that, at which it is far ahead
_LEAST_AUDITION_SHARE = 0.03
_OPENING, _OPENING_SHARE = 5000, 0.7  # however soon epsilon falls, trials may have this share of the first steps
_TEACHING_EPISODES, _TEACHING_LEAD = 4, 0.5  # imitating a lucky or barely better source holds the learner back
_FAINTEST_IMITATION = 0.01


class Standings:
    """The players' recent mean returns, and how far apart they are in units of the returns' noise."""

    def __init__(self, board: Scoreboard) -> None:
        samples = {source: source.recent for source in board.sources if source.episodes}
        own = board.learner.recent[-_LEARNER_WINDOW:]
        self.levels = {source: fmean(sample) for source, sample in samples.items()}
        self.learner_level = fmean(own) if own else -math.inf
        repeated = [sample for sample in (own, *samples.values()) if len(sample) > 1]
        squares = sum(len(sample) * np.var(sample) for sample in repeated)
        self.noise = math.sqrt(squares / max(sum(len(sample) - 1 for sample in repeated), 1)) + 1e-6
        self._margins = {
            source: (self.levels[source] - self.learner_level) / self.noise
            - _DOUBT * math.sqrt(1 / len(sample) + 1 / len(own))
            for source, sample in samples.items()
            if own and len(sample) > 1
        }

    def leader(self, rivals: Iterable[Player]) -> tuple[Player | None, float]:
        """Which of these is most surely ahead of the learner, if any, and its lead: 1 is far ahead."""
        ahead = [source for source in rivals if self._margins.get(source, 0) > 0]
        leader = max(ahead, key=self._margins.__getitem__, default=None)
        return leader, min(self._margins[leader] / _FULL_LEAD, 1.0) if leader else 0.0


@dataclass
class AdaptiveStrategy(Strategy):
    """Sources get trials in place of random play, and more turns only while they are ahead of the learner.

    :param imitation: The weight of imitating a source that is far ahead. 0 turns imitation off.
    :param fade: Once the lead is gone, that weight falls as the step count to the power of minus this.
    :param leader_share: The share of episodes for a source that is far ahead.
    :param extra_sources: Arms that need no model.
    """

    imitation: float = 1.0
    fade: float = 3.0
    leader_share: float = 0.5
    extra_sources: tuple[str, ...] = ("held",)

    def choose(self, board: Scoreboard, generator: np.random.Generator) -> Player:
        if not board.learner.turns and any(source.turns for source in board.sources):
            return board.learner  # it sets the mark that the sources must beat
        standings = Standings(board)
        leader, lead = standings.leader(board.sources)
        if leader and generator.random() < self.leader_share * lead:
            _allow(board, leader.steps / leader.episodes)  # an earned turn is not a trial
            return leader
        spent = sum(source.steps for source in board.sources)
        if lead < 1 and spent <= board.notes.get("allowance", 0.0) and _has_room(board):
            return _most_hopeful(board, standings)
        return board.learner

    def review(self, board: Scoreboard) -> None:
        notes, standings = board.notes, Standings(board)
        last_step, notes["step"] = notes.get("step", 0), board.step
        trust = notes.get("trust", 0.0)  # the largest lead that a teacher has had
        # Trials replace steps that would have been random, so a large pool costs no more than a small one.
        share = max(board.epsilon * (1 - trust), _LEAST_AUDITION_SHARE, _OPENING_SHARE * (board.step < _OPENING))
        _allow(board, share * (board.step - last_step))
        teacher, lead = standings.leader(s for s in board.sources if s.teaches and s.episodes >= _TEACHING_EPISODES)
        board.imitation *= (last_step / board.step) ** self.fade
        if teacher and lead >= _TEACHING_LEAD and lead * self.imitation > board.imitation:
            board.teacher, board.imitation, notes["trust"] = teacher.name, lead * self.imitation, max(lead, trust)
        if board.imitation <= _FAINTEST_IMITATION * self.imitation:
            board.teacher, board.imitation = None, 0.0
        for source, level in standings.levels.items():
            if source.taught_steps:
                source.overtaken_at = None if standings.learner_level < level else source.overtaken_at or board.step

    def epsilons(self, board: Scoreboard, scheduled: float, final: float) -> tuple[float, float]:
        """A teacher has done the learner's exploring. Sources play at the epsilon that the learner ends with."""
        least = min(scheduled, final)
        return scheduled - board.notes.get("trust", 0.0) * (scheduled - least), least


def _allow(board: Scoreboard, steps: float) -> None:
    board.notes["allowance"] = board.notes.get("allowance", 0.0) + steps


def _has_room(board: Scoreboard) -> bool:
    """Episodes are paid for as they go, so many envs starting at once could overdraw the allowance."""
    return sum(source.playing for source in board.sources) <= 3 * board.learner.playing


def _most_hopeful(board: Scoreboard, standings: Standings) -> Player:
    """A source whose only episode stood out, else an untried one, else UCB1's choice if it might beat the learner."""
    mark = max(standings.learner_level, float(np.median([*standings.levels.values(), standings.learner_level])))
    once = [
        source for source, level in standings.levels.items() if source.turns == 1 and level > mark + standings.noise
    ]
    if once:
        return max(once, key=standings.levels.__getitem__)
    if untried := [source for source in board.sources if not source.turns]:
        return untried[0]
    plays, scale = board.episodes + 1, standings.noise / 2
    hopes = {source: ucb1(level, source.turns, plays, scale) for source, level in standings.levels.items()}
    hopes = {board.learner: standings.learner_level} | hopes
    return max(hopes, key=hopes.__getitem__)
