"""From curves to a study's tables and its answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sb3_pool_explore.study.results import Curve, Results
from sb3_pool_explore.study.statistics import (
    Estimate,
    difference,
    first_reaching,
    interquartile_mean,
    mean_interval,
    median_interval,
    p_value,
)

SIGNIFICANCE = 0.05
_GRID_POINTS = 101

Row = dict[str, Any]


class Gain(NamedTuple):
    """A method less the baseline, in normalised score."""

    size: Estimate
    p: float  # multiplied by the number of methods compared

    @property
    def sign(self) -> int:
        """Zero unless the data can tell."""
        return int(np.sign(self.size.value)) * (self.p < SIGNIFICANCE and self.size.low * self.size.high > 0)


class Comparison(NamedTuple):
    """A method's gains: on average over training, before any training, and on average beyond that start."""

    method: str
    overall: Gain
    start: Gain | None
    beyond_start: Gain

    def verdict(self) -> str | None:
        """A phrase with a place for the baseline."""
        if self.start is None or not self.start.sign:
            return {1: "learned faster than {}", -1: "learned more slowly than {}"}.get(self.overall.sign)
        began = "started higher than {}" if self.start.sign > 0 else "started lower than {}"
        overall = {1: "scored higher", 0: "cannot be told from it", -1: "scored lower"}[self.overall.sign]
        since = {1: "improved faster", 0: "showed no difference in pace", -1: "improved less"}[self.beyond_start.sign]
        return f"{began}, {since} and {overall} over training"


def on_grid(curves: list[Curve], axis: str = "steps", until: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The curves at common points, up to where the shortest ends: the points, and a row of scores per curve."""
    xs = [getattr(curve, axis) for curve in curves]
    grid = np.linspace(min(x[0] for x in xs), until or min(x[-1] for x in xs), _GRID_POINTS)
    return grid, np.array([np.interp(grid, x, curve.scores) for x, curve in zip(xs, curves, strict=True)])


def normalised(results: Results, task: str) -> dict[str, np.ndarray]:
    """Each method's curves on a scale where 0 and 1 are the lowest and highest points of any mean curve."""
    curves = results.of(task)
    _, scores = on_grid(curves)
    methods = np.array([curve.method for curve in curves])
    grouped = {method: scores[methods == method] for method in results.methods if method in methods}
    means = np.array([group.mean(axis=0) for group in grouped.values()])
    return {method: (group - means.min()) / (np.ptp(means) or 1) for method, group in grouped.items()}


def comparisons(results: Results) -> list[Comparison]:
    tasks, found = [normalised(results, task) for task in results.tasks], []
    others = [method for method in results.methods if method != results.baseline]
    shows_start = all(curve.steps[0] == 0 for curve in results.curves)

    def gain(method: str, shared: list[dict[str, np.ndarray]], measure: Callable[[np.ndarray], np.ndarray]) -> Gain:
        ours, theirs = ([measure(task[name]) for task in shared] for name in (method, results.baseline))
        return Gain(difference(ours, theirs), min(p_value(ours, theirs) * len(others), 1))

    for method in others:
        if shared := [task for task in tasks if method in task and results.baseline in task]:
            overall = gain(method, shared, lambda curves: curves.mean(axis=1))
            start = gain(method, shared, lambda curves: curves[:, 0]) if shows_start else None
            beyond_start = gain(method, shared, lambda curves: curves.mean(axis=1) - curves[:, 0])
            found.append(Comparison(method, overall, start, beyond_start))
    return found


def answer(results: Results, compared: list[Comparison]) -> str:
    if not compared:
        return "There is no second method on the same task, so the data cannot tell whether any method helps."
    groups: dict[str | None, list[str]] = {}
    for one in compared:
        groups.setdefault(one.verdict(), []).append(one.method)
    unclear, baseline = groups.pop(None, None), _listed([results.baseline])
    parts = [f"{_listed(methods)} {str(verdict).format(baseline)}" for verdict, methods in groups.items()]
    if unclear:
        parts.append(f"the data cannot tell {_listed(unclear)} from {baseline}")
    sentence = "; ".join(parts)
    return f"{sentence[0].upper()}{sentence[1:]}."


def overall_table(results: Results, compared: list[Comparison]) -> list[Row]:
    tasks, gains = [normalised(results, task) for task in results.tasks], {one.method: one.overall for one in compared}
    return [
        {
            "method": method,
            "runs": sum(map(len, groups)),
            "at the start": interquartile_mean([group[:, 0] for group in groups]),
            "over training": interquartile_mean([group.mean(axis=1) for group in groups]),
            "at the end": interquartile_mean([group[:, -1] for group in groups]),
            "gain on baseline": gains[method].size if method in gains else None,
            "p": gains[method].p if method in gains else None,
        }
        for method in results.methods
        for groups in [[task[method] for task in tasks if method in task]]
    ]


def target_of(results: Results, task: str) -> float:
    """The task's stated target, else the baseline's mean final score."""
    curves = results.of(task, results.baseline) or results.of(task)
    return results.targets.get(task, float(np.mean([curve.scores[-1] for curve in curves])))


def task_table(results: Results) -> list[Row]:
    rows = []
    for task in results.tasks:
        target = target_of(results, task)
        for method in results.methods:
            if curves := results.of(task, method):
                steps = np.array([first_reaching(curve.steps, curve.scores, target) for curve in curves])
                seconds = [first_reaching(c.seconds, c.scores, target) for c in curves if c.seconds is not None]
                rows.append(
                    {
                        "task": task,
                        "method": method,
                        "final score": mean_interval([curve.scores[-1] for curve in curves]),
                        "target": target,
                        "reached": f"{np.isfinite(steps).sum()} of {len(steps)}",
                        "steps to target": median_interval(steps),
                        "fewest": float(steps.min()),
                        "most": float(steps.max()),
                        "seconds to target": median_interval(np.array(seconds)) if seconds else None,
                    }
                )
    return rows


def source_table(results: Results) -> list[Row]:
    rows = []
    for task, method in dict.fromkeys((curve.task, curve.method) for curve in results.curves):
        records = [record for curve in results.of(task, method) for record in curve.sources]
        for name in dict.fromkeys(record["name"] for record in records):
            own = [record for record in records if record["name"] == name]
            returns = [record["mean_return"] for record in own if record["episodes"]]
            means = {key: float(np.mean([record[key] for record in own])) for key in ("share", "episodes", "steps")}
            rows.append(
                {
                    "task": task,
                    "method": method,
                    "source": name,
                    **means,
                    "mean return": np.mean(returns) if returns else None,
                }
            )
    return rows


def _listed(methods: list[str]) -> str:
    *rest, last = (f"“{method}”" for method in methods)
    return f"{', '.join(rest)} and {last}" if rest else last
