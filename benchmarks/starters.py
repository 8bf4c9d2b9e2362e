"""Puts the starter study's finished models in the package, and scores them beside random play.

    sb3-pool study benchmarks/studies/starter.yml --out runs/starter [--tasks GAME ...]
    python benchmarks/starters.py runs/starter

A starter is the online network alone, in half precision. It is scored as it ships.
"""

import io
import json
import sys
import zipfile
from pathlib import Path

import torch as th
from figures import markdown, read_figures, with_interval, write_figures

from sb3_pool_explore.sources.archive import read_archive
from sb3_pool_explore.sources.finding import STARTER_FOLDER, starter_games
from sb3_pool_explore.study.audition import CONTROLS, audition, beats_random
from sb3_pool_explore.study.statistics import Estimate

KEPT = ("policy_class", "policy_kwargs", "observation_space", "action_space", "action_meanings", "frame_stack")
GAMES = 30


def without_pickles(value):
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if key != ":serialized:" and " at 0x" not in str(item)}


def pack(data, weights, game):
    tensors = io.BytesIO()
    th.save({name: tensor.half() for name, tensor in weights.items() if name.startswith("q_net.")}, tensors)
    with zipfile.ZipFile(STARTER_FOLDER / f"{game}.zip", "w") as archive:
        # A ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo("data"), json.dumps({key: without_pickles(data[key]) for key in KEPT}))
        archive.writestr(zipfile.ZipInfo("policy.pth"), tensors.getvalue())


def score(game, steps):
    rows = audition([game], [f"starter:{game}"], GAMES, seed=0)
    scores = {row["source"] if row["source"] in CONTROLS else "starter": row["score"] for row in rows}
    row = {name: [round(figure, 1) for figure in estimate] for name, estimate in scores.items()}
    write_figures(f"starters/{game}", [{"game": game, "steps": steps} | row], on_gpu=False)


def table():
    rows = []
    for row in (row for game in starter_games() for row in read_figures(f"starters/{game}")):
        scores = {name: Estimate(*row[name]) for name in ("starter", *CONTROLS)}
        verdict = "Yes" if beats_random(scores["starter"], scores) else "**No**"
        rows.append([row["game"], f"{row['steps']:,}", *map(with_interval, scores.values()), verdict])
    return markdown(["Game", "Steps", "Score", "Uniform random", "Held random", "Beats both"], rows)


if __name__ == "__main__":
    th.set_num_threads(1)
    for model in sorted(Path(sys.argv[1]).glob("runs/*/starter/seed-0/model.zip")):
        game, (data, weights) = model.parts[-4], read_archive(model)
        if [row["steps"] for row in read_figures(f"starters/{game}")] != [data["num_timesteps"]]:
            pack(data, weights, game)
            score(game, data["num_timesteps"])
    print(table())
