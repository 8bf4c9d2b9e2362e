"""All that decides a run, checked once, and the model that it describes."""

import inspect
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, model_validator
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.algorithms import ALGORITHMS
from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import is_atari
from sb3_pool_explore.errors import unknown
from sb3_pool_explore.runs.presets import entry_for, preset, preset_file, suited
from sb3_pool_explore.settings import ENV_KEYS, RUN_KEYS, Settings, algorithm_arguments, as_list, layered, with_objects
from sb3_pool_explore.settings.checking import Checked, Count, Whole
from sb3_pool_explore.settings.values import Suggested

MAX_ENVS = 4096

_PEERS = {"dqn": DQN, "qrdqn": QRDQN}
_SET_BY_THE_RUN = {"env", "seed", "_init_setup_model"}


class _Sizes(Checked):
    n_timesteps: Count
    n_envs: Annotated[Count, Field(le=MAX_ENVS, description=f"a whole number from 1 to {MAX_ENVS}")] = 1


class RunSpec(Checked):
    """It is stored as the run's ``settings.json``.

    :param settings: In the zoo's format, with nothing left to a preset.
    :param evaluations: How many follow the one at step 0, at even steps. With 0 they come as time allows.
    :param seconds: The training time after which the run ends, if it has not made its steps.
    :param preset: The name that the command was given, for telling a resumed run from another.
    """

    #: Whether the folder has logs, the best model and the latest at each checkpoint, and keeps that after the end.
    is_open_ended: ClassVar[bool] = True

    env_id: str
    algo: str
    settings: Settings
    seed: Whole
    evaluations: Whole
    eval_episodes: Count
    seconds: float | None = None
    preset: str | None = None

    @model_validator(mode="after")
    def _check_settings(self) -> "RunSpec":
        check_keys(self.algo, self.settings)
        _Sizes.checked({key: self.settings[key] for key in _Sizes.model_fields if key in self.settings})
        return self

    @property
    def model_seed(self) -> int:
        return self.seed

    @property
    def model_name(self) -> str:
        return self.env_id.rpartition(":")[2].replace("/", "-")

    def make_model(self, env: VecEnv) -> OffPolicyAlgorithm:
        policy, arguments = with_objects(self.settings["policy"], "policy"), algorithm_arguments(self.settings)
        fine_tunes = "init_from" in arguments
        if fine_tunes and arguments.get("policy_kwargs") == preset(self.algo, env)["policy_kwargs"]:
            arguments["policy_kwargs"] = Suggested(arguments["policy_kwargs"])
        return algorithm_class(self.algo)(policy, env, seed=self.model_seed, **arguments)


def resolved(algo: str, env_id: str, preset: str | None, *layers: Settings) -> Settings:
    """A run's settings: its preset's, then each layer's. ``extra_wrappers`` go after whatever ``env_wrapper`` is then.

    Unless a preset is named, SB3's own algorithms get the zoo's tuned settings and SB3's env pipeline.
    """
    algorithm_class(algo)
    if algo in _PEERS and preset is None:
        zoo = find_spec("rl_zoo3")
        assert zoo and zoo.origin
        base = entry_for(env_id, Path(zoo.origin).parent / "hyperparams" / f"{algo}.yml") | {"native_env": False}
    else:
        file = preset_file(preset or algo)
        base = entry_for(env_id, file)
        if not is_atari(env_id):
            with closing(make_env(env_id, laid_over(base, *layers) | {"n_envs": 1})) as env:
                base = suited(base, file, env.observation_space)
    return laid_over(base, *layers)


def laid_over(base: Settings, *layers: Settings) -> Settings:
    settings = layered(base, *layers)
    if extra_wrappers := as_list(settings.pop("extra_wrappers", None)):
        settings["env_wrapper"] = [*as_list(settings.get("env_wrapper")), *extra_wrappers]
    return settings


def algorithm_class(algo: str) -> type:
    known = ALGORITHMS | _PEERS
    if algo not in known:
        raise unknown("algo", algo, known)
    return known[algo]


def argument_names(algo: str) -> set[str]:
    return inspect.signature(algorithm_class(algo)).parameters.keys() - _SET_BY_THE_RUN


def check_keys(algo: str, settings: Settings) -> None:
    known = argument_names(algo) | {*ENV_KEYS, *RUN_KEYS}
    for key in settings.keys() - known:
        raise unknown(f"setting of {algo}:", key, known)
