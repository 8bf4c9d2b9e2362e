"""All that the pool knows, as plain data that is saved with the model."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

WINDOW = 20  # latest returns kept for each player
SEGMENT_STEPS = 128  # returns are also kept for stretches of this length, since long episodes tell late


@dataclass(eq=False)
class Player:
    """The record of a source or of the learner. In Atari an episode is one life, and its return is clipped."""

    name: str
    teaches: bool = False  # whether its actions can be imitated
    playing: int = 0  # envs in which it is playing now
    episodes: int = 0  # finished ones
    dismissals: int = 0  # episodes that it had to hand over to the learner
    steps: int = 0
    total_return: float = 0.0
    recent: list[float] = field(default_factory=list)
    laps: list[float] = field(default_factory=list)  # latest returns of whole segments, and of shorter episodes
    taught_steps: int = 0  # steps during which the learner imitated it
    overtaken_at: int | None = None  # the step at which the learner drew level, unless it is surely behind again

    @property
    def mean_return(self) -> float:
        return self.total_return / self.episodes if self.episodes else math.nan

    @property
    def turns(self) -> int:
        """Episodes that it has begun, finished or not."""
        return self.episodes + self.playing + self.dismissals

    def credit(self, episode_return: float) -> None:
        self.episodes += 1
        self.total_return += episode_return
        self.recent = _with_latest(self.recent, episode_return)

    def credit_segment(self, segment_return: float) -> None:
        self.laps = _with_latest(self.laps, segment_return)


def _with_latest(window: list[float], value: float) -> list[float]:
    return [*window[1 - WINDOW :], value]


@dataclass
class Scoreboard:
    """What a :class:`Strategy` decides from, and where it notes what must survive a save."""

    learner: Player = field(default_factory=lambda: Player("learner"))
    sources: list[Player] = field(default_factory=list)
    step: int = 0  # the model's num_timesteps
    epsilon: float = 1.0  # the learner's scheduled epsilon; 1 before learning_starts
    teacher: str | None = None  # the name of the source to imitate
    imitation: float = 0.0  # the weight of that imitation
    borrowed_from: str | None = None  # the name of the source that gave the learner a warm start
    notes: dict[str, Any] = field(default_factory=dict)  # the strategy's own, as JSON values

    @property
    def episodes(self) -> int:
        """Finished episodes, the learner's too."""
        return self.learner.episodes + sum(source.episodes for source in self.sources)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Scoreboard":
        learner, sources = Player(**saved["learner"]), [Player(**one) for one in saved["sources"]]
        others = {key: value for key, value in saved.items() if key not in ("learner", "sources", "lender")}
        return cls(learner, sources, **others)
