"""Filling one machine with runs: a process per core on a CPU, or a thread and a stream per run on a GPU."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from typing import Any

import torch as th

from sb3_pool_explore.cores import usable_cores
from sb3_pool_explore.study.run import Files, execute
from sb3_pool_explore.study.specification import Run

# Runs as they end, each with its files or its error; in between, now and then, the steps of unfinished runs.
Events = Generator[tuple[Run, Files | BaseException] | int, None, None]

_MAX_STREAMS = 30  # torch hands out 32 before it repeats one
_progress: Any = None  # in a worker process: the counter that its parent reads


class ProcessWorker:
    """A process of its own, so that a crash costs one run."""

    def __init__(self, threads: int) -> None:
        self._threads, self._context = threads, multiprocessing.get_context("spawn")
        self.steps = self._context.RawValue("q", 0)
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, run: Run) -> Future:
        self._pool = self._pool or ProcessPoolExecutor(1, self._context, _start_worker, (self.steps, self._threads))
        try:
            return self._pool.submit(_execute_in_worker, run)
        except BrokenProcessPool:
            self.close()
            return self.submit(run)

    def close(self) -> None:
        if self._pool:
            for process in list(self._pool._processes.values()):
                process.kill()
            self._pool.shutdown()
            self._pool = None


class StreamWorker:
    """A thread with its own CUDA stream. Separate processes would take turns on the GPU."""

    def __init__(self) -> None:
        self.steps = multiprocessing.RawValue("q", 0)
        self._stream = th.cuda.Stream() if th.cuda.is_available() else None
        self._pool, self._closed = ThreadPoolExecutor(1), False

    def submit(self, run: Run) -> Future:
        return self._pool.submit(self._execute, run)

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown()

    def _execute(self, run: Run) -> Files:
        with th.cuda.stream(self._stream) if self._stream else nullcontext():
            return execute(run, self._note)

    def _note(self, steps: int) -> None:
        if self._closed:
            raise InterruptedError
        self.steps.value = steps


def run_locally(runs: list[Run], workers: int | None = None) -> Events:
    cores = len(usable_cores())
    if th.cuda.is_available() and any(run.settings.get("device") != "cpu" for run in runs):
        th.set_num_threads(1)
        return run_on(StreamWorker, min(workers or cores, _MAX_STREAMS), runs)
    # One thread each, whatever the number of workers: a seed then gives one result.
    return run_on(lambda: ProcessWorker(threads=1), workers or cores, runs)


def run_on(make_worker: Callable[[], Any], count: int, runs: list[Run]) -> Events:
    waiting, workers = runs[::-1], [make_worker() for _ in range(min(count, len(runs)))]
    idle, busy = list(workers), dict[Future, tuple[Run, Any]]()
    try:
        while waiting or busy:
            while waiting and idle:
                run, worker = waiting.pop(), idle.pop()
                busy[worker.submit(run)] = run, worker
            for future in wait(busy, timeout=1, return_when="FIRST_COMPLETED").done:
                run, worker = busy.pop(future)
                worker.steps.value = 0
                idle.append(worker)
                yield run, future.exception() or future.result()
            yield sum(worker.steps.value for worker in workers)
    finally:
        for worker in workers:
            worker.close()


def _start_worker(progress: Any, threads: int) -> None:
    global _progress
    _progress = progress
    th.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _execute_in_worker(run: Run) -> Files:
    return execute(run, lambda steps: setattr(_progress, "value", steps))
