"""A layer: a function together with the parameters that it owns."""

from __future__ import annotations

import copy
import textwrap
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit import core
from nnkit._base.arrays import Array, Shape
from nnkit._base.devices import (
    HOST,
    Device,
    copy_of,
    copyto,
    device_of,
    get_device,
    get_gpu,
    is_array,
    is_numeric_array,
)
from nnkit._base.numbers import flag
from nnkit.core import initializers
from nnkit.core.debug import name_layer
from nnkit.core.holding import Checked, check_registered, holds_any, sharing_copy
from nnkit.core.hooks import Hookable, LinkHook
from nnkit.core.methods import run_observed, wrap_methods
from nnkit.core.modes import Mode, is_idle
from nnkit.core.observers import watching
from nnkit.core.parameter import Parameter, count_values
from nnkit.core.serializer import AbstractSerializer, Deserializer, Serializer, converted_to
from nnkit.core.sharing import Shareable, latest_change, note_change
from nnkit.core.variable import Variable

if TYPE_CHECKING:
    from nnkit.core.sequential import Sequential
    from nnkit.core.transfer import Move


class Link(Shareable, Hookable):
    """A building block of a model. A subclass defines ``forward``, or ``__call__``.

    Parameters that are assigned inside ``init_scope`` are registered, so that optimizers find
    them. Holding one that is not registered is an error once the link is trained or saved, unless
    ``outside_scope`` says that this is meant. Persistent values, such as running statistics,
    belong to the link but are not trained. Every walk over a link visits names in sorted order.

    Args:
        **params: Parameters to add, each given as a shape or as ``(shape, dtype)``.

    >>> class Scale(nnkit.Link):
    ...     def __init__(self):
    ...         super().__init__()
    ...         with self.init_scope():
    ...             self.factor = nnkit.Parameter(2.0, shape=())
    ...
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> [name for name, _ in Scale().namedparams()]
    ['/factor']
    """

    forward: Callable[..., Any]
    name: str | None = None
    _within_init_scope = False
    _anchor: Array = None  # set once it has moved: see ``Move``
    _within_outside_scope = False
    _outside_names: frozenset[str] = frozenset()  # the attributes assigned in ``outside_scope``
    _registration_check = Checked()
    _hook_type = LinkHook

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        wrap_methods(cls, Link)

    def __init__(self, **params: Any) -> None:
        note_change()
        self._params: set[str] = set()
        self._persistent: set[str] = set()
        for name, shape in params.items():
            if isinstance(shape, tuple) and len(shape) == 2 and _is_dtype(shape[1]):
                self.add_param(name, *shape)
            else:
                self.add_param(name, shape)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if watching or (self._local_observers and not is_idle(self._local_observers)):
                name = "__call__" if type(self).__call__ is Link.__call__ else ""
                return run_observed(self, name, self.forward, args, kwargs)
            if len(args) == 1 and not kwargs:  # Python makes this call without unpacking
                return self.forward(args[0])
            return self.forward(*args, **kwargs)
        except Exception as error:
            name_layer(error, self)
            raise

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        self.__dict__.update(attributes or {})
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        self._rejoin_twins()

    def eval(self) -> Self:
        """Makes this link and all under it run with ``config.train`` off, in any thread.

        That holds in a call of the link and in its public methods, until ``train``. The graph is
        still recorded; ``no_backprop_mode`` saves that. Returns the link.

        >>> model = nnkit.Sequential(F.dropout).eval()
        >>> model(np.ones(4, np.float32))
        variable([1., 1., 1., 1.])
        """
        return Link.train(self, False)

    def train(self, mode: bool = True) -> Self:
        """Undoes ``eval``: ``config.train`` decides again. ``train(False)`` is ``eval``."""
        new = Mode(is_evaluating=not flag("train", "mode", mode))
        for link in self.links():
            link._local_observers = (
                *(x for x in link._local_observers if type(x) is not Mode),
                new,
            )
        return self

    @property
    def within_init_scope(self) -> bool:
        """Whether ``init_scope`` is open."""
        return self._within_init_scope

    @contextmanager
    def init_scope(self) -> Iterator[None]:
        """Returns a context in which assigned parameters, and a Chain's links, are registered."""
        if "_params" not in self.__dict__:
            raise RuntimeError(f"{type(self).__name__}: call super().__init__() before init_scope.")
        previous, self._within_init_scope = self._within_init_scope, True
        try:
            yield
        finally:
            self._within_init_scope = previous

    @contextmanager
    def outside_scope(self) -> Iterator[None]:
        """Returns a context for attributes whose links and parameters are not part of this link.

        They are not trained, saved or moved with it, as suits a teacher or a target network.

        >>> student = nnkit.Chain()
        >>> with student.outside_scope():
        ...     student.teacher = L.Linear(3, 2)
        >>> student.count_params()
        0
        """
        previous = self._within_init_scope, self._within_outside_scope
        self._within_init_scope, self._within_outside_scope = False, True
        try:
            yield
        finally:
            self._within_init_scope, self._within_outside_scope = previous

    def _check_registered(self, op: str) -> None:
        """Refuses a link that holds parameters or links which no walk over it would reach."""
        if self._registration_check.stamp is not latest_change[0]:
            check_registered(op, self)

    def _distinct_params(self, op: str) -> Collection[Parameter]:
        """Checks the link, and returns each parameter once. A training step needs no new walk."""
        checked = self._registration_check
        if checked.stamp is latest_change[0] and checked.params is not None:
            return checked.params
        self._check_registered(op)
        return dict.fromkeys(self.params())

    def __setattr__(self, name: str, value: Any) -> None:
        is_result = value is None or type(value) is Variable  # these come in every step
        old = self.__dict__.get(name)
        is_change = isinstance(old, Shareable) or (not is_result and holds_any(value))
        if self._within_init_scope and isinstance(value, Parameter):
            if self._anchor is not None and value.device == HOST:
                value.to_device(self.device)
            value.name = name
            self._params.add(name)
            self._persistent.discard(name)
        elif name in getattr(self, "_params", ()):
            if value is not None and not self._may_stand_in(name, value):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a parameter, and would no longer be trained "
                    f"as a plain {type(value).__name__}. To change its values, assign to "
                    f".{name}.array or write .{name}.array *= 2, or assign a Parameter."
                )
        elif self._within_init_scope and _looks_trainable(value):
            self._refuse_variable(name)
        elif self._within_outside_scope and not name.startswith("_within_"):
            self.__dict__["_outside_names"] = self._outside_names | {name}
        super().__setattr__(name, value)
        if is_change:
            note_change()

    def _may_stand_in(self, name: str, value: Any) -> bool:
        """A parameter's place may go to a computed Variable, or to a declared constant."""
        return isinstance(value, Parameter) or (
            isinstance(value, Variable)
            and not _looks_trainable(value)
            and value._augments != id(self.__dict__.get(name))
        )

    def _refuse_variable(self, name: str) -> None:
        raise TypeError(
            f"{type(self).__name__}.{name} is a plain Variable, so it would be neither trained nor "
            f"saved. Make it a Parameter. If that is meant, assign it outside init_scope."
        )

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._params.discard(name)
        self._persistent.discard(name)
        note_change()

    def _check_unused(self, name: str) -> None:
        if name in self.__dict__:
            raise AttributeError(f"{type(self).__name__} already has an attribute {name!r}.")

    def add_param(
        self,
        name: str,
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        initializer: Any = None,
    ) -> None:
        """Registers a new parameter. Without an initializer it is filled with NaN."""
        self._check_unused(name)
        if initializer is None:
            initializer = np.nan
        initializer = initializers.as_initializer(initializer)
        if isinstance(initializer, initializers.Initializer) and initializer.dtype is None:
            initializer = copy.copy(initializer)
            initializer.dtype = dtype
        with self.init_scope():
            setattr(self, name, Parameter(initializer, shape))

    def add_persistent(self, name: str, value: Any) -> None:
        """Sets a new attribute and registers it as persistent."""
        self._check_unused(name)
        setattr(self, name, value)
        self.register_persistent(name)

    def register_persistent(self, name: str) -> None:
        """Registers an existing attribute as persistent."""
        if name not in self.__dict__:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r} to register.")
        self._persistent.add(name)
        self._params.discard(name)
        note_change()

    def _set_persistent(self, name: str, value: Any) -> None:
        """Sets a persistent value here, and in the twins that still share it."""
        old, device = getattr(self, name), self.device
        for link in self._twins or ():
            if getattr(link, name, None) is old and link.device == device:
                setattr(link, name, value)
        setattr(self, name, value)

    def children(self) -> Iterator[Link]:
        """Iterates over the links directly under this one."""
        return iter(())

    def _named_children(self) -> list[tuple[str, Link]]:
        return []

    def _own_params(self) -> list[tuple[str, Parameter]]:
        named = ((name, getattr(self, name)) for name in sorted(self._params))
        return [(name, param) for name, param in named if isinstance(param, Parameter)]

    def params(self, include_uninit: bool = True) -> Iterator[Parameter]:
        """Iterates over all parameters under this link. A shared one comes once for each name."""
        found = []  # runs twice in each training step, where generators would show
        for name in sorted(self._params):
            param = getattr(self, name)
            if isinstance(param, Parameter) and (include_uninit or param._array is not None):
                found.append(param)
        for child in self.children():
            found += child.params(include_uninit)
        return iter(found)

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Like ``params``, with paths such as ``/conv1/W``."""
        for name, param in self._own_params():
            if include_uninit or param.is_initialized:
                yield f"/{name}", param
        for name, child in self._named_children():
            for path, param in child.namedparams(include_uninit):
                yield f"/{name}{path}", param

    def links(self, skipself: bool = False) -> Iterator[Link]:
        """Iterates over this link and all links under it."""
        return (link for _, link in self.namedlinks(skipself))

    def namedlinks(self, skipself: bool = False) -> Iterator[tuple[str, Link]]:
        """Like ``links``, with paths such as ``/block/conv1``. This link's is ``/``."""
        if not skipself:
            yield "/", self
        for name, child in self._named_children():
            for path, link in child.namedlinks():
                yield f"/{name}{path.rstrip('/')}", link

    @property
    def xp(self) -> Any:
        """The module of the link's arrays: ``numpy`` or ``cupy``."""
        return self.device.xp

    @property
    def device(self) -> Device:
        """Where the link's arrays are, or will be made. If on several devices, the first's."""
        for param in self.params():
            return param.device
        for link in self.links():
            for name in sorted(link._persistent):
                if is_numeric_array(value := getattr(link, name)):
                    return device_of(value)
        return device_of(self._anchor)

    def to_device(self, device: Any) -> Self:
        """Moves this link and all under it to anything that ``nnkit.get_device`` takes.

        Parameters, gradients, persistent arrays and optimizer state move, and those that have no
        shape yet will be made there. If the move fails, nothing has changed. Returns the link.
        """
        self._check_registered("to_device")
        core.transfer.move_to(get_device(device), self)
        return self

    def to_gpu(self, device: Any = None) -> Self:
        """``to_device`` for a GPU, by default the current one."""
        return self.to_device(get_gpu("to_gpu", device))

    def to_cpu(self) -> Self:
        """``to_device`` for the host."""
        return self.to_device(HOST)

    def _plan_move(self, move: Move) -> None:
        """A subclass that has other arrays or variables extends this with ``move.entry``."""
        move.later(setattr, self, "_anchor", move.anchor)
        for name in sorted(self._params | self._persistent):
            move.entry(self.__dict__, name)
        for child in self.children():
            move.add(child)

    def count_params(self, trainable: bool | None = None) -> int:
        """Returns the number of values in the parameters, counting shared ones once.

        ``trainable=True`` leaves out the frozen parameters, and False counts only those.

        >>> model = nnkit.Sequential(L.Linear(3, 2), L.Linear(2, 1))
        >>> model[0].disable_update()
        >>> model.count_params(), model.count_params(trainable=True)
        (11, 3)
        """
        params = set(self.params())
        if trainable is not None:
            wanted = flag("count_params", "trainable", trainable)
            params = {param for param in params if param._is_trainable() == wanted}
        if not all(param.is_initialized for param in params):
            warnings.warn(
                "count_params leaves out parameters that have no shape yet. Call the link first.",
                stacklevel=2,
            )
        return count_values(params)

    def cleargrads(self) -> None:
        """Forgets all gradients. Call this before each ``backward``, which adds to them."""
        for param in self._distinct_params("cleargrads"):
            param._grad = None

    def zerograds(self) -> None:
        """Sets all gradients to zeros. ``cleargrads`` is faster."""
        for param in self._distinct_params("zerograds"):
            param.zerograd()

    def enable_update(self) -> None:
        """Undoes ``disable_update``."""
        self._freeze(False)

    def disable_update(self) -> None:
        """Freezes all parameters: they get no gradient, and every optimizer skips them.

        Gradients still pass through the link to whatever needs them. A forward pass that ran
        meanwhile never gives these parameters one, even after ``enable_update``.
        """
        self._freeze(True)

    def _freeze(self, frozen: bool) -> None:
        for param in self.params():
            param._freeze(frozen)

    @property
    def update_enabled(self) -> bool:
        """Whether any parameter has an enabled update rule."""
        return any(p.update_rule is not None and p.update_rule.enabled for p in self.params())

    def _paired_params(self, op: str, link: Link) -> list[tuple[Parameter, Parameter]]:
        """Pairs each parameter with the one at the same path of ``link``, or raises an error."""
        theirs = dict(link.namedparams())
        pairs: dict[Parameter, Parameter] = {}
        for path, param in self.namedparams():
            source = theirs.get(path)
            if source is None:
                raise ValueError(f"{op}: the source has no parameter {path}, only {list(theirs)}.")
            if param.is_initialized and source.is_initialized and param.shape != source.shape:
                raise ValueError(
                    f"{op}: {path} has shape {source.shape} in the source, but needs {param.shape}."
                )
            pairs[param] = source
        return list(pairs.items())

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        """Copies the parameters, and the persistent values, of a link of the same structure.

        The two may be on different devices, and each stays where it is.
        """
        self._check_registered("copyparams")
        pairs = self._paired_params("copyparams", link)
        values = []
        if copy_persistent:
            theirs = dict(link.namedlinks())
            for path, mine in self.namedlinks():
                for name in sorted(mine._persistent):
                    if not hasattr(theirs.get(path), name):
                        raise ValueError(f"copyparams: the source has no {name} at {path}.")
                    values.append((mine, name, getattr(theirs[path], name)))
        for param, source in pairs:
            param.copydata(source)
        for mine, name, value in values:
            current = getattr(mine, name)
            if is_array(current) and is_array(value) and current.shape == value.shape:
                copyto(current, value)
            elif is_numeric_array(value):
                mine._set_persistent(name, copy_of(value, mine.device))
            else:
                mine._set_persistent(name, copy.deepcopy(value))

    def addgrads(self, link: Link) -> None:
        """Adds the gradients of a link of the same structure to this one's."""
        for param, source in self._paired_params("addgrads", link):
            param.addgrad(source)

    def copy(self, mode: str = "share") -> Self:
        """Returns a copy of this link and all under it.

        Args:
            mode: ``"share"`` makes new parameters on the same arrays, with gradients of their
                own. An array that one of them gets later, by assignment, loading or its first call,
                is shared too, until it moves to another device. ``"copy"`` copies everything;
                ``"init"`` also draws the parameters anew. Tied parameters stay tied.
        """
        if mode not in ("share", "copy", "init"):
            raise ValueError(f"copy: mode must be 'share', 'copy' or 'init', got {mode!r}.")
        # A copy of an initializer's generator would repeat the same draws in every twin.
        not_copied = {id(param.initializer): param.initializer for param in self.params()}
        twin = (
            sharing_copy(self)
            if mode == "share"
            else copy.deepcopy(self, not_copied if mode == "init" else None)
        )
        twin.name = None
        if mode == "init":
            for param in dict.fromkeys(twin.params()):
                param.update_rule = param._rule_owner = None
                if param.is_initialized:
                    param.initialize(param.shape)
        return twin

    def _sharing_copy(self) -> Self:
        """Returns a twin of this link alone, which still holds the same parameters and links."""
        twin = self._twin()
        twin._registration_check = Checked()
        twin._params, twin._persistent = set(self._params), set(self._persistent)
        return twin

    def repeat(self, n_repeat: int, mode: str = "init") -> Sequential:
        """Returns a Sequential of ``n_repeat`` copies, made by ``copy(mode)``."""
        return core.Sequential(*(self.copy(mode) for _ in range(n_repeat)))

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the parameters, the persistent values and all links under this one.

        A parameter that has no shape yet takes the file's, and keeps its own dtype and device.
        """
        self._check_registered("serialize")
        may_load = not isinstance(serializer, Serializer)  # any callable will do
        for name in sorted(self._params):
            if (param := getattr(self, name)) is None:  # a Variable in its place is saved too
                continue
            if may_load:
                param._before_write()
            array = serializer(name, param.array)
            if isinstance(serializer, Deserializer):
                if array is not param.array:
                    self._load_param(serializer, name, array)
            elif may_load and array is not None and array is not param.array:
                self._load_param(Deserializer(), name, array)
        for name in sorted(self._persistent):
            old = getattr(self, name)
            value = serializer(name, old)
            has_value = value is not None or isinstance(serializer, Deserializer)
            if may_load and has_value and value is not old:
                value = self.device.send(value) if is_numeric_array(value) else value
                self._set_persistent(name, value)
        for name, child in self._saved_children(serializer):
            child.serialize(serializer[name])

    def _saved_children(self, serializer: AbstractSerializer) -> list[tuple[str, Link]]:
        """The children, by the names that they have in a file."""
        return self._named_children()

    def _saved_params(self, serializer: AbstractSerializer) -> Iterator[tuple[Any, Parameter]]:
        """Each parameter under this link, with its own branch of ``serializer``."""
        yield from ((serializer[name], param) for name, param in self._own_params())
        for name, child in self._saved_children(serializer):
            yield from child._saved_params(serializer[name])

    def _serialize_memory(self, serializer: AbstractSerializer) -> None:
        """Saves or loads what a link carries between calls. Only a training run needs that."""

    def _load_param(self, deserializer: Deserializer, name: str, array: Array) -> None:
        """Takes a value that could not be loaded in place: either it or the parameter is None."""
        param = getattr(self, name)
        if array is None:
            if deserializer._is_undoing:
                param.array = None
            else:
                deserializer._refuse(name, f"had no shape yet when saved, but has {param.shape}")
        elif not is_numeric_array(array) or not (
            self._can_infer(name, array.shape)
            if param.array is None
            else array.shape == param.shape
        ):
            deserializer._refuse(name, f"has shape {np.shape(array)}, which this link cannot take")
        elif (converted := converted_to(param.dtype, array)) is None:
            deserializer._refuse(name, f"has {array.dtype} values that {param.dtype} cannot hold")
        else:
            param.array = param.device.send(converted)
            deserializer._note_place(name, param.array)

    def _can_infer(self, name: str, shape: Shape) -> bool:
        """Tells whether some input would give the parameter ``name`` this shape."""
        return True

    def _printed_parts(self) -> Sequence[tuple[Any, Any]]:
        return self._named_children()

    def __str__(self) -> str:
        lines = "".join(f"({name}): {part},\n" for name, part in self._printed_parts())
        if lines:
            return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')})"
        shapes = (f"{n}={p.shape if p.is_initialized else None}" for n, p in self._own_params())
        return f"{type(self).__name__}({', '.join(shapes)})"


def _looks_trainable(value: Any) -> bool:
    return isinstance(value, Variable) and value._is_handmade and value.requires_grad


def _is_dtype(value: Any) -> bool:
    return isinstance(value, type | np.dtype | str)
