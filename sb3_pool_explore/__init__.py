"""A fast Double DQN for Stable-Baselines3 that lets your old models explore the new task."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_pool_explore.algorithms import DoubleDQN, PoolDQN, PoolQRDQN
    from sb3_pool_explore.envs import make_atari_vec_env
    from sb3_pool_explore.pool import Strategy, UCB1Callback
    from sb3_pool_explore.runs.presets import preset
    from sb3_pool_explore.runs.resuming import ResumeCallback
    from sb3_pool_explore.sources import load_source

__all__ = [
    "DoubleDQN",
    "PoolDQN",
    "PoolQRDQN",
    "ResumeCallback",
    "Strategy",
    "UCB1Callback",
    "load_source",
    "make_atari_vec_env",
    "preset",
]

_HOMES = {
    "DoubleDQN": "algorithms",
    "PoolDQN": "algorithms",
    "PoolQRDQN": "algorithms",
    "ResumeCallback": "runs.resuming",
    "Strategy": "pool",
    "UCB1Callback": "pool",
    "load_source": "sources",
    "make_atari_vec_env": "envs",
    "preset": "runs.presets",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``sb3-pool --help`` does not wait for torch."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("envs", "zoo"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
