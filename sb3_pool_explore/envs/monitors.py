"""Marks on the ``monitor.csv`` logs that hold sources' games, which must not pass for the learner's."""

from contextlib import suppress
from pathlib import Path

import psutil
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecMonitor, unwrap_vec_wrapper

from sb3_pool_explore.system.files import atomic_write


def mark_logs(env: VecEnv) -> None:
    """Leave ``NAME.monitor.pool`` beside each log. It repeats the log's header, so it says nothing of a later log."""
    for log in _open_logs(env):
        with suppress(FileNotFoundError):  # the log has been moved or deleted
            header = _header(log)
            with atomic_write(log.with_suffix(".pool")) as mark:
                mark.write(header)


def is_marked(log: Path) -> bool:
    mark = log.with_suffix(".pool")
    return mark.is_file() and _header(mark).strip() == _header(log).strip()


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline()


def _open_logs(env: VecEnv) -> set[Path]:
    names, writers = set(), []
    if isinstance(env.unwrapped, SubprocVecEnv):  # a worker cannot send its writer, and a forked one also has ours
        for worker in env.unwrapped.processes:
            names |= {file.path for file in psutil.Process(worker.pid).open_files()}
        names -= {file.path for file in psutil.Process().open_files()}
    elif env.has_attr("results_writer"):
        writers = env.get_attr("results_writer")
    if monitor := unwrap_vec_wrapper(env, VecMonitor):
        writers.append(monitor.results_writer)
    names |= {writer.file_handler.name for writer in writers if writer}
    return {Path(name) for name in names if name.endswith("monitor.csv")}
