"""Reading what named layers of a model return."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnkit.core import Link, Variable
from nnkit.core.observers import Observer, Proceed, observing


@contextmanager
def capture(model: Link, *paths: str) -> Iterator[dict[str, Any]]:
    """Gives a dict that gets the output of each named link, as this thread calls it in the block.

    An output keeps its graph, so ``nnkit.grad`` gives its gradient, even in a frozen layer. Of a
    link that is called several times, the last output stays.

    Args:
        model: The model.
        *paths: Links under it, as ``namedlinks`` and ``summary`` show them. The first slash may be
            left out.

    >>> model = nnkit.Sequential(L.Linear(3, 8), F.relu, L.Linear(8, 1))
    >>> with nnkit.capture(model, "/0") as outputs:
    ...     y = model(np.ones((5, 3), np.float32))
    >>> (gradient,) = nnkit.grad([y], [outputs["/0"]])
    >>> outputs["/0"].shape, gradient.shape
    ((5, 8), (5, 8))
    """
    if not isinstance(model, Link):
        raise TypeError(f"capture: model must be a Link, got {type(model).__name__}.")
    links, wanted = dict(model.namedlinks()), []
    for path in paths:
        if (link := links.get(f"/{str(path).strip('/')}")) is None:
            raise ValueError(f"capture: the model has no link {path!r}, only {', '.join(links)}.")
        wanted.append((path, link))
    outputs: dict[str, Any] = {}

    class Capture(Observer):
        wants_gradients = True

        def link(self, proceed: Proceed, link: Link, method: str, *arguments: Any) -> Any:
            output = proceed(link, method, *arguments)
            for path, each in wanted:
                if each is link and method in ("__call__", "forward"):
                    outputs[path] = output
                    _require_gradients(output)
            return output

    with observing(Capture()):
        yield outputs


def _require_gradients(output: Any) -> None:
    if isinstance(output, tuple | list | dict):
        for part in output.values() if isinstance(output, dict) else output:
            _require_gradients(part)
    elif isinstance(output, Variable) and output.dtype.kind == "f":
        output.requires_grad = True
