"""A study's folder: which runs it has finished, and running the rest."""

import json
import time
import traceback
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.files import atomic_write
from sb3_pool_explore.study.cluster import run_on_ray
from sb3_pool_explore.study.executors import Events, run_locally
from sb3_pool_explore.study.run import FORMAT_VERSION, Files, as_json
from sb3_pool_explore.study.specification import Run, Study, rehearse


def run_study(study: Study, folder: Path, workers: int | None = None, ray: str | None = None) -> list[Run]:
    """Do the runs that the folder lacks. Gives those that failed."""
    pending = [run for run in study.runs if not _is_finished(run, folder)]
    for run in {(run.task, run.method): run for run in pending}.values():
        rehearse(run)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            for run in pending:
                _set_aside(run, folder)
            manifest = asdict(study) | {"format": FORMAT_VERSION, "runs": [run.folder for run in study.runs]}
            _write(folder, {"study.json": as_json(manifest)})
            print(f"{len(study.runs) - len(pending)} of {len(study.runs)} runs are done already.")
            if not pending:
                return []
            return _collect(run_on_ray(pending, ray) if ray else run_locally(pending, workers), pending, folder)
    except Timeout as error:
        raise InputError(f"Another study is running in {folder}. Wait for it, or use another --out.") from error


def _is_finished(run: Run, folder: Path) -> bool:
    settings, result = folder / run.folder / "settings.json", folder / run.folder / "result.json"
    return result.is_file() and json.loads(settings.read_bytes()) == json.loads(as_json(asdict(run)))


def _set_aside(run: Run, folder: Path) -> None:
    """Results from other settings are kept, out of the report's sight."""
    if (folder / run.folder / "result.json").is_file():
        aside = folder / ".replaced" / f"{run.folder}-{time.time_ns()}"
        aside.parent.mkdir(parents=True, exist_ok=True)
        (folder / run.folder).rename(aside)
        print(f"The settings of {run.folder} have changed. Its old results are now in {aside}.")


def _collect(events: Events, runs: list[Run], folder: Path) -> list[Run]:
    failed, ended, ended_steps = [], 0, 0
    total = sum(run.settings["n_timesteps"] for run in runs)
    with tqdm(total=total, unit="step", unit_scale=True, smoothing=0, mininterval=1) as bar, closing(events):
        for event in events:
            if isinstance(event, int):
                bar.update(min(ended_steps + event, total) - bar.n)
                continue
            run, outcome = event
            ended, ended_steps = ended + 1, ended_steps + run.settings["n_timesteps"]
            bar.set_description(f"{ended}/{len(runs)} runs", refresh=False)
            if isinstance(outcome, BaseException):
                failed.append(run)
                _write(folder / run.folder, {"error.txt": "".join(traceback.format_exception(outcome)).encode()})
                bar.write(f"{run.folder} failed: {outcome}")
            else:
                _write(folder / run.folder, outcome)
                (folder / run.folder / "error.txt").unlink(missing_ok=True)
    return failed


def _write(folder: Path, files: Files) -> None:
    for name in sorted(files, key=lambda name: name == "result.json"):  # that one marks the run as finished
        with atomic_write(folder / name) as file:
            file.write(files[name])
