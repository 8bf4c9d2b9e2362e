"""Runs a study on one core, and keeps each finished run's figures in results/, so that any machine can go on with it.

    python benchmarks/curves.py examples/studies/taxi.yml [--tasks ...] [--methods ...] [--seeds 3]

Start it once for each core. It passes over runs that are kept or under way, so after a change delete their rows.
"""

import argparse
from contextlib import suppress
from pathlib import Path

import torch as th
from figures import HAS_GPU, read_figures, write_figures
from filelock import FileLock, Timeout

from sb3_pool_explore.runs.run import Run
from sb3_pool_explore.study.results import run_curve
from sb3_pool_explore.study.specification import read_study


def key_of(run):
    return {"task": run.task, "method": run.method, "run": f"seed-{run.seed}"}


def row_of(run, folder):
    curve = run_curve(*key_of(run).values(), folder)
    row = key_of(run) | {"steps": curve.steps.astype(int).tolist(), "seconds": curve.seconds.round(1).tolist()}
    return row | {"scores": curve.scores.round(2).tolist()}


def keep(run, name, study_folder):
    def kept():
        return read_figures(name, HAS_GPU)

    if not any(key_of(run).items() <= row.items() for row in kept()):
        Run(run).execute(study_folder / run.folder)
        with FileLock(study_folder / ".results.lock"):
            write_figures(name, [*kept(), row_of(run, study_folder / run.folder)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--tasks", nargs="+", default=[])
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--out", type=Path, default="runs", help="gets a folder with the checkpoints and the models")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    folder = arguments.out / arguments.file.stem
    for run in read_study(arguments.file, seeds=arguments.seeds, only=arguments.tasks).runs:
        if arguments.methods is None or run.method in arguments.methods:
            with suppress(Timeout), FileLock(folder / run.folder / ".taken", blocking=False):
                keep(run, arguments.file.stem, folder)


if __name__ == "__main__":
    main()
