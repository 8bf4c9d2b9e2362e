"""From what the user typed to model files: a file, a zoo run, a folder, a glob, the Hub or the starter pool."""

import glob
import os
import re
from pathlib import Path

from sb3_pool_explore.envs.games import game_names, require_rom
from sb3_pool_explore.errors import InputError, MissingFileError, unknown
from sb3_pool_explore.sources.side_files import settings_folders

STARTER_FOLDER = Path(__file__).parent / "starter"
HUB_PREFIX = "hf://"
BEST_MODEL = "best_model.zip"


def starter_games() -> list[str]:
    return sorted(path.stem for path in STARTER_FOLDER.glob("*.zip"))


def expand(place: str, own_rom: str | None = None, root: Path = Path()) -> list[str]:
    """The address of each model that a place holds. An address is absolute, or names the Hub or a starter."""
    if place == "starter":
        return [f"starter:{game}" for game in starter_games() if require_rom(game) != own_rom]
    if place.startswith((HUB_PREFIX, "starter:")):
        return [place]
    path = (root / Path(place).expanduser()).absolute()
    exact = [match for match in (path, Path(f"{path}.zip")) if place and match.exists()]
    if exact:  # in a zoo run, a folder of settings has the model's name
        models = next(filter(None, map(_models_in, exact)), [])
    elif glob.has_magic(place):
        found = sorted(glob.glob(os.path.expanduser(place), root_dir=root, recursive=True))
        matches = [(root / match).absolute() for match in found]
        models = [model for match in matches if match.is_dir() or _is_model_file(match) for model in _models_in(match)]
    else:
        raise MissingFileError(f"Source {place!r}: there is no such file or folder ({path}). Check the path.")
    if not models:
        raise MissingFileError(f"Source {place!r} holds no .zip model. Give a model, a zoo run or a folder of those.")
    return [str(model) for model in models]


def model_file(address: str) -> Path:
    """The local file for one address from :func:`expand`."""
    if address.startswith("starter:"):
        game = game_names()[require_rom(address.removeprefix("starter:"))]
        if game not in starter_games():
            raise unknown("starter agent", game, starter_games())
        return STARTER_FOLDER / f"{game}.zip"
    return _download(address.removeprefix(HUB_PREFIX)) if address.startswith(HUB_PREFIX) else Path(address)


def _is_model_file(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.name.startswith(".") and path.name != "train_eval_metrics.zip"


def _models_in(folder: Path) -> list[Path]:
    """A run of the zoo's or of ours counts as one model. Any other folder gives all that it holds, at any depth."""
    if not folder.is_dir():
        return [folder]
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.is_file() and _is_model_file(entry)]
    if (folder / "settings.json").is_file() and len(files) == 2 and folder / BEST_MODEL in files:
        return [file for file in files if file.name != BEST_MODEL]
    settings = settings_folders(folder)
    if len(settings) == 1 and any(max(_finality(file, settings[0].name)) for file in files):
        return [max(files, key=lambda file: _finality(file, settings[0].name))]
    return files + [model for entry in entries if entry.is_dir() for model in _models_in(entry)]


def _finality(file: Path, env_name: str) -> tuple[bool, bool, int]:
    """Ranks a run's files: the final model, then the best, then the latest checkpoint."""
    checkpoint = re.search(r"(\d+)_steps$", file.stem)
    return file.stem == env_name, file.stem == "best_model", int(checkpoint[1]) if checkpoint else 0


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            repository, allow_patterns=["*.zip", "*.yml", "*.pkl"], ignore_patterns=["train_eval_metrics.zip", "*/*"]
        )
    except Exception as error:  # the Hub client passes on those of its HTTP library
        raise InputError(
            f"the Hub did not give it. Check the name, your network and `hf auth login`.\n{error}"
        ) from error
    models = _models_in(Path(folder))
    if len(models) != 1:
        raise InputError(f"the repository has {len(models)} .zip models. Download it and name the one that you want.")
    return models[0]
