"""The ways in: one source, or a whole pool."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.inspection import atari_rom
from sb3_pool_explore.envs.joystick import FULL_JOYSTICK, joystick
from sb3_pool_explore.errors import InputError, MissingFileError, unknown
from sb3_pool_explore.settings import as_list
from sb3_pool_explore.sources.finding import HUB_PREFIX, expand
from sb3_pool_explore.sources.meanings import stated_table
from sb3_pool_explore.sources.opening import BUILT_IN, Options, open_source
from sb3_pool_explore.sources.source import Source, blamed_on

OPTIONS = (
    "name",
    "game",
    "actions",
    "action_map",
    "observation",
    "frame_stack",
    "vec_normalize",
    "features_extractor_class",
    "policy_kwargs",
    "optional",
)


def load_source(source: Any, env: GymEnv | None = None, **options: Any) -> Source:
    """Load one frozen policy. No pickled code runs, and the global random generators are left alone.

    :param source: A ``.zip`` (the suffix may be left off), an rl-zoo3 run folder, ``hf://owner/repo``,
        ``starter:Game``, a live model, a function from one observation to one action, ``"uniform"``, ``"held:N"``
        or ``"untrained:SEED"``.
    :param env: If given, the source is checked against this env and gives its actions.
    :param name: Its name in tables and logs.
    :param game: The Atari game whose joystick it uses.
    :param actions: Or that joystick's meanings, such as ``["NOOP", "FIRE"]``.
    :param action_map: Or the env's action for each of its own.
    :param observation: What it is to see of the env's observation: a list with the env's index (or None) for each of
        its features, a key of a dict, or a function of one observation. For a source of dicts, such a value by key.
    :param frame_stack: Frames in its observation.
    :param vec_normalize: Its ``VecNormalize`` or that object's file; False for none.
    :param features_extractor_class: Its custom extractor.
    :param policy_kwargs: Any other policy arguments that its file cannot give back.
    :param optional: Whether a pool goes on without it if it cannot play, as for the files of a folder.
    """
    target = None if env is None else BaseAlgorithm._wrap_env(env, monitor_wrapper=False)
    entries = pool_entries({"source": source, **options}, target)
    if len(entries) != 1:
        raise InputError(f"{source} holds {len(entries)} models. Name one, or pass it as source_models.")
    loaded = _load(*entries[0], target)
    return loaded if target is None else loaded.fitted(target)


def load_pool(source_models: Any, env: VecEnv, extras: Iterable[str] = ()) -> list[Source]:
    """Each source that ``source_models`` names, once, under a name of its own. They are not yet fitted.

    :param extras: Built-in sources that join unless the pool is empty or has them.
    """
    entries = pool_entries(source_models, env)
    named = {thing for thing, _ in entries if isinstance(thing, str)}
    sources = _usable(entries, env)
    sources += [_load(extra, {}, env) for extra in extras if entries and extra not in named]
    _tell_apart(sources)
    return sources


def _usable(entries: list[tuple[Any, Options]], env: VecEnv) -> list[Source]:
    sources, failures = [], []
    for thing, options in entries:
        try:
            source = _load(thing, options, env)
            source.fitted(env)
            sources.append(source)
        except InputError as error:
            if not options.get("optional"):
                raise
            failures.append(error)
    if failures and not sources:
        raise InputError(f"None of the {len(failures)} sources can play. {failures[0]}")
    for failure in failures:
        warnings.warn(f"Going on without one file. {failure}", stacklevel=2)
    return sources


def recipes_for(source_models: Any) -> list[Options]:
    """What a saved model keeps of sources that have not been loaded, as it keeps ``Source.recipe`` of the others."""
    recipes = []
    for thing, options in map(_split_options, as_list(source_models)):
        if isinstance(thing, Source):
            recipes.append((thing.recipe and thing.recipe | options) | {"name": options.get("name", thing.name)})
        elif isinstance(thing, str) and thing == "starter":  # its members depend on the game
            recipes.append({"source": thing, **options})
        elif isinstance(thing, str | os.PathLike) and not _observes_by_function(options):
            recipes += [{"source": address, **options} for address, _ in pool_entries(thing, None)]
        else:
            recipes.append({"name": getattr(thing, "__name__", type(thing).__name__)})
    return recipes


def _observes_by_function(options: Options) -> bool:
    stated = options.get("observation")
    return any(map(callable, stated.values() if isinstance(stated, dict) else [stated]))


def check_present(recipes: list[Options]) -> None:
    """Refuse a saved model's sources if any cannot be loaded again."""
    in_memory = [f"{recipe['name']} (it was not just a file)" for recipe in recipes if "source" not in recipe]
    paths = [recipe["source"] for recipe in recipes if os.path.isabs(recipe.get("source", ""))]
    if missing := in_memory + [path for path in paths if not os.path.exists(path)]:
        raise MissingFileError(
            f"Training needs the model's sources, and these are missing: {', '.join(missing)}. Name the whole pool "
            "again with load(path, env, source_models=[...]) or --sources. An empty one goes on alone."
        )


