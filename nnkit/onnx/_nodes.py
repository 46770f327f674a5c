"""The ONNX nodes of a trace, and what rules write them with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nnkit._graph import Op, Undecided, Value, is_free, leaves
from nnkit.onnx import _sizes

# ONNX Runtime lacks many operators for these dtypes, so rules compute in others.
_WIDER = {"float16": "float32", "uint32": "int64", "uint64": "int64"}
_WIDER |= dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16"], "int32")


class ExportError(ValueError):
    """The model cannot be written as an ONNX file that computes what it does."""


class Inexpressible(Exception):
    """A rule cannot express this use of its op. The message says why."""


@dataclass(eq=False)
class Tensor:
    """An input, a node's output, or a constant if it has ``data``."""

    data: np.ndarray | None = None
    name: str | None = None  # of a weight


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    origin: str  # the op and its place, for messages


@dataclass
class Port:
    """An input or output of the whole graph."""

    name: str
    tensor: Tensor
    shape: tuple
    dtype: np.dtype


@dataclass
class Graph:
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    tensors: dict[Value, Tensor] = field(default_factory=dict)
    numbers: dict[Any, Tensor] = field(default_factory=dict)  # the free ones, each computed once

    def tensor(self, value: Value) -> Tensor:
        """Returns the tensor of a trace's value, in that value's own dtype."""
        return self.tensors.get(value) or Tensor(value.data, value.name)


def wide(dtype: np.dtype) -> np.dtype:
    """Returns the dtype in which rules see a value."""
    return np.dtype(_WIDER.get(dtype.name, dtype))


class Builder:
    """What a rule writes with: ``g.Add(x, 1)`` adds an ONNX node and returns its output.

    An operand is a Tensor, a Value of the trace (which is made ``wide``), an array, a number (which
    gets ``dtype``), or a sequence of integers. The rule's results are cast to the op's dtypes.

    A number in a shape or among the op's settings may be free: a ``Size``. It takes arithmetic, and
    can be an operand or in one. A rule that needs it plain, as in an attribute, ``range`` or
    ``len(x)``, refuses the export by itself.

    Attributes:
        y: The op's first output.
        dtype: The dtype in which that output is computed. For booleans, that of the first input.
    """

    def __init__(self, graph: Graph, op: Op) -> None:
        self.graph, self.origin, self.y = graph, op.origin, op.outputs[0]
        self.dtype = wide((op.inputs[0] if self.y.dtype.kind == "b" else self.y).dtype)
        self.tensor = graph.tensor

    def __getattr__(self, kind: str) -> Callable[..., Tensor]:
        return partial(self.node, kind)

    def node(self, kind: str, *operands: Any, **attributes: Any) -> Tensor:
        return self.several(kind, 1, *operands, **attributes)[0]

    def several(self, kind: str, count: int, *operands: Any, **attributes: Any) -> list[Tensor]:
        for size in filter(is_free, leaves(attributes)):
            raise Undecided(size)
        inputs, outputs = list(map(self.operand, operands)), [Tensor() for _ in range(count)]
        self.graph.nodes.append(Node(kind, inputs, outputs, attributes, self.origin))
        return outputs

    def cast(self, x: Any, dtype: Any) -> Tensor:
        return self.node("Cast", self.tensor(x) if isinstance(x, Value) else x, to=np.dtype(dtype))

    def reshape(self, x: Any, shape: Sequence[Any]) -> Tensor:
        free = sum(map(is_free, shape))
        if free == 1 and 0 not in shape:
            return self.node("Reshape", x, [-1 if is_free(n) else n for n in shape])
        return self.node("Reshape", x, shape, **({"allowzero": 1} if free or 0 in shape else {}))

    def take(self, x: Any, index: Any, axis: int) -> Tensor:
        """Like ``numpy.take``, for a constant index or a Tensor of int64."""
        index = index if isinstance(index, Tensor) else np.array(index, np.int64)
        return self.node("Gather", x, index, axis=axis)

    def scalar(self, number: Any) -> Tensor:
        """Returns a number, which may be free, in int64 or float64."""
        return _sizes.scalar(self, number)

    def count(self, stop: Any) -> Tensor:
        """Returns ``arange(stop)`` in int64."""
        if not is_free(stop):
            return Tensor(np.arange(stop, dtype=np.int64))
        return self.node("Range", *map(self.scalar, (0, stop, 1)))

    def operand(self, x: Any) -> Tensor:
        if isinstance(x, Value):
            return self.tensor(x) if wide(x.dtype) == x.dtype else self.cast(x, wide(x.dtype))
        if isinstance(x, Tensor):
            return x
        if is_free(x):
            return self.cast(self.scalar(x), self.dtype)
        if isinstance(x, Sequence) and any(map(is_free, x)):
            return _sizes.vector(self, x)
        if isinstance(x, int | float):
            return Tensor(np.array(x).astype(self.dtype))
        return Tensor(np.array(x, np.int64 if isinstance(x, Sequence) else None))
