"""``compile_inference``: chooses, for each call, between a plan and a private copy of the model."""

import itertools
import os
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.configuration import LocalConfig, config, using_config
from nnkit._base.devices import HOST, copy_of
from nnkit._base.faults import raise_found
from nnkit._graph import objects
from nnkit._graph.arguments import (
    Arguments,
    Slot,
    UnknownObject,
    filled,
    handed_over,
    read_only,
    signature,
)
from nnkit._graph.impurity import without_collection
from nnkit._graph.plan import NativePlan, Plan
from nnkit._graph.recorder import Recorder
from nnkit._graph.snapshot import Snapshot, are_identical
from nnkit._graph.state import State
from nnkit._graph.tracing import Constants, Traced, trace
from nnkit.core.function_node import no_backprop_mode
from nnkit.core.observers import observers, set_observers, watching
from nnkit.core.reporter import Discarding

MOST_PLANS, MOST_ARENA_BYTES = 32, 2**30
# Planning costs several plain calls. So after the first few signatures, one must come this many
# times among the latest calls that had no plan.
PLANNED_AT_ONCE, RECURRENCES, RECENT_CALLS = 4, 4, 64
# A model may fill a cache in its first calls. One whose state changes more often is not traced.
MOST_CHANGES = 8

# Of the largest value in a result, by the size of its elements. Whole nets are far inside these.
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-9}
_OWN_SETTINGS = frozenset(LocalConfig.__annotations__) | {x for x in vars(LocalConfig) if "__" in x}
_living: weakref.WeakSet["CompiledModel"] = weakref.WeakSet()


