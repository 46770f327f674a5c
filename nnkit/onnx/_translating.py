"""Turns the ops of a trace into ONNX nodes, each by its rule."""

from typing import Any

import numpy as np

from nnkit._graph import Op, Predicate, Read, Trace, Undecided, Value, sizes
from nnkit.functions.arithmetic import Absolute, Add, Div, FloorDiv, Mul, Sub
from nnkit.functions.array import BroadcastTo, Cast, Identity, Reshape, Transpose, Where
from nnkit.functions.elementwise import Clip
from nnkit.functions.expanding import Repeat
from nnkit.functions.extrema import ArgExtremum, Extremum
from nnkit.functions.indexing import GetItem
from nnkit.functions.joining import Concat, Stack
from nnkit.functions.reduction import Cumsum, Sum
from nnkit.functions.sorting import ArgSort
from nnkit.onnx import (
    _array_rules,
    _index_rules,
    _layer_rules,
    _math_rules,
    _numpy_rules,
    _sequences,
    _window_rules,
)
from nnkit.onnx._axes import how_to_fix, size_of
from nnkit.onnx._nodes import Builder, ExportError, Graph, Inexpressible, Node, Port, Tensor, wide

# By exact class, since a subclass may compute something else.
RULES = _math_rules.RULES | _array_rules.RULES | _layer_rules.RULES
RULES |= _window_rules.RULES | _index_rules.RULES | _numpy_rules.RULES | _sequences.RULES
# NumPy builds masks and positions in float64, so the ops that stand for its calls take that.
_IN_FLOAT64 = {*_numpy_rules.RULES, Predicate, Add, Sub, Mul, Div, Sum, Cumsum, Cast, Where}
_IN_FLOAT64 |= {Identity, Reshape, Transpose, BroadcastTo, Repeat, GetItem, Concat, Stack}

_SIGNED = Absolute, FloorDiv, ArgExtremum, Predicate, Extremum, Clip, ArgSort

# What the model did, and the fix.
_READS = {
    "values": (
        "reads the input's values outside any op",
        "Compute with nnkit.functions, choose between results with F.where, or pass the result as "
        "another input. Code that only logs can run under `if nnkit.config.train`.",
    ),
    "size": (
        "needs {size} as a plain number, as a loop, a branch or some of NumPy's functions do",
        "Treat the whole axis at once, or choose between results with F.where. If F.squeeze is the "
        "cause, give it an axis, and if slicing an array is, wrap that in a Variable. {keep}",
    ),
    "write": (
        "has an array changed in place, outside any op",
        "Compute a new Variable with nnkit.functions instead.",
    ),
}


def translated(trace: Trace) -> Graph:
    """Returns the nodes that the outputs need, or raises if they would differ from the model."""
    graph = Graph()
    for name, value in trace.inputs.items():
        _check_dtype(f"input {name!r}", value.dtype)
        graph.tensors[value] = tensor = Tensor()
        graph.inputs.append(Port(name, tensor, value.shape, value.dtype))
    if trace.reads and (read := trace.reads[0]).kind == "pinned":
        raise ExportError(
            f"Cannot export {read.place}: it needs a fixed number of elements, which depends on "
            f"{size_of(read.axes)}, as a dense layer after a flatten does. Pool over the axis "
            f"first, as with F.mean. {how_to_fix(read.axes)}"
        )
    for op in trace.needed_ops():
        _check_operands(op.origin, op.operands)
        try:
            _add(graph, op)
        except Inexpressible as reason:
            raise ExportError(f"Cannot export {op.origin}: {reason}") from None
        except Undecided as reason:
            axes = sizes.axes_in([reason.size])
            raise ExportError(
                f"Cannot export {op.origin}: its ONNX form needs a fixed number where this depends "
                f"on {size_of(axes)}. {how_to_fix(axes)}"
            ) from None
    for read in trace.reads:
        deed, fix = _explained(read)
        raise ExportError(
            f"Cannot export {read.place}: it {deed}. That can change which ops run and what they "
            f"take, and the file would keep the example's. {fix}"
        )
    for name, value in trace.outputs.items():
        origin, tensor = f"output {name!r}", Tensor()
        _check_operands(origin, [value])
        _check_dtype(origin, value.dtype)
        graph.nodes.append(Node("Identity", [graph.tensor(value)], [tensor], {}, origin))
        graph.outputs.append(Port(name, tensor, value.shape, value.dtype))
    return graph


def _explained(read: Read) -> list[str]:
    words = {"size": size_of(read.axes), "keep": how_to_fix(read.axes)}
    return [text.format(**words) for text in _READS[read.kind]]


def _check_operands(origin: str, operands: list[Value]) -> None:
    for read in filter(None, (value.read for value in operands)):
        deed, fix = _explained(read)
        raise ExportError(
            f"Cannot export {origin}: it takes a number or array from {read.place}, which {deed}, "
            f"so the file would keep the example's. {fix}"
        )


def _check_dtype(origin: str, dtype: np.dtype) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ExportError(f"Cannot export {origin}: ONNX Runtime lacks {dtype}. Use float32.")


def _add(graph: Graph, op: Op) -> None:
    kind: Any = type(op.function)
    if kind not in RULES:
        raise Inexpressible("this op has no ONNX rule. Compute it outside the model.")
    for value in op.inputs + op.outputs:
        _check_dtype(op.origin, value.dtype)
    if kind not in _IN_FLOAT64 and any(x.dtype == np.float64 for x in op.inputs):
        raise Inexpressible("ONNX Runtime lacks many ops in float64. Use float32.")
    if kind in _SIGNED and op.inputs[0].dtype == np.uint64:
        raise Inexpressible("ONNX Runtime lacks this op in uint64. Use int64.")  # a sign matters
    g = Builder(graph, op)
    made = RULES[kind](g, op.function, *op.inputs)
    for value, y in zip(op.outputs, made if isinstance(made, list) else [made]):
        is_narrow = wide(value.dtype) != value.dtype and kind is not Cast
        graph.tensors[value] = g.cast(y, value.dtype) if is_narrow else g.operand(y)
