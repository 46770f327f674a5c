"""What a model could carry from one call to the next, and whether any of it has changed."""

import dis
import enum
import functools
import numbers
import operator
import os
import pathlib
import random
import re
import threading
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.devices import HOST, is_array, on_device_of
from nnkit._graph import objects
from nnkit._graph.probes import Attributes, Glance, Probe
from nnkit._graph.proxies import Proxy, actual
from nnkit._graph.snapshot import GENERATORS, Snapshot
from nnkit._graph.trees import leaves
from nnkit.core import Link, Parameter, Variable

_MOST_SAMPLED = 1024  # elements of an array that is looked at in every call
_MOST_ITEMS = 256  # of a container that is
_STATELESS = (
    *(numbers.Number, np.generic, np.dtype, np.ufunc, type(np.sum), np.errstate, slice, str),
    *(
        pathlib.PurePath,
        re.Pattern,
        type(threading.Lock()),
        type(threading.RLock()),
    ),
)
_ANY_ATTRIBUTE = {"vars", "__dict__", "getattr", "hasattr", "attrgetter", "__getattribute__"}


def sample(array: Array) -> Array:
    """Returns elements from all over an array, and all those of a small one."""
    if array.size <= _MOST_SAMPLED:
        return array
    with on_device_of(array):
        return array.take(np.linspace(0, array.size - 1, _MOST_SAMPLED // 4).astype(np.intp))


def fingerprint(array: Array, is_sampled: bool = False) -> tuple:
    return array.shape, HOST.send(sample(array) if is_sampled else array).tobytes()


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    parts = leaves(state)
    return [x.tobytes() if isinstance(x, np.ndarray) else x for x in parts]


class State:
    """Probes for all that a private model holds, and for the globals of the code that it runs.

    Attributes:
        guards: The probes of what others can change too, which are quick enough for every call.
        generators: The random generators among it all.
        closed: The names of objects that may have state which cannot be looked at.
        codes: The user's code that is known, whether or not it has run.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.probes: list[Probe] = []
        self.guards: list[Probe] = []
        self.generators: list[Any] = []
        self.closed: set[str] = set()
        self.codes: dict[CodeType, None] = {}
        self.foreign: dict[int, str] = {}  # names of parameters that were not copied, by array
        self._glance: Glance | None = None
        self._seen: dict[int, Any] = {}
        self._entered: set[tuple[CodeType, int]] = set()
        self._unread: dict[tuple[type, str], bool] = {}
        self._ran: set[CodeType] = set()
        self._add(snapshot.model, "", True)

    def enter(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Adds the globals of code that is about to run."""
        if (code, id(namespace)) not in self._entered:
            self._entered.add((code, id(namespace)))
            self._ran.add(code)
            self._unread.clear()
            self._add_code(code)
            self._add_names(namespace, objects.global_names(code), code)

    def _add_code(self, code: CodeType) -> None:
        if code not in self.codes:
            self.codes.update(dict.fromkeys(objects.codes_in(code)))
            self._unread.clear()

    def _add_names(self, namespace: Any, names: list[str], code: CodeType) -> None:
        probe = Attributes(namespace, "", partial(objects.looked_up, namespace, names))
        self._keep(probe, not all(isinstance(x, ModuleType | type) for x in probe.saved.values()))
        for name, value in probe.saved.items():
            if not isinstance(value, ModuleType):
                self._add(value, name, False)
            elif objects.is_users(value.__name__) and (code, id(value)) not in self._entered:
                self._entered.add((code, id(value)))  # as in ``settings.scale``
                used = [x for each in objects.codes_in(code) for x in each.co_names]
                self._add_names(vars(value), used, code)

    def _keep(self, probe: Probe, is_guard: bool) -> None:
        self.probes.append(probe)
        if is_guard:
            self.guards.append(probe)

    def _add(self, root: Any, name: str, is_ours: bool) -> None:
        unvisited = [(root, name, is_ours)]
        while unvisited:
            obj, name, is_ours = unvisited.pop()
            if type(obj) not in objects.ATOMS and id(obj) not in self._seen:
                self._seen[id(obj)] = obj
                is_ours = is_ours or id(obj) in self.snapshot.owned
                unvisited += self._probe(obj, name, is_ours)

    def _probe(self, obj: Any, name: str, is_ours: bool) -> list[tuple[Any, str, bool]]:
        """Adds the probes of one object, and returns its parts, each with a name."""
        kind = type(obj)
        if issubclass(kind, Proxy):
            return []
        if is_array(obj):
            if id(obj) not in self.snapshot.weights or not isinstance(obj, np.ndarray):
                self._keep(Probe(obj, name, partial(fingerprint, obj, not is_ours)), not is_ours)
            return []
        if isinstance(obj, Variable):
            self._keep(Probe(obj, name, lambda: {"array": obj._array}), not is_ours)
            if not isinstance(obj, Parameter):
                return [(obj._array, name, is_ours)]
            if id(obj) not in self.snapshot.owned:
                self.foreign[id(obj._array)] = name
            return []
        if isinstance(obj, GENERATORS):
            if not isinstance(obj, random.Random):  # whose draws show as calls
                self.generators.append(obj)
            return []
        if isinstance(obj, type):
            return self._probe_class(obj)
        if kind is FunctionType:
            return self._probe_function(obj, name)
        if kind is CellType:
            is_ours = id(obj) in self.snapshot.owned
            self._keep(Probe(obj, name, lambda: {name: objects.cell_value(obj)}), not is_ours)
            return [(objects.cell_value(obj), name, is_ours)]

        found = []
        if isinstance(obj, (dict, *objects.SEQUENCES)):
            if not isinstance(obj, tuple | frozenset):
                read = partial(_items, obj)
                self._keep(Probe(obj, name, read), not is_ours and len(obj) <= _MOST_ITEMS)
        elif kind not in objects.METHODS and not isinstance(obj, partial):
            is_known = objects.is_record(kind) or kind.__module__.startswith("nnkit.")
            is_known = is_known or objects.is_named(kind, "logging", "Logger")
            if not (is_known or isinstance(obj, (*_STATELESS, ModuleType)) or _is_constant(obj)):
                self.closed.add(name)
        if objects.is_record(kind):
            is_ours = id(obj) in self.snapshot.owned
            self._keep(
                probe := Attributes(obj, name, partial(objects.attributes, obj)), not is_ours
            )
            found = [(x, key, is_ours) for key, x in probe.saved.items()] + [(kind, "", False)]
        named = {id(x) for x, _, _ in found}
        return found + [(x, name, is_ours) for x in objects.parts(obj) if id(x) not in named]

    def _probe_function(self, function: Any, name: str) -> list[tuple[Any, str, bool]]:
        code, is_ours = function.__code__, id(function) in self.snapshot.owned
        if not objects.is_users(function.__globals__.get("__name__")):
            wrapped = getattr(function, "__wrapped__", None)  # a copy's is in its closure
            cells = function.__closure__ or () if is_ours else [wrapped]
            return [(x, name, is_ours) for x in cells]
        self._add_callees(function)
        self._keep(Attributes(function, name, partial(vars, function)), False)
        named = dict(
            zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
        )
        named |= function.__kwdefaults__ or {}
        named |= vars(function) | dict(zip(code.co_freevars, function.__closure__ or ()))
        if is_ours:  # whose original is no part of the model
            named.pop("__wrapped__", None)
        return [(x, key, False) for key, x in named.items()]

    def _add_callees(self, function: Any) -> None:
        """Adds the code that a function may run, since that may read what another call assigns."""
        if function.__code__ in self.codes:
            return
        self._add_code(code := function.__code__)
        if "site-packages" not in code.co_filename:  # which leads on without end
            names = [name for each in objects.codes_in(code) for name in each.co_names]
            found = list(objects.looked_up(function.__globals__, names).values())
            for x in found.copy():
                if isinstance(x, ModuleType) and objects.is_users(x.__name__):
                    found += objects.looked_up(vars(x), names).values()
                elif isinstance(x, type) and objects.is_users(x.__module__):
                    found += map(_unwrapped, vars(x).values())
            for x in found:
                x = vars(x).get("__wrapped__", x) if type(x) is FunctionType else None
                if type(x) is FunctionType and objects.is_users(x.__globals__.get("__name__")):
                    self._add_callees(x)

    def _probe_class(self, kind: type) -> list[tuple[Any, str, bool]]:
        if not objects.is_users(kind.__module__) or _is_constant(kind):
            return []
        members = {name: _unwrapped(x) for name, x in vars(kind).items()}
        data = [name for name, x in members.items() if not (callable(x) or name.endswith("__"))]
        data = [
            name for name in data if not name.startswith("_abc_") and not _is_slot(members[name])
        ]
        self._keep(Attributes(kind, "", lambda: dict(vars(kind))), False)
        if data:
            self._keep(Attributes(kind, "", partial(objects.looked_up, vars(kind), data)), True)
        found = [(x, name, False) for name, x in members.items() if callable(x) or name in data]
        return found + [(base, "", False) for base in kind.__bases__]

    def changes(self) -> list[str]:
        """Names what has changed since it was added, unless nothing can ever read the change."""
        names = []
        for probe in self.probes:
            if not probe.holds():
                if type(probe) is not Attributes:
                    names.append(probe.name)
                    continue
                kind, keys = type(probe.holder), probe.changed_keys()
                if objects.is_record(kind):
                    keys = [key for key in keys if not self._is_unread(probe, key)]
                    if keys and kind.__module__.startswith("nnkit."):  # not a name of the user's
                        keys = [probe.name, f"{kind.__name__}.{keys[0]}"]
                names += keys
        return names

    def is_written(self) -> bool:
        """Tells whether anything has changed at all."""
        if (glance := self._glance) is None or glance.count != len(self.probes):
            self._glance = glance = Glance(self.probes)
        return not glance.all_hold()

    def _is_unread(self, probe: Probe, name: str) -> bool:
        """Tells whether all code that reads an attribute has just assigned it."""
        kind = type(probe.holder)
        if (kind, name) not in self._unread:
            library = [
                code
                for base in kind.__mro__
                if not objects.is_users(base.__module__)
                for member in map(_unwrapped, vars(base).values())
                if isinstance(member, FunctionType)
                for code in objects.codes_in(getattr(member, "__wrapped__", member).__code__)
            ]
            # nnkit's layers read each other's attributes, and those of the helpers that they get.
            is_helper = not (objects.is_users(kind.__module__) or issubclass(kind, Link))
            self._unread[kind, name] = not (
                is_helper
                or any(_ANY_ATTRIBUTE.intersection(code.co_names) for code in self._ran)
                or any(_reads(code, name) for code in (*self.codes, *library))
            )
        return self._unread[kind, name] and not isinstance(probe.saved.get(name), Link | Parameter)

    def drop_proxies(self) -> None:
        """Puts real arrays in place of the proxies that a traced call has left behind."""
        seen = set(self._seen)
        for probe in self.probes:
            if not probe.holds():
                seen.discard(id(probe.holder))
                drop_proxies(probe.holder, seen)


def drop_proxies(obj: Any, seen: set[int]) -> Any:
    """Returns ``obj`` without proxies. It is changed in place if it can be."""
    kind = type(obj)
    if issubclass(kind, Proxy):
        return actual(obj)
    if issubclass(kind, tuple):
        items = [drop_proxies(x, seen) for x in obj]
        return obj if all(map(operator.is_, items, obj)) else tuple.__new__(kind, items)
    if kind in objects.ATOMS or id(obj) in seen:
        return obj
    seen.add(id(obj))
    entries: Iterable[tuple[Any, Any]] = ()
    assign: Callable = operator.setitem
    if isinstance(obj, Variable):
        obj._array = actual(obj._array)
    elif kind is CellType:
        entries, assign = [("cell_contents", objects.cell_value(obj))], setattr
    elif isinstance(obj, (dict, *objects.SEQUENCES)):
        entries = _items(obj).items()
    elif objects.is_record(kind):
        entries, assign = objects.attributes(obj).items(), object.__setattr__
    elif isinstance(obj, type | FunctionType):
        entries, assign = vars(obj).items(), setattr
    for key, old in list(entries):
        if (new := drop_proxies(old, seen)) is not old:
            assign(obj, key, new)
    return obj


def _items(container: Any) -> dict[Any, Any]:
    if type(container) is dict:
        return container
    return dict(container if isinstance(container, dict) else enumerate(container))


def _is_constant(obj: Any) -> bool:
    kind = obj if isinstance(obj, type) else type(obj)
    return issubclass(kind, enum.Enum | os.PathLike) or kind.__module__ in ("typing", "types")


def _is_slot(member: Any) -> bool:
    return hasattr(type(member), "__set__")


def _unwrapped(member: Any) -> Any:
    """Returns the function of a property, or of a static or class method."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


@functools.lru_cache(maxsize=4096)
def _reads(code: CodeType, name: str) -> bool:
    """Tells whether code may read an attribute that it has not assigned on every way there."""
    if name in leaves([x for x in code.co_consts if isinstance(x, str | tuple)]):
        return True
    if name not in code.co_names:
        return False
    steps = objects.instructions(code)
    rebound = {step.argval for step in steps if step.opname in ("STORE_FAST", "STORE_DEREF")}
    assigned: dict[str, int] = {}  # by the variable that holds the object, where that was
    for before, step in pairwise(steps):
        if step.argval != name or step.opname not in ("STORE_ATTR", "LOAD_ATTR", "LOAD_METHOD"):
            continue
        is_local = before.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and not step.is_jump_target
        # From Python 3.13 one instruction may load two variables.
        owner = list(leaves(before.argval))[-1] if is_local else None
        if step.opname == "STORE_ATTR":
            if owner and owner not in rebound:
                assigned[owner] = step.offset
        elif owner not in assigned or _may_skip(code, assigned[owner], step.offset):
            return True
    return False


def _may_skip(code: CodeType, store: int, load: int) -> bool:
    """Tells whether some way through the code may come to ``load`` without passing ``store``."""
    jumps = [step for step in objects.instructions(code) if step.opcode in dis.hasjrel]
    return bool(code.co_exceptiontable) or any(
        store < jump.argval <= load and not store < jump.offset < load for jump in jumps
    )


def line_that_names(name: str, codes: Collection[CodeType]) -> str | None:
    """Returns a line of these that assigns ``name``, or failing that one that uses it."""
    uses = [
        (not step.opname.startswith(("STORE", "DELETE")), objects.line_of(code, step))
        for code in codes
        for step in objects.instructions(code)
        if step.opname.startswith(("LOAD", "STORE", "DELETE")) and step.opname != "LOAD_CLOSURE"
        if type(step.argval) is str and step.argval == name
    ]
    return min(uses, key=operator.itemgetter(0))[1] if uses else None
