"""The report's pictures. They use no global figure and need no screen."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_pool_explore.study.analysis import on_grid
from sb3_pool_explore.study.results import Curve, Results

_COLUMNS = 3
_NAMED_SOURCES = 6  # in a panel of who played; the rest are summed
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")


def save(figure: Figure, stem: Path) -> None:
    """As PNG, and for print as SVG and PDF. Publishers refuse a PDF with matplotlib's default Type 3 fonts."""
    with rc_context({"pdf.fonttype": 42}):
        for kind in ("png", "svg", "pdf"):
            figure.savefig(f"{stem}.{kind}", dpi=100)


def plain(text: str) -> str:
    """Matplotlib reads dollar signs as mathematics, and hides labels that start with an underscore."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))


def panels(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Any]]:
    columns = min(len(titles), _COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(4.2 * columns, 7), 3.2 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set(title=plain(title), xlabel=x_label, ylabel=y_label)
        axis.xaxis.set_major_formatter(EngFormatter(sep=""))
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
    return figure, axes


def score_curves(results: Results, against: str) -> Figure:
    """Mean score over seeds against ``steps`` or ``seconds``, with the range of the seeds."""
    figure, axes = panels(results.tasks, against, "learner's score")
    for task, axis in zip(results.tasks, axes, strict=True):
        for index, method in enumerate(results.methods):
            if curves := [curve for curve in results.of(task, method) if getattr(curve, against) is not None]:
                grid, scores = on_grid(curves, against)
                (line,) = axis.plot(grid, scores.mean(axis=0), label=plain(method), **_style(index))
                axis.fill_between(
                    grid, scores.min(axis=0), scores.max(axis=0), color=line.get_color(), alpha=0.12, lw=0
                )
    return _with_legend(figure)


def loss_curves(results: Results) -> Figure:
    figure, axes = panels(results.tasks, "steps", "TD loss")
    for task, axis in zip(results.tasks, axes, strict=True):
        axis.set_yscale("log")
        for index, method in enumerate(results.methods):
            if curves := [curve for curve in results.of(task, method) if curve.trace]:
                steps, losses = _mean_trace(curves, lambda point: [point["loss"]])
                axis.plot(steps, losses, label=plain(method), **_style(index))
    return _with_legend(figure)


def who_played(results: Results) -> Figure:
    cells = list(dict.fromkeys((curve.task, curve.method) for curve in results.curves if curve.sources and curve.trace))
    figure, axes = panels([f"{task}: {method}" for task, method in cells], "steps", "share of steps")
    for cell, axis in zip(cells, axes, strict=True):
        curves = [curve for curve in results.of(*cell) if curve.trace]
        names = [source["name"] for source in curves[0].sources]
        steps, played = _mean_trace(curves, partial(_steps_played, names))
        shares = np.diff(played, axis=0, prepend=0).T / np.diff(steps, prepend=0)
        order = np.argsort(-played[-1])
        named, rest = order[:_NAMED_SOURCES], order[_NAMED_SOURCES:]
        layers = {plain(names[index]): shares[index] for index in named}
        layers |= {"other sources": shares[rest].sum(axis=0)} if len(rest) else {}
        colors = [*_COLOURS[: len(layers)], "0.92"]
        axis.stackplot(steps, *layers.values(), 1 - shares.sum(axis=0), labels=[*layers, "learner"], colors=colors)
        axis.legend(fontsize="x-small", loc="upper right")
    return figure


def heat_map(values: np.ndarray, labels: list[list[str]], rows: list[str], columns: list[str]) -> Figure:
    figure = Figure(figsize=(2.5 + 1.4 * len(columns), 1.2 + 0.45 * len(rows)), layout="constrained")
    axis = figure.add_subplot()
    axis.imshow(values, cmap="Blues", vmin=0, vmax=1.6, aspect="auto")
    axis.set_xticks(range(len(columns)), map(plain, columns))
    axis.set_yticks(range(len(rows)), map(plain, rows))
    axis.set_title("Mean score; the darkest is each game's best", fontsize="medium")
    for row, column in np.ndindex(values.shape):
        axis.text(column, row, labels[row][column], ha="center", va="center")
    return figure


def _style(index: int) -> dict[str, str]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def _mean_trace(curves: list[Curve], values: Callable[[dict], list]) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the shortest trace, and at each the values' means over the curves."""
    steps = min(([point["step"] for point in curve.trace] for curve in curves), key=max)
    each = [
        [
            np.interp(steps, [point["step"] for point in curve.trace], column)
            for column in np.array([*map(values, curve.trace)], float).T
        ]
        for curve in curves
    ]
    return np.array(steps), np.mean(each, axis=0).T


def _steps_played(names: list[str], point: dict) -> list[int]:
    return [point["source_steps"].get(name, 0) for name in names]


def _with_legend(figure: Figure) -> Figure:
    lines = {str(line.get_label()): line for axis in figure.axes for line in axis.get_lines()}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=min(len(lines), 4), frameon=False)
    return figure
