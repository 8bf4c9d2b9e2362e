"""Questions about any ``VecEnv``, whatever wraps it."""

from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecFrameStack,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

from sb3_pool_explore.errors import ActionSpaceError, InputError


def env_attribute(env: VecEnv, name: str) -> Any:
    """The first env's attribute, or None. Asking a subprocess for one that it lacks would kill it."""
    return env.get_attr(name, [0])[0] if env.has_attr(name) else None


def stack_depth(env: VecEnv) -> int:
    """How many frames make one observation."""
    stacker = unwrap_vec_wrapper(env, VecFrameStack)
    if stacker is not None:
        return stacker.stacked_obs.n_stack
    if env.has_attr("stack_size") and env.env_is_wrapped(FrameStackObservation)[0]:
        return env_attribute(env, "stack_size")
    return getattr(env.unwrapped, "n_stack", 1)


def action_meanings(env: VecEnv) -> tuple[str, ...] | None:
    """What the env's actions mean, or None if it does not say, or if a wrapper has changed them without saying."""
    if not env.has_attr("get_action_meanings"):
        return None
    meanings = tuple(env.env_method("get_action_meanings", indices=[0])[0])
    return meanings if len(meanings) == getattr(env.action_space, "n", None) else None


def atari_rom(env: VecEnv) -> str | None:
    """The name of the ROM that the env runs, or None outside Atari."""
    # Not from the env's spec, which may hold a wrapper's lambda that a subprocess cannot send.
    return env_attribute(env, "_game") if env.has_attr("_frameskip") else None


def env_name(env: VecEnv) -> str | None:
    """Its game or id, where that can be had without asking a subprocess."""
    inner = env.unwrapped
    spec = inner.envs[0].unwrapped.spec if isinstance(inner, DummyVecEnv) else None
    return spec.id if spec else atari_rom(env)


def has_time_limit(env: VecEnv) -> bool:
    """Whether every episode is known to end."""
    return atari_rom(env) is not None or env.has_attr("_max_episode_steps")  # rl-zoo3 replaces the class


def check_trainable(env: VecEnv) -> None:
    """Refuse an env on which Q-learning cannot work, or would quietly do something else."""
    if not isinstance(env.action_space, spaces.Discrete):
        raise ActionSpaceError(
            f"Q-learning only supports Discrete actions, but this env has {env.action_space}. "
            "Wrap it in sb3_pool_explore.envs.DiscreteActions, or use SAC, TD3 or PPO."
        )
    if start := int(env.action_space.start):
        raise ActionSpaceError(
            f"A Q-network numbers its actions from 0, but this env has {env.action_space}. Wrap it in gymnasium."
            f"wrappers.TransformAction(env, lambda action: action + {start}, Discrete({env.action_space.n}))."
        )
    own_skip = env_attribute(env, "_frameskip")
    if own_skip not in (None, 1) and env.env_is_wrapped(MaxAndSkipEnv)[0]:
        raise InputError(
            f"Frames would be skipped twice: the env has frameskip={own_skip} and AtariWrapper skips again. "
            "Use a NoFrameskip-v4 id, or pass env_kwargs={'frameskip': 1}."
        )


def raw_observation_space(env: VecEnv) -> spaces.Space:
    """The space of the observations before ``VecNormalize`` scales them."""
    normalizer = unwrap_vec_normalize(env)
    return normalizer.venv.observation_space if normalizer and normalizer.norm_obs else env.observation_space
