"""Which computations on free sizes can be known for every batch size from three of them.

Sums and products of sizes are polynomials of the batch size, and so are the shapes and elements of
arrays that are filled by them. A reader of the traces can then fit them. ``n // 8`` or
``min(n, 16)`` would look just as regular at small sizes, so they do not count.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnkit._graph.trees import leaves

# NumPy's functions that find no proxy in their arguments by themselves, or not in a shape.
MAKERS = (
    *("zeros", "ones", "empty", "full", "arange", "tile", "repeat", "broadcast_to", "prod"),
    *("array", "asarray", "asanyarray", "ascontiguousarray"),
)
LIKES = "zeros_like", "ones_like", "empty_like", "full_like"
_COPYING = {*MAKERS, *LIKES, "astype", "copy", "reshape", "expand_dims", "item", "int", "float"}
_POLYNOMIAL = {"add", "iadd", "sub", "isub", "subtract", "mul", "imul", "multiply", "neg", "pos"}
_COMPARISONS = {"lt", "le", "eq", "ne", "gt", "ge"}


def indexed_axes(index: Any, ndim: int) -> Iterator[tuple[Any, int]]:
    """Yields each part of an index with an axis that it applies to."""
    parts = [p for p in (index if isinstance(index, tuple) else [index]) if p is not None]
    spans = [p.ndim if getattr(p, "dtype", None) == np.dtype(bool) else 1 for p in parts]
    axis = 0
    for part, span in zip(parts, spans):
        if part is ...:
            span = ndim - sum(spans) + 1
        else:
            yield from ((part, a) for a in range(axis, min(axis + span, ndim)))
        axis += span


def is_predictable(name: str, runs: list[tuple], result: Any, batches: Sequence[int]) -> bool:
    """Tells whether a function, given its arguments in each run, stays as regular as they are."""
    args, operands = runs[0], list(zip(*runs))
    are_numbers = all(np.isscalar(arg) for arg in args)
    if name in _POLYNOMIAL:
        return True
    if name in _COPYING:
        if name == "arange" and not (len(args) == 1 and isinstance(args[0], int | np.integer)):
            return False
        may_round = getattr(result, "dtype", np.dtype(type(result))).kind != "f"
        return not (may_round and any(map(_has_fraction, leaves(runs))))
    if name in ("truediv", "itruediv", "divide") and _is_fixed(operands[1]):
        return True
    if name in ("truediv", "floordiv", "mod"):
        return are_numbers and all(b and not a % b for a, b in runs)
    if name == "pow":
        return _is_fixed(operands[1]) and isinstance(args[1], int) and args[1] >= 0
    if name in ("getitem", "setitem"):
        is_free = np.ptp([x.shape for x in operands[0]], axis=0) > 0
        return _is_fixed(operands[1]) and all(
            isinstance(part, slice) and part == slice(None)
            for part, axis in indexed_axes(args[1], len(is_free))
            if is_free[axis]
        )
    if name in {*_COMPARISONS, "max", "min"} and are_numbers and len(args) == 2:
        tests = [name] if name in _COMPARISONS else ["le", "ge"]
        gaps = [float(a) - float(b) for a, b in runs]
        return any(_is_settled(getattr(operator, test), gaps, batches) for test in tests)
    return False


def _is_fixed(versions: tuple) -> bool:
    """Tells whether an argument holds no proxy, and so is made of the same objects in each run."""
    return all(all(map(operator.is_, leaves(versions[0]), leaves(other))) for other in versions)


def _has_fraction(x: Any) -> bool:
    return getattr(x, "dtype", np.dtype(type(x))).kind == "f" and bool(np.any(x != x // 1))


def _is_settled(compare: Callable, gaps: list[float], batches: Sequence[int]) -> bool:
    """Tells whether ``compare(gap, 0)`` has one answer at every batch size from 1 up."""
    if len(set(gaps)) == 1:
        return True
    slope = (gaps[1] - gaps[0]) / (batches[1] - batches[0])
    offset = gaps[0] - slope * batches[0]
    if not slope or not np.allclose([slope * n + offset for n in batches], gaps, 1e-12, 1e-12):
        return False
    root = math.floor(-offset / slope)
    return len({compare(slope * max(n, 1) + offset, 0) for n in (1, root, root + 1, root + 2)}) == 1
