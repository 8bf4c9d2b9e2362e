"""The pool's record, for people and for the logger."""

import re
from typing import NamedTuple

from stable_baselines3.common.logger import Logger

from sb3_pool_explore.pool.scoreboard import STAND_IN, Scoreboard


class SourceSummary(NamedTuple):
    """One source's record. ``share`` is its fraction of the episodes that sources finished."""

    name: str
    episodes: int
    steps: int
    mean_return: float
    share: float


class Help(NamedTuple):
    """A source that the learner imitated. ``overtaken_at`` is when training returns drew level, or None."""

    name: str
    taught_steps: int
    overtaken_at: int | None

    def __str__(self) -> str:
        taught = f"{self.name} taught for {self.taught_steps:,} steps"
        if self.overtaken_at is None:
            return f"{taught}; it is still ahead."
        return f"{taught}; the learner's training returns drew level at step {self.overtaken_at:,}."


class PoolSummary(list[SourceSummary]):
    """A named tuple per source. It prints as a table, and ``helpers`` says who taught."""

    def __init__(self, board: Scoreboard) -> None:
        played = max(sum(source.episodes for source in board.sources), 1)
        super().__init__(
            SourceSummary(source.name, source.episodes, source.steps, source.mean_return, source.episodes / played)
            for source in board.sources
        )
        self.helpers = [Help(s.name, s.taught_steps, s.overtaken_at) for s in board.sources if s.taught_steps]
        self.borrowed_from = board.borrowed_from
        self._gifts = _gifts(board)

    def __str__(self) -> str:
        if not self:
            return "The pool is empty."
        width = max(len("source"), *(len(row.name) for row in self))
        lines = [f"{'source':{width}}  episodes      steps  mean return  share"]
        for row in self:
            mean = f"{row.mean_return:.2f}" if row.episodes else "-"
            lines.append(f"{row.name:{width}}  {row.episodes:8,}  {row.steps:9,}  {mean:>11}  {row.share:5.0%}")
        return "\n".join([*lines, *map(str, self.helpers), *self._gifts])


def _gifts(board: Scoreboard) -> list[str]:
    """In plain words, what the sources gave apart from lessons."""
    sentences = []
    if board.borrowed_from:
        sentences.append(
            f"The {'apprentice' if board.apprentice else 'learner'} took over weights from {board.borrowed_from}."
        )
    if board.shown == STAND_IN:
        original = board.copied or "an earlier teacher"
        sentences.append(f"The model plays as its copy of {original}, since the learner has not yet done better.")
    if board.relay and board.relay.episodes:
        sentences.append(
            f"Relays played {board.relay.steps:,} steps, with a mean return of {board.relay.mean_return:.2f}."
        )
    others = [
        one for one in board.sources if not one.taught_steps and one.name not in (board.borrowed_from, board.copied)
    ]
    remarks = {
        "Not tried, since the run was too short": [one for one in others if not one.steps],
        "Tried, but finished no episode": [one for one in others if one.steps and not one.episodes],
        "Gave their episodes to learn from, and nothing more": [one for one in others if one.episodes],
    }
    return sentences + [f"{remark}: {', '.join(one.name for one in who)}." for remark, who in remarks.items() if who]


def log_pool(board: Scoreboard, logger: Logger) -> None:
    logger.record("pool/source_step_share", board.pool_steps / max(board.pool_steps + board.learner.steps, 1))
    logger.record("pool/imitation", board.imitation)
    for row in PoolSummary(board):
        if row.episodes:  # SB3's console table cuts long keys short, and fails when two then clash
            name = re.sub(r'[,"%\r\n]', lambda match: f"%{ord(match[0]):02X}", row.name)  # its CSV does not quote keys
            logger.record(f"pool/share/{name}", row.share, exclude=("stdout", "log"))
            logger.record(f"pool/mean_return/{name}", row.mean_return, exclude=("stdout", "log"))
