"""The learner's two copies: an apprentice that takes the pool's help, and a stand-in that keeps what was taught."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from sb3_pool_explore.learning.learner import Learner, checksum, exchange_weights, tensors_of
from sb3_pool_explore.pool.lenders import Lenders
from sb3_pool_explore.pool.scoreboard import APPRENTICE, STAND_IN, Player, Scoreboard
from sb3_pool_explore.pool.standings import Standings
from sb3_pool_explore.system.state import State

_OPENINGS, _MOST_OPENINGS = 2, 4  # the race's length, and that while borrowed weights have yet to prove themselves


class Race:
    """Owns the copies' networks, and decides whose play the model shows.

    Values that learn a source's small reward first seldom look for a larger one, and borrowed weights may mislead.
    So the learner begins on its own steps alone, and the better of it and the apprentice goes on.
    """

    def __init__(self) -> None:
        self.copies: dict[str, Learner] = {}
        self._front_sum: float | None = None  # the model's checksum, while it holds a copy's weights

    def review(self, board: Scoreboard, learner: Learner, lenders: Lenders) -> None:
        self._notice_freezing(board, learner)
        standings = Standings(board)
        if board.is_racing:
            self._referee(board, standings, learner, lenders)
        self._cast_stand_in(board, standings, learner, lenders)
        if board.is_exact_copy and board.teacher == board.copied == board.borrowed_from:
            board.imitation = 0.0  # a student with the teacher's own weights would only be held back
        board.shown = _best_player(board, standings).name

    def _notice_freezing(self, board: Scoreboard, learner: Learner) -> None:
        """A copy's weights must not replace those that the user has just frozen."""
        if any(copy.frozen() != learner.frozen() for copy in self.copies.values()):
            self.forget(board)

    def notice_divergence(self, board: Scoreboard) -> None:
        """A copy that diverges loses the race, and must never be shown or saved."""
        losses = [copy.read_loss() or 0.0 for copy in self.copies.values()]
        if not all(map(math.isfinite, losses)):
            board.winner = board.winner or board.learner.name
            self.forget(board)

    def _referee(self, board: Scoreboard, standings: Standings, learner: Learner, lenders: Lenders) -> None:
        board.learns_alone = not (standings.is_blank() or standings.is_fine_tuning())
        if board.own_steps >= board.opening * _openings(board, standings):
            self._settle(board, learner, standings)
        elif lender := _next_lender(board, standings, lenders):
            self._new_apprentice(board, learner)
            board.borrowed_from = lender.name
            if lenders.lend(lender, self.copies[APPRENTICE]) and board.apprentice:
                board.apprentice.recent, board.apprentice.laps = lender.recent, lender.laps
        elif not board.apprentice and (standings.leader(board.players[1:]) or standings.explorer()):
            self._new_apprentice(board, learner)

    def _settle(self, board: Scoreboard, learner: Learner, standings: Standings) -> None:
        board.winner = board.learner.name
        if board.apprentice and standings.gap(_record_of_apprentice(board), board.learner).size > 0:
            learner.take_over(self.copies[APPRENTICE])
            board.learner.recent, board.learner.laps = board.apprentice.recent, board.apprentice.laps
            board.winner = APPRENTICE
        self._drop_apprentice(board)

    def finish(self, board: Scoreboard, learner: Learner) -> None:
        """Give the model the better values, the learner's or the apprentice's, for training to go on from."""
        self.hide(board, learner)
        if board.apprentice:
            self._settle(board, learner, Standings(board))

    def _new_apprentice(self, board: Scoreboard, learner: Learner) -> None:
        self.copies[APPRENTICE], board.apprentice = learner.copy(), Player(APPRENTICE, teaches=True)

    def _drop_apprentice(self, board: Scoreboard) -> None:
        self.copies.pop(APPRENTICE, None)
        had_one, board.apprentice = board.apprentice, None
        if had_one and board.winner != APPRENTICE:
            board.borrowed_from = None

    def _cast_stand_in(self, board: Scoreboard, standings: Standings, learner: Learner, lenders: Lenders) -> None:
        """Values unlearn a lesson before they find better, so a copy that only imitates holds the teacher's level."""
        teacher, kept = board.source(board.teacher), board.stand_in
        if teacher and teacher.name != board.copied and not (kept and standings.gap(teacher, kept).least <= 0):
            self.copies[STAND_IN], board.copied = learner.copy(), teacher.name
            board.stand_in = Player(STAND_IN, teaches=True, recent=teacher.recent[-3:], laps=teacher.laps[-3:])
            board.is_exact_copy = lenders.fits(teacher) and lenders.lend(teacher, self.copies[STAND_IN])
            board.rehearses = not board.is_exact_copy
        elif kept and not teacher and standings.gap(board.learner, kept).least > 0:
            self._drop_stand_in(board)
        elif kept and board.is_exact_copy:
            original = board.source(board.copied) or kept  # it plays for its copy
            kept.recent, kept.laps = original.recent, original.laps
        elif kept and teacher and teacher.name == board.copied:
            board.rehearses = kept.episodes < 2 or standings.gap(teacher, kept).size > 0
        else:  # a lead may come and go before it has learned
            board.rehearses = bool(kept and board.copied and not kept.episodes and not teacher)

    def _drop_stand_in(self, board: Scoreboard) -> None:
        self.copies.pop(STAND_IN, None)
        board.stand_in, board.copied, board.rehearses, board.is_exact_copy = None, None, False, False

    def show(self, board: Scoreboard, learner: Learner) -> None:
        """Put the weights that play best into the model's own policy."""
        if board.shown in self.copies and self._front_sum is None:
            exchange_weights(learner.policy, self.copies[board.shown].policy)
            self._front_sum = checksum(learner.policy)

    def hide(self, board: Scoreboard, learner: Learner) -> None:
        """Undo :meth:`show`, unless the user has given the model other weights since."""
        self._notice_freezing(board, learner)
        if self._front_sum == checksum(learner.policy):
            exchange_weights(learner.policy, self.copies[board.shown].policy)
        elif self._front_sum is not None:
            self.forget(board)
        self._front_sum = None

    def forget(self, board: Scoreboard) -> None:
        """Drop the copies. The learner goes on from the weights that the model has now."""
        self._drop_apprentice(board)
        self._drop_stand_in(board)
        board.shown, self._front_sum = board.learner.name, None

    @contextmanager
    def showing(self, board: Scoreboard, learner: Learner) -> Iterator[None]:
        was_shown = self._front_sum is not None
        self.show(board, learner)
        try:
            yield
        finally:
            if not was_shown:
                self.hide(board, learner)

    def follow_rule(self, learner: Learner) -> None:
        """Each ``learn`` has its own learner, whose settings the copies take."""
        self.copies = {name: Learner(copy.policy, learner.rule, None) for name, copy in self.copies.items()}

    def acting(self, board: Scoreboard, learner: Learner) -> Learner:
        """Whose policy has the weights that play best."""
        return self.copies.get(board.shown, learner) if self._front_sum is None else learner

    def weights(self) -> State:
        """What a model file keeps beside the weights that are shown."""
        return {name: tensors_of(copy.policy) for name, copy in self.copies.items()}

    def load_weights(self, weights: State | None, board: Scoreboard, learner: Learner) -> None:
        """Without any, the model goes on from the weights that it has, and has no copies."""
        self.copies = {name: learner.copy(tensors) for name, tensors in (weights or {}).items()}
        if not weights:
            self.forget(board)
        self._front_sum = checksum(learner.policy) if board.shown in self.copies else None

    def state_dict(self) -> State:
        return {name: copy.state_dict() for name, copy in self.copies.items()}

    def load_state_dict(self, state: State, learner: Learner) -> None:
        self.copies, self._front_sum = {name: learner.copy() for name in state}, None
        for name, copy in self.copies.items():
            copy.load_state_dict(state[name])


