"""The default rule: the pool has a small share of the steps until it shows that it knows more than the learner."""

import math
from dataclasses import dataclass

import numpy as np

from sb3_pool_explore.pool.scoreboard import SEGMENT_STEPS, Player, Scoreboard
from sb3_pool_explore.pool.standings import Standings
from sb3_pool_explore.pool.strategy import Strategy
from sb3_pool_explore.pool.thesis import ucb1

_TRIAL_SHARE = 0.08  # of the steps, which is the most that a useless pool should cost
_FIRST_LOOK = 2000  # steps for the sources' first trials, or a third of the opening if that is more
_PATIENCE = 2 * SEGMENT_STEPS  # a source's steps before it can be dismissed, which double each time
_HOPEFUL_GAP = 0.5  # of the returns' noise. A trial goes on while the source is this far ahead
_TRIAL_TURNS = 5  # and for no longer, since the doubt that is left is about the learner
_FAVOUR = 0.7  # of the pool's turns for the apprentice, and of the rest for the explorer
_FAINTEST_LESSON = 0.01


@dataclass
class AdaptiveStrategy(Strategy):
    """The learner explores as it would alone, while an apprentice takes all the help that the pool can give.

    :param imitation: The weight of imitating a source that is surely ahead. 0 means that no source teaches or lends.
    :param fade: After the race that weight falls as the step count to the power of minus this.
    :param leader_share: The pool's share of the steps after the opening, while it has something to give.
    :param extra_sources: Arms that need no model.
    :param lend: Whether the apprentice may start from a source's weights.
    :param relays: Whether some episodes pass from player to player.
    :param race: Whether there is an apprentice. Without one, the learner takes the help itself.
    """

    imitation: float = 1.0
    fade: float = 3.0
    leader_share: float = 0.5
    extra_sources: tuple[str, ...] = ("held",)
    lend: bool = True
    relays: bool = True
    race: bool = True

    def __post_init__(self) -> None:
        self.lend = self.lend and self.imitation > 0

    def choose(self, board: Scoreboard, generator: np.random.Generator) -> Player:
        standings = Standings(board)
        if on_trial := _on_trial(board, standings):
            board.notes["credit"] = 0.0
            return on_trial
        if board.own_steps < board.opening and standings.is_fine_tuning() and generator.random() < _FAVOUR:
            board.notes["credit"] = 0.0
            return board.student
        if not board.learner.turns or not _has_room(board):
            return board.learner
        relay = board.relay if board.relay and not standings.gap(board.relay, board.learner).size < 0 else None
        for favourite in (board.apprentice, standings.explorer() or (relay if standings.is_blank() else None)):
            if favourite and generator.random() < _FAVOUR:
                return favourite
        return _most_hopeful(board, standings)

    def cuts_in(self, board: Scoreboard) -> Player | None:
        """Long episodes on many envs would keep newcomers waiting for tens of thousands of steps."""
        if board.learner.episodes or board.pool_playing + 1 >= board.learner.playing:
            return None
        if board.apprentice and not board.apprentice.turns:
            return board.apprentice
        return _on_trial(board, Standings(board))

    def dismisses(self, board: Scoreboard, source: Player) -> bool:
        if source.name == board.teacher or source.steps < _PATIENCE * (2 ** (source.dismissals + 1) - 1):
            return False
        standings = Standings(board)
        gaps = (standings.gap(source, board.learner, by_segment) for by_segment in (False, True))
        return not any(gap.size > _HOPEFUL_GAP for gap in gaps)

    def review(self, board: Scoreboard) -> None:
        standings = Standings(board)
        self._pay(board, standings)
        self._teach(board, standings)

    def review_lap(self, board: Scoreboard) -> None:
        self.review(board)

    def epsilons(self, board: Scoreboard, scheduled: float, final: float) -> tuple[float, float]:
        """Others play at the epsilon that the learner ends with."""
        return scheduled, min(scheduled, final)

    def _pay(self, board: Scoreboard, standings: Standings) -> None:
        """The pool earns its share of each step and pays for those that it plays. It cannot save up."""
        notes = board.notes
        earned = notes.get("share", _TRIAL_SHARE) * (board.step - notes.get("step", board.step))
        played = board.pool_steps - notes.get("pool_steps", board.pool_steps)
        is_welcome = standings.explorer() or standings.is_blank()
        if board.own_steps >= board.opening:
            is_leading = board.apprentice and not standings.gap(board.apprentice, board.learner).size <= 0
            is_welcome = is_welcome or bool(is_leading or standings.leader(board.players[1:]))
        notes["credit"] = min(notes.get("credit", 0.0) + earned - played, SEGMENT_STEPS)
        notes["share"] = self.leader_share if is_welcome else _TRIAL_SHARE
        notes["step"], notes["pool_steps"] = board.step, board.pool_steps

    def _teach(self, board: Scoreboard, standings: Standings) -> None:
        """A lesson fades whatever comes of it, since a teacher may be past imitating. It rests while they are level."""
        starts = board.notes.setdefault("lessons", {})

        def strength(source: Player) -> float:
            return min(starts.get(source.name, board.step) / max(board.step, 1), 1) ** self.fade

        able = [one for one in board.sources if one.teaches and self.imitation and strength(one) > _FAINTEST_LESSON]
        teacher = standings.leader(able)
        board.teacher, board.imitation = teacher.name if teacher else None, 0.0
        if teacher and (teacher.name not in starts or board.is_racing):
            starts[teacher.name] = board.step
        if teacher and not standings.gap(teacher, board.student).size <= 0:
            board.imitation = self.imitation * strength(teacher)
        for source in (source for source in board.sources if source.taught_steps):
            gap = standings.gap(source, board.student)
            if gap.size <= 0:
                source.overtaken_at = source.overtaken_at or board.step
            elif gap.least > 0:  # a few bad episodes do not undo it
                source.overtaken_at = None


def _has_room(board: Scoreboard) -> bool:
    """Whether the pool may have one more env. Its credit shares out the fraction of one."""
    n_envs = board.learner.playing + board.pool_playing + 1
    room = board.notes.get("share", _TRIAL_SHARE) * n_envs - board.pool_playing
    return room >= 1 or (room > 0 and board.notes.get("credit", 0.0) >= 0)


def _on_trial(board: Scoreboard, standings: Standings) -> Player | None:
    """A source that is due its first turn, model-free ones first, or else one whose lead is not yet sure.

    The learner sets the mark before them.
    """
    if board.pool_steps > max(_FIRST_LOOK, board.opening / 3) or not board.learner.turns:
        return None
    if board.pool_playing > board.learner.playing:
        return None
    if waiting := [source for source in board.sources if not source.turns]:
        return min(waiting, key=lambda source: source.teaches)
    new = [source for source in board.sources if source.turns < _TRIAL_TURNS]
    gaps = {one: standings.gap(one, board.learner).size / (1 + one.playing) for one in new}
    unsure = [one for one, gap in gaps.items() if gap > _HOPEFUL_GAP and not standings.leader([one])]
    return max(unsure, key=gaps.__getitem__, default=None)


def _most_hopeful(board: Scoreboard, standings: Standings) -> Player:
    """UCB1's choice, in units of the returns' noise, if it might beat the learner."""

    def hope(player: Player) -> float:
        if player is board.learner:
            return 0.0
        gap = standings.gap(player, board.learner).size
        turns = player.turns or 0.5  # or else a large pool's newcomers would shut out a proven leader
        return ucb1(0 if math.isnan(gap) else gap, turns, board.episodes + 2, 0.5)

    return max((one for one in board.players if not (one is board.stand_in and board.is_exact_copy)), key=hope)
