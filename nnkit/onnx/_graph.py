"""The ONNX nodes of one run of a model, with that run's sizes written out as plain numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nnkit._arrays import Array, Shape


class ExportError(ValueError):
    """The model cannot be written as an ONNX file that computes what it does."""


class Inexpressible(Exception):
    """A rule cannot express this use of its op. The message says why."""


@dataclass(eq=False)
class Value:
    """A tensor: an input, a node's output, or a constant if it has ``data``."""

    data: np.ndarray | None = None
    name: str | None = None  # of an input or a weight


@dataclass(eq=False)
class Node:
    """An ONNX operator, or a ``refusal`` that stands for an op that has none."""

    kind: str
    inputs: list[Value]
    outputs: list[Value]
    attributes: dict[str, Any]
    origin: str  # the op and the layer, for messages
    refusal: str | None = None


@dataclass
class Port:
    """An input or output of the whole graph."""

    name: str
    value: Value
    shape: Shape
    dtype: np.dtype


@dataclass
class Graph:
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def prune(self) -> None:
        """Drops the nodes that no output needs, and raises if a refusal is among the rest."""
        needed, kept = {port.value for port in self.outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        for node in self.nodes:
            if node.refusal:
                raise ExportError(f"Cannot export {node.origin}: {node.refusal}")


class Builder:
    """What a rule writes with: ``g.Add(x, 1)`` adds an ONNX node and returns its output.

    An operand is a Value, an array of the run, a number (which gets ``dtype``), or a sequence of
    integers. Rules see float16 arrays as float32, in which nnkit computes them too.

    Attributes:
        y: The op's first output, as it was computed.
        dtype: The dtype in which that output is computed.
    """

    def __init__(
        self,
        graph: Graph,
        origin: str,
        y: Array,
        value_of: Callable[[Array], Value],
    ) -> None:
        self.graph, self.origin, self.y, self.value_of = graph, origin, y, value_of
        self.dtype = np.dtype(np.float32) if y.dtype == np.float16 else y.dtype

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        return partial(self.node, kind)

    def node(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        return self.several(kind, 1, *operands, **attributes)[0]

    def several(self, kind: str, count: int, *operands: Any, **attributes: Any) -> list[Value]:
        inputs, outputs = list(map(self.operand, operands)), [Value() for _ in range(count)]
        self.graph.nodes.append(Node(kind, inputs, outputs, attributes, self.origin))
        return outputs

    def cast(self, x: Any, dtype: Any) -> Value:
        return self.node("Cast", x, to=np.dtype(dtype))

    def reshape(self, x: Any, shape: Shape) -> Value:
        return self.node("Reshape", x, shape, **({"allowzero": 1} if 0 in shape else {}))

    def take(self, x: Any, index: Any, axis: int) -> Value:
        """Like ``numpy.take``, for a constant index."""
        return self.node("Gather", x, Value(np.array(index, np.int64)), axis=axis)

    def operand(self, x: Any) -> Value:
        if isinstance(x, Value):
            return x
        if isinstance(x, int | float):
            return Value(np.array(x, self.dtype))
        if isinstance(x, Sequence):
            return Value(np.array(x, np.int64))
        value = self.value_of(x)
        return self.cast(value, np.float32) if x.dtype == np.float16 else value
