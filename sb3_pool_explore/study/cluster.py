"""Runs on a Ray cluster. Sources travel out, and checkpoints and results travel back, so no disk is shared."""

import os
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from queue import Queue
from typing import Any
from unittest import mock

import torch as th

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.runs.resuming import STATE_FILE
from sb3_pool_explore.runs.run import CHECKPOINT, RESULT, SETTINGS, Run
from sb3_pool_explore.study.executors import Events, uses_gpu
from sb3_pool_explore.study.specification import StudyRun
from sb3_pool_explore.system.files import atomic_write, write_json

RETRIES = 3  # of a run whose worker or node dies

Changes = dict[str, bytes | None]  # by path in a run's folder: a file's content, or None if it is gone


def run_on_ray(runs: list[StudyRun], folder: Path, address: str) -> Events:
    """:param address: A cluster's address, or ``local`` to start one."""
    if address == "local":  # Ray reads this on import, on any system, and then listens on the loopback address alone
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray needs Ray. Install this package with its `ray` extra.") from error
    try:
        host, _, port = address.rpartition("//")[2].rpartition(":")
        if port.isdigit():  # Ray would go on trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        with without_api_server():
            ray.init(address, log_to_driver=False)
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}. Start one, or use --ray local.") from error
    try:
        yield from _run_tasks(ray, runs, folder)
    finally:
        ray.shutdown()


def _run_tasks(ray: Any, runs: list[StudyRun], folder: Path) -> Events:
    resources = ray.cluster_resources()
    gpu_share = int(min(resources.get("GPU", 0) / resources.get("CPU", 1), 1) * 1000) / 1000
    task = ray.remote(num_cpus=1, max_retries=0)(_execute_remotely)  # a retry of ours has the newest checkpoint
    stored = {path: ray.put(Path(path).read_bytes()) for path in {path for run in runs for path in _needed_files(run)}}

    def submit(run: StudyRun) -> Any:
        write_json(folder / run.folder / SETTINGS, run.model_dump())
        checkpoint = _changes(folder / run.folder, known={})
        needed = _needed_files(run)
        placed = task.options(num_gpus=gpu_share if uses_gpu(run) else 0)
        return placed.remote(run, checkpoint, needed, *(stored[path] for path in needed))

    pending = {submit(run): (run, RETRIES) for run in runs}
    while pending:
        for stream in ray.wait(list(pending), timeout=0.5)[0]:
            run, retries = pending[stream]
            try:
                _apply(ray.get(next(stream)), folder / run.folder)
            except StopIteration:
                del pending[stream]
                yield run, None
            except ray.exceptions.RayError as error:
                del pending[stream]
                if retries and not isinstance(error, ray.exceptions.RayTaskError):
                    pending[submit(run)] = run, retries - 1
                else:
                    yield run, error
        yield 0


def without_api_server() -> AbstractContextManager:
    """For starting a cluster. That server asks cloud metadata addresses where it is, even with usage reports off."""
    return mock.patch("ray._private.services.start_api_server", return_value=(None, None))


def _needed_files(run: StudyRun) -> list[str]:
    return [*filter(os.path.isabs, run.source_digests), *run.side_digests]


def _execute_remotely(run: StudyRun, checkpoint: Changes, paths: list[str], *contents: bytes) -> Iterator[Changes]:
    """Gives the changes in the run's folder after each checkpoint, and at the end."""
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(1) as trainer:
        copies = {path: str(Path(root, "sources", *Path(path).parts[1:])) for path in paths}
        folder, known, outbox = Path(root, "run"), dict[str, int](), Queue[Changes | None]()
        _apply(dict(zip(copies.values(), contents, strict=True)) | checkpoint, folder)
        _changes(folder, known)

        def train() -> None:
            th.set_num_threads(1)
            here = run.model_copy(update={"settings": _with_paths(run.settings, copies)})
            Run(here).execute(folder, on_checkpoint=lambda: outbox.put(_changes(folder, known)))
            outbox.put(_changes(folder, known))

        training = trainer.submit(train)
        training.add_done_callback(lambda _: outbox.put(None))
        while (changes := outbox.get()) is not None:
            yield changes
        training.result()


def _changes(folder: Path, known: dict[str, int]) -> Changes:
    """How the folder differs from the known times of its files, which are brought up to date."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("[!.]*") if path.is_file()}
    times = {name: path.stat().st_mtime_ns for name, path in files.items() if name not in (SETTINGS, "error.txt")}
    changes: Changes = {name: files[name].read_bytes() for name in times if times[name] != known.get(name)}
    changes |= dict.fromkeys(known.keys() - times.keys())
    known.clear()
    known.update(times)
    return changes


def _apply(changes: Changes, folder: Path) -> None:
    """In an order that leaves a whole checkpoint or a whole result at every moment."""
    last = (f"{CHECKPOINT}/{STATE_FILE}", RESULT)
    for name, content in sorted(changes.items(), key=lambda change: (change[1] is None, change[0] in last)):
        if content is None:
            (folder / name).unlink(missing_ok=True)
        else:
            with atomic_write(folder / name) as file:
                file.write(content)


def _with_paths(value: Any, copies: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_paths(item, copies) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(item, copies) for item in value]
    return copies.get(value, value) if isinstance(value, str) else value
