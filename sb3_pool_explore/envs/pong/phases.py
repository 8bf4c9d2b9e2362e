"""Keeps a distance reward in step with the run that uses it."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from sb3_pool_explore.envs.inspection import env_attribute
from sb3_pool_explore.envs.pong.rewards import BONUS_KEY, DistanceReward
from sb3_pool_explore.envs.pong.wrappers import VecPongDistanceReward
from sb3_pool_explore.errors import InputError

_BONUSES = "first_phase_bonuses"  # an attribute of the replay buffer, so that it is saved with it


def distance_reward_of(env: VecEnv) -> DistanceReward | None:
    wrapper = unwrap_vec_wrapper(env, VecPongDistanceReward)
    return wrapper.distance_reward if wrapper else env_attribute(env, "distance_reward")


class DistancePhaseCallback(BaseCallback):
    """Gives a distance reward the run's step count and discount, whatever the number of envs and across a resume.

    When the first phase ends, its rewards in replay become the game's own. This package's algorithms attach this
    callback themselves; pass it to any other.
    """

    @staticmethod
    def is_needed(model: BaseAlgorithm) -> bool:
        shaped = model.env is not None and distance_reward_of(model.env) is not None
        return shaped or hasattr(getattr(model, "replay_buffer", None), _BONUSES)

    def _on_training_start(self) -> None:
        shaping = distance_reward_of(self.training_env)
        self._switch_step = shaping.switch_step if shaping and shaping.form == "two_phase" else 0
        self._buffer: Any = getattr(self.model, "replay_buffer", None)
        self._unchecked = shaping is not None
        if shaping:
            self._tell_envs()
        self._settle_replay()

    def _on_step(self) -> bool:
        if self._unchecked:
            self._check_not_clipped()
        if self.num_timesteps - self.training_env.num_envs >= self._switch_step:
            self._settle_replay()
            return True
        self._tell_envs()
        if self._buffer is not None:
            if not hasattr(self._buffer, _BONUSES):
                setattr(self._buffer, _BONUSES, np.zeros_like(self._buffer.rewards))
            getattr(self._buffer, _BONUSES)[self._buffer.pos] = [info[BONUS_KEY] for info in self.locals["infos"]]
        return True

    def _tell_envs(self) -> None:
        run = self.num_timesteps, self.model.gamma  # type: ignore[attr-defined]
        if wrapper := unwrap_vec_wrapper(self.training_env, VecPongDistanceReward):
            wrapper.distance_reward.follow(*run)
        else:
            self.training_env.env_method("follow_run", *run)

    def _settle_replay(self) -> None:
        if self.num_timesteps >= self._switch_step and hasattr(self._buffer, _BONUSES):
            self._buffer.rewards -= vars(self._buffer).pop(_BONUSES)
            self.logger.record("pong/switched_at", self.num_timesteps)

    def _check_not_clipped(self) -> None:
        """A wrapper cannot see those outside it, but the first bonus shows what they do to it."""
        bonus, reward = self.locals["infos"][0][BONUS_KEY], self.locals["rewards"][0]
        self._unchecked = not 1e-4 < abs(bonus) < 0.5
        if not self._unchecked and reward in (-1, 0, 1):
            raise InputError(
                "An outer wrapper clips the distance reward to its sign. "
                "Wrap in the other order: PongDistanceReward(AtariWrapper(env))."
            )
