"""The ways in: one source, or a whole pool."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.inspection import atari_rom
from sb3_pool_explore.envs.joystick import FULL_JOYSTICK, joystick
from sb3_pool_explore.errors import InputError, unknown
from sb3_pool_explore.sources.finding import HUB_PREFIX, expand
from sb3_pool_explore.sources.meanings import stated_table
from sb3_pool_explore.sources.opening import BUILT_IN, Options, open_source
from sb3_pool_explore.sources.source import Source, blamed_on

OPTIONS = (
    "name",
    "game",
    "actions",
    "action_map",
    "frame_stack",
    "vec_normalize",
    "features_extractor_class",
    "policy_kwargs",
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
    :param frame_stack: Frames in its observation.
    :param vec_normalize: Its ``VecNormalize`` or that object's file; False for none.
    :param features_extractor_class: Its custom extractor.
    :param policy_kwargs: Any other policy arguments that its file cannot give back.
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
    entries += [(extra, {}) for extra in extras if entries and extra not in named]
    sources = [_load(thing, options, env) for thing, options in entries]
    _tell_apart(sources)
    return sources


def missing_sources(recipes: list[dict[str, Any]]) -> list[str]:
    """Which of a saved model's sources cannot be loaded again."""
    in_memory = [f"{recipe['name']} (it was not a file)" for recipe in recipes if "source" not in recipe]
    paths = [recipe["source"] for recipe in recipes if os.path.isabs(recipe.get("source", ""))]
    return in_memory + [path for path in paths if not os.path.exists(path)]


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
            entries.setdefault((identity, repr(sorted(options.items()))), (one, options))
    return list(entries.values())


def as_list(source_models: Any) -> list[Any]:
    """``source_models`` may be nothing, one source or many."""
    if (
        isinstance(source_models, Iterable)
        and not isinstance(source_models, str | Mapping)
        and not callable(source_models)
    ):
        return sorted(source_models, key=str) if isinstance(source_models, set) else list(source_models)
    return [] if source_models is None else [source_models]


def _split_options(item: Any) -> tuple[Any, Options]:
    if not isinstance(item, Mapping):
        return item, {}
    for key in item:
        if key not in ("source", *OPTIONS):
            raise unknown("source option", key, ("source", *OPTIONS))
    if "source" not in item:
        raise InputError(f"{dict(item)} names no model. Add 'source': PATH.")
    options = {key: value for key, value in item.items() if key != "source" and value is not None}
    if isinstance(options.get("vec_normalize"), str | os.PathLike):
        options["vec_normalize"] = str(Path(options["vec_normalize"]).expanduser().absolute())
    return item["source"], options


def _load(thing: Any, options: Options, env: VecEnv | None) -> Source:
    with blamed_on(thing):
        source = thing if isinstance(thing, Source) else open_source(thing, options, env)
        recipe = {"source": thing} if isinstance(thing, str) else source.recipe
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
