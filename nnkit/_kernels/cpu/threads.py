"""How many threads the CPU kernels use."""

import os

from nnkit._base.cores import usable_cores
from nnkit._base.numbers import integer
from nnkit._ext import runtime as native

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
    native.set_threads(integer("set_num_threads", "count", count, 1, native.MAX_THREADS))
    _count_is_chosen = True


def limit_default_threads(count: int) -> None:
    """Lowers the number of threads to ``count``, unless the user has chosen a number."""
    if not _count_is_chosen:
        native.set_threads(min(count, native.get_threads()))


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


if _asked := _threads_in_environment():
    set_num_threads(_asked)
else:
    native.set_threads(min(usable_cores(), native.MAX_THREADS))
