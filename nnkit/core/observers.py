"""The one way to watch a model run. Profiles, summaries, traces, hooks and ``eval`` stand on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from typing import Any

from nnkit._base.arrays import Array

Proceed = Callable[..., Any]

# The observers of each thread, the oldest first. While there are none, seeing that is all it costs.
watching: dict[int, tuple[Observer, ...]] = {}


class Observer:
    """Stands around the work of a thread, or of one link or op.

    A method that gets ``proceed`` calls it with its other arguments, which it may change, to have
    the work done, and returns the result.
    """

    wants_gradients = False  # if so, a model must not drop the graph of its frozen layers

    def link(self, proceed: Proceed, link: Any, method: str, args: tuple, kwargs: dict) -> Any:
        """A public method of a link runs. ``method`` is ``"__call__"`` once for each call."""
        return proceed(link, method, args, kwargs)

    def forward(self, proceed: Proceed, op: Any, arrays: tuple[Array, ...]) -> Any:
        """An op computes its output arrays."""
        return proceed(op, arrays)

    def backward(self, proceed: Proceed, op: Any, targets: tuple[int, ...], grads: tuple) -> Any:
        """An op computes the gradients of its inputs ``targets`` from those of its outputs."""
        return proceed(op, targets, grads)

    def step(self, proceed: Proceed, name: str, phase: str, arrays: Iterable[Array]) -> Any:
        """Work on ``arrays`` that is no op runs, such as an optimizer's update."""
        return proceed(name, phase, arrays)

    def applied(self, outputs: Sequence[Any]) -> None:
        """An op's output arrays have become these Variables."""

    def initializing(self, param: Any) -> None:
        """A parameter is about to be drawn."""


def observers() -> tuple[Observer, ...]:
    """Returns those that watch this thread."""
    return watching.get(get_ident(), ())


def set_observers(new: Iterable[Observer]) -> None:
    if new := tuple(new):
        watching[get_ident()] = new
    else:
        watching.pop(get_ident(), None)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Returns a context in which ``observer`` watches this thread."""
    set_observers((*observers(), observer))
    try:
        yield
    finally:
        set_observers(each for each in observers() if each is not observer)


def observed(event: str, work: Proceed, local: tuple[Observer, ...] = ()) -> Proceed:
    """Returns ``work`` with the method ``event`` of each observer around it, the newest outside."""
    for observer in dict.fromkeys((*local, *observers())):
        work = partial(getattr(observer, event), work)
    return work


def run_step(name: str, phase: str, arrays: Iterable[Array], work: Callable[[], Any]) -> Any:
    """Calls ``work`` as a ``step``."""
    return observed("step", lambda *_: work())(name, phase, arrays)
