"""Checking labels and indices on the device, which tells the host only when that asks."""

import cupy
import numpy as np

from nnkit._base import faults
from nnkit._base.arrays import Array
from nnkit._kernels.gpu.batching import Map
from nnkit._kernels.registry import KERNELS, override

_INTEGERS = [np.dtype(code) for code in np.typecodes["AllInteger"]]

_SCAN = Map(
    "scan_ids",
    "id, low, high, ignore, has_ignore, complaint",
    "raw record, checked, counted",
    """
    const long long value = id;
    const bool is_huge = (id < 0) != (value < 0);  // a uint64 beyond the signed range
    const bool counts = is_huge || !has_ignore || value != ignore;
    const bool is_stray = counts && (is_huge || value < low || value >= high);
    if (is_stray && atomicCAS(record, 0ull, (unsigned long long)complaint) == 0) record[1] = value;
    checked = is_stray ? 0 : value;
    counted = counts;
    """,
)


@override("gpu", _INTEGERS)
def scan_ids(
    ids: Array, low: int, high: int, ignore: int | None, complaint: faults.Complaint
) -> tuple[Array, Array | None]:
    if type(ids) is not cupy.ndarray:  # a trace's stand-in, which has to see the check
        return KERNELS["scan_ids"].reference(ids, low, high, ignore, complaint)
    checked = cupy.empty(ids.shape, np.int64)
    counted = None if ignore is None else cupy.empty(ids.shape, bool)
    with faults.reporting(ids, complaint) as (record, number):
        _SCAN(ids, low, high, ignore, ignore is not None, number, record, checked, counted)
    return checked, counted
