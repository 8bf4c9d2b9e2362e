"""The default rule: sources must earn their turns, and the learner imitates one that is clearly ahead."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sb3_pool_explore.pool.scoreboard import Player, Scoreboard
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.thesis import ucb1

_LEARNER_WINDOW = 10  # the learner improves, so only its latest returns count
_LEAST_AUDITION_SHARE = 0.03
_FAINTEST_IMITATION = 0.01


@dataclass
class AdaptiveStrategy(Strategy):
    """See the manual's page on strategies for the method, and for the ablation of these arguments.

    :param imitation: The weight of imitating a source that is far ahead. 0 turns imitation off.
    :param fade: Once the lead is gone, that weight falls as the step count to the power of minus this.
    :param leader_share: The share of episodes for a source that is far ahead.
    :param audition_share: The share of the learner's random steps that trials of the sources may take over.
    :param extra_sources: Arms that need no model.
    """

    imitation: float = 1.0
    fade: float = 2.0
    leader_share: float = 0.5
    audition_share: float = 1.0
    extra_sources: tuple[str, ...] = ("held",)
    full_lead: float = 2.0
    z: float = 2.0

    def choose(self, board: Scoreboard, generator: np.random.Generator) -> Player:
        if board.learner.episodes + board.learner.playing == 0 and any(s.episodes + s.playing for s in board.sources):
            return board.learner  # the mark that the sources must beat
        leader, lead = self._leader(board)
        if generator.random() < self.leader_share * lead:
            return leader
        if lead < 1 and self._may_audition(board):
            return self._most_hopeful(board)
        return board.learner

    def review(self, board: Scoreboard) -> None:
        notes = board.notes
        last_step, notes["step"] = notes.get("step", 0), board.step
        share = max(self.audition_share * board.epsilon * (1 - notes.get("trust", 0.0)), _LEAST_AUDITION_SHARE)
        notes["allowance"] = notes.get("allowance", 0.0) + share * (board.step - last_step)
        teacher, lead = self._leader(board, teachers_only=True)
        faded = board.imitation * (last_step / board.step) ** self.fade
        if lead * self.imitation > faded:
            board.teacher, notes["trust"] = teacher.name, max(lead, notes.get("trust", 0.0))
        board.imitation = max(lead * self.imitation, faded)
        if board.imitation <= _FAINTEST_IMITATION * self.imitation:
            board.teacher, board.imitation = None, 0.0
        for source in board.sources:
            if source.taught_steps:
                behind = _level(board.learner, board) < _level(source, board)
                source.overtaken_at = None if behind else source.overtaken_at or board.step

    def epsilons(self, board: Scoreboard, scheduled: float, final: float) -> tuple[float, float]:
        """A teacher has done the learner's exploring. Sources are judged at their best."""
        least = min(scheduled, final)
        return scheduled - board.notes.get("trust", 0.0) * (scheduled - least), min(least, 0.02)

    def _leader(self, board: Scoreboard, teachers_only: bool = False) -> tuple[Player, float]:
        """The source that is most surely ahead of the learner, and its lead from 0 (none) to 1 (far ahead)."""
        rivals = [s for s in board.sources if s.episodes > 1 and (s.teaches or not teachers_only)]
        if not rivals or not board.learner.episodes:
            return board.learner, 0.0
        noise, own, level = _noise(board), _returns(board.learner, board), _level(board.learner, board)

        def lead(source: Player) -> float:
            doubt = self.z * math.sqrt(1 / len(source.recent) + 1 / len(own))
            return (fmean(source.recent) - level) / noise - doubt

        leader = max(rivals, key=lead)
        return leader, min(max(lead(leader) / self.full_lead, 0.0), 1.0)

    def _may_audition(self, board: Scoreboard) -> bool:
        """Trials replace steps that would have been random, so a large pool costs no more than a small one."""
        leader, lead = self._leader(board)
        spent = sum(
            source.steps for source in board.sources if not (source.taught_steps or (lead and source is leader))
        )
        return spent <= board.notes.get("allowance", 0.0)

    def _most_hopeful(self, board: Scoreboard) -> Player:
        """UCB1 on the scale of the returns' noise. A source that cannot beat the learner gets no turn."""
        noise, all_plays = _noise(board), board.episodes + 1
        level = _level(board.learner, board) if board.learner.episodes else -math.inf
        promising = [
            s for s in board.sources if s.episodes + s.playing == 1 and s.recent and s.recent[0] > level + 2 * noise
        ]
        waiting = [source for source in board.sources if not source.episodes + source.playing]
        if promising or waiting:
            return max(promising, key=lambda source: source.recent[0]) if promising else waiting[0]
        hopes = {
            s: ucb1(fmean(s.recent), s.episodes + s.playing, all_plays, noise / 2) for s in board.sources if s.recent
        }
        best = max(hopes, key=hopes.__getitem__, default=board.learner)
        return best if hopes.get(best, level) > level else board.learner


def _returns(player: Player, board: Scoreboard) -> list[float]:
    return player.recent[-_LEARNER_WINDOW:] if player is board.learner else player.recent


def _level(player: Player, board: Scoreboard) -> float:
    return fmean(_returns(player, board))


def _noise(board: Scoreboard) -> float:
    """The pooled standard deviation of a player's returns about its own mean."""
    samples = [_returns(player, board) for player in (board.learner, *board.sources) if player.episodes > 1]
    squares = sum((value - mean) ** 2 for sample in samples for mean in [fmean(sample)] for value in sample)
    return math.sqrt(squares / max(sum(len(sample) - 1 for sample in samples), 1)) + 1e-6
