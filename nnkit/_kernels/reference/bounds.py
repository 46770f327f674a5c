"""Checking that labels and indices are in range."""

from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module, is_gpu_array
from nnkit._base.checks import check_device
from nnkit._base.devices import device_of, is_array, on_device_of
from nnkit._base.faults import Complaint
from nnkit._kernels.registry import kernel


@kernel
def scan_ids(
    ids: Array, low: int, high: int, ignore: int | None, complaint: Complaint
) -> tuple[Array, Array | None]:
    """Returns an int64 copy of ``ids``, and, with ``ignore``, which of them are not that.

    Any other must be in ``range(low, high)``, or the complaint is raised. A GPU raises it later,
    as ``faults`` says, and meanwhile puts 0 in that id's place.
    """
    xp = array_module(ids)
    # The largest uint64 must not wrap around to a negative number.
    limited = xp.minimum(ids, np.uint64(2**63 - 1)) if ids.dtype == np.uint64 else ids
    copy, counted = xp.array(limited, np.int64), None
    if low and ignore is None and copy.size and low <= copy.min() and copy.max() < high:
        return copy, None
    # Unsigned, a negative one is huge.
    is_stray = (copy < low) | (copy >= high) if low else copy.view(np.uint64) >= high
    if ignore is not None:
        counted = xp.asarray(copy != ignore)
        is_stray &= counted
    if xp.count_nonzero(is_stray):
        raise complaint.about(int(ids.ravel()[int(is_stray.argmax())]))
    return copy, counted


def check_indices(op: str, array: Array, indices: tuple[Any, ...]) -> None:
    """Refuses the arrays in ``array[indices]`` that NumPy would refuse, but CuPy wraps around.

    An index on the host serves any device.
    """
    for index in filter(is_gpu_array, indices):
        check_device(op, "the index", index, "x", device_of(array))
    if isinstance(array, np.ndarray) or not any(map(is_array, indices)):
        return
    widths, start = list(map(_axes_taken, indices)), f"{op}: cannot index x of shape {array.shape}"
    axis, skipped = 0, array.ndim - sum(widths)
    if skipped < 0:
        raise IndexError(f"{start}: too many indices: {sum(widths)} for {array.ndim} axes")
    for index, width in zip(indices, widths):
        if is_array(index) and index.dtype.kind in "iu" and axis < array.ndim:
            size = array.shape[axis]
            end = f" is out of bounds for axis {axis} with size {size}"
            with on_device_of(index):
                scan_ids(index, -size, size, None, Complaint(IndexError, f"{start}: index ", end))
        axis += skipped if index is ... else width


def _axes_taken(index: Any) -> int:
    if index is None or index is ... or isinstance(index, bool):
        return 0
    return index.ndim if getattr(index, "dtype", None) == np.bool_ else 1
