"""Runs a model at other sizes, to see that it gives the same graph at each.

A trace follows free sizes by formulas, so one run makes the file. These runs catch what it cannot
follow: random numbers, and the doubts that nnkit's own functions leave.
"""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from nnkit._graph import Doubt, Trace, same, sizes
from nnkit.onnx._axes import how_to_fix, size_of
from nnkit.onnx._nodes import ExportError, Graph, Node, Tensor
from nnkit.onnx._translating import translated

Sizes = dict[str, int]


class ModelFailed(ExportError):
    """The model itself raised an error."""


class Checker:
    """Compares the runs that ``run`` makes with a first one, its ``trace`` and ``graph``."""

    def __init__(self, run: Callable[[Sizes], Trace], trace: Trace, graph: Graph) -> None:
        self.run, self.trace, self.graph = run, trace, graph
        self.passed: list[Sizes] = []
        self.failed: list[Sizes] = []
        self.error: ModelFailed | None = None  # the first since it was last cleared

    def check(self) -> None:
        first = self.trace.sizes
        if not first:
            self._compare(self.run(first))
        for axis in first:
            if all(other[axis] == first[axis] for other in self.passed):
                self._vary(axis)
        for doubt in self.trace.doubts.values():
            self._settle(doubt)

    def _vary(self, axis: str) -> None:
        """Finds another size that the model takes. It may need two axes to be equal."""
        first, self.error = self.trace.sizes, None
        alike = [other for other, size in first.items() if size == first[axis]]
        for size in _other_sizes(first[axis]):
            if any(self._runs(first | dict.fromkeys(axes, size)) for axes in ([axis], alike)):
                return
        assert self.error is not None
        raise ExportError(
            f"Cannot export a model that takes no other value for {size_of([axis])} than "
            f"{first[axis]}, as one does that flattens it for a dense layer. {self.error}\n"
            f"{how_to_fix([axis])}"
        ) from self.error.__cause__

    def _settle(self, doubt: Doubt) -> None:
        """Makes a run in which a doubtful number differs. If the model fails, it was a check."""
        first = self.trace.sizes
        usual = _value(doubt, first)
        if any(_value(doubt, other) != usual for other in self.passed):
            return
        if doubt.is_test and sum(_value(doubt, other) != usual for other in self.failed) > 1:
            return
        others = []
        for axis in sorted(doubt.size.axes):
            candidates = np.arange(1, 2 * first[axis] + 64)
            differing = candidates[_value(doubt, first | {axis: candidates}) != usual].tolist()
            nearest = sorted(differing, key=lambda size: abs(size - first[axis]))
            others += [first | {axis: size} for size in differing[:1] + nearest[:1]]
        if not any(map(self._runs, others)) and not (doubt.is_test or others):
            raise _changes(doubt.place, "it uses a number that changes", sorted(doubt.size.axes))

    def _runs(self, other: Sizes) -> bool:
        if other not in self.passed + self.failed:
            try:
                self._compare(self.run(other))
            except ModelFailed as error:
                self.error = self.error or error
                self.failed.append(other)
            else:
                self.passed.append(other)
        return other in self.passed

    def _compare(self, trace: Trace) -> None:
        axes = [axis for axis, size in trace.sizes.items() if size != self.trace.sizes[axis]]
        graph, twins = translated(trace), {}
        for port, other in zip(self.graph.inputs, graph.inputs):
            twins[port.tensor] = other.tensor
        for a, b in zip_longest(self.graph.nodes, graph.nodes):
            if _outline(a) != _outline(b):
                raise _changes((a or b).origin, "which ops run there changes", axes)
            if not all(_is_same(x, y, twins) for x, y in zip(a.inputs, b.inputs)):
                raise _changes(a.origin, "it uses a number or array that changes", axes)
            twins.update(zip(a.outputs, b.outputs))
        for port, other in zip(self.graph.outputs, graph.outputs):
            if port.shape != other.shape:
                raise _changes(f"output {port.name!r}", "its shape changes", axes)


def _other_sizes(size: int) -> Iterator[int]:
    """Small ones come first, as they are quick. Some of them keep each factor of the size."""
    steps = [size // parts for parts in range(2, size + 1) if size % parts == 0]
    yield from [step for step in steps[:1] if step > 1]
    yield 2 * size
    for step in dict.fromkeys([*steps[:4], 32, 16, 1]):
        yield from (other for other in (size - step, size + step) if other > 0)


def _value(doubt: Doubt, axes: dict[str, Any]) -> Any:
    """Extents that only a run can tell count as unchanged."""
    known = {repr(axis): size for axis, size in axes.items()}
    return np.broadcast_arrays(sizes.evaluated(doubt.size, known, 1), *axes.values())[0]


def _outline(node: Node | None) -> Any:
    return node and (node.kind, node.attributes, len(node.inputs), len(node.outputs))


def _is_same(a: Tensor, b: Tensor, twins: dict[Tensor, Tensor]) -> bool:
    return twins.get(a) is b if a.data is None or b.data is None else same(a.data, b.data)


def _changes(origin: str, what: str, axes: list[str]) -> ExportError:
    if not axes:
        return ExportError(f"Cannot export {origin}: {what} from run to run, as if at random.")
    return ExportError(
        f"Cannot export {origin}: {what} at random, or with {size_of(axes)} in a way that the file "
        f"cannot follow. {how_to_fix(axes)}"
    )
