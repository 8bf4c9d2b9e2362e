"""The model files that a run reads: where they are, and whether they have changed."""

import hashlib
import inspect
import os
from functools import cache
from pathlib import Path
from typing import Any

from sb3_pool_explore.errors import InputError, MissingFileError
from sb3_pool_explore.settings import Settings, as_list
from sb3_pool_explore.settings.values import imported, names_function
from sb3_pool_explore.sources.finding import expand, model_file
from sb3_pool_explore.sources.opening import BUILT_IN
from sb3_pool_explore.sources.side_files import SideFiles

SOURCE_KEYS = ("source_models", "init_from")


def with_located_sources(settings: Settings, task: str, folder: Path) -> Settings:
    """The settings with one entry for each of their models."""
    settings = dict(settings)
    for key in SOURCE_KEYS:
        if entries := [one for entry in as_list(settings.get(key)) for one in _located(entry, task, folder)]:
            if key == "init_from" and len(entries) > 1:
                raise InputError(f"init_from of task {task} names {len(entries)} models. Name one.")
            settings[key] = entries[0] if key == "init_from" else entries
    return settings


def source_files(settings: Settings) -> list[str]:
    """The addresses of the models that a run reads from this machine."""
    places = [place for place in _places(settings) if not (place.startswith("hf://") or names_function(place))]
    return [address for place in places if not BUILT_IN.fullmatch(place) for address in expand(place)]


def side_files(settings: Settings) -> list[str]:
    """The other files on which those models depend: their statistics, their runs' settings and functions' modules."""
    models = [Path(address) for address in source_files(settings) if os.path.isabs(address)]
    stated = [entry.get("vec_normalize") for key in SOURCE_KEYS for entry in as_list(settings.get(key))]
    beside = [str(path) for model in models for path in SideFiles.beside(model).paths]
    modules = [
        inspect.getsourcefile(imported(place.partition(":")[0])) for place in _places(settings) if names_function(place)
    ]
    return list(dict.fromkeys([*beside, *(path for path in (*stated, *modules) if isinstance(path, str))]))


def _places(settings: Settings) -> list[str]:
    return [entry["source"] for key in SOURCE_KEYS for entry in as_list(settings.get(key))]


def digests(addresses: list[str]) -> dict[str, str]:
    return {address: _digest(address) for address in addresses}


def _located(entry: Any, task: str, folder: Path) -> list[Settings]:
    """One entry per model. A relative path is tried beside the study file, then in the working directory."""
    options = entry if isinstance(entry, dict) else {"source": entry}
    if options.get("source") is None:
        raise InputError(f"The source {entry} of task {task} names no model. Add `source: PATH`.")
    place = str(options["source"]).replace("{task}", task)
    if isinstance(options.get("vec_normalize"), str):
        options = options | {"vec_normalize": _located_file(options["vec_normalize"].replace("{task}", task), folder)}
    if (
        BUILT_IN.fullmatch(place)
        or place.startswith(("starter:", "hf://"))
        or place == "starter"
        or names_function(place)
    ):
        return [options | {"source": place}]
    try:
        addresses = expand(place, root=folder)
    except MissingFileError:
        addresses = expand(place)
    options = {"optional": True} | options if len(addresses) > 1 else options
    return [options | {"source": os.path.normpath(address)} for address in addresses]


def _located_file(place: str, folder: Path) -> str:
    for path in (folder / Path(place).expanduser(), Path(place).expanduser()):
        if path.is_file():
            return os.path.abspath(path)
    raise MissingFileError(f"There is no file {place}. Check the path of vec_normalize.")


@cache
def _file_digest(path: Path, changed: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _digest(address: str) -> str:
    path = model_file(address)
    return _file_digest(path, path.stat().st_ctime_ns)
