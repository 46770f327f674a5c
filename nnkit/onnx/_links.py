"""Names the layers and weights that a run of a model uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnkit.core import Link, Parameter
from nnkit.core.dry_run import DryRun
from nnkit.links.recurrent import Stateful
from nnkit.onnx._nodes import ExportError


class Links(DryRun):
    """A dry run. ``roots`` has the links that earlier ones found in a function, by their ids."""

    def __init__(self, model: Any, roots: dict[int, tuple[Link, str]]) -> None:
        super().__init__(model)
        self.roots = roots
        self.weight_names: dict[int, str] = {}  # by the id of the array
        self.shapeless: dict[int, str] = {}  # the paths of lazy parameters, by id

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active():
            # Their attributes are saved now, before a trace puts proxies in place of any.
            for root, prefix in list(self.roots.values()):
                self._meet_all(root, prefix)
            yield

    def _meet_all(self, root: Link, prefix: str) -> None:
        self.roots[id(root)] = root, prefix
        super()._meet_all(root, prefix)

    def innermost(self) -> str:
        """Names the layer that is running."""
        for link in reversed(self.running):
            if id(link) in self.paths:
                return f"layer {self.paths[id(link)]} ({type(link).__name__})"
        return f"function {getattr(self.model, '__name__', type(self.model).__name__)}"

    def meet(self, link: Link) -> None:
        for name in sorted(link._params | link._persistent):
            value, path = getattr(link, name), f"{self.paths[id(link)].rstrip('/')}/{name}"
            if isinstance(value, Parameter) and not value.is_initialized:
                self.shapeless[id(value)] = path
            array = value.array if isinstance(value, Parameter) else value
            self._undo.callback(id, array)  # keeps it alive, so that the id stays its own
            self.weight_names.setdefault(id(array), path.lstrip("/").replace("/", "."))
        if isinstance(link, Stateful):  # a file has no memory, so each of its runs is a first
            link.reset_state()

    def initializing(self, param: Parameter) -> None:
        if id(param) in self.shapeless:
            raise ExportError(
                f"Cannot export {self.shapeless[id(param)]}: this parameter has no values yet. "
                "Load the model's weights, or call it once."
            )
