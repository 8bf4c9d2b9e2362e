"""From curves to a study's tables and its answer."""

from typing import Any, NamedTuple

import numpy as np

from sb3_pool_explore.study.results import Curve, Results
from sb3_pool_explore.study.statistics import Estimate, difference, estimate, first_reaching, mean_interval, p_value

SIGNIFICANCE = 0.05
_GRID_POINTS = 101

Row = dict[str, Any]


class Comparison(NamedTuple):
    """A method beside the baseline, in normalised score averaged over training."""

    method: str
    gain: Estimate
    p: float  # multiplied by the number of methods compared

    @property
    def is_clear(self) -> bool:
        return self.p < SIGNIFICANCE and self.gain.low * self.gain.high > 0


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
    for method in others:
        shared = [task for task in tasks if method in task and results.baseline in task]
        if shared:
            ours, theirs = ([task[name].mean(axis=1) for task in shared] for name in (method, results.baseline))
            found.append(Comparison(method, difference(ours, theirs), min(p_value(ours, theirs) * len(others), 1)))
    return found


def answer(results: Results, compared: list[Comparison]) -> str:
    if not compared:
        return "There is no second method on the same task, so the data cannot tell whether any method helps."
    groups = {
        "learned faster than": [one.method for one in compared if one.is_clear and one.gain.value > 0],
        "learned more slowly than": [one.method for one in compared if one.is_clear and one.gain.value < 0],
    }
    parts = [f"{_listed(methods)} {verb} “{results.baseline}”" for verb, methods in groups.items() if methods]
    if unclear := [one.method for one in compared if not one.is_clear]:
        parts.append(f"the data cannot tell {_listed(unclear)} from “{results.baseline}”")
    sentence = "; ".join(parts)
    return f"{sentence[0].upper()}{sentence[1:]}."


def overall_table(results: Results, compared: list[Comparison]) -> list[Row]:
    tasks, by_method = [normalised(results, task) for task in results.tasks], {one.method: one for one in compared}
    return [
        {
            "method": method,
            "runs": sum(map(len, groups)),
            "over training": estimate([group.mean(axis=1) for group in groups]),
            "at the end": estimate([group[:, -1] for group in groups]),
            "gain on baseline": by_method[method].gain if method in by_method else None,
            "p": by_method[method].p if method in by_method else None,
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
                        "steps to target": _median(steps),
                        "seconds to target": _median(np.array(seconds)) if seconds else None,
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


def _median(values: np.ndarray) -> Estimate:
    """The median over seeds. A run that never arrived counts as later than all that did."""
    never = 1e18
    found = estimate([np.minimum(values, never)], lambda sample: np.median(sample, axis=-1))
    return Estimate(*(np.inf if value > 1e12 else value for value in found))


def _listed(methods: list[str]) -> str:
    *rest, last = (f"“{method}”" for method in methods)
    return f"{', '.join(rest)} and {last}" if rest else last
