"""How many cores the process may use."""

import math
import os
from pathlib import Path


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


def usable_cores() -> int:
    """Returns how many cores the process's affinity and quota allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(cores, cgroup_quota()))
