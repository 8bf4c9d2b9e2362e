"""From the options of ``sb3-pool train`` to a run: a new one, a stopped one, or one that goes on from a model."""

from argparse import Namespace
from pathlib import Path

from sb3_pool_explore.envs.games import env_spec, is_atari
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.pool import ThesisStrategy
from sb3_pool_explore.runs.source_files import with_located_sources
from sb3_pool_explore.runs.spec import RunSpec, resolved
from sb3_pool_explore.runs.stored import SavedModel, check_harmless, read_spec
from sb3_pool_explore.settings import ENV_KEYS, Settings, as_list

DEFAULT_SECONDS = 240  # of training; start-up and the final games fit in the rest of five minutes
FINAL_GAMES = 10
SAVED_TASK = "command_task"  # the attribute in which a model keeps its env's id and settings

_DISTANCE_REWARD = "sb3_pool_explore.envs.PongDistanceReward"


def new_spec(options: Namespace) -> RunSpec:
    env_id = _env_id(options.game, stored=None)
    settings = resolved("pool_dqn", env_id, options.preset)
    if is_atari(env_id) and options.preset != "pong_paper":
        settings["source_models"] = "starter"
    settings = _with_options(settings, options, env_id)
    if options.strategy == "thesis" and settings.get("source_models"):
        settings |= ThesisStrategy().defaults()
    return _spec(env_id, "pool_dqn", settings, options, seed=0)


def spec_from_model(options: Namespace, saved: SavedModel) -> RunSpec:
    """The algorithm's settings are the file's. So are the env's, if the command saved it for the same game."""
    task = saved.data.get(SAVED_TASK) or {}
    env_id = _env_id(options.game, task.get("env_id"))
    preset = resolved("pool_dqn", env_id, options.preset)
    env_settings = task["settings"] if task.get("env_id") == env_id and not options.preset else preset
    settings = env_settings_of(env_settings) | saved.settings() | {"n_timesteps": preset["n_timesteps"]}
    if options.sources is None:
        settings["source_models"] = saved.sources()
    check_harmless(settings, saved.path)
    settings = _with_options(settings, options, env_id)
    settings["n_timesteps"] += saved.data.get("num_timesteps", 0)
    return _spec(env_id, saved.algo, settings, options, saved.data.get("seed") or 0)


def resumed_spec(options: Namespace) -> RunSpec:
    """The folder's own. Its length, pool and device may change; any other option must be as it was."""
    spec = read_spec(options.resume)
    settings = _with_options(spec.settings, options, spec.env_id)
    is_unchanged = {
        "game": _env_id(options.game, spec.env_id) == spec.env_id,
        "--seed": options.seed in (None, spec.seed),
        "--preset": options.preset in (None, spec.preset),
        "--n-envs or --distance": env_settings_of(settings) == env_settings_of(spec.settings),
    }
    if changed := [option for option, is_same in is_unchanged.items() if not is_same]:
        raise InputError(
            f"{options.resume} began with another {changed[0]}. Leave that out, or give --resume the run's .zip to "
            "begin a new run from its weights."
        )
    return spec.model_copy(update={"settings": settings, "seconds": None if options.steps else spec.seconds})


def env_settings_of(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key in ENV_KEYS}


def _env_id(typed: str | None, stored: str | None) -> str:
    """An id may name a module to import, which a file must not make us do."""
    game = typed or stored
    if game is None:
        raise InputError("Name the game, as in: sb3-pool train Breakout")
    if not typed and ":" in game:
        raise InputError(f"This run's env imports a module. If you trust it, name it: sb3-pool train {game} --resume")
    module, colon, _ = game.rpartition(":")
    return module + colon + env_spec(game).id


def _with_options(settings: Settings, options: Namespace, env_id: str) -> Settings:
    typed = {"source_models": options.sources, "n_timesteps": options.steps, "n_envs": options.n_envs}
    typed |= {"strategy": options.strategy, "device": options.device}
    settings = settings | {key: value for key, value in typed.items() if value is not None}
    if is_atari(env_id) and isinstance(env_spec(env_id).kwargs["frameskip"], int):
        settings["env_kwargs"] = {"frameskip": 1}  # a -v5 id would skip frames a second time
    shaping = {key: value for key, value in (("metric", options.distance), ("form", options.distance_form)) if value}
    if shaping:
        wrappers = as_list(settings.get("env_wrapper"))
        if wrappers and isinstance(wrappers[-1], dict) and _DISTANCE_REWARD in wrappers[-1]:
            shaping = wrappers.pop()[_DISTANCE_REWARD] | shaping
        settings["env_wrapper"] = [*wrappers, {_DISTANCE_REWARD: shaping}]
    return with_located_sources(settings, env_id, Path())


def _spec(env_id: str, algo: str, settings: Settings, options: Namespace, seed: int) -> RunSpec:
    fields = {"env_id": env_id, "algo": algo, "settings": settings, "preset": options.preset or "pool_dqn"}
    fields |= {"seed": seed if options.seed is None else options.seed, "evaluations": 0, "eval_episodes": FINAL_GAMES}
    return RunSpec.checked(fields | {"seconds": None if options.steps else DEFAULT_SECONDS})
