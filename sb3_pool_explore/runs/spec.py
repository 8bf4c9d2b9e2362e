"""All that decides a run, checked once, and the model that it describes."""

import inspect
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar, get_args

from pydantic import Field, model_validator
from sb3_contrib import QRDQN, MaskablePPO
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.algorithms import ALGORITHMS
from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import is_atari
from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.networks.forward import networks_of
from sb3_pool_explore.runs.presets import entry_for, preset_file, suited
from sb3_pool_explore.settings import ENV_KEYS, RUN_KEYS, Settings, algorithm_arguments, as_list, layered, with_objects
from sb3_pool_explore.settings.checking import Checked, Count, Whole
from sb3_pool_explore.settings.values import Suggested
from sb3_pool_explore.sources.fine_tuning import FineTuning

MAX_ENVS = 4096

_PEERS = {"dqn": DQN, "qrdqn": QRDQN, "ppo": PPO}
_FINE_TUNED_PEERS = ("dqn", "qrdqn")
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

    def make_model(self, env: VecEnv) -> BaseAlgorithm:
        policy, arguments = with_objects(self.settings["policy"], "policy"), algorithm_arguments(self.settings)
        algorithm = MaskablePPO if self.algo == "ppo" and is_masking_supported(env) else algorithm_class(self.algo)
        make = partial(algorithm, policy, env, seed=self.model_seed)
        if "init_from" not in arguments:
            return make(**arguments)
        given = arguments.pop("policy_kwargs", {})
        if given == with_objects(
            resolved(self.algo, self.env_id, None, env_settings_of(self.settings)).get("policy_kwargs"), "policy_kwargs"
        ):
            given = Suggested(given)
        if self.algo not in _PEERS:
            return make(policy_kwargs=given, **arguments)
        fine_tuning = FineTuning(arguments.pop("init_from"), env)
        model = make(policy_kwargs=fine_tuning.policy_kwargs(given, "n_quantiles"), **arguments)
        fine_tuning.give_weights(networks_of(model.policy))
        return model


def env_settings_of(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key in ENV_KEYS}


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
    return inspect.signature(algorithm_class(algo)).parameters.keys() - _SET_BY_THE_RUN | (
        {"init_from"} if algo in _FINE_TUNED_PEERS else set()
    )


def check_keys(algo: str, settings: Settings) -> None:
    known = argument_names(algo) | {*ENV_KEYS, *RUN_KEYS}
    for key in settings.keys() - known:
        raise unknown(f"setting of {algo}:", key, known)
    for key, parameter in inspect.signature(algorithm_class(algo)).parameters.items():
        needs_value = parameter.default is not None and type(None) not in get_args(parameter.annotation)
        if needs_value and settings.get(key, "") is None:
            raise InputError(f"`{key}:` has no value. Give it one, or leave the line out.")
