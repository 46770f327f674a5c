"""Functions that add randomness in training."""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._arrays import array_module
from nnkit._devices import on_device_of
from nnkit.configuration import config
from nnkit.core.function_node import FunctionNode
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Variables,
    floating,
    real,
    variable,
)

__all__ = ["dropout"]


class Dropout(FunctionNode):
    """The mask follows from ``key``, so backward makes it again instead of keeping it."""

    def __init__(self, ratio: float, key: int) -> None:
        self.ratio, self.key = ratio, key

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.dropout(inputs[0], self.key, self.ratio),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Dropout(self.ratio, self.key).apply(grads)


def dropout(
    x: Operand, ratio: float = 0.5, *, mask: Operand | None = None, return_mask: bool = False
) -> Any:
    """Zeroes each cell with probability ``ratio`` and scales the rest by ``1 / (1 - ratio)``.

    It returns ``x`` itself when ``config.train`` is false. ``np.random.seed`` fixes the masks.

    Args:
        x: Any shape.
        ratio: From 0 up to, but not including, 1.
        mask: Factors of the shape of ``x``, scale included, to use instead of random ones.
        return_mask: Whether to return also those factors, which are None outside training.

    >>> y, mask = F.dropout(np.ones(100), 0.5, return_mask=True)
    >>> sorted(set(y.array.tolist()))
    [0.0, 2.0]
    """
    x, ratio = floating("dropout", "x", x), real("dropout", "ratio", ratio)
    if not 0 <= ratio < 1:
        raise ValueError(f"dropout: ratio must be at least 0 and less than 1, got {ratio}.")
    if not config.train:
        y, mask = x, None
    elif mask is not None:
        if variable("dropout", "mask", mask).shape != x.shape:
            raise ValueError(
                f"dropout: mask has shape {mask.shape}, but x has shape {x.shape}. Give one "
                f"factor for each cell."
            )
        y = x * mask
    else:
        key = int(np.random.randint(2**64, dtype=np.uint64))
        (y,) = Dropout(ratio, key).apply((x,))
        if return_mask:
            with on_device_of(x.array):
                mask = _kernels.dropout(array_module(x.array).ones_like(x.array), key, ratio)
    return (y, mask) if return_mask else y
