"""Rewrites the manual's tables and pictures from results/.

    python benchmarks/tables.py

In a page, a table follows a line such as `<!-- table: reach -->`. The tests fail if one is out of date.
"""

import re
from pathlib import Path

import pools
import reach
import speed
import starters
from figures import markdown, mean_over_training, read_figures

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLES = {
    "minatar": "MinAtar's Breakout gains three actions, and they stick",
    "taxi": "Gymnasium's Taxi, with masks, drives in the rain",
    "minigrid": "MiniGrid's LavaGap grows from 5x5 to 6x6",
}


def whole_runs():
    rows = [
        [row["env"], f"{row['steps']:,}", f"{row['seconds']['python']:,.0f}"]
        + [f"{row['speed_ratios'][way]:.2f}" for way in ("command", "zoo", "100 sources")]
        for row in read_figures("whole_runs")
    ]
    return markdown(["Env", "Steps", "Python, seconds", "The command", "The zoo", "Python, 100 sources"], rows)


def examples():
    def cell(runs, method):
        return mean_over_training([run for run in runs if run["method"] == method])

    rows = [
        [
            f"`{name}.yml`",
            change,
            f"{runs[0]['steps'][-1]:,}",
            *(cell(runs, one) for one in ("scratch", "fine-tune", "pool")),
        ]
        for name, change in EXAMPLES.items()
        if (runs := read_figures(name))
    ]
    return markdown(["Study", "From the old env to the new", "Steps", "Scratch", "Fine-tuning", "Pool"], rows)


TABLES = {
    "reach": lambda: reach.table(reach.stored_runs({})),
    "hour": lambda: reach.hour_table(reach.stored_runs({})),
    "speed without bf16": lambda: speed.table(read_figures("speed_without_bf16")),
    "whole runs": whole_runs,
    "starters": starters.table,
    "examples": examples,
    "pools, held out": lambda: pools.table(pools.GROUPS["held-out"]),
    "pools, tuned on": lambda: pools.table(pools.GROUPS["tuned-on"]),
}


def refreshed(text):
    return re.sub(r"(<!-- table: (.*) -->\n)(?:\|.*\n)*", lambda found: f"{found[1]}{TABLES[found[2]]()}\n", text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
    reach.draw(reach.stored_runs({}), DOCS / "reach.png")
