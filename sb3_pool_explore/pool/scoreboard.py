"""All that the pool knows, as plain data that is saved with the model."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

WINDOW = 20  # latest returns kept for each player
SEGMENT_STEPS = 128  # returns are also kept for stretches of this length, since long episodes tell late
APPRENTICE, STAND_IN, RELAY = "(apprentice)", "(stand-in)", "(relay)"
_EXTRA_PLAYERS = ("apprentice", "stand_in", "relay")


@dataclass(eq=False)
class Player:
    """The record of one who plays. In Atari an episode is one life, and its return is clipped."""

    name: str  #: As in tables and logs
    teaches: bool = False  #: Whether its actions can be imitated
    playing: int = 0  #: Envs in which it is playing now
    episodes: int = 0  #: Finished ones
    dismissals: int = 0  #: Episodes that it had to hand over to the learner
    steps: int = 0  #: All that it has played
    total_return: float = 0.0  #: Of its finished episodes
    recent: list[float] = field(default_factory=list)  #: The returns of the last 20 of those
    laps: list[float] = field(default_factory=list)  #: Latest returns of whole segments, and of shorter episodes
    taught_steps: int = 0  #: Steps during which the learner imitated it
    overtaken_at: int | None = None  #: The step at which the learner drew level, unless it is surely behind again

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

    learner: Player = field(default_factory=lambda: Player("learner"))  #: The model's own record
    sources: list[Player] = field(default_factory=list)  #: In the pool's order
    step: int = 0  #: The model's num_timesteps
    epsilon: float = 1.0  #: The learner's scheduled epsilon; 1 before learning_starts
    teacher: str | None = None  #: The name of the source to imitate
    imitation: float = 0.0  #: The weight of that imitation
    borrowed_from: str | None = None  #: The name of the source whose weights the apprentice began with
    apprentice: Player | None = None  #: A copy of the learner that takes the pool's help, during the race
    stand_in: Player | None = None  #: A copy that only imitates
    copied: str | None = None  #: The name of the source that it imitates
    is_exact_copy: bool = False  #: Whether it has that source's weights, and so nothing to learn
    rehearses: bool = False  #: Whether it is learning now
    relay: Player | None = None  #: The episodes that pass from player to player
    opening: int = 0  #: The learner's own steps until its epsilon has fallen; 0 if there is no race
    pool_steps: int = 0  #: Steps that the learner did not play
    paused_steps: int = 0  #: Those of them that came while there was a stand-in
    foresight: dict[str, float] = field(default_factory=dict)  #: How well each lender's values fit this task
    learns_alone: bool = True  #: Whether, in the race, the learner is kept to its own steps
    winner: str | None = None  #: Of the race
    shown: str = "learner"  #: Whose play the model's `predict` and `save` give
    notes: dict[str, Any] = field(default_factory=dict)  #: The strategy's own, as JSON values

    @property
    def episodes(self) -> int:
        """Finished episodes, the learner's too."""
        return self.learner.episodes + sum(source.episodes for source in self.sources)

    @property
    def players(self) -> list[Player]:
        """All who may be chosen, the learner first."""
        return [self.learner, *self.sources, *filter(None, (self.apprentice, self.stand_in, self.relay))]

    @property
    def own_steps(self) -> int:
        """The learner's clock in a race. Once there is a teacher it stops while others play, who explore little."""
        return self.step - self.paused_steps

    @property
    def pool_playing(self) -> int:
        """Envs in which the learner is not playing now."""
        return sum(player.playing for player in self.players[1:])

    @property
    def is_racing(self) -> bool:
        return self.opening > 0 and self.winner is None

    def source(self, name: str | None) -> Player | None:
        """The one of that name, if any."""
        return None if name is None else next((source for source in self.sources if source.name == name), None)

    @property
    def student(self) -> Player:
        """Who imitates the teacher."""
        return self.apprentice or self.learner

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Scoreboard":
        learner, sources = Player(**saved["learner"]), [Player(**one) for one in saved["sources"]]
        others = {key: value for key, value in saved.items() if key not in ("learner", "sources", "lender")}
        others |= {key: Player(**saved[key]) for key in _EXTRA_PLAYERS if saved.get(key)}
        others.setdefault("pool_steps", sum(source.steps for source in sources))
        return cls(learner, sources, **others)
