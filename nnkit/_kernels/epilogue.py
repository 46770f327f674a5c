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
            return x if x is None or isinstance(x, (float, int)) else change(x)

        scale, shift, residual, *operands = map(changed, (*self[:3], *self.operands))
        return Epilogue(scale, shift, residual, self.low, self.high, self.formula, tuple(operands))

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


class _Places(NamedTuple):
    """Where the parts of an epilogue are among a chain's inputs, and the numbers after those."""

    norm: list[int]
    residual: int | None
    limits: list[int]
    numbers: tuple[float, ...]
    formula: Formula | None
    operands: list[int]


_OTHER, _NUMBER, _PER_CHANNEL, _WHOLE = range(4)


def _kind_of(x: Any) -> int:
    if x is None or isinstance(x, (float, int)):
        return _OTHER if x is None else _NUMBER
    return _WHOLE if x.ndim > 1 else _PER_CHANNEL if type(x) is np.ndarray else _OTHER


@functools.lru_cache(maxsize=1024)
def _places_in(chain: Chain, current: int, kinds: tuple, takes_norm: bool) -> _Places | None:
    """The first calls may be a norm, a sum and a clip, which have places of their own."""
    done = 0

    def take(kind: int, *wanted: Formula) -> list[int] | None:
        """The other inputs of the next call, if it is such, and alone reads ``current``."""
        nonlocal current, done
        call, *later = *chain.calls[done:], None
        if not call or call.formula not in wanted or call.arguments.count(current) != 1:
            return None
        if any(each and current in each.arguments for each in later):
            return None
        places = [i for i in call.arguments if i != current]
        is_first = call.formula is formulas.add or call.arguments[0] == current
        if not is_first or any(i >= chain.inputs or kinds[i] != kind for i in places):
            return None
        if call.numbers and kind != _NUMBER:
            return None
        current, done = chain.inputs + done, done + 1
        return places + list(range(chain.inputs, chain.inputs + len(call.numbers)))

    norm = take(_PER_CHANNEL, formulas.normalize) if takes_norm else None
    residual, limits = take(_WHOLE, formulas.add), take(_NUMBER, formulas.relu, formulas.clip)
    numbers = chain.calls[done - 1].numbers if limits else (0.0, math.inf)
    if not limits:
        numbers = (-math.inf, math.inf) if limits is None else numbers
        limits = [chain.inputs, chain.inputs + 1]
    formula, read = _rest_of(chain, done, current) if done < len(chain.calls) else (None, [])
    if any(kinds[i] == _OTHER for i in read) or (formula and not _fits(formula)):
        return None
    return _Places(norm or [], residual[0] if residual else None, limits, numbers, formula, read)


def epilogue_of(chain: Chain, current: int, operands: Sequence[Any]) -> Epilogue | None:
    """Returns a chain as the epilogue of its input ``current``, or None if it cannot be one.

    ``operands`` has the other inputs as an epilogue takes them, or None where it does not.
    """
    kinds, scale, shift = tuple(map(_kind_of, operands)), None, None
    if (places := _places_in(chain, current, kinds, True)) and places.norm:
        center, scale, shift = [operands[i] for i in places.norm]
        with np.errstate(all="ignore"):
            shift = shift - center * scale
        if not np.isfinite(shift).all():
            places, scale, shift = _places_in(chain, current, kinds, False), None, None
    if places is None:
        return None
    padded: list = [*operands, *[None] * (chain.inputs - len(operands)), *places.numbers]
    low, high = [float(padded[i]) for i in places.limits]
    residual = None if places.residual is None else operands[places.residual]
    others = tuple([operands[i] for i in places.operands])
    return Epilogue(scale, shift, residual, low, high, places.formula, others)
