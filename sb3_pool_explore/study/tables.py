"""Rows of results as text and as CSV."""

import csv
import math
from pathlib import Path
from typing import Any

from sb3_pool_explore.study.statistics import Estimate


def cell_text(value: Any) -> str:
    if isinstance(value, Estimate):
        interval = "" if math.isnan(value.low) else f" [{cell_text(value.low)}, {cell_text(value.high)}]"
        return cell_text(value.value) + interval
    if isinstance(value, float):
        return "never" if math.isinf(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def as_text(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *([cell_text(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """An estimate takes three columns."""
    flat = [{name: part for key, value in row.items() for name, part in _columns(key, value).items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in flat for name in row)))
        writer.writeheader()
        writer.writerows(flat)


def _columns(key: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Estimate):
        return {key: value.value, f"{key} low": value.low, f"{key} high": value.high}
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return {key: f"'{value}" if is_formula else value}  # a spreadsheet must show a name, not run it