def pool_entries(source_models: Any, env: VecEnv | None) -> list[tuple[Any, Options]]:
    """One (address or object, options) pair per distinct source."""
    entries: dict[Any, tuple[Any, Options]] = {}
    for item in as_list(source_models):
        thing, options = _split_options(item)
        found = [thing]
        if isinstance(thing, os.PathLike) or (isinstance(thing, str) and not BUILT_IN.fullmatch(thing)):
            found = expand(os.fspath(thing), atari_rom(env) if env else None)
        for one in found:
            identity = os.path.realpath(one) if isinstance(one, str) else id(one)
            key = identity, repr(sorted(options.items()))
            if len(found) == 1 or key not in entries:  # a file that is also named by itself must play
                entries[key] = one, {"optional": True} | options if len(found) > 1 else options
    return list(entries.values())


def _split_options(item: Any) -> tuple[Any, Options]:
    if not isinstance(item, Mapping):
        return item, {}
    for key in item:
        if key not in ("source", *OPTIONS):
            raise unknown("source option", key, ("source", *OPTIONS))
    if "source" not in item:
        raise InputError(f"{dict(item)} names no model. Add 'source': PATH.")
    options = {key: value for key, value in item.items() if key != "source" and value is not None}
    if "observation" in options:
        options["observation"] = _plain(options["observation"])
    if isinstance(options.get("vec_normalize"), str | os.PathLike):
        options["vec_normalize"] = str(Path(options["vec_normalize"]).expanduser().absolute())
    return item["source"], options


def _plain(stated: Any) -> Any:
    """Indices as lists, which a saved model can keep."""
    if isinstance(stated, Mapping):
        return {key: _plain(value) for key, value in stated.items()}
    return np.array(stated).tolist() if isinstance(stated, range | tuple | list | np.ndarray) else stated


def _load(thing: Any, options: Options, env: VecEnv | None) -> Source:
    with blamed_on(thing):
        source = thing if isinstance(thing, Source) else open_source(thing, options, env)
        recipe = {"source": thing} if isinstance(thing, str) else source.recipe
        if "observation" in options and (isinstance(thing, Source) or not (source.view and source.view.is_stated)):
            raise InputError("only a model or its file takes `observation`. Adapt it within your own function.")
        if source.vector_shape is not None and options.keys() & {"game", "actions", "action_map"}:
            raise InputError("its actions are vectors, which go to the env's nearest. Leave out the option for them.")
        recipe = {} if _observes_by_function(options) else recipe  # a saved model cannot keep a function
        source = replace(source, name=str(options.get("name", source.name)), recipe=recipe and recipe | options)
        if stated := options.get("actions") or options.get("game"):
            full = "actions" not in options and source.n_actions == len(FULL_JOYSTICK)
            source.meanings = FULL_JOYSTICK if joystick(stated) and full else joystick(stated)
            source.n_actions = source.n_actions or len(source.meanings)
            if len(source.meanings) != source.n_actions:
                raise InputError(f"it has {source.n_actions} actions, but {stated} has {len(source.meanings)}.")
        if "action_map" in options:
            source.action_map = source.table = stated_table(options["action_map"], source.n_actions)
    return source


def _tell_apart(sources: list[Source]) -> None:
    """Files of one name take on their folders' names, and whatever still clashes gets a number."""
    folders = [list(Path(source.recipe.get("source", "").removeprefix(HUB_PREFIX)).parts[:-1]) for source in sources]
    places = [(source.name, *parts) for source, parts in zip(sources, folders, strict=True)]
    for _ in range(max(map(len, folders), default=0)):
        names = [source.name for source in sources]
        for source, parts, place in zip(sources, folders, places, strict=True):
            if parts and any(name == source.name and other != place for name, other in zip(names, places, strict=True)):
                source.name = f"{parts.pop()}/{source.name}"
    seen = Counter({"learner": 1})
    for source in sources:
        seen[source.name] += 1
        if seen[source.name] > 1:
            source.name = f"{source.name} ({seen[source.name]})"
