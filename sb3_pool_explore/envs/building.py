"""An env from settings in the zoo's format: the native one if it honours all of them, else SB3's pipeline."""

from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_pool_explore.envs.atari import make_atari_vec_env
from sb3_pool_explore.envs.games import env_spec, is_atari
from sb3_pool_explore.envs.joystick import ActionRemap
from sb3_pool_explore.envs.pong.wrappers import PongDistanceReward, VecPongDistanceReward
from sb3_pool_explore.errors import InputError
from sb3_pool_explore.settings import Settings, as_list, imported, with_objects

_NATIVE_ENV_KWARGS = {"full_action_space", "repeat_action_probability", "max_num_frames_per_episode"}
_NATIVE_WRAPPER_KWARGS = {"noop_max", "frame_skip", "screen_size", "terminal_on_life_loss", "clip_reward"}
_NATIVE_ORDERS = (
    [AtariWrapper],
    [AtariWrapper, ActionRemap],
    [AtariWrapper, PongDistanceReward],
    [AtariWrapper, ActionRemap, PongDistanceReward],
    [AtariWrapper, PongDistanceReward, ActionRemap],
)


def make_env(env_id: str, settings: Settings, seed: int | None = None) -> VecEnv:
    """The env for these settings. Unlike the zoo it normalises after stacking, the order that replay needs."""
    try:
        return _make_env(env_id, settings, seed)
    except InputError:
        raise
    except Exception as error:  # the settings reach any constructor
        raise InputError(f"{env_id} cannot be made: {error}. Check env_kwargs and the wrappers.") from error


def _make_env(env_id: str, settings: Settings, seed: int | None) -> VecEnv:
    n_envs, spec = settings.get("n_envs", 1), env_spec(env_id)
    if native := make_native_env(env_id, settings, n_envs, seed):
        return native
    wrappers = wrapper_list(settings.get("env_wrapper"))
    env = make_vec_env(
        spec.make,
        n_envs,
        seed,
        env_kwargs=settings.get("env_kwargs"),
        wrapper_class=lambda one: _readable(_wrapped(one, wrappers)),
    )
    env = _wrapped(env, wrapper_list(settings.get("vec_env_wrapper")))
    if (settings.get("frame_stack") or 1) > 1:
        env = VecFrameStack(env, settings["frame_stack"])
    if normalize := with_objects(settings.get("normalize"), "normalize"):
        env = VecNormalize(env, **normalize if isinstance(normalize, dict) else {})
    return BaseAlgorithm._wrap_env(env)


def make_native_env(
    env_id: str, settings: Settings, n_envs: int, seed: int | None, monitor_dir: str | Path | None = None
) -> VecEnv | None:
    """The native Atari env, or None if it would drop any of the settings."""
    wrappers, env_kwargs = wrapper_list(settings.get("env_wrapper")), dict(settings.get("env_kwargs") or {})
    if not (is_atari(env_id) and settings.get("native_env", True) and [kind for kind, _ in wrappers] in _NATIVE_ORDERS):
        return None
    arguments = dict(wrappers)
    frameskip = env_kwargs.pop("frameskip", env_spec(env_id).kwargs["frameskip"])
    honoured = env_kwargs.keys() <= _NATIVE_ENV_KWARGS and arguments[AtariWrapper].keys() <= _NATIVE_WRAPPER_KWARGS
    readable = PongDistanceReward not in arguments or arguments[AtariWrapper].get("screen_size", 84) == 84
    others = any(settings.get(key) for key in ("normalize", "vec_env_wrapper", "monitor_kwargs"))
    if frameskip != 1 or not honoured or not readable or others:
        return None
    options = env_kwargs | arguments[AtariWrapper] | arguments.get(ActionRemap, {})
    stack = settings.get("frame_stack") or 1
    env = make_atari_vec_env(env_id, n_envs, seed, frame_stack=stack, monitor_dir=monitor_dir, **options)
    return VecPongDistanceReward(env, **arguments[PongDistanceReward]) if PongDistanceReward in arguments else env


def wrapper_list(entries: Any) -> list[tuple[Any, dict[str, Any]]]:
    """(class, arguments) pairs from the zoo's ``env_wrapper``: a path, or a list of paths and ``path: arguments``."""
    pairs = []
    for entry in as_list(entries or None):
        if isinstance(entry, dict) and len(entry) != 1:
            raise InputError(f"The wrapper entry {entry} must have one key. Indent its arguments under its name.")
        name, kwargs = next(iter(entry.items())) if isinstance(entry, dict) else (entry, {})
        pairs.append((imported(name) if isinstance(name, str) else name, kwargs or {}))
    return pairs


def _readable(env: gym.Env) -> gym.Env:
    """SB3's networks take arrays and flat dicts of them, so tuples and nested dicts become one vector."""
    space = env.observation_space
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    if unreadable := [key for key, part in parts.items() if not _is_numeric(part)]:
        kept = ", ".join(key for key in parts if key not in unreadable)
        raise InputError(
            f"A network cannot read the observation's {unreadable[0]!r}. Add a wrapper that encodes it, or leave it "
            f"out with the setting extra_wrappers: {{gymnasium.wrappers.FilterObservation: {{filter_keys: [{kept}]}}}}"
        )
    if not _is_numeric(space):
        raise InputError(f"A network cannot read observations of {space}. Add a wrapper that makes arrays of them.")
    is_nested = any(isinstance(part, spaces.Dict | spaces.Tuple) for part in parts.values())
    return FlattenObservation(env) if is_nested or isinstance(space, spaces.Tuple) else env


def _is_numeric(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(_is_numeric, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _wrapped(env: gym.Env | VecEnv, wrappers: list[tuple[Any, dict[str, Any]]]) -> Any:
    for wrapper, kwargs in wrappers:
        env = wrapper(env, **kwargs)
    return env
