"""Learning curves, read from a study's folder or from ordinary SB3 and rl-zoo3 logs."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import load_results

from sb3_pool_explore.envs.games import find_rom
from sb3_pool_explore.envs.monitors import is_marked
from sb3_pool_explore.errors import MissingFileError, check_format
from sb3_pool_explore.runs.run import FORMAT_VERSION
from sb3_pool_explore.settings import as_list
from sb3_pool_explore.sources.archive import read_archive
from sb3_pool_explore.sources.side_files import SideFiles
from sb3_pool_explore.study.train_runs import named_runs

_MONITOR_POINTS = 20


@dataclass
class Curve:
    """One run's scores."""

    task: str
    method: str
    name: str
    steps: np.ndarray
    scores: np.ndarray
    seconds: np.ndarray | None = None
    trace: list[dict[str, Any]] = field(default_factory=list)
    sources: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Results:
    title: str
    baseline: str
    curves: list[Curve]
    targets: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(curve.task for curve in self.curves))

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(curve.method for curve in self.curves))

    def of(self, task: str, method: str | None = None) -> list[Curve]:
        return [curve for curve in self.curves if curve.task == task and method in (None, curve.method)]


def read_results(folder: Path) -> Results:
    results = _read_study(folder) if (folder / "study.json").is_file() else _read_logs(folder)
    if not results.curves:
        looked_for = "It must hold a finished run of `train` or a study, an evaluations.npz or a monitor.csv."
        raise MissingFileError(" ".join([f"{folder} has no results.", looked_for, *results.notes]))
    if results.baseline not in results.methods:
        results.baseline = results.methods[0]
    return results


def _read_study(folder: Path) -> Results:
    manifest = json.loads((folder / "study.json").read_bytes())
    check_format(folder, manifest["format"], FORMAT_VERSION)
    results = Results(manifest["title"], manifest["baseline"], [], manifest["targets"])
    unfinished = [run for run in manifest["runs"] if not (folder / run / "result.json").is_file()]
    for run in manifest["runs"]:
        if run not in unfinished:
            _, task, method, seed = run.split("/")
            results.curves.append(run_curve(task, method, seed, folder / run))
    if unfinished:
        results.notes.append(
            f"{len(unfinished)} runs failed or are unfinished, and are left out: {', '.join(unfinished[:5])}."
        )
    return results


def run_curve(task: str, method: str, name: str, run: Path) -> Curve:
    result = json.loads((run / "result.json").read_bytes())
    rows = [(point["step"], np.mean(point["scores"]), point["seconds"]) for point in result["evaluations"]]
    steps, scores, seconds = np.array(rows).T
    return Curve(task, method, name, steps, scores, seconds, result["trace"], result["sources"])


def _read_logs(folder: Path) -> Results:
    """Each folder with logs is a run. Its parent names the method, and ``Env_3`` is a run of the task ``Env``."""
    results = Results(folder.absolute().name, "", [])
    for names, run in named_runs(folder).items():
        if (run / "result.json").is_file():
            results.curves.append(run_curve(*names, run))
        else:
            results.notes.append(f"{run.name} is left out: it has not finished.")
    for run in sorted({log.parent for name in ("evaluations.npz", "*monitor.csv") for log in folder.rglob(name)}):
        run = run.absolute()
        numbered = re.fullmatch(r"(.+-v\d+)_\d+.*", run.name)
        task, method = (numbered[1], run.parent.name) if numbered else ("task", run.parent.name)
        try:
            if (run / "evaluations.npz").is_file():
                with np.load(run / "evaluations.npz") as log:
                    results.curves.append(Curve(task, method, run.name, log["timesteps"], log["results"].mean(axis=1)))
            elif _had_a_pool(run):
                results.notes.append(
                    f"{run.name} is left out: its monitor.csv includes sources' play. Use EvalCallback."
                )
            else:
                results.curves.append(Curve(task, method, run.name, *_monitor_curve(run)))
                results.notes.append(f"{method}/{run.name} has no evaluations, so its training episodes are shown.")
        except Exception as error:  # a log may be cut anywhere
            results.notes.append(f"{run.name} is left out: its log cannot be read ({error}).")
    return results


def _had_a_pool(run: Path) -> bool:
    saved = [read_archive(model)[0].get("saved_pool") for model in sorted(run.glob("*.zip"))[:1]]
    return (
        any(map(is_marked, run.glob("*monitor.csv")))
        or any(pool and pool.get("sources") for pool in saved)
        or "source_models" in SideFiles.beside(run / "best_model.zip").config
    )


def _monitor_curve(run: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    episodes = load_results(str(run)).dropna()
    steps, seconds = episodes["l"].to_numpy().cumsum() / _monitor_steps_per_step(run), episodes["t"].to_numpy()
    groups = np.array_split(np.arange(len(episodes)), min(_MONITOR_POINTS, len(episodes)))
    ends = [group[-1] for group in groups]
    return steps[ends], np.array([episodes["r"].to_numpy()[group].mean() for group in groups]), seconds[ends]


def _monitor_steps_per_step(run: Path) -> int:
    """In Atari, Monitor lies inside the wrapper that repeats each action, whatever the game's id."""
    header = json.loads(next(run.glob("*monitor.csv")).read_bytes().partition(b"\n")[0].removeprefix(b"#"))
    if "frame_skip" in header or not re.search(r"-v\d$", env_id := str(header.get("env_id"))) or not find_rom(env_id):
        return header.get("frame_skip", 1)
    if config := SideFiles.beside(run / "best_model.zip").config:
        wrappers = [entry if isinstance(entry, dict) else {entry: None} for entry in as_list(config.get("env_wrapper"))]
        repeating = [kwargs or {} for entry in wrappers for name, kwargs in entry.items() if "AtariWrapper" in name]
        return repeating[0].get("frame_skip", 4) if repeating else 1
    return 4
