"""Divides a machine's cores among its ranks."""

import os

from nnkit._base.cores import cgroup_quota
from nnkit._kernels.cpu.threads import limit_default_threads


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def fair_share(mine: set[int], everyones: list[set[int]], quota: float) -> int:
    """Each core is split among the ranks that may run on it, and the quota among them all."""
    cores = sum(1 / sum(core in theirs for theirs in everyones) for core in mine)
    return max(1, int(min(cores, quota / len(everyones)) + 1e-6))


def take_share(everyones: list[set[int]]) -> None:
    """Lowers the number of threads, unless the user has chosen one."""
    if len(everyones) > 1:
        share = fair_share(allowed_cores(), everyones, cgroup_quota())
        limit_default_threads(share)
