"""Keeps a distance reward in step with the run that uses it."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from sb3_pool_explore.envs.inspection import env_attribute
from sb3_pool_explore.envs.pong.rewards import BONUS_KEY, DistanceReward
from sb3_pool_explore.envs.pong.wrappers import VecPongDistanceReward
from sb3_pool_explore.errors import InputError


def distance_reward_of(env: VecEnv) -> DistanceReward | None:
    wrapper = unwrap_vec_wrapper(env, VecPongDistanceReward)
    return wrapper.distance_reward if wrapper else env_attribute(env, "distance_reward")


class DistancePhaseCallback(BaseCallback):
    """Switches phase at the run's own step, whatever the number of envs and across a resume.

    At the switch, the first phase's rewards in replay become the game's own. This package's algorithms attach this
    callback themselves; pass it to any other.
    """

    def _on_training_start(self) -> None:
        shaping = distance_reward_of(self.training_env)
        if shaping is None:
            raise InputError("DistancePhaseCallback needs an env that is wrapped in PongDistanceReward.")
        self._check_not_clipped()
        self._switch_step = shaping.switch_step if shaping.form == "two_phase" else 0
        self._buffer: Any = getattr(self.model, "replay_buffer", None)
        self._tell_envs()
        self._settle_replay()

    def _on_step(self) -> bool:
        step_before = self.num_timesteps - self.training_env.num_envs
        if step_before < self._switch_step:
            self._tell_envs()
            if self._buffer is not None:
                # Kept on the buffer, so that it is saved with it.
                bonuses = vars(self._buffer).setdefault("first_phase_bonuses", np.zeros_like(self._buffer.rewards))
                bonuses[self._buffer.pos] = [info[BONUS_KEY] for info in self.locals["infos"]]
        else:
            self._settle_replay()
        return True

    def _tell_envs(self) -> None:
        wrapper = unwrap_vec_wrapper(self.training_env, VecPongDistanceReward)
        if wrapper:
            wrapper.distance_reward.step = self.num_timesteps
        else:
            self.training_env.env_method("set_training_step", self.num_timesteps)

    def _settle_replay(self) -> None:
        if self.num_timesteps >= self._switch_step and hasattr(self._buffer, "first_phase_bonuses"):
            self._buffer.rewards -= vars(self._buffer).pop("first_phase_bonuses")
            self.logger.record("pong/switched_at", self.num_timesteps)

    def _check_not_clipped(self) -> None:
        spec = env_attribute(self.training_env, "spec")
        names = [wrapper.name for wrapper in spec.additional_wrappers] if spec else []
        if "PongDistanceReward" in names and "ClipRewardEnv" in names[names.index("PongDistanceReward") :]:
            raise InputError(
                "AtariWrapper would clip the distance reward to its sign. "
                "Wrap in the other order: PongDistanceReward(AtariWrapper(env))."
            )
