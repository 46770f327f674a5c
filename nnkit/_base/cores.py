"""How many cores the process may use."""

import math
import os
from collections.abc import Collection
from pathlib import Path

_FEW_CPUS = 4


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def cgroup_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """Returns the tightest CPU quota, in cores, of the process's control groups; inf if none."""
    cores = math.inf
    for group in {Path(line.split(":")[-1].lstrip("/")) for line in ["", *_words(membership)]}:
        for level in (group, *group.parents):
            old = root / "cpu" / level
            limit = _words(root / level / "cpu.max") or (
                _words(old / "cpu.cfs_quota_us") + _words(old / "cpu.cfs_period_us")
            )
            if len(limit) == 2 and all(word.isdecimal() and int(word) for word in limit):
                cores = min(cores, int(limit[0]) / int(limit[1]))
    return cores


def _allowed_cpus() -> Collection[int]:
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)


def usable_cores() -> int:
    """Returns how many logical CPUs the process's affinity and quota allow."""
    return math.ceil(min(len(_allowed_cpus()), cgroup_quota()))


def default_threads(root: Path = Path("/sys/devices/system/cpu")) -> int:
    """Returns one thread for each usable physical core.

    Hyperthreads share the units and the cache that a kernel fills alone. Small virtual machines
    often call separate cores siblings, so the first few CPUs count whatever the system says.
    """
    if (usable := usable_cores()) <= _FEW_CPUS:
        return usable
    siblings = [
        tuple(_words(root / f"cpu{cpu}/topology/thread_siblings_list")) or cpu
        for cpu in _allowed_cpus()
    ]
    return min(usable, max(len(set(siblings)), _FEW_CPUS))
