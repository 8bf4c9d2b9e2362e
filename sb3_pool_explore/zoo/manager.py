"""What this package's algorithms need of the zoo's ``ExperimentManager``.

The zoo has no hooks, and users' scripts may have imported the class already, so its methods are wrapped in place.
Other algorithms go through them untouched.
"""

import copy
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import rl_zoo3
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER

from sb3_pool_explore.algorithms import ALGORITHMS
from sb3_pool_explore.envs.building import make_native_env
from sb3_pool_explore.runs.presets import extended, is_preset_name, preset_file
from sb3_pool_explore.runs.spec import check_keys
from sb3_pool_explore.settings import layered, with_numbers, with_objects

_ZOO_KEYS = ("callback", "monitor_kwargs")


def read_hyperparameters(original: Callable, manager: Any) -> Any:
    config = Path(manager.config)
    zoo_default = config.name == f"{manager.algo}.yml" and config.is_relative_to(Path(rl_zoo3.__file__).parents[1])
    is_preset = manager.config.isidentifier() and (is_preset_name(manager.config) or not find_spec(manager.config))
    if not config.exists() and (zoo_default or is_preset):
        manager.config = str(preset_file(config.stem))
    settings, saved = original(manager)
    settings = extended(with_numbers(settings), manager.env_name.gym_id)
    saved.clear()
    saved.update(sorted(copy.deepcopy(settings).items()))  # `enjoy` builds its env from this copy
    check_keys(manager.algo, {key: value for key, value in settings.items() if key not in _ZOO_KEYS})
    manager.env_settings = dict(settings)
    if "env_kwargs" in settings:  # else the zoo evaluates on another task than it trains on
        manager.eval_env_kwargs = manager.eval_env_kwargs or settings["env_kwargs"]
    settings = layered(settings, with_numbers(manager.custom_hyperparams or {}))
    if manager.optimize_hyperparameters:  # its trials draw an exploration_fraction
        settings.pop("exploration_steps", None)
    if manager.continue_training:
        settings.pop("init_from", None)
    settings.pop("native_env", None)
    for key in ("policy_kwargs", "strategy_kwargs"):
        if key in settings and (key == "strategy_kwargs" or isinstance(settings[key], dict)):
            settings[key] = with_objects(settings[key], key)
    return settings, saved


def hyperparameters_optimization(original: Callable, manager: Any) -> None:
    """A trial's ``policy_kwargs`` would replace the config's whole, extractor and all."""
    samplers: dict[str, Any] = HYPERPARAMS_SAMPLER
    sample = samplers[manager.algo]

    def sample_over_config(*arguments: Any) -> dict[str, Any]:
        drawn = sample(*arguments)
        return drawn | {"policy_kwargs": manager._hyperparams.get("policy_kwargs", {}) | drawn["policy_kwargs"]}

    samplers[manager.algo] = sample_over_config
    try:
        original(manager)
    finally:
        samplers[manager.algo] = sample


def create_envs(original: Callable, manager: Any, n_envs: int, eval_env: bool = False, no_log: bool = False) -> Any:
    settings = manager.env_settings | {"env_kwargs": manager.eval_env_kwargs if eval_env else manager.env_kwargs}
    log_dir = None if eval_env or no_log else manager.save_path
    native = make_native_env(manager.env_name.gym_id, settings, n_envs, manager.seed, log_dir)
    return native or original(manager, n_envs, eval_env, no_log)


def learn(original: Callable, manager: Any, model: Any) -> None:
    """With ``-i`` the zoo would restart the step count, and with it every schedule."""
    model.learn = partial(model.learn, reset_num_timesteps=not manager.continue_training)
    try:
        original(manager, model)
    finally:
        del model.learn


@cache
def extend_manager() -> None:
    for extension in (read_hyperparameters, hyperparameters_optimization, create_envs, learn):
        original = getattr(ExperimentManager, extension.__name__)
        setattr(ExperimentManager, extension.__name__, _for_our_algorithms(extension, original))


def _for_our_algorithms(extension: Callable, original: Callable) -> Callable:
    @wraps(original)
    def method(manager: Any, *args: Any, **kwargs: Any) -> Any:
        return (partial(extension, original) if manager.algo in ALGORITHMS else original)(manager, *args, **kwargs)

    return method
