"""Each situation is a task and a pool. The held-out ones were named before the strategy's rules were chosen."""

from dataclasses import dataclass, field
from pathlib import Path

from transfer.worlds import FIELDS, turn_dial, walk_to

OLD_MODELS = Path(__file__).parent / "old_models"
LANDER = {"n_steps": 3, "gamma": 0.995}
# How the files in OLD_MODELS are trained: the env and the changes to its preset.
RECIPES = {
    "car": ("MountainCar-v0", {"n_timesteps": 50_000, "source_models": "held", "learning_rate": "lin_2e-3"}),
    "acrobot": ("Acrobot-v1", {"n_timesteps": 30_000, "learning_rate": "lin_2e-3"}),
    "lander": ("LunarLander-v3", LANDER | {"n_timesteps": 120_000, "learning_rate": "lin_2e-3"}),
    **{
        name: (f"{name}-v0", {"n_timesteps": 20_000, "source_models": "held", "learning_rate": "lin_2e-3"})
        for name in ("Meadow", "Slope", "OnlyLure")
    },
    **{
        game: (f"{game}NoFrameskip-v4", {"n_timesteps": 200_000, "source_models": "held"})
        for game in ("Freeway", "Breakout", "SpaceInvaders")
    },
}


@dataclass
class Situation:
    """A seed has solved it when its score reaches ``mark``. ``old_model`` is in the pool, and is fine-tuned."""

    kind: str
    env_id: str
    steps: int
    mark: float
    others: list
    old_model: str | None = None
    settings: dict = field(default_factory=dict)
    evaluations: int = 20
    games: int = 8

    @property
    def pool(self):
        middle = len(self.others) // 2
        return [*self.others[:middle], *([self.old_file] if self.old_model else []), *self.others[middle:]]

    @property
    def old_file(self):
        return str(OLD_MODELS / f"{self.old_model}.zip")


def follow_spin(observation):
    return int(observation[3] > 0)


def pump(observation):
    return 2 * int(observation[1] > 0)


def swing_one_way(observation):
    return 2 if observation[5] > 0 else 1


def physics(**constants):
    return {"env_wrapper": {"studies.changes.Physics": constants}}


def other_mode(game, mark, **env_kwargs):
    """The old model knows the game's usual mode."""
    settings = {"env_kwargs": env_kwargs | {"max_num_frames_per_episode": 20_000}}
    return Situation("related", f"{game}NoFrameskip-v4", 200_000, mark, UNTRAINED[:2], game, settings, 10, 3)


UNTRAINED = [f"untrained:{seed}" for seed in range(1, 5)]
TUNED_ON = {
    "CartPole, untrained": Situation("useless", "CartPole-v1", 20_000, 400, UNTRAINED),
    "CartPole, a weak rule": Situation("mediocre", "CartPole-v1", 20_000, 400, [follow_spin]),
    "Lure": Situation("mediocre", "Lure-v0", 20_000, 0.7, [walk_to(FIELDS["Lure"]["lure"])]),
    "MountainCar, a model": Situation(
        "related", "MountainCar-v0", 30_000, -145, UNTRAINED, "car", physics(gravity=0.00275)
    ),
    "MountainCar, a rule": Situation("related", "MountainCar-v0", 30_000, -130, [*UNTRAINED[:2], pump, *UNTRAINED[2:]]),
    "Fence": Situation("earlier stage", "Fence-v0", 15_000, 0.6, UNTRAINED[:2], "Meadow"),
    "Errands": Situation("partial", "Errands-v0", 30_000, 0.8, [walk_to(stop) for stop in FIELDS["Errands"]["stops"]]),
}
HELD_OUT = {
    "Acrobot, untrained": Situation("useless", "Acrobot-v1", 20_000, -125, UNTRAINED),
    "Acrobot, a weak rule": Situation("mediocre", "Acrobot-v1", 20_000, -110, [swing_one_way]),
    "FarLure": Situation("mediocre", "FarLure-v0", 20_000, 0.7, [], "OnlyLure"),
    "Acrobot, a model": Situation(
        "related", "Acrobot-v1", 20_000, -125, UNTRAINED, "acrobot", physics(LINK_MASS_2=1.3)
    ),
    "LunarLander": Situation(
        "related", "LunarLander-v3", 45_000, 200, UNTRAINED, "lander", LANDER | {"env_kwargs": {"gravity": -11.5}}
    ),
    "Barn": Situation("earlier stage", "Barn-v0", 15_000, 0.5, UNTRAINED[:2], "Slope"),
    "Dials": Situation("partial", "Dials-v0", 30_000, 0.8, [turn_dial(dial) for dial in range(3)]),
    "FiveDials": Situation("partial", "FiveDials-v0", 30_000, 0.8, [turn_dial(dial) for dial in range(5)]),
}
ATARI = {  # held out too
    "Freeway, heavy traffic": other_mode("Freeway", 15, mode=3),
    "Breakout, a small paddle": other_mode("Breakout", 30, difficulty=1),
    "SpaceInvaders, moving shields": other_mode("SpaceInvaders", 350, mode=1),
}
GROUPS = {"tuned-on": TUNED_ON, "held-out": HELD_OUT, "atari": ATARI}
SITUATIONS = TUNED_ON | HELD_OUT | ATARI
