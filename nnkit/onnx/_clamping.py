"""Finds a batch size at which no slice of the batch is still cut short.

``x[:8]`` has as many rows as ``x`` until the batch is 8, and ``x[8:]`` has none. Runs at smaller
sizes alone would take those lengths for rules.
"""

from nnkit._graph import Op, Trace, Value, indexed_axes
from nnkit.functions.indexing import GetItem
from nnkit.functions.rearranging import Diagonal


def reach(two: Trace, three: Trace) -> int:
    """Returns a batch size past which all lengths keep their pace, given runs at 2 and 3."""
    pairs = zip(two.ops, three.ops)
    return sum(_reach(a, b) for a, b in pairs if type(a.function) is type(b.function))


def _reach(a: Op, b: Op) -> int:
    if window := getattr(a.function, "window", None):  # which may slide along the batch
        return sum(window.stride) if a.inputs[0].shape[2:] != b.inputs[0].shape[2:] else 0
    if not (isinstance(a.function, GetItem) and isinstance(b.function, GetItem)):
        return 0
    x, larger, total = a.inputs[0], b.inputs[0], 0
    if isinstance(a.function, Diagonal) and x.shape[-2:] != larger.shape[-2:]:
        return max(x.shape[-2:]) + max(len(index) for index in a.operands[1:])
    parts = zip(indexed_axes(a.function.slices, x.ndim), indexed_axes(b.function.slices, x.ndim))
    for (part, axis), (other, _) in parts:
        if not isinstance(part, slice):
            continue
        bounds = [n for n in (part.start, part.stop, part.step) if n and not isinstance(n, Value)]
        if x.shape[axis] != larger.shape[axis]:
            total += sum(abs(int(n)) for n in bounds)
        elif part != other:  # as in table[:len(x)]
            total += x.shape[axis] + sum(abs(int(n)) for n in bounds)
    return total
