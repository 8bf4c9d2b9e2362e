"""A clear error when one of ``SubprocVecEnv``'s processes dies."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

_GRACE_SECONDS = 5  # a worker's pipe closes a little before its process ends


class DeadWorkerError(EOFError, ConnectionError):
    """An env's process has ended. SB3 gives either of these two, with no message."""


@contextmanager
def watching_workers(env: VecEnv | None) -> Iterator[None]:
    if env is None or not isinstance(env.unwrapped, SubprocVecEnv):
        yield
        return
    workers, (stopped, stop) = env.unwrapped.processes, Pipe()
    with stopped, stop, ThreadPoolExecutor(1) as watcher:
        first_death = watcher.submit(_await_death, workers, stopped)
        try:
            yield
        except (EOFError, ConnectionError) as error:
            if not wait([worker.sentinel for worker in workers], _GRACE_SECONDS):
                raise
            index, code = first_death.result()
            cause = "It was killed, perhaps for memory" if code < 0 else "Its own error is printed above"
            raise DeadWorkerError(
                f"The process of env {index} ended with code {code}. {cause}. The model is whole: save it, or call "
                "set_env with a new env and learn on with reset_num_timesteps=False."
            ) from error
        finally:
            stop.send(None)


def _await_death(workers: list[BaseProcess], stopped: Any) -> Any:
    """The first worker to end, and its exit code. Forked ones keep its pipe open, so the rest are ended too."""
    ended = wait([stopped, *(worker.sentinel for worker in workers)])
    for index, worker in enumerate(workers):
        if worker.sentinel in ended:
            worker.join()
            for other in workers if worker.exitcode else []:
                other.terminate()
            return index, worker.exitcode
    return None
