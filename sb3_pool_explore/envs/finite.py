"""Stops a run at the first NaN or infinity from its env, before anything learns from it."""

import math

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pool_explore.envs.normalization import running_moments
from sb3_pool_explore.envs.observations import Observations, take
from sb3_pool_explore.errors import InputError


class FiniteCheck(BaseCallback):
    """``VecNormalize`` has taken the bad number in by then, so its last good statistics are put back."""

    def _on_training_start(self) -> None:
        self._normalizer = self.model.get_vec_normalize_env()
        self._good_moments: list[dict] = []
        self._check(self.model._last_obs, np.zeros(self.training_env.num_envs))

    def _on_step(self) -> bool:
        for env, info in enumerate(self.locals["infos"]):
            if "terminal_observation" in info and not _is_finite(info["terminal_observation"]):
                self._stop(env, "last observation of an episode")
        self._check(self.locals["new_obs"], self.locals["rewards"])
        return True

    def _check(self, observations: Observations, rewards: np.ndarray) -> None:
        if self._normalizer and self.n_calls:  # its statistics spread one env's NaN to all
            observations, rewards = self._normalizer.old_obs, self._normalizer.old_reward
        if not (math.isfinite(sum(rewards.tolist())) and _is_finite(observations)):
            for what, batch in (("reward", rewards), ("observation", observations)):
                for env in range(len(rewards)):
                    if not _is_finite(take(batch, env)):
                        self._stop(env, what)
        if self._normalizer:
            self._good_moments = [dict(vars(moments)) for moments in running_moments(self._normalizer)]

    def _stop(self, env: int, what: str) -> None:
        if self._normalizer:
            for moments, good in zip(running_moments(self._normalizer), self._good_moments, strict=False):
                vars(moments).update(good)
        self.model._last_obs = None  # so that the next `learn` resets the envs
        raise InputError(
            f"Env {env} gave NaN or infinity in its {what} at step {self.num_timesteps:,}. Nothing has learned from "
            "it: the model's weights and replay are good. Mend the env, then go on."
        )


def _is_finite(observations: Observations) -> bool:
    if isinstance(observations, dict):
        return all(map(_is_finite, observations.values()))
    array = np.asarray(observations)
    # The product is the quickest look, but it can also overflow.
    return array.dtype.kind != "f" or math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())
