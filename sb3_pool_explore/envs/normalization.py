"""The statistics of a ``VecNormalize``, apart from its env."""

import math
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pool_explore.envs.observations import MAX_VALUES


class Scale(NamedTuple):
    """The normalisation of one array of an observation."""

    mean: np.ndarray
    deviation: np.ndarray
    clip: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.mean) / self.deviation, -self.clip, self.clip).astype(np.float32)


# By the key of a dict observation, or by None for a plain one.
Scales = dict[str | None, Scale]


def scales_of(normalizer: VecNormalize | None) -> Scales:
    """A copy of the present statistics of the observations."""
    moments = _observation_moments(normalizer) if normalizer else {}
    if sum(math.prod(np.shape(array)) for rms in moments.values() for array in (rms.mean, rms.var)) > 2 * MAX_VALUES:
        raise ValueError(f"they are for over {MAX_VALUES:,} values")
    return {
        key: Scale(np.array(rms.mean, float), np.sqrt(rms.var + normalizer.epsilon), float(normalizer.clip_obs))
        for key, rms in moments.items()
        if normalizer
    }


def scales_to_json(scales: Scales) -> list[list]:
    return [[key, scale.mean.tolist(), scale.deviation.tolist(), scale.clip] for key, scale in scales.items()]


def scales_from_json(saved: list[list]) -> Scales:
    return {
        key: Scale(np.array(mean, float), np.array(spread, float), float(clip)) for key, mean, spread, clip in saved
    }


def running_moments(normalizer: VecNormalize) -> list[RunningMeanStd]:
    """Those of the returns and of the observations."""
    return [normalizer.ret_rms, *_observation_moments(normalizer).values()]


def _observation_moments(normalizer: VecNormalize) -> dict[str | None, RunningMeanStd]:
    if not normalizer.norm_obs:
        return {}
    if isinstance(normalizer.obs_rms, dict):
        return {key: moments for key, moments in normalizer.obs_rms.items()}  # noqa: C416 (it widens the key's type)
    return {None: normalizer.obs_rms}
