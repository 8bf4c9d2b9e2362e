"""Estimates whose 95% intervals hold with a handful of seeds, a test of a difference, and steps to a score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats takes a second to import

RESAMPLES = 4000

# One array per task, of one value per seed.
Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """A value and its 95% interval, which is NaN if there is too little data."""

    value: float
    low: float
    high: float


class _Spread(NamedTuple):
    """An estimate, with each independent part's share of its variance and that part's degrees of freedom."""

    value: float
    variances: list[float]
    freedoms: list[int]

    def with_interval(self) -> Estimate:
        """Student's, at Satterthwaite's degrees of freedom."""
        variances, margin = np.array(self.variances), 0.0
        if total := variances.sum():
            freedom = 1 / ((variances / total) ** 2 / self.freedoms).sum()
            margin = float(special.stdtrit(freedom, 0.975) * np.sqrt(total))
        return Estimate(self.value, self.value - margin, self.value + margin)


def _trimmed_mean(strata: Strata, share: float = 0.25) -> _Spread:
    """Its variance is that of the winsorised values (Tukey and McLaughlin 1963), taken within each task."""
    pooled = np.sort(np.concatenate(strata))
    cut = int(share * len(pooled))
    kept = pooled[cut : len(pooled) - cut]
    if min(map(len, strata)) < 2:
        return _Spread(float(kept.mean()), [np.nan], [1])
    scale = (len(pooled) - 1) / (len(pooled) * len(kept) * (len(kept) - 1))
    clipped = [np.clip(stratum, kept[0], kept[-1]) for stratum in strata]
    freedoms = [max(int((one == stratum).sum()) - 1, 1) for one, stratum in zip(clipped, strata, strict=True)]
    return _Spread(float(kept.mean()), [scale * len(one) * one.var(ddof=1) for one in clipped], freedoms)


def interquartile_mean(strata: Strata) -> Estimate:
    """Over all tasks and seeds (Agarwal et al. 2021)."""
    return _trimmed_mean(strata).with_interval()


def mean_interval(values: Sequence[float] | np.ndarray) -> Estimate:
    return _trimmed_mean([np.asarray(values, float)], share=0).with_interval()


def difference(ours: Strata, theirs: Strata) -> Estimate:
    """Of two interquartile means."""
    one, other = _trimmed_mean(ours), _trimmed_mean(theirs)
    return _Spread(
        one.value - other.value, one.variances + other.variances, one.freedoms + other.freedoms
    ).with_interval()


def median_interval(values: np.ndarray) -> Estimate:
    """From the order of the values alone, so they may be infinite. That takes six of them."""
    ordered, chances = np.sort(values), special.bdtr(np.arange(len(values)), len(values), 0.5)
    outside = np.count_nonzero(chances < 0.025) - 1
    bounds = (ordered[outside], ordered[-1 - outside]) if outside >= 0 else (np.nan, np.nan)
    return Estimate(float(np.median(values)), *map(float, bounds))


def p_value(ours: Strata, theirs: Strata) -> float:
    """A two-sided permutation test of the mean, within tasks."""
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
