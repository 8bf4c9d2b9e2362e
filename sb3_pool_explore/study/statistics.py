"""Interquartile means and stratified bootstrap intervals (Agarwal et al. 2021), and steps to a score."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 4000

# One array per task, of one value per seed.
Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN if there is too little data."""

    value: float
    low: float
    high: float


def pooled_iqm(*strata: np.ndarray) -> np.ndarray:
    return stats.trim_mean(np.concatenate(strata, axis=-1), 0.25, axis=-1)


def estimate(strata: Strata, statistic: Callable[..., np.ndarray] = pooled_iqm) -> Estimate:
    """A statistic of the last axis, with seeds resampled within each stratum."""
    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Estimate(value, np.nan, np.nan)
    result = stats.bootstrap(
        strata, lambda *samples, axis: statistic(*samples), n_resamples=RESAMPLES, method="percentile", rng=0
    )
    return Estimate(value, *map(float, result.confidence_interval))


def mean_interval(values: Sequence[float] | np.ndarray) -> Estimate:
    """The mean with Student's interval, which stays honest at a handful of values."""
    mean, count = float(np.mean(values)), len(values)
    margin = float(stats.t.ppf(0.975, count - 1) * np.std(values, ddof=1) / np.sqrt(count)) if count > 1 else np.nan
    return Estimate(mean, mean - margin, mean + margin)


def difference(ours: Strata, theirs: Strata) -> Estimate:
    count = len(ours)
    return estimate([*ours, *theirs], lambda *both: pooled_iqm(*both[:count]) - pooled_iqm(*both[count:]))


def p_value(ours: Strata, theirs: Strata) -> float:
    """A two-sided permutation test of the mean, within tasks. A bootstrap of few seeds is too sure of itself."""
    generator, shuffled, observed = np.random.default_rng(0), np.zeros(RESAMPLES), 0.0
    for one, other in zip(ours, theirs, strict=True):
        mixed = generator.permuted(np.tile(np.concatenate([one, other]), (RESAMPLES, 1)), axis=1)
        shuffled += mixed[:, : len(one)].mean(axis=1) - mixed[:, len(one) :].mean(axis=1)
        observed += one.mean() - other.mean()
    return float(((abs(shuffled) >= abs(observed) - 1e-12).sum() + 1) / (RESAMPLES + 1))


def first_reaching(xs: np.ndarray, scores: np.ndarray, target: float) -> float:
    """Where a curve first reaches the target, between its evaluations. Infinite if it never does."""
    reached = np.flatnonzero(scores >= target)
    if not len(reached):
        return np.inf
    around = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, scores[around], xs[around]))
