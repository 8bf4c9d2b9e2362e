"""A model from settings in the zoo's format."""

import inspect
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.algorithms import ALGORITHMS
from sb3_pool_explore.errors import unknown
from sb3_pool_explore.presets import entry_for, preset_file
from sb3_pool_explore.settings import ENV_KEYS, RUN_KEYS, Settings, algorithm_arguments, with_objects

_PEERS = {"dqn": DQN, "qrdqn": QRDQN}
_SET_BY_THE_RUN = {"self", "args", "kwargs", "env", "seed", "_init_setup_model"}


def algorithm_class(algo: str) -> Any:
    known = ALGORITHMS | _PEERS
    if algo not in known:
        raise unknown("algo", algo, known)
    return known[algo]


def default_settings(algo: str, env_id: str, preset: str | None = None) -> Settings:
    """A preset's entry for the env. SB3's own algorithms get the zoo's tuned settings and SB3's env pipeline."""
    algorithm_class(algo)
    if algo in _PEERS and preset is None:
        zoo: Any = find_spec("rl_zoo3")
        return entry_for(env_id, Path(zoo.origin).parent / "hyperparams" / f"{algo}.yml") | {"native_env": False}
    return entry_for(env_id, preset_file(preset or algo))


def check_keys(algo: str, settings: Settings) -> None:
    constructors = [vars(base)["__init__"] for base in algorithm_class(algo).__mro__ if "__init__" in vars(base)]
    last = next(index for index, init in enumerate(constructors) if "kwargs" not in inspect.signature(init).parameters)
    known = {name for init in constructors[: last + 1] for name in inspect.signature(init).parameters}
    known = known - _SET_BY_THE_RUN | {*ENV_KEYS, *RUN_KEYS}
    for key in settings.keys() - known:
        raise unknown(f"setting of {algo}:", key, known)


def make_model(algo: str, env: VecEnv, settings: Settings, seed: int | None) -> Any:
    check_keys(algo, settings)
    arguments = algorithm_arguments(settings)
    return algorithm_class(algo)(with_objects(settings["policy"], "policy"), env, seed=seed, **arguments)
