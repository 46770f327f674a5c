"""Softmax cross-entropy."""

import numpy as np

from nnkit._ext import loss
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, contiguous, native


@native(wide_result=True)
def cross_entropy(x: np.ndarray, t: np.ndarray, ignore: int) -> np.ndarray:
    losses = np.empty(len(x), x.dtype)
    loss.cross_entropy(contiguous(x), contiguous(t), ignore, None, losses)
    return losses


@native()
def cross_entropy_grad(x: np.ndarray, t: np.ndarray, ignore: int, scale: np.ndarray) -> np.ndarray:
    gx = empty(x.shape, x.dtype, C_ORDER)
    loss.cross_entropy(contiguous(x), contiguous(t), ignore, contiguous(scale), gx)
    return gx