def compile_inference(model: Callable[..., Any]) -> "CompiledModel":
    """Returns a function that computes what a model does in evaluation mode, faster.

    It takes the weights as they are now, so later training does not affect it. The first call
    with some shapes, dtypes and plain arguments traces the model, plans its ops, and checks the
    plan against a plain call. A model that reads values, draws random numbers or keeps state runs
    without a plan. ``print`` shows each plan, or why there is none.

    Args:
        model: A link or a function. Its arguments and results may be arrays or Variables of any
            shape, plain values, and tuples, lists and dicts of those.

    Returns:
        A function of the same arguments, whose results are new arrays. Threads may share it.

    Raises:
        ValueError: If a parameter has no values yet.

    >>> predict = nnkit.compile_inference(nnkit.Sequential(L.Linear(3, 8), F.relu))
    >>> predict(np.ones((5, 3), np.float32)).shape
    (5, 8)
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"compile_inference: needs a link or a function, got {model!r:.80}.")
    return model if isinstance(model, CompiledModel) else CompiledModel(model)


@dataclass(eq=False)
class _Entry:
    """How the calls of one signature are made: by a plan, or else plainly for a reason."""

    title: str
    plan: Plan | None = None
    form: Any = None
    reason: str | None = None
    is_checked: bool = False
    awaits_data: bool = False  # it was checked on blank inputs only, on which much looks alike
    last_use: int = 0


class CompiledModel:
    """What ``compile_inference`` returns."""

    def __init__(self, model: Callable[..., Any]) -> None:
        self._name = getattr(model, "__name__", type(model).__name__)
        self._snapshot = Snapshot(model)
        self._state = State(self._snapshot)
        self._constants = Constants(self._snapshot.weights)
        self._entries: dict[Hashable, _Entry] = {}
        self._recent: deque[Hashable] = deque(maxlen=RECENT_CALLS)
        self._clock = itertools.count()
        self._lock = threading.RLock()  # for all but running a checked plan, or a pure model
        self._traces = self._changes = 0
        self._writes = False  # whether the model has ever assigned anything
        self._is_new = True  # until the first call ends
        self._has_shelved = False
        self._note: str | None = None  # why the latest call that has no entry had no plan
        _living.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays: list[Array] = []
        try:
            key: Any = (
                signature(args, arrays),
                signature(kwargs, arrays) if kwargs else (),
                _settings(),
            )
        except UnknownObject as error:
            self._note = (
                f"it is given an object of type {error.args[0].__name__}, which may change unseen"
            )
            return self._call_plainly(args, kwargs)
        if len(arrays) > 1 and len(distinct := {id(x): x for x in arrays}) < len(arrays):
            key += tuple(map(list(distinct).index, map(id, arrays)))  # a model may ask ``x is y``
            arrays = list(distinct.values())
        if config.debug or (watching and observers()):  # which want to see each op
            return self._call_plainly(args, kwargs)
        for guard in self._state.guards:
            if not guard.holds():
                with self._lock:
                    self._look_for_changes()
                break
        entry = self._entries.get(key)
        if entry is not None and entry.awaits_data and not _has_blank(arrays):
            entry.is_checked = entry.awaits_data = False
        if entry is None or not entry.is_checked:
            with self._lock:
                entry = self._entries.get(key)
                if entry is None and self._is_worth_tracing(key):
                    try:
                        with without_collection():  # planning makes many objects, and no garbage
                            return self._first_call(key, args, kwargs, arrays)
                    finally:
                        self._snapshot.freeze()
                        self._is_new = False
                if entry and not entry.is_checked:
                    return self._checked_call(entry, arrays, self._call_plainly(args, kwargs))
        if entry is not None:
            entry.last_use = next(self._clock)
            if entry.plan and (results := entry.plan.run(arrays)) is not None:
                return results[0] if entry.form is Slot else filled(entry.form, iter(results))
        return self._call_plainly(args, kwargs)

    def _private_model(self) -> Any:
        """Returns the copy of the model, with all its weights in memory."""
        if self._has_shelved:
            with self._lock:
                self._snapshot.restore()
                self._has_shelved = False
        return self._snapshot.model

    def _is_worth_tracing(self, key: Hashable) -> bool:
        if self._changes >= MOST_CHANGES:
            return False
        self._recent.append(key)
        return self._traces < PLANNED_AT_ONCE or self._recent.count(key) >= RECURRENCES

    def _call_plainly(self, args: tuple, kwargs: dict) -> Any:
        is_pure = self._traces and not (self._writes or self._is_new)
        with nullcontext() if is_pure else self._lock, evaluating():
            model = self._private_model()
            given = Arguments((args, kwargs), protected := _Protected())
            try:
                result = model(*given.args, **given.kwargs)
            finally:
                given.write_back()
                if self._changes < MOST_CHANGES and self._state.is_written():
                    with self._lock:
                        self._look_for_changes()
            protected.check()
            raise_found()
            return handed_over(result)

    def _look_for_changes(self) -> None:
        if names := self._state.changes():
            self._start_over(f"{names[-1]} has changed since it was traced")
        elif self._state.is_written():
            self._writes = True

    def _start_over(self, reason: str) -> None:
        """Drops the plans, which hold the state as it was."""
        self._entries, self._writes, self._changes = {}, True, self._changes + 1
        self._traces = min(self._traces, 1)
        self._state = State(self._snapshot)
        self._note = reason

    def _first_call(self, key: Hashable, args: tuple, kwargs: dict, arrays: list[Array]) -> Any:
        self._traces += 1
        self._recent = deque((other for other in self._recent if other != key), RECENT_CALLS)
        self._private_model()
        with evaluating():
            protected = _Protected()
            traced = trace(self._snapshot, self._state, self._constants, (args, kwargs), protected)
            if traced.changes_state:
                self._start_over(str(traced.reason))
            self._writes = self._writes or self._state.is_written()
            if traced.error and traced.has_effects:
                raise traced.error
            protected.check()
        entry = _Entry(", ".join(f"{x.dtype} {x.shape}" for x in arrays), reason=traced.reason)
        if traced.error:  # the model's own error comes again; any other came from tracing
            result = self._call_plainly(args, kwargs)
            entry.reason = f"tracing it failed at {_line_of(traced.error)}: {traced.error}"
        else:
            result = handed_over(traced.result)
        if traced.changes_state:
            return result
        if entry.reason:
            entry.is_checked = True
            self._keep(key, entry)
            return result
        expected = self._call_plainly(args, kwargs) if traced.ran_users_code else result
        # The first plan is often the only one. It then needs no weights but the packed ones.
        self._snapshot.freeze()
        self._has_shelved = self._is_new
        shelvable = self._snapshot.weights if self._is_new else ()
        entry.plan, entry.form = _plan_of(traced, arrays, shelvable), traced.form
        self._keep(key, entry)
        checked = self._checked_call(entry, arrays, expected)
        entry.awaits_data = bool(entry.plan) and traced.ran_users_code and _has_blank(arrays)
        return checked

    def _checked_call(self, entry: _Entry, arrays: list[Array], expected: Any) -> Any:
        """Runs a new plan, and keeps it if it gives the plain result."""
        assert entry.plan
        if (results := entry.plan.run(arrays)) is None:  # so the check waits for other values
            return expected
        result = filled(entry.form, iter(results))
        if difference := _difference(result, expected):
            entry.plan, entry.reason = None, f"its plan gave another result: {difference}"
            result = expected
        entry.is_checked = True
        return result

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        entry.last_use = next(self._clock)
        entries = self._entries | {key: entry}
        for old in sorted(self._entries, key=lambda key: entries[key].last_use):
            size = sum(each.plan.arena_bytes for each in entries.values() if each.plan)
            if len(entries) > MOST_PLANS or size > MOST_ARENA_BYTES:
                del entries[old]
        self._entries = entries

    def __str__(self) -> str:
        lines = [f"Compiled {self._name}"]
        for entry in self._entries.values():
            text = str(entry.plan) if entry.plan else f"runs without a plan, since {entry.reason}."
            lines.append(f"For {entry.title or 'no arrays'}: {text}")
        if self._note and (self._changes >= MOST_CHANGES or not self._entries or not self._changes):
            lines.append(f"It runs without a plan when {self._note}.")
        return "\n".join(lines if len(lines) > 1 else [*lines, "It plans at its first call."])

    def __repr__(self) -> str:
        plans = sum(entry.plan is not None for entry in self._entries.values())
        return f"<compiled {self._name}, with {plans} plan{'s' * (plans != 1)}>"

    def __deepcopy__(self, _memo: Any = None) -> Self:
        """A copy has the same weights, its own state, and no plans yet."""
        with self._lock:
            return type(self)(self._private_model())

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A compiled model cannot be pickled, since its plans suit only this process. Pickle "
            "or save the model, and call compile_inference where it is loaded."
        )


def _has_blank(arrays: list[Array]) -> bool:
    """Tells whether the largest array holds one value throughout, as in a call to warm up."""
    x = max(arrays, key=lambda x: x.size, default=None)
    return x is not None and x.size > 1 and bool((x == x[(0,) * x.ndim]).all())


def _settings() -> Hashable:
    """Returns the settings that may change a result, among them those that a program has added."""
    own, shared = vars(config), vars(LocalConfig)
    if len(shared) == len(_OWN_SETTINGS) and _OWN_SETTINGS.issuperset(own):
        return config.dtype, config.winograd
    added = {name: getattr(config, name) for name in sorted({*own, *shared} - _OWN_SETTINGS)}
    arrays: list[Array] = []
    key = config.dtype, config.winograd, signature(added, arrays)
    if arrays:
        raise UnknownObject(type(arrays[0]))
    return key


@contextmanager
def evaluating() -> Iterator[None]:
    """Returns the context for a call of the private model, which explains a refused write."""
    earlier = observers()
    set_observers(x for x in earlier if not isinstance(x, Recorder))  # of a model around this one
    try:
        with using_config("train", False), no_backprop_mode(), Discarding():
            yield
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise _write_error(f" at {_line_of(error)}") from error
    finally:
        set_observers(earlier)


def _write_error(place: str) -> ValueError:
    return ValueError(
        f"compile_inference: the model writes into an input or one of its own arrays{place}, and "
        f"those are read-only here. Make a new array, as `x = x - 1` does for `x -= 1`. State can "
        f"be assigned to an attribute, or returned."
    )


def _line_of(error: Exception) -> str:
    """Returns the last line of the user's that an error came through."""
    lines = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if objects.is_users(frame.f_globals.get("__name__"))
    ]
    return lines[-1] if lines else "a line of nnkit's"


