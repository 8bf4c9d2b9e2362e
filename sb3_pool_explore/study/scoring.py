"""Whole-game scores of one player, alone, on an env of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_pool_explore.envs.building import make_env
from sb3_pool_explore.envs.games import is_atari
from sb3_pool_explore.envs.inspection import check_trainable
from sb3_pool_explore.networks.forward import compute_dtype
from sb3_pool_explore.settings import Settings
from sb3_pool_explore.sources import Source, load_source

ATARI_EPSILON = 0.01  # a greedy player can sit in one state until the game's time limit
_SEED_OFFSET = 1_000_000  # keeps clear of the training envs' seeds


@dataclass
class _Noisy:
    source: Source
    epsilon: float
    n_actions: int
    generator: np.random.Generator

    def predict(self, observation: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        actions, state = self.source.predict(observation, **kwargs)
        coins, dice = self.generator.random((2, len(actions)))
        return np.where(coins < self.epsilon, (dice * self.n_actions).astype(np.int64), actions), state


class Judge:
    """Scores players on the task that the settings describe. Scores are the game's own, whatever shapes its rewards."""

    def __init__(self, env_id: str, settings: Settings, seed: int, games: int) -> None:
        self._epsilon = ATARI_EPSILON if is_atari(env_id) else 0.0
        # Envs that finish early play on unscored, and a step of Atari is dear.
        n_envs = min(games, th.get_num_threads() if is_atari(env_id) else 16)
        self.env: VecEnv = make_env(env_id, settings | {"n_envs": n_envs, "normalize": False}, seed + _SEED_OFFSET)
        check_trainable(self.env)
        self._games, self._generator = games, np.random.default_rng(seed)

    def __call__(self, player: Any, games: int | None = None) -> list[float]:
        """The score of each game. The player is anything that ``load_source`` takes."""
        device = getattr(player, "device", th.device("cpu"))
        dtype = compute_dtype(getattr(player, "precision", "auto"), device)
        source = load_source(player).fitted(self.env, device, dtype, int(self._generator.integers(2**32)))
        noisy = _Noisy(source, self._epsilon, int(self.env.action_space.n), self._generator)  # type: ignore[attr-defined]
        scores, _ = evaluate_policy(noisy, self.env, games or self._games, return_episode_rewards=True)  # type: ignore[arg-type]
        return [float(score) for score in scores]  # type: ignore[union-attr]
