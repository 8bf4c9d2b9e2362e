"""What rl-zoo3 and the Hub keep beside a model: its game, frame stack and statistics."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.settings import BoundedLoader, as_list

_SETTINGS = ("config.yml", "args.yml")


class _ZooLoader(BoundedLoader):
    """Reads the zoo's ``OrderedDict`` and tuples, and makes None of any other Python object."""


def _python_object(loader: yaml.SafeLoader, tag: str, node: Any) -> Any:
    if tag == "object/apply:collections.OrderedDict":
        return dict(*loader.construct_sequence(node, deep=True))
    return loader.construct_sequence(node, deep=True) if tag == "tuple" else None


_ZooLoader.add_multi_constructor("tag:yaml.org,2002:python/", _python_object)


def settings_folders(run: Path) -> list[Path]:
    """The subfolders in which the zoo has left a model's settings."""
    folders = {file.parent for name in _SETTINGS for file in run.glob(f"*/{name}")}
    models = {file.stem for file in run.glob("*.zip")}
    named = [folder for folder in folders if folder.name in models or re.search(r"-v\d+$", folder.name)]
    return sorted(folder for folder in named if not any(folder.glob("*.zip")))


def _settings_of(model: Path, is_alone: bool) -> Path | None:
    folders = settings_folders(model.parent)
    if model.with_suffix("") in folders:
        return model.with_suffix("")
    if len(folders) == 1 and (is_alone or re.fullmatch(r"best_model|.*\d_steps", model.stem)):
        return folders[0]
    present = [(model.parent / name).is_file() for name in _SETTINGS]  # the Hub keeps them beside the model
    return model.parent if all(present) or (any(present) and is_alone) else None


@dataclass
class SideFiles:
    """Everything found beside one model file."""

    config: dict[str, Any] = field(default_factory=dict)
    env_id: str | None = None
    statistics: Path | None = None
    paths: list[Path] = field(default_factory=list)

    @classmethod
    def beside(cls, model: Path) -> "SideFiles":
        is_alone = len(list(model.parent.glob("*.zip"))) == 1
        folder = _settings_of(model, is_alone)
        checkpoint_statistics = model.with_name(re.sub(r"(\d+_steps)\.zip$", r"vecnormalize_\1.pkl", model.name))
        candidates = [checkpoint_statistics] if checkpoint_statistics != model else []
        if folder or is_alone:  # else we cannot tell whose they are
            candidates += [(folder or model.parent) / name for name in ("vecnormalize.pkl", "vec_normalize.pkl")]
        statistics = next((path for path in candidates if path.is_file()), None)
        paths = [statistics] if statistics else []
        if folder is None:
            return cls(statistics=statistics, paths=paths)
        config, arguments = folder / "config.yml", folder / "args.yml"
        paths += [path for path in (config, arguments) if path.is_file()]
        return cls(_read_yaml(config), _read_yaml(arguments).get("env"), statistics, paths)

    @property
    def remapped_actions(self) -> Any:
        """The ``actions`` of the outermost ``ActionRemap`` among the run's wrappers."""
        entries = [entry for entry in as_list(self.config.get("env_wrapper")) if isinstance(entry, dict)]
        remaps = [kwargs for entry in entries for name, kwargs in entry.items() if str(name).endswith(".ActionRemap")]
        return remaps[-1]["actions"] if remaps else None


def _read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(yaml.load(path.read_bytes(), _ZooLoader) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a YAML mapping ({error}). Mend or remove that file.") from error
