"""Episodes in progress, kept in a form that can be played again."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_pool_explore.envs.inspection import atari_rom
from sb3_pool_explore.envs.normalization import running_moments
from sb3_pool_explore.envs.observations import Observations, arrays
from sb3_pool_explore.system.state import State

MAX_STEPS = 100_000  # a longer episode would take too long to play again


class EpisodeRecorder(gym.Wrapper):
    """Keeps the state of ``np_random`` before the latest reset, and the actions since.

    By Gymnasium's rules those decide the env's state, so no env has to be pickled. Wrap each env of a
    ``SubprocVecEnv`` in this for :class:`ResumeCallback`, which wraps those of a ``DummyVecEnv`` itself.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._generator_state: Any = None  # stays so in the first episode, which follows from the run's seed
        self._actions: list[int] = []
        self._observation: Observations = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._generator_state = self.np_random.bit_generator.state if seed is None else None
        self._actions = []
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if len(self._actions) < MAX_STEPS:
            self._actions.append(action)
        outcome = self.env.step(action)
        self._observation = outcome[0]
        return outcome

    def recorded_episode(self) -> State:
        return {"generator": self._generator_state, "actions": np.array(self._actions), "seen": self._observation}

    def replay_episode(self, episode: State) -> bool:
        """Says whether the env came to the same observation."""
        if len(episode["actions"]) >= MAX_STEPS:
            return False
        if episode["generator"] is not None:
            self.np_random.bit_generator.state = episode["generator"]
            self.reset()
        if any(any(self.step(action)[2:4]) for action in episode["actions"]):
            return False
        return episode["seen"] is None or all(map(np.array_equal, arrays(self._observation), arrays(episode["seen"])))


def record_episodes(env: VecEnv) -> None:
    """Atari is left out: an episode there is one life, which does not follow from a reset."""
    inner = env.unwrapped
    if isinstance(inner, DummyVecEnv) and not (atari_rom(env) or env.has_attr("recorded_episode")):
        inner.envs = [EpisodeRecorder(one) for one in inner.envs]


def env_state(env: VecEnv) -> State:
    return {
        "episodes": env.env_method("recorded_episode") if env.has_attr("recorded_episode") else None,
        "wrappers": [{name: getattr(owner, name) for name in names} for owner, names in _wrapper_fields(env)],
    }


def load_env_state(env: VecEnv, state: State) -> bool:
    """For an env that has just had its first reset. Says if all episodes go on; if not, the caller must reset it."""
    for (owner, _), fields in zip(_wrapper_fields(env), state["wrappers"], strict=True):
        vars(owner).update(fields)
    if state["episodes"] is None or not env.has_attr("replay_episode"):
        return False
    return all(env.env_method("replay_episode", one, indices=index)[0] for index, one in enumerate(state["episodes"]))


def _wrapper_fields(env: VecEnv) -> Iterator[tuple[object, tuple[str, ...]]]:
    """The state of SB3's vector wrappers: objects, each with the names of its attributes that change."""
    while isinstance(env, VecEnvWrapper):
        if isinstance(env, VecNormalize):
            yield env, ("returns", "old_obs", "old_reward")
            yield from ((moments, ("mean", "var", "count")) for moments in running_moments(env))
        elif isinstance(env, VecMonitor):
            yield env, ("episode_returns", "episode_lengths")
        elif isinstance(env, VecFrameStack):
            stacks: dict[str, StackedObservations] = getattr(env.stacked_obs, "sub_stacked_observations", {})
            yield from ((stack, ("stacked_obs",)) for stack in list(stacks.values()) or [env.stacked_obs])
        env = env.venv
