"""Runs on a Ray cluster. Sources travel out with each run and results travel back, so no disk is shared."""

import os
import socket
import tempfile
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch as th

from sb3_pool_explore.errors import InputError
from sb3_pool_explore.sources.loading import as_list
from sb3_pool_explore.sources.side_files import SideFiles
from sb3_pool_explore.study.executors import Events
from sb3_pool_explore.study.run import Files, as_json, execute
from sb3_pool_explore.study.run_sources import SOURCE_KEYS
from sb3_pool_explore.study.specification import Run

RETRIES = 3  # of a run whose worker or node dies


def run_on_ray(runs: list[Run], address: str) -> Events:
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
        resources = ray.cluster_resources()
        gpu_share = min(resources.get("GPU", 0) / resources.get("CPU", 1), 1)
        remote = ray.remote(num_cpus=1, num_gpus=int(gpu_share * 1000) / 1000, max_retries=RETRIES)(_execute_remotely)
        paths = {path for run in runs for path in _needed_files(run)}
        stored = {path: ray.put(Path(path).read_bytes()) for path in paths}
        pending = {}
        for run in runs:
            needed = _needed_files(run)
            pending[remote.remote(run, needed, *(stored[path] for path in needed))] = run
        while pending:
            for reference in ray.wait(list(pending), timeout=1)[0]:
                try:
                    outcome = ray.get(reference)
                except ray.exceptions.RayError as error:
                    outcome = error
                yield pending.pop(reference), outcome
            yield 0
    finally:
        ray.shutdown()


def without_api_server() -> AbstractContextManager:
    """For starting a cluster. That server asks cloud metadata addresses where it is, even with usage reports off."""
    return mock.patch("ray._private.services.start_api_server", return_value=(None, None))


def _needed_files(run: Run) -> list[str]:
    """The run's source models, and what lies beside them."""
    models = [Path(address) for address in run.source_digests if os.path.isabs(address)]
    stated = [entry.get("vec_normalize") for key in SOURCE_KEYS for entry in as_list(run.settings.get(key))]
    beside = [path for model in models for path in SideFiles.beside(model).paths]
    return [*map(str, models + beside), *(path for path in stated if isinstance(path, str))]


def _execute_remotely(run: Run, paths: list[str], *contents: bytes) -> Files:
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as root:
        copies = {path: str(Path(root, *Path(path).absolute().parts[1:])) for path in paths}
        for path, content in zip(paths, contents, strict=True):
            Path(copies[path]).parent.mkdir(parents=True, exist_ok=True)
            Path(copies[path]).write_bytes(content)
        files = execute(replace(run, settings=_with_paths(run.settings, copies)))
    return files | {"settings.json": as_json(asdict(run))}


def _with_paths(value: Any, copies: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_paths(item, copies) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(item, copies) for item in value]
    return copies.get(value, value) if isinstance(value, str) else value
