"""What rl-zoo3 and the Hub keep beside a model: its game, frame stack and statistics."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sb3_pool_explore.errors import InputError


class _ZooLoader(yaml.SafeLoader):
    """Reads the zoo's ``OrderedDict`` and tuples, and makes None of any other Python object."""


def _python_object(loader: yaml.SafeLoader, tag: str, node: Any) -> Any:
    if tag == "object/apply:collections.OrderedDict":
        return dict(*loader.construct_sequence(node, deep=True))
    return loader.construct_sequence(node, deep=True) if tag == "tuple" else None


_ZooLoader.add_multi_constructor("tag:yaml.org,2002:python/", _python_object)


def settings_folder(run: Path) -> Path | None:
    """Where a run's settings are: in the subfolder named after its env (the zoo), or beside the model (the Hub)."""
    named = [run / re.sub(r"_\d+(_[0-9a-f-]{36})?$", "", run.name), *(run / file.stem for file in run.glob("*.zip"))]
    candidates = [*named, *(folder for folder in run.glob("*-v[0-9]*") if not any(folder.glob("*.zip"))), run]
    for folder in candidates:
        has_settings = (folder / "args.yml").is_file() or (folder / "config.yml").is_file()
        if has_settings and (folder == run or not any(folder.glob("*.zip"))):
            return folder
    return None


@dataclass
class SideFiles:
    """Everything found beside one model file."""

    config: dict[str, Any] = field(default_factory=dict)
    env_id: str | None = None
    statistics: Path | None = None
    paths: list[Path] = field(default_factory=list)

    @classmethod
    def beside(cls, model: Path) -> "SideFiles":
        folder = settings_folder(model.parent)
        checkpoint_statistics = model.with_name(re.sub(r"(\d+_steps)\.zip$", r"vecnormalize_\1.pkl", model.name))
        candidates = [checkpoint_statistics] if checkpoint_statistics != model else []
        if folder or len(list(model.parent.glob("*.zip"))) == 1:  # else we cannot tell whose they are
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
        wrappers = self.config.get("env_wrapper")
        entries = [
            entry for entry in (wrappers if isinstance(wrappers, list) else [wrappers]) if isinstance(entry, dict)
        ]
        remaps = [kwargs for entry in entries for name, kwargs in entry.items() if str(name).endswith(".ActionRemap")]
        return remaps[-1]["actions"] if remaps else None


def _read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(yaml.load(path.read_bytes(), _ZooLoader) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a YAML mapping ({error}). Mend or remove that file.") from error
