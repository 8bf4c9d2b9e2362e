"""The folders of ``sb3-pool train``, grouped into tasks and methods by how their settings differ."""

import json
from pathlib import Path
from typing import Any

from sb3_pool_explore.runs.run import SETTINGS
from sb3_pool_explore.settings import Settings, as_list

_NOT_A_METHOD = ("n_timesteps", "device", "env_kwargs")
_LONGEST_VALUE = 40


def named_runs(folder: Path) -> dict[tuple[str, str, str], Path]:
    """Each run's folder by its task, method and seed. Of two with all three equal, the later stands."""
    files = sorted(folder.rglob(SETTINGS), key=lambda file: file.stat().st_mtime)
    specs = {file.parent: spec for file in files if "settings" in (spec := _read(file)) and "method" not in spec}
    tasks = _labels(
        [spec["settings"].get("env_kwargs") or {} for spec in specs.values()],
        [spec["env_id"] for spec in specs.values()],
    )
    methods = _labels([_method_settings(spec) for spec in specs.values()], [spec["algo"] for spec in specs.values()])
    names = zip(tasks, methods, (f"seed-{spec['seed']}" for spec in specs.values()), strict=True)
    return dict(zip(names, specs, strict=True))


def _read(file: Path) -> Settings:
    """Another program's file of that name may hold anything."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        return {}


def _method_settings(spec: Settings) -> Settings:
    return {key: value for key, value in spec["settings"].items() if key not in _NOT_A_METHOD and value != []}


def _labels(settings: list[Settings], names: list[str]) -> list[str]:
    """Each name, with those of its settings that differ among the runs of that name."""
    labels: dict[str, str] = {}
    identities = [json.dumps(pair, sort_keys=True) for pair in zip(names, settings, strict=True)]
    for identity, name, own in zip(identities, names, settings, strict=True):
        peers = [other for other_name, other in zip(names, settings, strict=True) if other_name == name]
        differing = [key for key in own if any(other.get(key) != own[key] for other in peers)]
        label = ", ".join([name, *(f"{key}={_shown(key, own[key])}" for key in differing)])
        labels.setdefault(identity, f"{label} ({len(labels) + 1})" if label in labels.values() else label)
    return [labels[identity] for identity in identities]


def _shown(key: str, value: Any) -> str:
    if key in ("source_models", "init_from"):
        value = "+".join(Path(entry["source"]).stem for entry in as_list(value))
    text = str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
