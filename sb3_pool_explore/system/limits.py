"""The memory and cores that this process may use. In a container they are fewer than the machine's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def free_memory() -> int:
    """Bytes that can still be filled. Cached files give way, so they count as free."""
    free = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        limit = _words(group / "memory.max", group / "memory.limit_in_bytes")
        used = _words(group / "memory.current", group / "memory.usage_in_bytes")
        if used and limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            counts = dict(zip(words[::2], words[1::2], strict=True))
            cached = [counts.get(f"total_{key}", counts.get(key, 0)) for key in ("active_file", "inactive_file")]
            free.append(int(limit[0]) - int(used[0]) + sum(map(int, cached)))
    return min(free)


def usable_cores() -> list[int]:
    """The numbers of the cores that we may run on."""
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))


def core_count() -> int:
    """How many of those cores we may keep busy."""
    counts = [len(usable_cores())]
    for group in _control_groups("cpu"):
        quota = _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if quota and quota[0].isdigit():
            counts.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(counts)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of our Linux control group and of its ancestors, in either version of the interface."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / part for part in (own, *own.parents))


def _words(*files: Path) -> list[str]:
    return [word for file in files if file.exists() for word in file.read_text().split()]
