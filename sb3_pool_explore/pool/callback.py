"""The callback that credits episodes and has the next player chosen."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.envs.pong.rewards import BONUS_KEY
from sb3_pool_explore.pool.collector import Collector


class UCB1Callback(BaseCallback):
    """Runs the pool's bandit. The algorithms attach one ahead of the user's callbacks; a second does nothing."""

    @property
    def collector(self) -> Collector | None:
        return getattr(self.model, "collector", None)

    def _on_training_start(self) -> None:
        collector = self.collector
        if collector and not collector.players:
            collector.board.step = self.num_timesteps
            for env in range(self.training_env.num_envs):
                collector.begin_episode(env)

    def _on_step(self) -> bool:
        collector = self.collector
        if collector and collector.awaiting_credit:
            collector.board.step = self.num_timesteps
            collector.count_step(self._game_rewards(), self.locals["dones"])
            for env in np.flatnonzero(self.locals["dones"]).tolist():
                info = self.locals["infos"][env]
                collector.end_episode(env, game_over="episode" in info or "lives" not in info)
                collector.begin_episode(env)
        return True

    def _game_rewards(self) -> np.ndarray:
        """Without normalisation or shaping, both of which drift while a source's play does not."""
        normalizer = self.model.get_vec_normalize_env()
        rewards = normalizer.get_original_reward() if normalizer else self.locals["rewards"]
        return rewards - [info.get(BONUS_KEY, 0.0) for info in self.locals["infos"]]
