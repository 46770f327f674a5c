"""Turns the ops of a trace into ONNX nodes, each by its rule."""

from typing import Any

import numpy as np

from nnkit._graph import Op, Predicate, Trace, Value
from nnkit.functions.arithmetic import Absolute, FloorDiv
from nnkit.functions.array import Cast
from nnkit.functions.elementwise import Clip
from nnkit.functions.extrema import ArgExtremum, Extremum
from nnkit.functions.sorting import ArgSort
from nnkit.onnx import _array_rules, _index_rules, _layer_rules, _math_rules
from nnkit.onnx._nodes import Builder, ExportError, Graph, Inexpressible, Node, Port, Tensor, wide

# By exact class, since a subclass may compute something else.
RULES = _math_rules.RULES | _array_rules.RULES | _layer_rules.RULES | _index_rules.RULES

_SIGNED = Absolute, FloorDiv, ArgExtremum, Predicate, Extremum, Clip, ArgSort

# What the model did, and the fix.
_READS = {
    "values": (
        "reads the input's values outside any op",
        "Compute with nnkit.functions, choose between results with F.where, or pass the result as "
        "another input. Code that only logs can run under `if nnkit.config.train`.",
    ),
    "size": (
        "uses the batch size other than in sums and products",
        "Treat all samples at once, or pass fixed_shapes=True.",
    ),
    "write": (
        "has an array changed in place, outside any op",
        "Compute a new Variable with nnkit.functions instead.",
    ),
}


def translated(trace: Trace) -> Graph:
    """Returns the nodes that the outputs need, or raises if they would differ from the model."""
    graph = Graph(trace.batch)
    for name, value in trace.inputs.items():
        _check_dtype(f"input {name!r}", value.dtype)
        graph.tensors[value] = tensor = Tensor()
        graph.inputs.append(Port(name, tensor, value.shape, value.dtype))
    for op in trace.needed_ops():
        _check_operands(op.origin, op.operands)
        try:
            _add(graph, op)
        except Inexpressible as reason:
            raise ExportError(f"Cannot export {op.origin}: {reason}") from None
    for read in trace.reads:
        deed, fix = _READS[read.kind]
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


def _check_operands(origin: str, operands: list[Value]) -> None:
    for read in filter(None, (value.read for value in operands)):
        deed, fix = _READS[read.kind]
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
    if kind is not Cast and any(x.dtype == np.float64 for x in op.inputs):
        raise Inexpressible("ONNX Runtime lacks many ops in float64. Use float32.")
    if kind in _SIGNED and op.inputs[0].dtype == np.uint64:
        raise Inexpressible("ONNX Runtime lacks this op in uint64. Use int64.")  # a sign matters
    g = Builder(graph, op)
    made = RULES[kind](g, op.function, *op.inputs)
    for value, y in zip(op.outputs, made if isinstance(made, list) else [made]):
        is_narrow = wide(value.dtype) != value.dtype and kind is not Cast
        graph.tensors[value] = g.cast(y, value.dtype) if is_narrow else g.operand(y)