class _Protected:
    """Keeps the model from writing into its inputs. On a GPU, only copies can."""

    def __init__(self) -> None:
        self._copies: list[tuple[Array, Array]] = []

    def __call__(self, x: Array) -> Array:
        if type(x) is np.ndarray:
            return read_only(x)
        self._copies.append((x, copy := copy_of(x)))
        return copy

    def check(self) -> None:
        if not all(itertools.starmap(are_identical, self._copies)):
            raise _write_error("")


def _plan_of(traced: Traced, arrays: list[Array], shelvable: Container[int]) -> Plan:
    values = [x for op in traced.ops for x in op.operands] + traced.outputs
    data = arrays + [x.data for x in values if x.data is not None]
    if all(type(x) is np.ndarray for x in data):
        return NativePlan(traced.ops, traced.inputs, traced.outputs, shelvable)
    return Plan(traced.ops, traced.inputs, traced.outputs)


def _difference(result: Any, expected: Any) -> str | None:
    """Describes how two results differ by more than rounding, if they do."""
    ours: list[Array] = []
    theirs: list[Array] = []
    try:
        if signature(result, ours) != signature(expected, theirs):
            return "the shapes or the plain values differ"
    except UnknownObject:
        return "the types differ"
    for y, wanted in zip(map(HOST.send, ours), map(HOST.send, theirs)):
        bound = 0.0
        if y.dtype.kind in "fc":
            largest = np.abs(wanted).max(initial=0, where=np.isfinite(wanted))
            bound = _TOLERANCES.get(y.real.itemsize, 1e-9) * float(largest)
        with np.errstate(all="ignore"):
            is_off = (y != wanted) & ((y == y) | (wanted == wanted))
            if y.dtype.kind in "fc":
                is_off &= ~(np.abs(y - wanted) <= bound)
        if is_off.any():
            return f"{y[is_off].flat[0]} for {wanted[is_off].flat[0]}"
    return None


def _after_fork() -> None:
    """The other threads are gone, and may have held a lock or been tracing."""
    for compiled in _living:
        compiled._lock = threading.RLock()
    for thread in watching.keys() - {threading.get_ident()}:
        del watching[thread]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
