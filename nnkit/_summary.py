"""A table of a model's layers, made by watching one call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from nnkit._arrays import can_write
from nnkit._devices import copy_of, copyto, is_array
from nnkit.configuration import using_config
from nnkit.core import Link, Parameter, Variable, no_backprop_mode
from nnkit.reporter import Discarding


def summary(model: Link, *args: Any, **kwargs: Any) -> None:
    """Calls ``model`` on the other arguments, and prints its links in the order that they ran.

    Each has the shape of its output and the number of parameters under it. The call is in
    evaluation mode, and leaves the links and the random state as they were, except that
    parameters without a shape are drawn, as at any first call.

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
    calls = _watch_call(model, args, kwargs)
    paths: dict[int, str] = {}
    for path, link in model.namedlinks():
        if paths.setdefault(id(link), path) == path and all(link is not c[0] for c in calls):
            calls.append([link, "not called"])
    rows = [("Link", "Type", "Output", "Parameters")]
    for link, output in calls:
        rows.append((paths[id(link)], type(link).__name__, output, _count(link.params())))
    widths = [max(map(len, column)) for column in zip(*rows)]
    for *texts, count in rows:
        print(*map(str.ljust, texts, widths), count.rjust(widths[-1]), sep="  ")
    size = sum(param.array.nbytes for param in set(model.params(include_uninit=False)))
    print(f"Total: {_count(model.params())} parameters, {size:,} bytes")


def _count(params: Iterable[Parameter]) -> str:
    """A shared parameter counts once, and a plus stands for those that have no shape."""
    distinct = set(params)
    sizes = [param.size for param in distinct if param.is_initialized]
    return f"{sum(sizes):,}{'+' if len(sizes) < len(distinct) else ''}"


def _shapes(output: Any) -> str:
    if isinstance(output, tuple | list):
        return f"[{', '.join(map(_shapes, output))}]"
    if isinstance(output, dict):
        return f"{{{', '.join(f'{key}: {_shapes(value)}' for key, value in output.items())}}}"
    return str(getattr(output, "shape", type(output).__name__))


def _watch_call(model: Link, args: tuple, kwargs: dict[str, Any]) -> list[list[Any]]:
    """Returns each link that a call of ``model`` calls, with the shapes of its output."""
    calls: list[list[Any]] = []

    def watched(call: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(link: Link, /, *args: Any, **kwargs: Any) -> Any:
            calls.append(entry := [link, "failed"])
            output = call(link, *args, **kwargs)
            entry[1] = _shapes(output)
            return output

        return __call__

    random_state, drawn = np.random.get_state(legacy=False), Parameter._draws
    with ExitStack() as stack, using_config("train", False), no_backprop_mode(), Discarding():
        for link in {id(link): link for link in model.links()}.values():
            stack.enter_context(_preserved(link))
            # Python looks for __call__ on the class, so the link gets one of its own for now.
            kind = type(link)
            link.__class__ = type(kind.__name__, (kind,), {"__call__": watched(kind.__call__)})
            stack.callback(setattr, link, "__class__", kind)
        try:
            model(*args, **kwargs)
        finally:
            if Parameter._draws == drawn:  # else the next layer would draw the same weights
                np.random.set_state(random_state)
    return calls


@contextmanager
def _preserved(link: Link) -> Iterator[None]:
    """Undoes what a call does to a link's attributes, apart from setting the link up."""

    def parts() -> tuple[int, ...]:
        return sum(p.is_initialized for _, p in link._own_params()), len(link._named_children())

    attributes, before, parts_before = vars(link), dict(vars(link)), parts()
    arrays = [(a, copy_of(a)) for name in link._persistent if is_array(a := before[name])]
    try:
        yield
    finally:
        was_set_up = parts() != parts_before
        for name, value in list(attributes.items()):
            is_result = isinstance(value, Variable) and not isinstance(value, Parameter)
            if is_result or not was_set_up:
                if name in before:
                    attributes[name] = before[name]
                else:
                    delattr(link, name)
        for array, saved in arrays:
            if can_write(array):
                copyto(array, saved)
