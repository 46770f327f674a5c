"""Calling a model only to see what it does, and undoing what that changes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

from nnkit._base.arrays import can_write
from nnkit._base.configuration import using_config
from nnkit._base.devices import copy_of, copyto, is_numeric_array
from nnkit.core.function_node import no_backprop_mode
from nnkit.core.link import Link
from nnkit.core.observers import Observer, Proceed, observers, set_observers
from nnkit.core.parameter import Parameter
from nnkit.core.reporter import Discarding
from nnkit.core.variable import Variable


class DryRun(Observer):
    """Meets each link as it is first called, since a plain function does not list its links.

    Attributes:
        paths: The path of each link that was met, by ``id``.
        running: The links that have a method running, the innermost last.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.paths: dict[int, str] = {}
        self.running: list[Link] = []
        self._undo = ExitStack()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Returns a context in evaluation mode, without graph, reports or earlier observers.

        Afterwards the links are as before, except that lazy ones keep what was set up.
        """
        earlier = observers()
        set_observers([self])
        try:
            with self._undo, using_config("train", False), no_backprop_mode(), Discarding():
                if isinstance(self.model, Link):
                    self._meet_all(self.model, "")
                yield
        finally:
            set_observers(earlier)

    def link(self, proceed: Proceed, link: Link, *call: Any) -> Any:
        if id(link) not in self.paths and "_params" in vars(link):
            self._meet_all(link, type(link).__name__)
        self.running.append(link)
        try:
            return proceed(link, *call)
        finally:
            self.running.pop()

    def _meet_all(self, root: Link, prefix: str) -> None:
        for path, link in list(root.namedlinks()):
            if id(link) not in self.paths:
                self.paths[id(link)] = prefix + path.rstrip("/") or "/"
                self._undo.enter_context(_preserved(link))
                self.meet(link)

    def meet(self, link: Link) -> None:
        """Called once for each link, when its state has been saved."""


@contextmanager
def _preserved(link: Link) -> Iterator[None]:
    """Undoes what a call does to a link's attributes, apart from setting the link up."""

    def parts() -> tuple[int, ...]:
        return sum(p.is_initialized for _, p in link._own_params()), len(link._named_children())

    attributes, before, parts_before = vars(link), dict(vars(link)), parts()
    containers = [(x, copy(x)) for x in before.values() if type(x) in (list, dict, set)]
    persistent = [before[name] for name in link._persistent]
    arrays = [(a, copy_of(a)) for a in persistent if is_numeric_array(a) and can_write(a)]
    try:
        yield
    finally:
        if parts() == parts_before:
            for container, contents in [(attributes, before), *containers]:
                container.clear()
                (container.extend if type(container) is list else container.update)(contents)
        for name, value in list(attributes.items()):
            if isinstance(value, Variable) and not isinstance(value, Parameter):  # a result
                if name in before:
                    attributes[name] = before[name]
                else:
                    del attributes[name]
        for array, saved in arrays:
            copyto(array, saved)
