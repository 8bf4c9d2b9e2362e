"""From the options of ``sb3-pool train`` to a run: a new one, a stopped one, or one that goes on from a model."""

from argparse import Namespace
from pathlib import Path

from sb3_pool_explore.algorithms import ALGORITHMS
from sb3_pool_explore.envs.games import env_spec, is_atari
from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.pool import ThesisStrategy
from sb3_pool_explore.runs.presets import entry_for, preset_file
from sb3_pool_explore.runs.source_files import with_located_sources
from sb3_pool_explore.runs.spec import RunSpec, env_settings_of, laid_over, resolved
from sb3_pool_explore.runs.stored import SavedModel, needing_trust, read_spec
from sb3_pool_explore.settings import ENV_KEYS, Settings, as_list, layered
from sb3_pool_explore.settings.reading import assigned
from sb3_pool_explore.sources.archive import read_archive

DEFAULT_SECONDS = 240  # of training; start-up and the final games fit in the rest of five minutes
_COMPARED_SHARE = 1 / 3  # of that time, for each of two runs
FINAL_GAMES = 10
WITHOUT_POOL = "without_pool"  # in a run's folder, that of the run it is compared with
SAVED_TASK = "command_task"  # the attribute in which a model keeps its env's id and settings

_DISTANCE_REWARD = "sb3_pool_explore.envs.PongDistanceReward"


def new_spec(options: Namespace) -> RunSpec:
    env_id, algo = _env_id(options, stored=None), options.algo or "pool_dqn"
    if algo not in ALGORITHMS:
        raise unknown("algo", algo, ALGORITHMS)
    has_starters = is_atari(env_id) and options.preset != "pong_paper" and algo != "double_dqn"
    layers = [{"source_models": "starter"} if has_starters else {}, _file_settings(options, env_id)]
    # The env's settings go in first: they decide the observations, and those decide the preset.
    typed = assigned(options.set, layered(*layers))
    env_layer = {key: value for key, value in typed.items() if key in (*ENV_KEYS, "extra_wrappers")}
    settings = resolved(algo, env_id, options.preset, *layers, env_layer)
    others = {key: value for key, value in assigned(options.set, settings).items() if key not in env_layer}
    settings = _with_options(layered(settings, others), options, env_id)
    if options.strategy == "thesis" and settings.get("source_models"):
        settings |= ThesisStrategy().defaults()
    if options.compare and not settings.get("source_models"):
        raise InputError("--compare sets a pool against none, and this run has no pool. Give --sources.")
    return _spec(env_id, algo, settings, options, seed=0)


def spec_from_model(options: Namespace, saved: SavedModel) -> RunSpec:
    """The algorithm's settings are the file's. So are the env's, if the command saved it for the same game."""
    if options.algo not in (None, saved.algo):
        raise InputError(f"{saved.path} goes on as {saved.algo}. Leave out --algo.")
    if options.compare:
        raise InputError(f"--compare needs a new run. Leave out --resume, and add --set init_from={saved.path}.")
    env_id, env_settings = _task(saved.data, options, options.preset)
    settings = env_settings | saved.settings()
    settings["n_timesteps"] = entry_for(env_id, preset_file(options.preset or "pool_dqn"))["n_timesteps"]
    if options.sources is None:
        settings["source_models"] = saved.sources()
    _check_trusted(settings, saved.path, options)
    settings = _with_options(_with_typed_settings(settings, options, env_id), options, env_id)
    settings["n_timesteps"] += saved.data.get("num_timesteps", 0)
    return _spec(env_id, saved.algo, settings, options, saved.data.get("seed") or 0)


def resumed_spec(options: Namespace) -> RunSpec:
    """The folder's own. Its length, pool and device may change; any other option must be as it was."""
    spec = read_spec(options.resume)
    _check_trusted(spec.settings, options.resume, options)
    env_id = _env_id(options, spec.env_id)
    settings = _with_options(spec.settings, options, spec.env_id)
    is_unchanged = {
        "game": env_id == spec.env_id,
        "--seed": options.seed in (None, spec.seed),
        "--preset": options.preset in (None, spec.preset),
        "--algo": options.algo in (None, spec.algo),
        "--evaluations": options.evaluations in (None, spec.evaluations),
        "--compare": not options.compare or (options.resume / WITHOUT_POOL).is_dir(),
        "--set or --conf-file": not (options.set or options.conf_file),
        "--n-envs or --distance": env_settings_of(settings) == env_settings_of(spec.settings),
    }
    if changed := [option for option, is_same in is_unchanged.items() if not is_same]:
        raise InputError(
            f"{options.resume} began with another {changed[0]}. Leave that out, or give --resume the run's .zip to "
            "begin a new run from its weights."
        )
    return spec.model_copy(update={"settings": settings, "seconds": None if options.steps else spec.seconds})


