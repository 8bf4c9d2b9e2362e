"""The pool's record, for people and for the logger."""

import re
from typing import NamedTuple

from stable_baselines3.common.logger import Logger

from sb3_pool_explore.pool.scoreboard import Scoreboard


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
    """A named tuple per source. It prints as a table, and ``helpers`` says who taught the learner."""

    def __init__(self, board: Scoreboard) -> None:
        played = max(sum(source.episodes for source in board.sources), 1)
        super().__init__(
            SourceSummary(source.name, source.episodes, source.steps, source.mean_return, source.episodes / played)
            for source in board.sources
        )
        self.helpers = [Help(s.name, s.taught_steps, s.overtaken_at) for s in board.sources if s.taught_steps]
        self.borrowed_from = board.borrowed_from

    def __str__(self) -> str:
        if not self:
            return "The pool is empty."
        width = max(len("source"), *(len(row.name) for row in self))
        lines = [f"{'source':{width}}  episodes      steps  mean return  share"]
        lines += [
            f"{r.name:{width}}  {r.episodes:8,}  {r.steps:9,}  {r.mean_return:11.2f}  {r.share:5.0%}" for r in self
        ]
        if self.borrowed_from:
            lines.append(f"The learner took over weights from {self.borrowed_from}.")
        return "\n".join([*lines, *([str(helper) for helper in self.helpers] or ["No source was imitated."])])


def log_pool(board: Scoreboard, logger: Logger) -> None:
    source_steps = sum(source.steps for source in board.sources)
    logger.record("pool/source_step_share", source_steps / max(source_steps + board.learner.steps, 1))
    logger.record("pool/imitation", board.imitation)
    for row in PoolSummary(board):
        if row.episodes:  # SB3's console table cuts long keys short, and fails when two then clash
            name = re.sub(r'[,"%\r\n]', lambda match: f"%{ord(match[0]):02X}", row.name)  # its CSV does not quote keys
            logger.record(f"pool/share/{name}", row.share, exclude=("stdout", "log"))
            logger.record(f"pool/mean_return/{name}", row.mean_return, exclude=("stdout", "log"))
