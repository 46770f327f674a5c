"""Users' callbacks around the calls of links and the passes of ops."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from nnkit._base.arrays import Array
from nnkit.core.observers import Observer, Proceed, observers, set_observers
from nnkit.core.variable import as_array


class _Open(threading.local):
    """The hooks whose ``with`` blocks are open, by name. Each dict is replaced, never changed."""

    link: dict[str, Any] = {}
    function: dict[str, Any] = {}


open_hooks = _Open()


@dataclass
class LinkCall:
    """What a ``LinkHook`` is told of a call.

    Attributes:
        link: The link.
        forward_name: ``"forward"``.
        args: The positional arguments.
        kwargs: The keyword arguments.
        out: The result, once there is one.
    """

    link: Any
    forward_name: str
    args: tuple
    kwargs: dict[str, Any]
    out: Any = None


class _Hook:
    name: str
    _kind: ClassVar[str]

    def __enter__(self) -> Self:
        setattr(open_hooks, self._kind, _with(getattr(open_hooks, self._kind), self.name, self))
        set_observers(dict.fromkeys((*observers(), _CALLER)))
        try:
            self.added(None)
        except BaseException:  # Python calls no __exit__ then
            self._close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()
        self.deleted(None)

    def _close(self) -> None:
        hooks = getattr(open_hooks, self._kind)
        setattr(open_hooks, self._kind, {k: hook for k, hook in hooks.items() if hook is not self})
        if not (open_hooks.link or open_hooks.function):
            set_observers(each for each in observers() if each != _CALLER)

    def added(self, owner: Any) -> None:
        """Called when the hook is added to ``owner``, or with None when its block starts."""

    def deleted(self, owner: Any) -> None:
        """Called when that is undone."""


class LinkHook(_Hook):
    """Sees the calls of a link that it is added to, or of all links in its ``with`` block.

    A block holds for its own thread.

    Attributes:
        name: Tells it from the other hooks in the same place.

    >>> class Shapes(nnkit.LinkHook):
    ...     def forward_postprocess(self, args):
    ...         print(type(args.link).__name__, args.out.shape)
    >>> with Shapes():
    ...     y = nnkit.Sequential(L.Linear(3, 8), F.relu)(np.ones((5, 3), np.float32))
    Linear (5, 8)
    Sequential (5, 8)
    """

    name = "LinkHook"
    _kind = "link"

    def forward_preprocess(self, args: LinkCall) -> None:
        """Called before the link runs. ``args`` has its ``link``, ``args`` and ``kwargs``."""

    def forward_postprocess(self, args: LinkCall) -> None:
        """Called after it has run. ``args`` also has the result, as ``out``."""


class FunctionHook(_Hook):
    """Sees both passes of an op that it is added to, or of all ops in its ``with`` block.

    A block holds for its own thread. Each method gets the ``FunctionNode`` and tuples of arrays.

    Attributes:
        name: Tells it from the other hooks in the same place.

    >>> class Gradients(nnkit.FunctionHook):
    ...     def backward_preprocess(self, function, in_data, out_grad):
    ...         print(function.label, *out_grad)
    >>> y = F.sum(F.exp(nnkit.Variable(np.zeros(2))))
    >>> with Gradients():
    ...     y.backward()
    Sum 1.0
    Exp [1. 1.]
    """

    name = "FunctionHook"
    _kind = "function"

    def forward_preprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        """Called before ``forward``."""

    def forward_postprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        """Called after ``forward``."""

    def backward_preprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        """Called before ``backward``. An input that was not retained is None."""

    def backward_postprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        """Called after ``backward``."""


def _with(hooks: dict[str, Any], name: str, hook: _Hook) -> dict[str, Any]:
    if name in hooks:
        raise KeyError(
            f"There already is a hook named {name}. Give this {type(hook).__name__} another, by "
            f"setting its `name` attribute."
        )
    return {**hooks, name: hook}


def _due(in_blocks: dict[str, Any], owner: Hookable) -> list[Any]:
    """Returns the hooks to call. A dry run has set the thread's aside, with its other observers."""
    return list(((in_blocks if _CALLER in observers() else {}) | owner._local_hooks).values())


@dataclass(frozen=True)  # all are equal, so the hooks of a thread and of a link share one turn
class _HookCaller(Observer):
    def link(self, proceed: Proceed, link: Any, method: str, args: tuple, kwargs: dict) -> Any:
        hooks = _due(open_hooks.link, link) if method == "__call__" else ()
        for hook in hooks:
            hook.forward_preprocess(LinkCall(link, "forward", args, kwargs))
        out = proceed(link, method, args, kwargs)
        for hook in hooks:
            hook.forward_postprocess(LinkCall(link, "forward", args, kwargs, out))
        return out

    def forward(self, proceed: Proceed, op: Any, arrays: tuple[Array, ...]) -> Any:
        hooks = _due(open_hooks.function, op)
        for hook in hooks:
            hook.forward_preprocess(op, arrays)
        results = proceed(op, arrays)
        for hook in hooks:
            hook.forward_postprocess(op, arrays)
        return results

    def backward(self, proceed: Proceed, op: Any, targets: tuple[int, ...], grads: tuple) -> Any:
        hooks = _due(open_hooks.function, op)
        arrays = op._input_data(), tuple(map(as_array, grads))
        for hook in hooks:
            hook.backward_preprocess(op, *arrays)
        results = proceed(op, targets, grads)
        for hook in hooks:
            hook.backward_postprocess(op, *arrays)
        return results


_CALLER = _HookCaller()


class Hookable:
    """A link or an op, which can have observers and hooks of its own."""

    _hook_type: ClassVar[type[_Hook]]
    _local_observers: tuple[Observer, ...] = ()
    _local_hooks: dict[str, Any] = {}  # replaced, never changed

    def add_hook(self, hook: Any, name: str | None = None) -> Self:
        """Adds a ``LinkHook`` to a link, or a ``FunctionHook`` to an op, for all threads."""
        if not isinstance(hook, self._hook_type):
            raise TypeError(
                f"add_hook: needs a {self._hook_type.__name__}, got {type(hook).__name__}."
            )
        name = name or hook.name
        self._local_hooks = _with(self._local_hooks, name, hook)
        self._local_observers = tuple(dict.fromkeys((_CALLER, *self._local_observers)))
        try:
            hook.added(self)
        except BaseException:
            self._drop_hook(name)
            raise
        return self

    def delete_hook(self, name: str) -> None:
        """Removes the hook of that name."""
        if name not in self._local_hooks:
            raise KeyError(f"There is no hook named {name}, only {list(self._local_hooks)}.")
        self._local_hooks[name].deleted(self)
        self._drop_hook(name)

    def _drop_hook(self, name: str) -> None:
        self._local_hooks = {key: hook for key, hook in self._local_hooks.items() if key != name}
        if not self._local_hooks:
            self._local_observers = tuple(each for each in self._local_observers if each != _CALLER)
