"""How many threads the CPU kernels use, and which instruction set."""

import math
import operator
import os
from pathlib import Path

from nnkit._ext import runtime as native

_ISA_CAPS = ("base", "avx2", "avx512")
_count_is_chosen = False


def get_num_threads() -> int:
    """Returns the number of threads that the CPU kernels use."""
    return native.get_threads()


def set_num_threads(count: int) -> None:
    """Sets the number of threads that the CPU kernels use. Results do not depend on it.

    The default is ``NNKIT_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of cores that
    the process's affinity and its container's quota allow.
    """
    global _count_is_chosen
    try:
        count = operator.index(count)
    except TypeError:
        raise TypeError(f"set_num_threads: count must be an integer, got {count!r}.") from None
    if not 1 <= count <= native.MAX_THREADS:
        raise ValueError(
            f"set_num_threads: count must be from 1 to {native.MAX_THREADS}, got {count}."
        )
    native.set_threads(count)
    _count_is_chosen = True


def limit_default_threads(count: int) -> None:
    """Lowers the number of threads to ``count``, unless the user has chosen a number."""
    if not _count_is_chosen:
        native.set_threads(min(count, native.get_threads()))


def available_isas() -> list[str]:
    """Returns the instruction sets that this CPU can run, from the plainest up.

    A development build adds "wide": AVX-512's tile shapes compiled for AVX2.
    """
    return native.instruction_sets()


def get_isa() -> str:
    return native.get_instruction_set()


def set_isa(name: str) -> None:
    if name not in available_isas():
        raise ValueError(f"This CPU runs the instruction sets {available_isas()}, not {name!r}.")
    native.set_instruction_set(name)


def _default_isa() -> str:
    cap = os.environ.get("NNKIT_ISA", "").strip().lower() or _ISA_CAPS[-1]
    if cap not in _ISA_CAPS:
        raise ValueError(f"NNKIT_ISA is {cap!r}. Unset it, or use one of {', '.join(_ISA_CAPS)}.")
    allowed = _ISA_CAPS[: _ISA_CAPS.index(cap) + 1]
    return [name for name in available_isas() if name in allowed][-1]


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


def _threads_in_environment() -> int | None:
    ours = os.environ.get("NNKIT_NUM_THREADS", "").strip()
    if ours and not (ours.isdecimal() and 1 <= int(ours) <= native.MAX_THREADS):
        raise ValueError(
            f"NNKIT_NUM_THREADS is {ours!r}. Unset it, or use an integer from 1 to "
            f"{native.MAX_THREADS}."
        )
    # OpenMP's variable may be a list, and is not ours to reject.
    asked = ours or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(asked), native.MAX_THREADS) if asked.isdecimal() and int(asked) else None


set_isa(_default_isa())
if _asked := _threads_in_environment():
    set_num_threads(_asked)
else:
    native.set_threads(min(usable_cores(), native.MAX_THREADS))
