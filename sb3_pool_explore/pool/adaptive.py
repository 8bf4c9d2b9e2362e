"""The default rule: sources must earn their turns, and the learner takes after one that is clearly ahead."""

import math
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from sb3_pool_explore.pool.scoreboard import SEGMENT_STEPS, Player, Scoreboard
from sb3_pool_explore.pool.standings import Standings
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.thesis import ucb1

_LEAST_TRIAL_SHARE = 0.03
_OPENING, _OPENING_SHARE = 5000, 0.7  # however soon epsilon falls, trials may have this share of the first steps
_PATIENCE = 2 * SEGMENT_STEPS  # a source's steps before it can be dismissed, which double each time
_TEACHING_RETURNS, _TEACHING_LEAD = 4, 0.5  # imitating a lucky or barely better source holds the learner back
_FAINTEST_IMITATION = 0.01


@dataclass
class AdaptiveStrategy(Strategy):
    """Sources get trials in place of random play, and more turns only while they are ahead of the learner.

    :param imitation: The weight of imitating a source that is far ahead. 0 means that no source teaches or lends.
    :param fade: Once the lead is gone, that weight falls as the step count to the power of minus this.
    :param leader_share: The share of episodes for a source that is far ahead.
    :param extra_sources: Arms that need no model.
    :param lend: Whether a learner that has hardly begun gets a warm start from a new teacher's layers that fit.
    """

    imitation: float = 1.0
    fade: float = 3.0
    leader_share: float = 0.5
    extra_sources: tuple[str, ...] = ("held",)
    lend: bool = True

    def choose(self, board: Scoreboard, generator: np.random.Generator) -> Player:
        if sum(source.turns for source in board.sources) > 2 * board.learner.turns:
            return board.learner  # it sets the mark that the sources must beat, so that mark must stay fresh
        standings = Standings.by_episode(board)
        leader, lead = standings.leader(board.sources)
        if leader and generator.random() < self.leader_share * lead:
            _allow(board, leader.steps / leader.episodes)  # an earned turn is not a trial
            return leader
        if sum(source.playing for source in board.sources) > board.learner.playing:
            return board.learner  # trials are paid for as they go, so many at once could overdraw the allowance
        if promising := _most_promising(standings):
            return promising
        may_try = lead < 1 and sum(source.steps for source in board.sources) <= board.notes.get("allowance", 0.0)
        return _next_trial(board, standings) if may_try else board.learner

    def dismisses(self, board: Scoreboard, source: Player) -> bool:
        if source.name == board.teacher or source.steps < _PATIENCE * 2**source.dismissals:
            return False
        return not (Standings.by_segment(board).might_lead(source) or Standings.by_episode(board).might_lead(source))

    def review(self, board: Scoreboard) -> None:
        notes, standings = board.notes, Standings.by_episode(board)
        last_step, notes["step"] = notes.get("step", 0), board.step
        epsilon, notes["epsilon"] = fmean([board.epsilon, notes.get("epsilon", 1.0)]), board.epsilon
        trust = notes.get("trust", 0.0)  # the largest lead that a teacher has had
        # Trials replace half of the steps that would have been random, so a large pool costs no more than a small one.
        share = max(epsilon * (1 - trust) / 2, _LEAST_TRIAL_SHARE, _OPENING_SHARE * (board.step < _OPENING))
        _allow(board, share * (board.step - last_step))
        board.imitation *= (last_step / board.step) ** self.fade
        teacher, lead = _best_teacher(board, standings)
        if teacher and lead * self.imitation > board.imitation:
            board.teacher, board.imitation, notes["trust"] = teacher.name, lead * self.imitation, max(lead, trust)
        if board.imitation <= _FAINTEST_IMITATION * self.imitation:
            board.teacher, board.imitation = None, 0.0
        for source, level in standings.levels.items():
            if source.taught_steps and standings.learner_level >= level:
                source.overtaken_at = source.overtaken_at or board.step
            elif source.overtaken_at and standings.leader([source])[0]:  # a few bad episodes do not undo it
                source.overtaken_at = None

    def review_lap(self, board: Scoreboard) -> None:
        self.review(board)

    def epsilons(self, board: Scoreboard, scheduled: float, final: float) -> tuple[float, float]:
        """A teacher has done the learner's exploring. Sources play at the epsilon that the learner ends with."""
        least = min(scheduled, final)
        return scheduled - board.notes.get("trust", 0.0) * (scheduled - least), least


def _allow(board: Scoreboard, steps: float) -> None:
    board.notes["allowance"] = board.notes.get("allowance", 0.0) + steps


def _most_promising(standings: Standings) -> Player | None:
    """A source that stands out from the learner and the other sources, but has had too few turns to teach."""
    mark = max(standings.learner_level, median([*standings.levels.values(), standings.learner_level])) + standings.noise
    ahead = [source for source, level in standings.levels.items() if level > mark and source.turns < _TEACHING_RETURNS]
    return max(ahead, key=standings.levels.__getitem__, default=None)


def _next_trial(board: Scoreboard, standings: Standings) -> Player:
    """An untried source, model-free ones first. Else UCB1's choice, if it might beat the learner."""
    if untried := [source for source in board.sources if not source.turns]:
        return min(untried, key=lambda source: source.teaches)
    # A source that has yet to finish an episode is taken to be level with the learner.
    mark = standings.learner_level
    if not math.isfinite(mark):
        mark = min(standings.levels.values(), default=0)
    hopes = {board.learner: mark} | {
        source: ucb1(standings.levels.get(source, mark), source.turns, board.episodes + 2, standings.noise / 2)
        for source in board.sources
    }
    return max(hopes, key=hopes.__getitem__)


def _best_teacher(board: Scoreboard, standings: Standings) -> tuple[Player | None, float]:
    """The source that has earned imitation, if any, and its lead."""
    able = [source for source in board.sources if source.teaches]
    best, lead = standings.leader(source for source in able if source.episodes >= _TEACHING_RETURNS)
    # Long episodes on many envs would keep a good source waiting, so until it has enough its segments speak for it.
    if not best and (unproven := [one for one in able if one.episodes < _TEACHING_RETURNS <= len(one.laps)]):
        best, lead = Standings.by_segment(board).leader(unproven)
    # For a first lesson, more episodes make up for a smaller lead.
    evidence = max(len(best.recent) / _TEACHING_RETURNS, 1) if best and not best.taught_steps else 1
    return (best, lead) if lead * evidence >= _TEACHING_LEAD else (None, 0.0)
