"""Records a run of a model as a trace."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module
from nnkit._base.devices import HOST, is_array
from nnkit._graph import callers
from nnkit._graph.objects import ATOMS
from nnkit._graph.proxies import ArrayProxy, Proxy, Watch, actual, is_proxy, opaque
from nnkit._graph.shadows import shadowed
from nnkit._graph.trace import Op, Read, Trace, Value, same, unshared
from nnkit._graph.trees import leaves, mapped
from nnkit.core import FunctionNode
from nnkit.core.function import FunctionAdapter
from nnkit.core.observers import Observer, Proceed, observing
from nnkit.core.variable import Variable, as_variable
from nnkit.functions.indexing import GetItem
from nnkit.functions.normalization import BatchNormalization


@dataclass
class Session:
    """What the runs of one model share.

    Attributes:
        composed: For some kinds of op, a function of the op and its input Variables that applies
            the ops to record in its place.
        parameters: Their Values by the id of the array, so that there is one copy of each.
        builtins: Those to shadow, each with its module's namespace. Each run adds what it missed.
    """

    composed: Mapping[type, Callable[..., Sequence[Variable]]] = field(default_factory=dict)
    parameters: dict[int, Value] = field(default_factory=dict)
    builtins: dict[tuple[int, str], tuple[dict, str]] = field(default_factory=dict)


class Recorder(Observer):
    """Records the ops that this thread applies.

    Variables that depend on the inputs hold proxies. Other arrays are known by identity.

    Args:
        session: What earlier runs have learnt.
        batch: The batch size, or 0 if no size is free.
        others: Traces at other batch sizes. Sizes that differ there are free, and only then are
            reads of them noticed.
        layer: Names the layer that is running.
        names: The names of parameters, by the id of the array.
    """

    def __init__(
        self,
        session: Session,
        batch: int,
        others: Sequence[Trace],
        layer: Callable[[], str],
        names: Mapping[int, str],
    ) -> None:
        self.session, self.others, self.layer, self.names = session, others, layer, names
        self.trace = Trace(batch)
        batches = [batch, *(other.batch for other in others)]
        self.watch = Watch(self.place, batches, self.trace.reads)
        self.known: dict[int, tuple[Array, Value]] = {}
        self.holders: list[weakref.ref] = []  # the Variables and ops that were given proxies
        self.is_inside_op = False

    def place(self) -> str:
        return f"{self.layer()} at {callers.model_line()}"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Returns the context in which to add the inputs, call the model and add its outputs."""
        try:
            with observing(self), shadowed(list(self.session.builtins.values())):
                yield
        finally:
            self._finish()

    def _finish(self) -> None:
        self.watch.is_on = False
        for namespace, name in self.watch.wanted_builtins:
            self.session.builtins[id(namespace), name] = namespace, name
        for holder in (reference() for reference in self.holders):  # which the model may keep
            if isinstance(holder, Variable):
                holder._array = actual(holder._array)
            elif holder is not None:
                _drop_proxies(holder)
        self.known.clear()

    def add_input(self, name: str, array: Array) -> Variable:
        self.trace.inputs[name] = value = Value("input", array.shape, array.dtype, name=name)
        shapes = [array.shape, *(other.inputs[name].shape for other in self.others)]
        x = as_variable(array)
        x._array = ArrayProxy(array, self.watch, value=value, shapes=shapes)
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
        index, given = len(self.trace.ops), []
        self.trace.ops.append(op)
        gave_size, self.watch.gave_size = self.watch.gave_size, False
        read = next((proxy._read for proxy in proxies if proxy._read), None)
        if proxies and values_decide_shapes(op):
            read = read or Read("values", self.place())
        for position, y in enumerate(results):
            # A view has an identity of its own, even if the op returned its input.
            y = array_module(y).asarray(y).view()
            op.outputs.append(value := Value("result", y.shape, y.dtype))
            shapes = [y.shape, *(_shape_in(t, index, position, y.shape) for t in self.others)]
            if proxies or gave_size or len(set(shapes)) > 1:
                y = ArrayProxy(y, self.watch, value=value, shapes=shapes, read=read)
            else:
                value.data = np.array(HOST.send(y), order="C")
                self.known[id(y)] = y, value
            given.append(y)
        return tuple(given)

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
        return self._value_of(x) if is_array(actual(x)) or (is_proxy(x) and x._read) else actual(x)

    def _value_of(self, x: Array) -> Value:
        array = actual(x)
        if is_proxy(x) and not x._versions:
            array = array if is_array(array) else np.asarray(array)
            return x._value or Value("constant", array.shape, array.dtype, read=x._read)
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


def _shape_in(trace: Trace, index: int, position: int, default: Shape) -> Shape:
    """Returns an output's shape in another run. If that ran other ops, its reader will see."""
    outputs = trace.ops[index].outputs if index < len(trace.ops) else []
    is_alike = position < len(outputs) and outputs[position].ndim == len(default)
    return outputs[position].shape if is_alike else default
