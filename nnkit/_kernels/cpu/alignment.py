"""The recursion of connectionist temporal classification."""

import numpy as np

from nnkit._base.arrays import FLOAT64
from nnkit._ext import alignment
from nnkit._kernels.cpu.layout import contiguous
from nnkit._kernels.registry import override


@override("cpu")
def alignments(
    log_p: np.ndarray, can_skip: np.ndarray, frames: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # By samples, so that threads share no cache lines.
    values, total = log_p.swapaxes(0, 1).astype(FLOAT64, order="C"), np.empty(len(frames), FLOAT64)
    lengths = np.array([frames, places], np.int64)
    if len(total):
        alignment.align(values, contiguous(can_skip), lengths, total)
    return total.astype(log_p.dtype), values.swapaxes(0, 1).astype(log_p.dtype, order="C")
