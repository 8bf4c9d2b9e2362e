"""Whole-game scores of one player, alone, on an env of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch as th
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import env_spec, is_atari
from sb3_pool_explore.envs.inspection import check_trainable
from sb3_pool_explore.envs.masks import allowed_actions, made_allowed
from sb3_pool_explore.envs.observations import Observations
from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.settings import Settings
from sb3_pool_explore.sources import Source, load_source

ATARI_EPSILON = 0.01  # a greedy player can sit in one state until the game's time limit
TIME_LIMIT = 10_000  # steps, for an env that is registered without one
_SEED_OFFSET = 1_000_000  # keeps clear of the training envs' seeds
_MOST_ENVS = 16


class Interrupted(Exception):
    """The games were broken off."""


@dataclass
class _EpsilonGreedy:
    source: Source
    epsilon: float
    env: VecEnv
    is_stopping: Callable[[], bool]

    def __post_init__(self) -> None:
        self._is_masked = is_masking_supported(self.env)

    def predict(
        self, observation: Observations, state: object, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, object]:
        if self.is_stopping():
            raise Interrupted
        allowed, space = allowed_actions(self.env) if self._is_masked else None, self.env.action_space
        actions, state = self.source.predict(observation, state, episode_start, deterministic, allowed)
        for env in np.flatnonzero(space.np_random.random(len(actions)) < self.epsilon):
            actions[env] = space.sample()
        return made_allowed(actions, allowed), state


class Evaluator:
    """Scores players on the task that the settings describe. Scores are the game's own, whatever shapes its rewards."""

    def __init__(self, env_id: str, settings: Settings, seed: int, games: int) -> None:
        self._seed, self._games, self._epsilon = seed + _SEED_OFFSET, games, 0.0
        settings = settings | {"n_envs": min(games, _MOST_ENVS), "normalize": False}
        if is_atari(env_id):  # envs that finish early play on unscored, and a step of Atari is dear
            self._epsilon, settings["n_envs"] = ATARI_EPSILON, min(settings["n_envs"], th.get_num_threads())
        elif env_spec(env_id).max_episode_steps is None:
            settings["env_kwargs"] = {"max_episode_steps": TIME_LIMIT} | (settings.get("env_kwargs") or {})
        self.env = make_env(env_id, settings)
        check_trainable(self.env)

    def __call__(
        self, player: object, trial: int = 0, games: int | None = None, is_stopping: Callable[[], bool] = lambda: False
    ) -> list[float]:
        """The score of each game. The player is anything that ``load_source`` takes.

        :param trial: Decides the games' seeds, so that no evaluation depends on those before it.
        """
        seed = (self._seed + _MOST_ENVS * trial) % 2**31
        self.env.seed(seed)
        self.env.action_space.seed(seed)
        device = getattr(player, "device", th.device("cpu"))
        dtype = compute_dtype(getattr(player, "precision", "auto"), device)
        source = load_source(player).fitted(self.env, device, dtype)
        noisy = _EpsilonGreedy(source, self._epsilon, self.env, is_stopping)
        scores, _ = evaluate_policy(noisy, self.env, games or self._games, return_episode_rewards=True)  # type: ignore[arg-type]
        return np.asarray(scores, float).tolist()
