"""A table of a model's layers, made by watching one call."""

from typing import Any

import numpy as np

from nnkit.core import Link, Parameter
from nnkit.core.dry_run import DryRun
from nnkit.core.observers import Proceed
from nnkit.core.parameter import count_values


def summary(model: Link, *args: Any, **kwargs: Any) -> None:
    """Calls ``model`` on the other arguments, and prints its links in the order that they ran.

    Each has the shape of its output and the number of parameters under it. The call is in
    evaluation mode, and leaves the links and the random state as they were, except that
    parameters without a shape are drawn, as at any first call. If any are frozen, one more column
    counts those that are not.

    >>> model = nnkit.Sequential(L.Convolution2D(None, 8, 3), F.relu, L.Linear(10))
    >>> nnkit.summary(model, np.zeros((1, 1, 28, 28), np.float32))
    Link  Type           Output          Parameters
    /     Sequential     (1, 10)             54,170
    /0    Convolution2D  (1, 8, 26, 26)          80
    /1    Linear         (1, 10)             54,090
    Total: 54,170 parameters, 216,680 bytes
    """
    if not isinstance(model, Link):
        raise TypeError(
            f"summary: model must be a Link, got {type(model).__name__}. Put a function in a "
            f"nnkit.Sequential."
        )
    run = _Calls(model)
    random_state, draws = np.random.get_state(legacy=False), Parameter._draws
    try:
        with run.active():
            model(*args, **kwargs)
    finally:
        if Parameter._draws == draws:  # else the next layer would draw the same weights
            np.random.set_state(random_state)
    own = {id(link) for link in model.links()}
    calls = [call for call in run.calls if id(call[0]) in own]
    paths: dict[int, str] = {}
    for path, link in model.namedlinks():
        if paths.setdefault(id(link), path) == path and all(link is not c[0] for c in calls):
            calls.append([link, "not called"])
    rows = [("Link", "Type", "Output", "Parameters", "Trainable")]
    for link, output in calls:
        rows.append((paths[id(link)], type(link).__name__, output, *_counts(link)))
    total, trainable = _counts(model)
    widths = [max(map(len, column)) for column in zip(*rows)][: 4 if total == trainable else 5]
    for row in rows:
        print(*map(str.ljust, row[:3], widths), *map(str.rjust, row[3:], widths[3:]), sep="  ")
    size = sum({id(p._array): p._array.nbytes for p in model.params(False)}.values())
    note = "" if total == trainable else f" ({trainable} trainable)"
    print(f"Total: {total} parameters{note}, {size:,} bytes")


def _counts(link: Link) -> tuple[str, str]:
    params = list(link.params())
    return _count(params), _count([param for param in params if param._is_trainable()])


def _count(params: list[Parameter]) -> str:
    """A shared parameter counts once, and a plus stands for those that have no shape."""
    return f"{count_values(params):,}{'' if all(p.is_initialized for p in params) else '+'}"


def _shapes(output: Any) -> str:
    if isinstance(output, tuple | list):
        return f"[{', '.join(map(_shapes, output))}]"
    if isinstance(output, dict):
        return f"{{{', '.join(f'{key}: {_shapes(value)}' for key, value in output.items())}}}"
    return str(getattr(output, "shape", type(output).__name__))


class _Calls(DryRun):
    """Notes each call of a link under the model, with the shapes of its output."""

    def __init__(self, model: Link) -> None:
        super().__init__(model)
        self.calls: list[list[Any]] = []

    def link(self, proceed: Proceed, link: Link, *call: Any) -> Any:
        entry = [link, "failed"]
        if call[0] == "__call__":
            self.calls.append(entry)
        output = super().link(proceed, link, *call)
        entry[1] = _shapes(output)
        return output
