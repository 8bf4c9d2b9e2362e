"""A fair share of the processor's cores."""

import os
import time

import psutil
import torch as th

from sb3_pool_explore.system.limits import core_count, usable_cores

_LOOK_EVERY_SECONDS = 0.5


def seconds_used_by_others(cores: list[int]) -> float:
    """A clock that runs at the number of these cores that other processes keep busy."""
    times = psutil.cpu_times(percpu=True)
    return sum(one.user + one.system for core, one in enumerate(times) if core in cores) - time.process_time()


class ThreadShare:
    """Keeps torch's threads to the cores that are free, and that a container allows.

    They wait for each other by spinning, so two runs that each take every core are both some 25 times slower.
    A number of threads that is stated in ``OMP_NUM_THREADS`` is left alone.

    :param share: Of the cores, the most that torch may have.
    """

    def __init__(self, share: float = 1) -> None:
        self.is_open, self._original = True, th.get_num_threads()
        self._adjusts = self._original > 1 and "OMP_NUM_THREADS" not in os.environ
        if self._adjusts:
            self._most, self._cores = min(self._original, max(int(share * core_count()), 1)), usable_cores()
            self._looked_at, self._used = time.monotonic(), seconds_used_by_others(self._cores)
            th.set_num_threads(self._most)

    def adjust(self) -> None:
        if self._adjusts and (elapsed := time.monotonic() - self._looked_at) >= _LOOK_EVERY_SECONDS:
            used = seconds_used_by_others(self._cores)
            taken = round((used - self._used) / elapsed)
            self._looked_at, self._used = self._looked_at + elapsed, used
            th.set_num_threads(min(max(len(self._cores) - taken, 1), self._most) if taken > 0 else self._most)

    def close(self) -> None:
        if self._adjusts:
            th.set_num_threads(self._original)
        self._adjusts = self.is_open = False