def task_of(model: Path, options: Namespace) -> tuple[str, Settings]:
    """The id and settings of the env on which a model is to play."""
    env_id, settings = _task(read_archive(model)[0], options, preset=None)
    _check_trusted(settings, model, options)
    return env_id, _skipping_once(settings, env_id)


def _task(data: Settings, options: Namespace, preset: str | None) -> tuple[str, Settings]:
    task = data.get(SAVED_TASK) or {}
    env_id = _env_id(options, task.get("env_id"))
    is_own = task.get("env_id") == env_id and not preset
    return env_id, env_settings_of(task["settings"] if is_own else entry_for(env_id, preset_file(preset or "pool_dqn")))


def _check_trusted(settings: Settings, origin: Path, options: Namespace) -> None:
    if not options.trust and (found := needing_trust(settings)):
        raise InputError(
            f"{origin} asks for {found[0]}, which the command does not take from a file. If you trust it, add --trust."
        )


def _file_settings(options: Namespace, env_id: str) -> Settings:
    return entry_for(env_id.rpartition(":")[2], options.conf_file) if options.conf_file else {}


def _with_typed_settings(settings: Settings, options: Namespace, env_id: str) -> Settings:
    settings = laid_over(settings, _file_settings(options, env_id))
    return laid_over(settings, assigned(options.set, settings))


def _env_id(options: Namespace, stored: str | None) -> str:
    """An id may name a module to import, which a file must not make us do."""
    game = options.game or stored
    if game is None:
        raise InputError(
            f"Name the game, as in: sb3-pool {options.command} {'RUN ' * (options.command == 'play')}Breakout"
        )
    if not (options.game or options.trust) and ":" in game:
        raise InputError(f"This run's env, {game}, imports a module. If you trust it, add --trust.")
    module, colon, _ = game.rpartition(":")
    return module + colon + env_spec(game).id


def _with_options(settings: Settings, options: Namespace, env_id: str) -> Settings:
    typed = {"source_models": options.sources, "n_timesteps": options.steps, "n_envs": options.n_envs}
    typed |= {"strategy": options.strategy, "device": options.device}
    settings = settings | {key: value for key, value in typed.items() if value is not None}
    settings = _skipping_once(settings, env_id)
    shaping = {key: value for key, value in (("metric", options.distance), ("form", options.distance_form)) if value}
    if shaping:
        wrappers = as_list(settings.get("env_wrapper"))
        if wrappers and isinstance(wrappers[-1], dict) and _DISTANCE_REWARD in wrappers[-1]:
            shaping = wrappers.pop()[_DISTANCE_REWARD] | shaping
        settings["env_wrapper"] = [*wrappers, {_DISTANCE_REWARD: shaping}]
    return with_located_sources(settings, env_id, Path())


def _skipping_once(settings: Settings, env_id: str) -> Settings:
    """A -v5 id would skip frames a second time."""
    if is_atari(env_id) and isinstance(env_spec(env_id).kwargs["frameskip"], int):
        return settings | {"env_kwargs": {"frameskip": 1} | (settings.get("env_kwargs") or {})}
    return settings


def _spec(env_id: str, algo: str, settings: Settings, options: Namespace, seed: int) -> RunSpec:
    fields = {"env_id": env_id, "algo": algo, "settings": settings, "preset": options.preset or "pool_dqn"}
    fields |= {
        "seed": seed if options.seed is None else options.seed,
        "evaluations": options.evaluations or 0,
        "eval_episodes": FINAL_GAMES,
    }
    has_length = options.steps or "n_timesteps" in _file_settings(options, env_id) | assigned(options.set, {})
    seconds = DEFAULT_SECONDS * (_COMPARED_SHARE if options.compare else 1)
    return RunSpec.checked(fields | {"seconds": None if has_length else seconds})
