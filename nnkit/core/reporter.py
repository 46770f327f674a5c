"""Lets code deep inside a model hand values, such as its loss, to whoever runs it."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from nnkit._base.configuration import config
from nnkit.core import Variable
from nnkit.core.statistics import DictSummary, Summary
from nnkit.core.variable import wrap

__all__ = ["DictSummary", "Reporter", "Summary", "get_current_reporter", "report", "report_scope"]


class Reporter:
    """Collects what ``nnkit.report`` is given inside a ``with`` block, in that thread.

    Attributes:
        observation: The values, by name. An observer's are under ``observer's name/key``.

    >>> reporter, layer = nnkit.Reporter(), L.Linear(2)
    >>> reporter.add_observer("main", layer)
    >>> with reporter:
    ...     nnkit.report({"loss": 0.5}, layer)
    >>> reporter.observation
    {'main/loss': 0.5}
    """

    def __init__(self) -> None:
        self.observation: dict[str, Any] = {}
        # By id, since a ChainList is like a list. Holding the observer keeps its id taken.
        self._local_observers: dict[int, tuple[str, Any]] = {}

    def __enter__(self) -> Self:
        _active.reporters.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reporters.pop()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy has copies of the observers, with ids of their own."""
        vars(self).update(state)
        self._local_observers = {id(entry[1]): entry for entry in self._local_observers.values()}

    @contextmanager
    def scope(self, observation: dict[str, Any]) -> Iterator[None]:
        """Returns a context in which this is the current reporter, and fills ``observation``."""
        previous, self.observation = self.observation, observation
        try:
            with self:
                yield
        finally:
            self.observation = previous

    def add_observer(self, name: str, observer: Any) -> None:
        """Names an object, usually a link, that will report."""
        self._local_observers[id(observer)] = name, observer

    def add_observers(self, prefix: str, observers: Iterable[tuple[str, Any]]) -> None:
        """Adds pairs of a name and an observer, as in ``("main", model.namedlinks(True))``."""
        for name, observer in observers:
            self.add_observer(prefix + name, observer)

    def report(self, values: Mapping[str, Any], observer: Any = None) -> None:
        """Stores ``values``. Variables lose their graph, unless ``config.keep_graph_on_report``."""
        prefix = ""
        if observer is not None:
            if id(observer) not in self._local_observers:
                raise KeyError(
                    f"report: this {type(observer).__name__} has no name in the reporter. Give "
                    f"it one with reporter.add_observer(name, observer)."
                )
            prefix = f"{self._local_observers[id(observer)][0]}/"
        for key, value in values.items():
            if isinstance(value, Variable) and not config.keep_graph_on_report:
                value = wrap(value.array, None, False)
            self.observation[prefix + key] = value


class _Active(threading.local):
    def __init__(self) -> None:
        self.reporters: list[Reporter] = []


_active = _Active()


class Discarding(Reporter):
    """Takes the reports of a call that is only a rehearsal or a repeat."""

    def report(self, values: Mapping[str, Any], observer: Any = None) -> None:
        pass


def get_current_reporter() -> Reporter:
    """Returns the reporter of the innermost ``with`` block, or raises an IndexError."""
    if not _active.reporters:
        raise IndexError("No reporter is current. Enter one first: `with nnkit.Reporter():`.")
    return _active.reporters[-1]


def report(values: Mapping[str, Any], observer: Any = None) -> None:
    """Gives ``values`` to the current reporter. Without one it does nothing."""
    if _active.reporters:
        _active.reporters[-1].report(values, observer)


@contextmanager
def report_scope(observation: dict[str, Any]) -> Iterator[None]:
    """Returns a context in which the current reporter fills ``observation``."""
    with get_current_reporter().scope(observation):
        yield
