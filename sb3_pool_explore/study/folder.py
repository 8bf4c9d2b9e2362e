"""A study's folder: which runs it has finished, and running the rest."""

import json
import time
import traceback
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from sb3_pool_explore.runs.run import CHECKPOINT, FORMAT_VERSION, RESULT, SETTINGS
from sb3_pool_explore.study.cluster import run_on_ray
from sb3_pool_explore.study.executors import Events, run_locally
from sb3_pool_explore.study.specification import Study, StudyRun, rehearse
from sb3_pool_explore.system.files import atomic_write, locked, write_json
from sb3_pool_explore.system.signals import StopRequest, deferred_signals

MANIFEST = "study.json"


def folder_for(study: Study, out: Path) -> Path:
    """``out``, unless the study is scaled and that holds one of another size. Then it is a folder inside."""
    if study.scale == 1 or not (out / MANIFEST).is_file():
        return out
    stored_scale = json.loads((out / MANIFEST).read_bytes()).get("scale")
    if stored_scale == study.scale or (stored_scale is None and any(_is_same(run, out) for run in study.runs)):
        return out
    return out / f"scale-{study.scale:g}"


def run_study(study: Study, folder: Path, workers: int | None = None, ray: str | None = None) -> list[StudyRun]:
    """Do the runs that the folder lacks, each from its checkpoint if it has one. Gives those that failed."""
    pending = [run for run in study.runs if not (_is_same(run, folder) and (folder / run.folder / RESULT).is_file())]
    for run in {(run.task, run.method): run for run in pending}.values():
        rehearse(run)
    with locked(folder), deferred_signals() as stop:
        for run in pending:
            _set_aside(run, folder)
        manifest = vars(study) | {"format": FORMAT_VERSION, "runs": [run.folder for run in study.runs]}
        write_json(folder / MANIFEST, manifest)
        print(f"{len(study.runs) - len(pending)} of {len(study.runs)} runs are done already.")
        if not pending:
            return []
        events = run_on_ray(pending, folder, ray) if ray else run_locally(pending, folder, workers)
        return _collect(events, pending, folder, stop)


def _is_same(run: StudyRun, folder: Path) -> bool:
    """Whether the run's folder was made for these settings, as far as it says."""
    if not (file := folder / run.folder / SETTINGS).is_file():
        return False
    texts = file.read_bytes(), json.dumps(run.model_dump(), default=str)
    stored, wanted = (json.loads(text, object_hook=_without_optional) for text in texts)
    return stored.items() <= wanted.items()


def _without_optional(settings: dict[str, object]) -> dict[str, object]:
    """Whether a source came from a folder makes no difference to a run that it has played in."""
    return {key: value for key, value in settings.items() if key != "optional"}


def _set_aside(run: StudyRun, folder: Path) -> None:
    """Work from other settings is kept, out of the report's sight."""
    own = folder / run.folder
    if not _is_same(run, folder) and ((own / RESULT).exists() or (own / CHECKPOINT).exists()):
        aside = folder / ".replaced" / f"{run.folder}-{time.time_ns()}"
        aside.parent.mkdir(parents=True, exist_ok=True)
        own.rename(aside)
        print(f"The settings of {run.folder} have changed. Its old results are now in {aside}.")


def _collect(events: Events, runs: list[StudyRun], folder: Path, stop: StopRequest) -> list[StudyRun]:
    failed, ended, ended_steps = [], 0, 0
    total = sum(run.settings["n_timesteps"] for run in runs)
    with tqdm(total=total, unit="step", unit_scale=True, smoothing=0, mininterval=1) as bar, closing(events):
        for event in events:
            stop.obey()
            if isinstance(event, int):
                bar.update(min(ended_steps + event, total) - bar.n)
                continue
            run, error = event
            ended, ended_steps = ended + 1, ended_steps + run.settings["n_timesteps"]
            bar.set_description(f"{ended}/{len(runs)} runs", refresh=False)
            (folder / run.folder / "error.txt").unlink(missing_ok=True)
            if error:
                failed.append(run)
                with atomic_write(folder / run.folder / "error.txt") as file:
                    file.write("".join(traceback.format_exception(error)).encode())
                bar.write(f"{run.folder} failed: {str(error) or type(error).__name__}")
    return failed
