"""What follows a convolution or a linear layer, and is done in the same pass."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels import formula as formulas
from nnkit._kernels.formula import Chain, Formula, fits_program, steps_of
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


@functools.lru_cache(maxsize=1024)
def _fits(formula: Formula) -> bool:
    inputs, constants, steps, _ = steps_of(formula)
    slots = max(step.result for step in steps)
    return fits_program(formula) and slots <= inputs + len(constants) + _MOST_TEMPORARIES


@functools.lru_cache(maxsize=1024)
def _rest_of(chain: Chain, done: int, current: int) -> tuple[Any, list[int]]:
    """Returns the calls from ``done`` on as a formula of ``current`` and of the listed inputs."""
    calls, count = chain.calls[done:], chain.inputs
    read = sorted({i for call in calls for i in call.arguments if i < count and i != current})
    places = [current, *read, *range(count + done, count + len(chain.calls))]
    moved = [call._replace(arguments=tuple(map(places.index, call.arguments))) for call in calls]
    return Chain(1 + len(read), tuple(moved)), read


def epilogue_of(chain: Chain, current: int, operands: Sequence[Any]) -> Epilogue | None:
    """Returns a chain as the epilogue of its input ``current``, or None if it cannot be one.

    ``operands`` has the other inputs as an epilogue takes them, or None where it does not.
    """
    epilogue, done = Epilogue(), 0

    def others(*wanted: Formula) -> list[Any]:
        """The other arguments of the next call, if it is such, and alone reads ``current``."""
        call, *later = *chain.calls[done:], None
        if not call or call.formula not in wanted or call.arguments.count(current) != 1:
            return [None]
        if any([each and current in each.arguments for each in later]):
            return [None]
        if call.formula is not formulas.add and call.arguments[0] != current:
            return [None]
        places = [i for i in call.arguments if i != current]
        return [*[operands[i] if i < chain.inputs else None for i in places], *call.numbers]

    # The first calls may be a norm, a sum and a clip, which have places of their own.
    taken = others(formulas.normalize)
    if all([type(x) is np.ndarray and x.ndim == 1 for x in taken]):
        center, scale, shift = taken
        with np.errstate(all="ignore"):
            shift = shift - center * scale
        if np.isfinite(shift).all():
            epilogue, current, done = Epilogue(scale, shift), chain.inputs, 1
    if getattr(residual := others(formulas.add)[0], "ndim", 0) > 1:
        epilogue, current, done = (
            epilogue._replace(residual=residual),
            chain.inputs + done,
            done + 1,
        )
    limits = others(formulas.relu, formulas.clip) or [0.0, math.inf]
    if all([isinstance(x, int | float) for x in limits]):
        epilogue = epilogue._replace(low=float(limits[0]), high=float(limits[1]))
        current, done = chain.inputs + done, done + 1
    if done == len(chain.calls):
        return epilogue
    formula, read = _rest_of(chain, done, current)
    if any([operands[i] is None for i in read]) or not _fits(formula):
        return None
    return epilogue._replace(formula=formula, operands=tuple([operands[i] for i in read]))
