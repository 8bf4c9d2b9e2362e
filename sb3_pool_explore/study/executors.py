"""Filling one machine with runs. Each has a process of its own: a crash costs one run, and a seed gives one result."""

import ctypes
import multiprocessing
import os
import signal
import threading
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch as th
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_pool_explore.runs.run import Run
from sb3_pool_explore.study.specification import StudyRun
from sb3_pool_explore.system.limits import core_count

# Runs as they end, each with its error if it failed; in between, now and then, the steps of unfinished runs.
Events = Generator[tuple[StudyRun, BaseException | None] | int, None, None]

_SAVING_SECONDS = 30  # that a run gets for its checkpoint, once it is told to stop
_GPU_BYTES_PER_RUN = 1.5e9  # CUDA's own needs and a network's. Replay that does not fit stays on the host.

_steps = ctypes.c_longlong()  # in a worker process: the counter that its parent reads
_running = threading.Lock()  # in a worker process: held during a run


class Worker:
    def __init__(self) -> None:
        self._context = multiprocessing.get_context("spawn")
        self.steps = self._context.RawValue(ctypes.c_longlong, 0)
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, run: StudyRun, folder: Path) -> Future:
        self._pool = self._pool or ProcessPoolExecutor(1, self._context, _start_worker, (self.steps,))
        try:
            return self._pool.submit(_execute, run, folder)
        except BrokenProcessPool:
            self.close()
            return self.submit(run, folder)

    def send(self, number: int) -> None:
        for process in list(self._pool._processes.values()) if self._pool else []:
            if process.is_alive() and process.pid:
                os.kill(process.pid, number)

    def close(self) -> None:
        if self._pool:
            for process in list(self._pool._processes.values()):
                process.kill()
            self._pool.shutdown()
            self._pool = None


def uses_gpu(run: StudyRun) -> bool:
    return run.settings.get("device") != "cpu"


def run_locally(runs: list[StudyRun], folder: Path, count: int | None = None) -> Events:
    """By default there is a worker per core, or as many as the GPU has memory for."""
    if count is None:
        count = core_count()
        if th.cuda.is_available() and any(map(uses_gpu, runs)):
            count = max(min(count, int(th.cuda.mem_get_info()[0] / _GPU_BYTES_PER_RUN)), 1)
    waiting, workers = runs[::-1], [Worker() for _ in range(min(count, len(runs)))]
    idle, busy = list(workers), dict[Future, tuple[StudyRun, Worker]]()
    try:
        while waiting or busy:
            while waiting and idle:
                run, worker = waiting.pop(), idle.pop()
                busy[worker.submit(run, folder.absolute() / run.folder)] = run, worker
            for future in wait(busy, timeout=0.5, return_when="FIRST_COMPLETED").done:
                run, worker = busy.pop(future)
                worker.steps.value = 0
                idle.append(worker)
                yield run, future.exception()
            yield sum(worker.steps.value for worker in workers)
    finally:
        try:
            for _, worker in busy.values():
                worker.send(signal.SIGTERM)
            wait(busy, _SAVING_SECONDS)
        finally:
            for worker in workers:
                worker.close()


def _start_worker(steps: ctypes.c_longlong) -> None:
    global _steps
    _steps = steps
    th.set_num_threads(1)  # whatever the number of workers
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os.kill(os.getpid(), signal.SIGTERM)
    _running.acquire(timeout=_SAVING_SECONDS)
    os._exit(1)


def _execute(spec: StudyRun, folder: Path) -> None:
    def count(*_: object) -> bool:
        _steps.value = run.model.num_timesteps
        return True

    with _running:
        run = Run(spec)
        run.execute(folder, [ConvertCallback(count)])
