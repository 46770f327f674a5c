"""What follows a convolution or a linear layer, and is done in the same pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.formula import Formula, steps_of
from nnkit._kernels.reference.map import evaluate
from nnkit._kernels.reference.normalization import along_channels

_MOST_TEMPORARIES = 8


class Epilogue(NamedTuple):
    """``y = clip(y * scale + shift + residual, low, high)``, then ``formula(xp, y, *operands)``.

    ``scale`` and ``shift`` have shape (C,), or are both None. The residual has the shape of ``y``,
    which is (N, C, ...). An operand has either shape, or is a number. All arrays have one dtype.
    """

    scale: Array | None = None
    shift: Array | None = None
    residual: Array | None = None
    low: float = -math.inf
    high: float = math.inf
    formula: Formula | None = None
    operands: tuple[Any, ...] = ()

    def with_arrays(self, change: Callable[[Any], Any]) -> Epilogue:
        """Returns the same epilogue with ``change`` applied to each array."""

        def changed(x: Any) -> Any:
            return x if x is None or isinstance(x, int | float) else change(x)

        scale, shift, residual, *operands = map(changed, (*self[:3], *self.operands))
        return self._replace(scale=scale, shift=shift, residual=residual, operands=tuple(operands))

    def of(self, y: Array) -> Array:
        """Returns the result for a product of float32 or float64, in separate passes."""
        whole = self.with_arrays(lambda x: along_channels(widen(x), y) if x.ndim == 1 else widen(x))
        if self.scale is not None:
            y = y * whole.scale + whole.shift
        if self.residual is not None:
            y = y + whole.residual
        if (self.low, self.high) != (-math.inf, math.inf):
            y = array_module(y).clip(y, y.dtype.type(self.low), y.dtype.type(self.high))
        return y if self.formula is None else evaluate(y, self.formula, *whole.operands)


def fits_epilogue(formula: Formula) -> bool:
    """Tells whether a formula needs few enough temporaries."""
    inputs, constants, steps, _ = steps_of(formula)
    return max(step.result for step in steps) <= inputs + len(constants) + _MOST_TEMPORARIES