def _openings(board: Scoreboard, standings: Standings) -> int:
    """How long the race is to last, as things stand."""
    if board.apprentice and standings.gap(board.learner, board.apprentice).least > 0:
        return 1
    if board.apprentice and standings.is_fine_tuning() and not standings.leader([board.apprentice]):
        return _MOST_OPENINGS
    return _OPENINGS


def _next_lender(board: Scoreboard, standings: Standings, lenders: Lenders) -> Player | None:
    """A teacher that fits and is surely ahead of any apprentice. Or else, for a start, the most promising source."""
    teacher = board.source(board.teacher)
    if teacher and teacher.name != board.borrowed_from and lenders.fits(teacher):
        return None if board.apprentice and standings.gap(teacher, board.apprentice).least <= 0 else teacher
    return None if board.borrowed_from else lenders.most_promising(board)


def _record_of_apprentice(board: Scoreboard) -> Player:
    """Until it has played, its teacher's record speaks for it."""
    assert board.apprentice is not None
    return board.apprentice if board.apprentice.laps else board.source(board.teacher) or board.apprentice


def _best_player(board: Scoreboard, standings: Standings) -> Player:
    best = record = board.learner
    if board.apprentice and (standings.is_fine_tuning() or standings.is_safer(_record_of_apprentice(board), record)):
        best, record = board.apprentice, _record_of_apprentice(board)
    if board.stand_in and not standings.is_safer(record, board.stand_in):
        best = board.stand_in
    return best
