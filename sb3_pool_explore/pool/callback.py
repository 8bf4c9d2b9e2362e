"""The callback that credits episodes and has the next player chosen."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.envs.pong.rewards import BONUS_KEY
from sb3_pool_explore.pool.pool import Pool


class UCB1Callback(BaseCallback):
    """Runs the pool's bandit. The algorithms attach one ahead of the user's callbacks; a second does nothing."""

    def _on_training_start(self) -> None:
        self._pool: Pool | None = getattr(self.model, "pool", None)
        if self._pool and self._pool.turns and not self._pool.turns.by_env:
            self._pool.turns.begin(self.training_env.num_envs)

    def _on_step(self) -> bool:
        pool = self._pool
        if pool and pool.turns and pool.awaiting_credit:
            pool.board.step, pool.awaiting_credit = self.num_timesteps, False
            games_over = ["episode" in info or "lives" not in info for info in self.locals["infos"]]
            pool.turns.credit(self._game_rewards().tolist(), self.locals["dones"].tolist(), games_over)
        return True

    def _game_rewards(self) -> np.ndarray:
        """Without normalisation or shaping, both of which drift while a source's play does not."""
        normalizer = self.model.get_vec_normalize_env()
        rewards = normalizer.get_original_reward() if normalizer else self.locals["rewards"]
        return rewards - [info.get(BONUS_KEY, 0.0) for info in self.locals["infos"]]
