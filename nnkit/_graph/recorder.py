"""Records a run of a model as a trace."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module
from nnkit._base.devices import HOST, is_array
from nnkit._graph import callers, shapes, sizes
from nnkit._graph.objects import ATOMS
from nnkit._graph.proxies import (
    ArrayProxy,
    Proxy,
    actual,
    formula_of,
    is_proxy,
    opaque,
    read_of,
)
from nnkit._graph.shadows import shadowed
from nnkit._graph.trace import Op, Read, Trace, Value, same, unshared
from nnkit._graph.trees import leaves, mapped
from nnkit._graph.watch import Watch
from nnkit.core import FunctionNode
from nnkit.core.function import FunctionAdapter
from nnkit.core.observers import Observer, Proceed, observing
from nnkit.core.variable import Variable, as_variable
from nnkit.functions.indexing import GetItem
from nnkit.functions.joining import Separate
from nnkit.functions.normalization import BatchNormalization


@dataclass
class Session:
    """What the runs of one model share.

    Attributes:
        composed: For some kinds of op, a function of the op and its input Variables that applies
            the ops to record in its place.
        parameters: Their Values by the id of the array, so that there is one copy of each.
        shadows: The builtins and arrays to shadow, each with its namespace. Each run adds what it
            missed.
    """

    composed: Mapping[type, Callable[..., Sequence[Variable]]] = field(default_factory=dict)
    parameters: dict[int, Value] = field(default_factory=dict)
    shadows: dict[tuple[int, str], tuple[dict, str]] = field(default_factory=dict)


class Recorder(Observer):
    """Records the ops that this thread applies.

    Variables that depend on the inputs hold proxies. Other arrays are known by identity.

    Args:
        session: What earlier runs have learnt.
        layer: Names the layer that is running.
        names: The names of parameters, by the id of the array.
    """

    def __init__(
        self, session: Session, layer: Callable[[], str], names: Mapping[int, str]
    ) -> None:
        self.session, self.layer, self.names = session, layer, names
        self.trace = Trace()
        self.watch = Watch(self.place, self.trace)
        self.axes: dict[str, sizes.Size] = {}
        self.known: dict[int, tuple[Array, Value]] = {}
        self.holders: list[weakref.ref] = []  # the Variables and ops that were given proxies
        self.is_inside_op = False

    def place(self) -> str:
        return f"{self.layer()} at {callers.model_line()}"

    @contextmanager
    def active(self, has_free_axes: bool = False) -> Iterator[None]:
        """Returns the context in which to add the inputs, call the model and add its outputs."""
        wanted = list(self.session.shadows.values())
        try:
            with observing(self), shadowed(wanted, self._table, has_free_axes):
                yield
        finally:
            self._finish()

    def _finish(self) -> None:
        self.watch.is_on = False
        for namespace, name in self.watch.wanted:
            self.session.shadows[id(namespace), name] = namespace, name
        for holder in (reference() for reference in self.holders):  # which the model may keep
            if isinstance(holder, Variable):
                holder._array = actual(holder._array)
            elif holder is not None:
                _drop_proxies(holder)
        self.known.clear()

    def _table(self, array: Array) -> ArrayProxy:
        self.watch.sized[value := self._value_of(array)] = ()
        return ArrayProxy(array, self.watch, value=value)

    def add_input(self, name: str, array: Array, free: Mapping[int, str]) -> Variable:
        """Returns the Variable to give the model. ``free`` has the names of its free axes."""
        self.trace.inputs[name] = value = Value("input", array.shape, array.dtype, name=name)
        shape = list(array.shape)
        for axis, label in sorted(free.items()):
            self.trace.sizes[label] = self.watch.known[repr(label)] = shape[axis]
            shape[axis] = self.axes.setdefault(
                label, sizes.extent(value, axis, repr(label), [label])
            )
        value.shape = tuple(shape)
        x = as_variable(array)
        x._array = ArrayProxy(array, self.watch, value=value)
        self.holders.append(weakref.ref(x))
        return x

    def add_output(self, name: str, array: Array) -> None:
        self.trace.outputs[name] = self._value_of(array)

    def forward(self, proceed: Proceed, op: FunctionNode, arrays: tuple[Array, ...]) -> Any:
        if self.is_inside_op:
            return proceed(op, actual(arrays))
        if type(op) in self.session.composed:
            return tuple(
                y._array for y in self.session.composed[type(op)](op, *map(as_variable, arrays))
            )
        function = copy.copy(op)
        vars(function).update(mapped(self._setting, vars(op)))
        held = [x for x in leaves(vars(op)) if issubclass(type(x), Proxy)]
        record = Op(
            unshared(function) if op._runs_user_code else function,
            list(map(self._value_of, arrays)),
            [],
            self._origin(op),
        )
        proxies = list(filter(is_proxy, (*arrays, *held)))
        if held:
            _drop_proxies(op)

        holder = op.function if isinstance(op, FunctionAdapter) else op
        settings = dict(vars(holder))
        parts = {name: list(leaves(x)) for name, x in settings.items() if op._runs_user_code}
        self.is_inside_op = True
        try:
            results = proceed(op, actual(arrays))
        finally:
            self.is_inside_op = False
        if type(results) is not tuple or not results:
            return results
        if proxies and not isinstance(op, BatchNormalization):  # which updates running statistics
            self._hide_state(holder, settings, parts if op._runs_user_code else None)
        return self._add(record, proxies, results)

    def _origin(self, op: FunctionNode) -> str:
        called = callers.public_function()
        return f"{op.label}{f' ({called})' if called else ''} in {self.place()}"

    def applied(self, outputs: Sequence[Variable]) -> None:
        self.holders += map(weakref.ref, outputs)

    def backward(self, *_: Any) -> None:
        raise RuntimeError("a backward pass cannot be traced.")

    def step(self, proceed: Proceed, name: str, *_: Any) -> None:
        raise RuntimeError(f"{name} cannot be traced.")

    def _add(self, op: Op, proxies: list[Any], results: tuple) -> tuple:
        """Adds an op to the trace, and returns its results as the model gets them."""
        self.trace.ops.append(op)
        read = next((proxy._read for proxy in proxies if proxy._read), None)
        if proxies and values_decide_shapes(op):
            read = read or Read("values", self.place())
        # A view has an identity of its own, even if the op returned its input.
        arrays = [array_module(y).asarray(y).view() for y in results]
        op.outputs += [Value("result", y.shape, y.dtype) for y in arrays]
        if self.axes and not read:
            self._follow_axes(op, proxies)
        given, scratch = [], self.watch.scratch
        for y, value in zip(arrays, op.outputs):
            if proxies:
                if scratch is not None and y in scratch:
                    scratch.add(y, value, [])
                y = ArrayProxy(y, self.watch, value=value, read=read)
            else:
                value.data = np.array(HOST.send(y), order="C")
                self.known[id(y)] = y, value
            given.append(y)
        return tuple(given)

    def _follow_axes(self, op: Op, proxies: list[Any]) -> None:
        """Gives the outputs their shapes as formulas."""
        watch, axes = self.watch, op.axes
        if proxies and all(x._size is not None or x._value in watch.sized for x in proxies):
            earlier = [axis for x in proxies for axis in watch.sized.get(x._value, ())]
            watch.sized |= dict.fromkeys(op.outputs, tuple(sorted({*axes, *earlier})))
        if not axes:
            return
        label = f"op{len(self.trace.ops)}"
        formulas = shapes.result_shapes(op, [y.shape for y in op.outputs], watch.known, label)
        for y, shape in zip(op.outputs, formulas):
            y.shape = shape
        if pinned := shapes.pinned_axes(op):
            self.trace.reads.append(Read("pinned", op.origin, pinned))
        f = op.function
        if isinstance(f, Separate) and (along := sizes.axes_in([op.inputs[0].shape[f.axis]])):
            self.trace.reads.append(Read("size", op.origin, along))  # it is a loop

    def _hide_state(self, op: Any, settings: dict, parts: dict[str, list] | None) -> None:
        """Makes opaque what ``forward`` left on an op, such as a pooling's indices.

        For a user's op, ``parts`` has the leaves that each of its ``settings`` had before.
        """
        for name, x in vars(op).items():
            if x is settings.get(name):
                if parts and name in parts and list(map(id, leaves(x))) != [*map(id, parts[name])]:
                    self.trace.reads.append(Read("values", self.place()))  # others may hold it
            elif (
                is_array(x)
                or isinstance(x, float | np.generic)
                or (parts is not None and not (name == "_node" or hasattr(FunctionNode, name)))
            ):
                vars(op)[name] = opaque(x, self.watch, Read("values", self.place()))
                self.holders.append(weakref.ref(op))

    def _setting(self, x: Any) -> Any:
        if type(x) in ATOMS:
            return x
        is_value = is_array(actual(x)) or (is_proxy(x) and x._read)
        return self._value_of(x) if is_value else formula_of(x)

    def _value_of(self, x: Array) -> Value:
        array = actual(x)
        if is_proxy(x):
            array = array if is_array(array) else np.asarray(array)
            if self.watch.scratch is not None and x._value in self.watch.scratch.spoiled:
                read = self.watch.scratch.spoiled[x._value][0]
                return Value("constant", x._value.shape, array.dtype, read=read)
            return x._value or Value("constant", array.shape, array.dtype, read=read_of(x))
        data, name = HOST.send(array), self.names.get(id(array))
        value = self.known[id(array)][1] if id(array) in self.known else None
        value = value or self.session.parameters.get(id(array))
        if value and value.data is not None and same(value.data, data):  # unless written to since
            return value
        data = np.array(data, order="C")
        value = Value("parameter" if name else "constant", data.shape, data.dtype, data, name)
        if name:
            self.session.parameters[id(array)] = value
        return value


def _drop_proxies(op: FunctionNode) -> None:
    for name, x in vars(op).items():
        if any(issubclass(type(leaf), Proxy) for leaf in leaves(x)):
            vars(op)[name] = actual(x)


def values_decide_shapes(op: Op) -> bool:
    """Tells whether the shapes of an op's results may depend on more than those of its inputs."""
    if type(op.function) is GetItem:
        bounds = leaves([part for part in op.function.slices if isinstance(part, slice)])
        masks = [index for index in op.operands[1:] if index.dtype.kind == "b"]
        return any(isinstance(x, Value) and x.data is None for x in (*bounds, *masks))
    return not type(op.function).__module__.startswith("nnkit.")
