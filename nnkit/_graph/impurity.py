"""Notices when a call draws random numbers or reads the clock, and which code it runs."""

import gc
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np

from nnkit._graph import callers, objects
from nnkit._graph.state import State, generator_state

_DRAWS, _CLOCK = "draws random numbers", "reads the clock"
_READ_ENVIRONMENT = type(os.environ).__getitem__.__code__


def _effect_of(builtin: Any) -> str | None:
    owner, name = getattr(builtin, "__self__", None), builtin.__name__
    if isinstance(owner, random.Random) or name.startswith(("rand", "urandom", "getrandom")):
        return _DRAWS
    if builtin.__module__ == "time" or (
        name in ("now", "utcnow", "today") and isinstance(owner, type)
    ):
        return _CLOCK
    return "reads a file or the terminal" if name in ("open", "input") else None


@contextmanager
def without_collection() -> Iterator[None]:
    """Returns a context in which the garbage collector rests."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


class Monitor:
    """Follows the user's code line by line, in this thread.

    NumPy's generators give no sign of a draw, so their states are compared between lines.

    Attributes:
        reason: The first thing that the call did which no plan could repeat, and where.
        codes: The user's code that has run.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.reason: str | None = None
        self.codes: dict[CodeType, None] = {}
        self._line = callers.model_line()
        self._states = {(shared := np.random.mtrand._rand): generator_state(shared)}
        self._is_users: dict[Any, bool] = {}
        self._add_generators()

    @contextmanager
    def active(self) -> Iterator[None]:
        self._earlier = sys.gettrace(), sys.getprofile()  # such as a debugger's
        with without_collection():  # or other people's finalizers would pass for the model's code
            self.resume()
            try:
                yield
            finally:
                self.pause()
                self._look_for_draws()

    def resume(self) -> None:
        sys.settrace(self._called)
        if self.codes and self._may_profile():
            sys.setprofile(self._profiled)

    def pause(self) -> None:
        if self._may_profile():
            sys.setprofile(self._earlier[1])
        sys.settrace(self._earlier[0])

    def _may_profile(self) -> bool:
        """A native profiler, such as cProfile's, could not be put back."""
        return self._earlier[1] is None or callable(self._earlier[1])

    def _note(self, effect: str, line: str) -> None:
        self.reason = self.reason or f"it {effect} at {line}"

    def _add_generators(self) -> None:
        for generator in self.state.generators:
            if generator not in self._states:
                self._states[generator] = generator_state(generator)

    def _look_for_draws(self) -> None:
        if not self.reason and any(generator_state(g) != s for g, s in self._states.items()):
            self._note(_DRAWS, self._line)

    def _called(self, frame: FrameType, _event: str, _arg: Any) -> Any:
        module = frame.f_globals.get("__name__")
        if (is_users := self._is_users.get(module)) is None:
            is_users = self._is_users[module] = objects.is_users(module)
            if str(module).startswith("cupy.random"):
                self._note(_DRAWS, self._line)
        if frame.f_code is _READ_ENVIRONMENT and self.codes and not _is_importing(frame):
            self._note("reads an environment variable", self._line)
        if not is_users or frame.f_code.co_name == "<module>":
            return None
        if not self.codes and self._may_profile():
            sys.setprofile(self._profiled)
        self.codes[frame.f_code] = None
        self.state.enter(frame.f_code, frame.f_globals)
        self._add_generators()
        return self._stepped

    def _stepped(self, frame: FrameType, _event: str, _arg: Any) -> Any:
        self._look_for_draws()
        self._line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        return self._stepped

    def _profiled(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "c_call" and (effect := _effect_of(builtin)) and not _is_importing(frame):
            self._note(effect, callers.model_line())


def _is_importing(frame: FrameType | None) -> bool:
    """Tells whether the monitored call is in the middle of an import."""
    while frame is not None and frame.f_globals.get("__name__") != "nnkit._graph.tracing":
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
