"""Runs a model once, and lets each op's rule add its nodes to a graph."""

import sys
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

import nnkit.functions
from nnkit._arrays import Array, array_module
from nnkit._devices import HOST
from nnkit.core import FunctionNode
from nnkit.core.profiling import profiles
from nnkit.core.variable import as_variable
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.array import Cast
from nnkit.onnx import _array_rules, _layer_rules, _math_rules
from nnkit.onnx._graph import Builder, ExportError, Graph, Inexpressible, Node, Port, Value
from nnkit.onnx._links import Links

# By exact class, since a subclass may compute something else.
RULES = _math_rules.RULES | _array_rules.RULES | _layer_rules.RULES


class _Known(NamedTuple):
    array: weakref.ref
    value: Value
    checksum: int


def _checksum(array: Array) -> int:
    return zlib.crc32(HOST.send(array).ravel("K").data)


def _public_function() -> str:
    """Names the function that the user called, since an op may be a private part of it."""
    name = ""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if (
            getattr(vars(nnkit.functions).get(frame.f_code.co_name), "__code__", None)
            is frame.f_code
        ):
            name = f" (F.{frame.f_code.co_name})"
        frame = frame.f_back
    return name


def same(a: np.ndarray, b: np.ndarray) -> bool:
    """Tells whether two constants are equal, NaNs included."""
    if a is b:
        return True
    return a.dtype == b.dtype and (np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True))


class Tracer:
    """Takes the place of a profile, which the core asks to run every op.

    Arrays are known by identity. One that no op made, and that is no input, is a constant.
    """

    def __init__(self, links: Links, weights: dict[int, Value]) -> None:
        self.links, self.graph = links, Graph()
        self.weights = weights  # shared by all runs, so that there is one copy
        self.known: dict[int, _Known] = {}
        self.is_inside_op = False

    @contextmanager
    def active(self) -> Iterator[None]:
        thread = get_ident()
        outer, profiles[thread] = profiles.get(thread), self
        try:
            yield
        finally:
            if outer is None:
                del profiles[thread]
            else:
                profiles[thread] = outer

    def add_input(self, name: str, array: Array) -> None:
        value = Value(name=name)
        self._remember(array, value)
        self.graph.inputs.append(Port(name, value, array.shape, array.dtype))

    def add_output(self, name: str, array: Array) -> None:
        origin, value = f"output {name!r}", Value()
        self.graph.nodes.append(
            Node("Identity", [self._value_of(array, origin)], [value], {}, origin)
        )
        self.graph.outputs.append(Port(name, value, array.shape, array.dtype))

    def applied(self, op: FunctionNode, inputs: tuple, outputs: list) -> list:
        return outputs

    def forward(self, op: FunctionNode, arrays: tuple[Array, ...]) -> Any:
        if self.is_inside_op:
            return op.forward(arrays)
        if type(op) is Recurrence:  # unrolled into the ops that it is short for
            return tuple(y.array for y in op._composed(*map(as_variable, arrays)))
        self.is_inside_op = True
        try:
            results = op.forward(arrays)
        finally:
            self.is_inside_op = False
        if type(results) is not tuple or not results:
            return results
        # A view has an identity of its own, even if the op returned its input.
        results = tuple(array_module(y).asarray(y).view() for y in results)
        for y, value in zip(results, self._translate(op, arrays, results)):
            self._remember(y, value)
        return results

    def backward(self, op: FunctionNode, *_: Any) -> None:
        raise ExportError(f"Cannot export {self.links.running()}: it runs a backward pass.")

    def step(self, name: str, *_: Any) -> None:
        raise ExportError(f"Cannot export {self.links.running()}: it runs {name}.")

    def _translate(self, op: FunctionNode, arrays: tuple, results: tuple) -> list[Value]:
        origin = f"{op.label}{_public_function()} in {self.links.running()}"
        g = Builder(self.graph, origin, results[0], lambda x: self._value_of(x, origin))
        try:
            if type(op) not in RULES:
                raise Inexpressible("this op has no ONNX rule. Compute it outside the model.")
            if type(op) is not Cast and any(x.dtype == np.float64 for x in arrays):
                raise Inexpressible("ONNX Runtime lacks many ops in float64. Use float32.")
            made = RULES[type(op)](g, op, *arrays)
        except Inexpressible as reason:  # an error only if an output turns out to need this op
            values = [Value() for _ in results]
            self.graph.nodes.append(Node("", [], values, {}, origin, str(reason)))
            return values
        values = list(map(g.operand, made if isinstance(made, list) else [made]))
        return [g.cast(v, y.dtype) if y.dtype == np.float16 else v for v, y in zip(values, results)]

    def _remember(self, array: Array, value: Value) -> None:
        self.known[id(array)] = _Known(weakref.ref(array), value, _checksum(array))

    def _value_of(self, array: Array, origin: str) -> Value:
        known = self.known.get(id(array))
        if known is not None and known.array() is array:
            if known.checksum != _checksum(array):
                raise ExportError(
                    f"Cannot export {origin}: it reads an array that was changed in place, "
                    "outside any op. Compute a new Variable with nnkit.functions instead."
                )
            return known.value
        data, name = HOST.send(array), self.links.weight_names.get(id(array))
        earlier = self.weights.get(id(array))
        if earlier is not None and earlier.data is not None and same(earlier.data, data):
            return earlier
        value = Value(np.array(data, order="C"), name)
        if name is not None:
            self.weights[id(array)] = value
        return value
