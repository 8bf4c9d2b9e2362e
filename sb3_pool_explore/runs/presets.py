"""The settings files that ship with the package."""

from pathlib import Path

from sb3_pool_explore.envs.games import is_atari
from sb3_pool_explore.errors import unknown
from sb3_pool_explore.settings import Settings, algorithm_arguments, layered, read_yaml, with_numbers
from sb3_pool_explore.settings.values import Suggested

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"

_SHARED_FILES = {"double_dqn": "pool_dqn", "atari": "pool_dqn"}
_WIDENED = (
    "n_envs",
    "batch_size",
    "steps_per_update",
    "learning_starts",
    "cooling_steps",
    "target_update_interval",
    "exploration_steps",
)


def preset_file(name: str) -> Path:
    path = FOLDER / f"{_SHARED_FILES.get(name, name)}.yml"
    if not path.is_file():
        raise unknown("preset", name, [*_SHARED_FILES, *(file.stem for file in FOLDER.glob("*.yml"))])
    return path


def entry_for(env_id: str, file: Path) -> Settings:
    """A file's settings for an env, found as the zoo finds them: by its id, else ``atari``, else ``default``."""
    entries = read_yaml(file)
    for key in (env_id, "atari" if is_atari(env_id) else "default"):
        if key in entries:
            return extended(with_numbers(entries[key]), env_id)
    raise unknown(f"env for {file.name}:", env_id, entries)


def extended(entry: Settings, env_id: str) -> Settings:
    """An entry may begin from the preset that it ``extends``, whose envs, batch and spans ``widen`` multiplies."""
    own = dict(entry)
    base = entry_for(env_id, preset_file(own.pop("extends"))) if "extends" in own else {}
    factor = own.pop("widen", 1)
    return layered(base, {key: base[key] * factor for key in _WIDENED if key in base}, own)


def preset(name: str = "atari", env_id: str = "PongNoFrameskip-v4") -> Settings:
    """The algorithm's arguments from a preset: ``PoolDQN("CnnPolicy", env, **preset("atari"))``.

    :param name: ``"atari"``, ``"nature"``, ``"nature_qrdqn"``, ``"large_batch"``, ``"thesis"``, ``"pong_paper"``,
        ``"pool_dqn"`` or ``"pool_qrdqn"``.
    :param env_id: Chooses among the entries of the last two, which also cover classic control.
    """
    arguments = algorithm_arguments(entry_for(env_id, preset_file(name)))
    return arguments | {"policy_kwargs": Suggested(arguments["policy_kwargs"])}
