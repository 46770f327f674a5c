"""One traced call of a private model, which finds its ops or why they are not all of it."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.devices import device_of
from nnkit._graph import callers
from nnkit._graph.arguments import Arguments, form_of, read_only
from nnkit._graph.impurity import Monitor
from nnkit._graph.proxies import ArrayProxy, actual, escape, is_proxy, read_of
from nnkit._graph.recorder import Recorder, Session, values_decide_shapes
from nnkit._graph.snapshot import Snapshot, are_identical, private
from nnkit._graph.state import State, drop_proxies, fingerprint, line_that_names
from nnkit._graph.trace import Op, Read, Value
from nnkit.core import FunctionNode, Link
from nnkit.core.observers import Proceed


class Constants:
    """Keeps one frozen copy of each constant, so that all plans share its packing."""

    def __init__(self, weights: dict[int, Array]) -> None:
        self._weights = weights
        self._copies: weakref.WeakValueDictionary[tuple, Array] = weakref.WeakValueDictionary()

    def kept(self, array: Array) -> Array:
        if id(array) in self._weights or id(array.base) in self._weights:
            return array
        key = array.dtype, str(device_of(array)), *fingerprint(array, is_sampled=True)
        known = self._copies.get(key)
        if known is None or not are_identical(known, array):
            self._copies[key] = known = private(array)
            if type(known) is np.ndarray:
                _kernels.freeze(known, copy=False)
        return known


@dataclass
class Traced:
    """What a traced call did.

    Attributes:
        result: What the model returned, unless it raised ``error``.
        reason: Why no plan can stand for the model, if none can.
        has_effects: Whether the call changed something, and so must not be made again.
        changes_state: Whether that was something which the model itself may read later.
        ran_users_code: Whether any code ran that might tell a traced call from a plain one.
        form: The result with slots in place of the ``outputs``.
    """

    result: Any = None
    error: Exception | None = None
    reason: str | None = None
    has_effects: bool = False
    changes_state: bool = False
    ran_users_code: bool = False
    ops: list[Op] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    form: Any = None


class ForeignWeightsError(ValueError):
    """The model uses weights that were not copied with it."""


class _Recorder(Recorder):
    """Records for one shape, with constants that stay on their device and are not compared."""

    def __init__(self, state: State, constants: Constants, monitor: Monitor) -> None:
        super().__init__(Session(), str, {})
        self.state, self.constants, self.monitor = state, constants, monitor
        self.watch.keeps_checks, self.watch.scratch = True, None
        self.foreign: str | None = None

    def place(self) -> str:
        return callers.model_line()

    def _origin(self, op: FunctionNode) -> str:
        return op.label

    def add_array(self, array: Array) -> ArrayProxy:
        value = Value("input", array.shape, array.dtype)
        self.trace.inputs[str(len(self.trace.inputs))] = value
        return ArrayProxy(array, self.watch, value=value)

    def link(self, proceed: Proceed, link: Link, *call: Any) -> Any:
        owned = self.state.snapshot.owned
        is_foreign = id(link) not in owned and "_params" in vars(link)
        if is_foreign and any(id(param) not in owned for param in link.params()):
            self._refuse(f"a link ({type(link).__name__})")
        return proceed(link, *call)

    def _refuse(self, what: str) -> None:
        self.foreign = self.foreign or (  # the model may catch the error
            f"compile_inference: {self.place()} uses {what} that was not copied with the model, "
            f"so later training would change it. Make it an attribute of the model, or a "
            f"variable of the function that you compile."
        )
        raise ForeignWeightsError(self.foreign)

    def forward(self, proceed: Proceed, op: FunctionNode, arrays: tuple[Array, ...]) -> Any:
        if self.is_inside_op:
            if any(map(is_proxy, arrays)):  # a user's op got it by some other way than its inputs
                self.trace.reads.append(Read("values", self.place()))
            return super().forward(proceed, op, arrays)
        self.monitor.pause()  # which slows all Python down
        try:
            return super().forward(
                self._watched(proceed) if op._runs_user_code else proceed, op, arrays
            )
        finally:
            self.monitor.resume()

    def _watched(self, proceed: Proceed) -> Proceed:
        def run(op: FunctionNode, arrays: tuple[Array, ...]) -> Any:
            # In a plan, other ops would not see a write to its inputs.
            arrays = tuple(read_only(x) if type(x) is np.ndarray else x for x in arrays)
            self.monitor.resume()
            try:
                return proceed(op, arrays)
            finally:
                self.monitor.pause()

        return run

    def _add(self, op: Op, proxies: list[Any], results: tuple) -> tuple:
        if not proxies:  # a constant
            return results
        self.trace.ops.append(op)
        op.must_run = op.function._runs_user_code or values_decide_shapes(op)
        given = []
        for y in results:
            y = escape(y) if is_proxy(y) else y  # a user's op has made it of more than its inputs
            y = array_module(y).asarray(y).view()
            op.outputs.append(value := Value("result", y.shape, y.dtype))
            given.append(ArrayProxy(y, self.watch, value=value))
        return tuple(given)

    def _value_of(self, x: Array) -> Value:
        if is_proxy(x):
            return super()._value_of(x)
        array = actual(x)
        for each in array, array.base:
            if id(each) in self.state.foreign and each is not None:
                self._refuse(f"the parameter {self.state.foreign[id(each)]}")
        return Value("constant", array.shape, array.dtype, self.constants.kept(array))


def trace(
    snapshot: Snapshot,
    state: State,
    constants: Constants,
    call: tuple[tuple, dict],
    protected: Callable[[Array], Array],
) -> Traced:
    """Calls the model once, with the results and the effects of a plain call."""
    monitor, traced = Monitor(state), Traced()
    recorder = _Recorder(state, constants, monitor)
    with recorder.active():
        given = Arguments(call, lambda x: recorder.add_array(protected(x)))
        try:
            with monitor.active():
                traced.result = snapshot.model(*given.args, **given.kwargs)
        except Exception as error:
            traced.error = error
        else:
            traced.reason = _add_outputs(traced, recorder)
    traced.result = drop_proxies(traced.result, set(snapshot.owned))
    state.drop_proxies()
    if changed := given.changed():
        drop_proxies(tuple(new for _, new in changed), set(snapshot.owned))
        given.write_back()
    if recorder.foreign:
        raise ForeignWeightsError(recorder.foreign)

    codes, reasons = monitor.codes, [monitor.reason]
    traced.ran_users_code = bool(codes)
    if names := state.changes():
        traced.changes_state = True
        reasons.append(_about(names, codes, "it keeps state between calls, in {} at {}"))
    used = {name for code in codes for name in (*code.co_names, *code.co_freevars)}
    if names := sorted(state.closed & used):
        reasons.append(_about(names, codes, "it uses {}, which may keep state, at {}"))
    if changed:
        first = (
            f"{(code := next(iter(codes))).co_filename}:{code.co_firstlineno}" if codes else None
        )
        reasons.append(f"it changes a list, dict or set that it is given, in the call of {first}")
    traced.has_effects = any(reasons)
    traced.reason = next(filter(None, reasons), traced.reason)
    return traced


def _about(names: Sequence[Any], codes: Iterable[Any], text: str) -> str:
    """Puts into a text the first of the names that some line uses, and that line."""
    for name in names:
        if line := line_that_names(name, list(codes)):
            return text.format(name, line)
    return text.format(names[-1], callers.model_line())


def _add_outputs(traced: Traced, recorder: _Recorder) -> str | None:
    """Fills in the ops and the outputs. Returns what a plan of them would miss, if anything."""
    arrays: list[Any] = []
    others: list[Any] = []
    traced.form = form_of(traced.result, arrays, others)
    for i, y in enumerate(arrays):
        recorder.add_output(str(i), y)
    record = recorder.trace
    traced.inputs, traced.outputs = list(record.inputs.values()), list(record.outputs.values())
    traced.ops = record.ops
    values = [x for op in record.needed_ops() for x in op.operands] + traced.outputs
    reads = [*record.reads, *(x.read for x in values if x.read)]
    reads += [read_of(x) for x in others if is_proxy(x)]
    if reads:
        verb = "writes to an array" if reads[0].kind == "write" else "reads values outside any op"
        return f"it {verb} at {reads[0].place}"
    if others:
        return f"it returns a {type(others[0]).__name__}, which is no tuple, list or dict"
    return None
