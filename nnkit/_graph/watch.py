"""What the proxies of one run share, and how nnkit's own tests of free numbers are answered."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import get_ident
from types import FrameType
from typing import Any

from nnkit._graph import callers, sizes
from nnkit._graph.scratch import Scratch
from nnkit._graph.trace import Doubt, Read, Trace, Value

# These have a special case for equal or empty shapes, which counts only if it holds at all sizes.
_GENERAL = "with_shape", "broadcast_to", "sum_to", "_as_stack", "Window.is_padded", "_variance"
_CHOOSING = ("einsum",)  # the cheapest of equal ways, which must be the same in every run
_BRANCHING = ("_unit_axes",)  # whose results follow from such a test, as a model's may
_LARGE = 4096  # A test against this or more only chooses a kernel, and is not worth so large a run.


@dataclass(eq=False)
class Watch:
    """The state of one run.

    Attributes:
        known: This run's value of each atom of a free number, by its text.
        sized: The Values that depend on no input's elements, each with the free axes that it does.
        wanted: Namespaces, each with a builtin or an array that made a proxy escape there.
        scratch: The arrays that may be written to, or None if NumPy's calls are not followed.
        keeps_checks: Whether a read counts even if it can only raise an error or print.
    """

    place: Callable[[], str]
    trace: Trace
    known: dict[str, Any] = field(default_factory=dict)
    sized: dict[Value, tuple[str, ...]] = field(default_factory=dict)
    wanted: list[tuple[dict, str]] = field(default_factory=list)
    scratch: Scratch | None = field(default_factory=Scratch)
    thread: int = field(default_factory=get_ident)
    keeps_checks: bool = False
    is_on: bool = True

    def want(self, frame: FrameType, *builtins: str) -> None:
        """Has the next run shadow those of these builtins that one of nnkit's functions uses."""
        used = frame.f_code.co_names
        self.wanted += [(frame.f_globals, name) for name in builtins if name in used]

    def doubt(self, size: Any, frame: FrameType, is_test: bool = False) -> None:
        """Notes that one of nnkit's functions went on with this run's value of a free number."""
        if size.text not in self.trace.doubts and not callers.only_checks_or_reports(frame):
            self.trace.doubts[size.text] = Doubt(size, self.place(), is_test)

    def answer(self, test: str, formulas: list[Any], numbers: tuple, frame: FrameType) -> bool:
        """Answers a comparison, such as ``lt``, in one of nnkit's functions."""
        truth, tester = sizes.COMPARISONS[test](*formulas), callers.function_of(frame)
        if not sizes.is_free(truth):
            return bool(truth)
        if tester in _CHOOSING:
            return bool(sizes.evaluated(truth, {}, default=64))
        if tester in _BRANCHING:
            self.trace.reads.append(Read("size", self.place(), sizes.axes_in([truth])))
        if tester in _GENERAL + _BRANCHING:
            return test != "eq"
        self.want(frame, "min", "max")
        # A size that is 1 only in this run is not the 1 that broadcasts, or that needs no mask.
        is_one_by_chance = numbers[0] == 1 == formulas[1] and sizes.bounds(formulas[0])[1] > 1
        if is_one_by_chance and test in ("eq", "ne", "gt", "le"):
            return getattr(operator, test)(2, 1)
        if sizes.is_free(formulas[1]) or formulas[1] < _LARGE:
            self.doubt(truth, frame, is_test=True)
        return bool(getattr(operator, test)(*numbers))
