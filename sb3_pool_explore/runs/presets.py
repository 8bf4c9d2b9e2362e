"""The settings files that ship with the package."""

from pathlib import Path

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv

from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import is_atari
from sb3_pool_explore.envs.inspection import atari_rom
from sb3_pool_explore.errors import unknown
from sb3_pool_explore.settings import ENV_KEYS, Settings, algorithm_arguments, layered, read_yaml, with_numbers
from sb3_pool_explore.settings.values import Suggested

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"

_SHARED_FILES = {"double_dqn": "pool_dqn", "atari": "pool_dqn"}
_SMALLEST_PICTURE = 36  # for SB3's CNN and ours
_FLAT_PARTS = "sb3_pool_explore.networks.flat.FlatParts"
_WIDENED = (
    "n_envs",
    "batch_size",
    "steps_per_update",
    "learning_starts",
    "cooling_steps",
    "target_update_interval",
    "exploration_steps",
)


def _preset_files() -> dict[str, Path]:
    files = {file.stem: file for file in FOLDER.glob("*.yml")}
    return files | {name: files[shared] for name, shared in _SHARED_FILES.items()}


def is_preset_name(name: str) -> bool:
    return name in _preset_files()


def preset_file(name: str) -> Path:
    if name not in (files := _preset_files()):
        raise unknown("preset", name, files)
    return files[name]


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


def suited(entry: Settings, file: Path, space: spaces.Space) -> Settings:
    """One of our files' ``default`` entry, which is for vectors, changed as other observations need."""
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
    sides = [sorted(part.shape or ())[1] for part in parts if is_image_space(part)]
    is_grid = bool(sides) and max(sides) < _SMALLEST_PICTURE  # its bytes are symbols, not brightness
    kwargs = entry["policy_kwargs"] | ({"normalize_images": False} if is_grid else {})
    if isinstance(space, spaces.Dict):  # SB3 has no n-step replay for these
        kwargs |= {"features_extractor_class": _FLAT_PARTS} if is_grid else {}
        return entry | {"policy": "MultiInputPolicy", "n_steps": 1, "policy_kwargs": kwargs}
    if sides and not is_grid:
        pictures = with_numbers(read_yaml(file)["atari"])
        return {key: value for key, value in pictures.items() if key not in ENV_KEYS} | {
            "n_timesteps": entry["n_timesteps"]
        }
    return entry | {"policy_kwargs": kwargs}


def preset(name: str = "atari", env_id: str | GymEnv = "PongNoFrameskip-v4") -> Settings:
    """The algorithm's arguments from a preset: ``PoolDQN("CnnPolicy", env, **preset("atari"))``.

    :param name: ``"atari"``, ``"nature"``, ``"nature_qrdqn"``, ``"large_batch"``, ``"thesis"``, ``"pong_paper"``,
        ``"pool_dqn"`` or ``"pool_qrdqn"``.
    :param env_id: An env or its id. The last two presets have settings for any env, by its observations.
    """
    file = preset_file(name)
    if isinstance(env_id, str) and (is_atari(env_id) or env_id not in gym.registry):
        entry = entry_for(env_id, file)
    else:
        env = (
            make_env(env_id, {}) if isinstance(env_id, str) else BaseAlgorithm._wrap_env(env_id, monitor_wrapper=False)
        )
        rom = atari_rom(env)
        entry = entry_for(rom, file) if rom else suited(entry_for("default", file), file, env.observation_space)
    arguments = algorithm_arguments(entry)
    return arguments | {"policy_kwargs": Suggested(arguments["policy_kwargs"])}
