"""Finds the links that a model uses, to name their weights and to undo what a run does to them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from types import FrameType
from typing import Any

from nnkit._arrays import can_write
from nnkit._devices import copy_of, copyto, is_numeric_array
from nnkit._profile import _running_links
from nnkit.core import Link, Parameter
from nnkit.links.recurrent import _Stateful
from nnkit.onnx._nodes import ExportError


class Links:
    """The links of one run. A plain function does not list them, so each is met as it is called."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.paths: dict[int, str] = {}
        self.weight_names: dict[int, str] = {}  # by the id of the array
        self.shapeless: dict[int, str] = {}  # the paths of lazy parameters, by id
        self.alive: list[Any] = []  # so that the ids stay theirs
        self.undo = ExitStack()

    @contextmanager
    def watched(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        with self.undo:
            if isinstance(self.model, Link):
                self._meet(self.model, "")
            sys.setprofile(self._on_event)
            try:
                yield
            finally:
                sys.setprofile(previous if callable(previous) else None)
                if hasattr(previous, "enable"):  # cProfile, before Python 3.12
                    previous.enable()

    def running(self) -> str:
        """Names the innermost link that is running."""
        for link in _running_links():
            if id(link) in self.paths:
                return f"layer {self.paths[id(link)]} ({type(link).__name__})"
        return f"function {getattr(self.model, '__name__', type(self.model).__name__)}"

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        if event != "call" or frame.f_code.co_varnames[:1] != ("self",):
            return
        owner: Any = frame.f_locals.get("self")  # perhaps a proxy, which isinstance would call
        if issubclass(type(owner), Link) and id(owner) not in self.paths:
            if "_params" in vars(owner):
                self._meet(owner, type(owner).__name__)
            else:  # being built by this run, so there is nothing to undo
                self.paths[id(owner)] = type(owner).__name__
                self.alive.append(owner)
        elif frame.f_code is Parameter.initialize.__code__ and id(owner) in self.shapeless:
            raise ExportError(
                f"Cannot export {self.shapeless[id(owner)]}: this parameter has no values yet. "
                "Load the model's weights, or call it once."
            )

    def _meet(self, root: Link, prefix: str) -> None:
        for path, link in list(root.namedlinks()):
            if id(link) in self.paths:
                continue
            path = prefix + path.rstrip("/")
            self.paths[id(link)] = path or "/"
            self._preserve(link)
            for name in sorted(link._params | link._persistent):
                value = getattr(link, name)
                if isinstance(value, Parameter) and not value.is_initialized:
                    self.shapeless[id(value)] = f"{path}/{name}"
                array = value.array if isinstance(value, Parameter) else value
                self.alive.append(array)
                dotted = f"{path}/{name}".lstrip("/").replace("/", ".")
                self.weight_names.setdefault(id(array), dotted)
            if isinstance(link, _Stateful):  # a file has no memory, so each of its runs is a first
                link.reset_state()

    def _preserve(self, link: Link) -> None:
        attributes = vars(link)
        for name, value in attributes.items():
            if type(value) in (list, dict, set):
                self.undo.callback(_refill, value, copy(value))
            elif name in link._persistent and _is_writeable(value):
                self.undo.callback(copyto, value, copy_of(value))
        self.undo.callback(_refill, attributes, dict(attributes))
        self.alive.append(link)


def _is_writeable(value: Any) -> bool:
    return is_numeric_array(value) and can_write(value)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)
