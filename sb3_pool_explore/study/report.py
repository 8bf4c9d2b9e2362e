"""One self-contained HTML page for a folder of results, with its pictures and CSV beside it."""

import base64
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from sb3_pool_explore.study import analysis, pictures
from sb3_pool_explore.study.results import Curve, Results, read_results
from sb3_pool_explore.study.tables import cell_text, write_csv

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2430; background: #fff; max-width: 64rem; margin: 2rem auto;
  padding: 0 1rem }
.answer { font-size: 1.25rem; background: #eef4fb; border-left: 4px solid #1f77b4; padding: 0.8rem 1rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 0.3rem 0.7rem; border-bottom: 1px solid #dde2e8; white-space: nowrap }
img { max-width: 100% }
"""
_OVERALL = (
    "Interquartile means over tasks and seeds, with 95% intervals from the spread within tasks. On each task, 0 and 1 "
    "are the lowest and highest points of any method's mean curve. The answer above needs an interval that excludes "
    "zero and a permutation test with p < 0.05, after multiplying by the number of comparisons. On one task that takes "
    "at least four seeds."
)
_TASKS = (
    "The final score is a mean with Student's 95% interval. Steps and seconds are medians over seeds, which have "
    "an interval from six seeds on. Steps include the sources', and seconds leave out evaluation. Unless the study "
    "states a target, it is the baseline's mean final score."
)


def write_report(folder: Path) -> str:
    """Write ``report.html``. Gives the answer that it opens with."""
    results = read_results(folder)
    compared = analysis.comparisons(results)
    answer = analysis.answer(results, compared)

    def table(name: str, heading: str, caption: str, rows: list[analysis.Row]) -> str:
        write_csv(folder / f"{name}.csv", rows)
        head = "".join(f"<th>{escape(key)}</th>" for key in rows[0])
        body = "".join(
            f"<tr>{''.join(f'<td>{escape(cell_text(value))}</td>' for value in row.values())}</tr>" for row in rows
        )
        return (
            f'<h2>{heading}</h2><p>{escape(caption)}</p><div class="table"><table><tr>{head}</tr>{body}</table></div>'
        )

    def picture(name: str, heading: str, caption: str, figure: Figure) -> str:
        pictures.save(figure, folder / name)
        content = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
        return f'<h2>{heading}</h2><p>{caption}</p><img alt="{heading}" src="data:image/png;base64,{content}">'

    band = "Lines are means over seeds, and bands reach from the worst seed to the best."
    sections = [
        picture("steps", "Score against steps", band, pictures.score_curves(results, "steps")),
        table("overall", "Overall", _OVERALL, analysis.overall_table(results, compared)),
        table("tasks", "Steps to a score", _TASKS, analysis.task_table(results)),
    ]
    if any(curve.seconds is not None for curve in results.curves):
        sections.append(picture("seconds", "Score against wall time", band, pictures.score_curves(results, "seconds")))
    if sources := analysis.source_table(results):
        write_csv(folder / "players.csv", _played_rows(results))
        sections.append(picture("players", "Who played when", "Means over seeds.", pictures.who_played(results)))
        sections.append(table("sources", "Each source's share", "Of the episodes that sources played.", sources))
    if any(point["loss"] for curve in results.curves for point in curve.trace):
        write_csv(folder / "loss.csv", _loss_rows(results))
        sections.append(picture("loss", "Loss", "Means over seeds.", pictures.loss_curves(results)))
    write_csv(folder / "curves.csv", _score_rows(results))
    title, notes = escape(results.title), "".join(f"<p>{escape(note)}</p>" for note in results.notes)
    (folder / "report.html").write_text(
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1><p class="answer">{escape(answer)}</p>'
        f"{notes}{''.join(sections)}</html>",
        encoding="utf-8",
    )
    return answer


def _run_of(curve: Curve) -> analysis.Row:
    return {"task": curve.task, "method": curve.method, "run": curve.name}


def _score_rows(results: Results) -> list[analysis.Row]:
    return [
        _run_of(curve)
        | {"step": int(step), "score": score}
        | ({} if curve.seconds is None else {"seconds": round(curve.seconds[index], 2)})
        for curve in results.curves
        for index, (step, score) in enumerate(zip(curve.steps, curve.scores, strict=True))
    ]


def _loss_rows(results: Results) -> list[analysis.Row]:
    return [
        _run_of(curve) | {"step": point["step"], "loss": point["loss"]}
        for curve in results.curves
        for point in curve.trace
    ]


def _played_rows(results: Results) -> list[analysis.Row]:
    return [
        _run_of(curve) | {"step": point["step"], "source": source, "steps played so far": steps}
        for curve in results.curves
        for point in curve.trace
        for source, steps in point["source_steps"].items()
    ]
