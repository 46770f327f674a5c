"""Callbacks around a link's ``forward``."""

import threading
from dataclasses import dataclass
from typing import Any, Self

from nnkit.compat._members import add, method_of
from nnkit.compat._registry import provides
from nnkit.core import Link


class _Open(threading.local):
    hooks: dict[str, "LinkHook"] = {}  # replaced, never changed in place


_open = _Open()


@provides("link_hook._ForwardPreprocessCallbackArgs")
@dataclass
class Call:
    link: Link
    forward_name: str
    args: tuple
    kwargs: dict[str, Any]


@provides("link_hook._ForwardPostprocessCallbackArgs")
@dataclass
class FinishedCall(Call):
    out: Any


@provides("LinkHook", "link_hook.LinkHook")
class LinkHook:
    """Sees the calls of the link that it is added to, or of all links in a ``with`` block."""

    name = "LinkHook"

    def __enter__(self) -> Self:
        _open.hooks = _with(_open.hooks, self.name, self)
        self.added(None)
        return self

    def __exit__(self, *exception: object) -> None:
        _open.hooks = {name: hook for name, hook in _open.hooks.items() if hook is not self}
        self.deleted(None)

    def added(self, link: Link | None) -> None:
        """Called when the hook is added to ``link``, or with None when its block starts."""

    def deleted(self, link: Link | None) -> None:
        """Called when that is undone."""

    def forward_preprocess(self, args: Call) -> None:
        """Called before ``forward``."""

    def forward_postprocess(self, args: FinishedCall) -> None:
        """Called after ``forward``."""


def _with(hooks: dict[str, LinkHook], name: str, hook: LinkHook) -> dict[str, LinkHook]:
    if name in hooks:
        raise KeyError(f"There already is a link hook named {name}. Give this one another name.")
    return {**hooks, name: hook}


provides("_get_link_hooks")(lambda: _open.hooks)
add(Link, local_link_hooks={}, _n_local_link_hooks=property(lambda x: len(x.local_link_hooks)))


@method_of(Link)
def add_hook(self: Any, hook: LinkHook, name: str | None = None) -> Link:
    if not isinstance(hook, LinkHook):
        raise TypeError(f"add_hook: needs a LinkHook, got {type(hook).__name__}.")
    self.local_link_hooks = _with(self.local_link_hooks, name or hook.name, hook)
    hook.added(self)
    return self


@method_of(Link)
def delete_hook(self: Any, name: str) -> None:
    remaining = dict(self.local_link_hooks)
    remaining.pop(name).deleted(self)
    self.local_link_hooks = remaining


@method_of(Link)
def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
    if not (self.local_link_hooks or _open.hooks):
        return self.forward(*args, **kwargs)
    hooks = (_open.hooks | self.local_link_hooks).values()
    for hook in hooks:
        hook.forward_preprocess(Call(self, "forward", args, kwargs))
    out = self.forward(*args, **kwargs)
    for hook in hooks:
        hook.forward_postprocess(FinishedCall(self, "forward", args, kwargs, out))
    return out
