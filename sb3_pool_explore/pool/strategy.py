"""The interface between the pool and the rule that runs it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sb3_pool_explore.pool.scoreboard import Player, Scoreboard


class Strategy(ABC):
    """Decides who plays. Only :meth:`choose` is required. Keep changing state in ``board.notes``, which is saved."""

    #: Sources that join any pool that is not empty.
    extra_sources: tuple[str, ...] = ()
    #: Whether the learner explores by its own steps and races an apprentice, which then does the imitating.
    race: bool = False
    #: Whether that apprentice may start from a source's weights.
    lend: bool = True
    #: Whether ``board.relay`` can be chosen.
    relays: bool = False

    @abstractmethod
    def choose(self, board: Scoreboard, generator: np.random.Generator) -> Player:
        """Who plays the episode that is starting: ``board.learner``, one of ``board.sources`` or another player."""

    def review(self, board: Scoreboard) -> None:  # noqa: B027
        """Called after each finished episode is credited. It may set ``board.teacher`` and ``board.imitation``."""

    def review_lap(self, board: Scoreboard) -> None:  # noqa: B027
        """As :meth:`review`, whenever episodes in progress have played another segment of 128 steps."""

    def dismisses(self, board: Scoreboard, source: Player) -> bool:
        """Asked after each segment that a source plays. If true, the learner ends the episode, which no one scores."""
        return False

    def cuts_in(self, board: Scoreboard) -> Player | None:
        """Asked after each segment that the learner plays: who takes over its episode, which no one then scores."""
        return None

    def epsilons(self, board: Scoreboard, scheduled: float, final: float) -> tuple[float, float]:
        """The learner's epsilon and the sources', given the schedule's present and final values."""
        return scheduled, scheduled

    def defaults(self) -> dict[str, Any]:
        """Arguments of the algorithm that apply when there are sources and the user gives no value."""
        return {}
