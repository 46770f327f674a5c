"""A table of where the time goes, by layer and op."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from nnkit._base.arrays import Array, Shape, is_gpu_array
from nnkit._base.numbers import choice, integer
from nnkit._kernels.cpu.threads import MAX_THREADS, simulating
from nnkit.core import FunctionNode, Link
from nnkit.core.observers import Observer, Proceed, observers, observing
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.convolution import ConvolutionGradWeight, ConvolutionPass
from nnkit.functions.linear_algebra import MatMul


class Row(NamedTuple):
    """All calls of one op, by one layer, in one phase."""

    layer: str
    op: str
    phase: str
    calls: int
    seconds: float
    flops: int

    @property
    def gflops(self) -> float:
        """The rate, in GFLOP/s."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


class Profile:
    """What ``nnkit.profile`` measured, once its block has ended. ``print`` shows the slowest ops.

    Attributes:
        rows: Named tuples ``(layer, op, phase, calls, seconds, flops)``, the slowest first, which
            also have ``gflops``, the rate. ``phase`` is "forward", "backward" or "update".
        seconds: The time of the whole block, less that which profiling itself took.
        threads: The number of threads that the times are predicted for, or None if measured.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads
        self.rows: list[Row] = []
        self.seconds = 0.0

    @property
    def seconds_outside_ops(self) -> float:
        """The time that is in no row: your own code, and nnkit's checks and bookkeeping."""
        return self.seconds - sum(row.seconds for row in self.rows)

    def table(self, by: str = "op", top: int | None = 20) -> str:
        """Returns the slowest rows as text. ``print`` shows this with its defaults.

        Args:
            by: ``"op"`` adds up each op's calls in all layers; ``"layer"`` keeps them apart.
            top: How many rows to show, or None for all. The others are added up in one.
        """
        choice("Profile.table", "by", by, ("op", "layer"))
        top = None if top is None else integer("Profile.table", "top", top, minimum=1)
        if not self.seconds:
            return "The profile is still running. Print it after its `with` block."

        def time(seconds: float) -> tuple[str, str]:
            return f"{seconds * 1000:,.3f}", f"{seconds / self.seconds:.1%}"

        rows = self.rows if by == "layer" else _by_op(self.rows)
        shown, rest = rows[:top], rows[top:] if top else []
        if rest:
            shown.append(_total(f"{len(rest):,} more rows", "", rest)._replace(flops=0))
        lines = [("Layer", "Op", "Phase", "Calls", "ms", "Share", "GFLOP/s")]
        for row in shown:
            rate = f"{row.gflops:,.1f}" if row.flops else ""
            lines.append((row.layer, row.op, row.phase, f"{row.calls:,}", *time(row.seconds), rate))
        lines.append(("", "Outside ops", "", "", *time(self.seconds_outside_ops), ""))
        lines.append(("", "Total", "", "", *time(self.seconds), ""))
        widths = [max(map(len, column)) for column in zip(*lines)]
        cells = [f"{{{i}:{side}{width}}}" for i, (side, width) in enumerate(zip("<<<>>>>", widths))]
        pattern = "  ".join(cells if by == "layer" else cells[1:])
        title = f"Predicted for {self.threads} threads\n" if self.threads else ""
        return title + "\n".join(pattern.format(*line).rstrip() for line in lines)

    def __str__(self) -> str:
        return self.table()

    __repr__ = __str__


def _total(op: str, phase: str, rows: Sequence[Row]) -> Row:
    return Row("", op, phase, *map(sum, list(zip(*rows))[3:]))


def _by_op(rows: Iterable[Row]) -> list[Row]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.op, row.phase), []).append(row)
    totals = (_total(op, phase, group) for (op, phase), group in groups.items())
    return sorted(totals, key=lambda row: -row.seconds)


@contextmanager
def profile(threads: int | None = None) -> Iterator[Profile]:
    """Times the ops and optimizer updates that this thread runs inside a ``with`` block.

    It gives a ``Profile``, to print after the block. Run one step first, since the first is slow.

    A layer is named by its path in the outermost link, which is ``/``. If there are several such
    links, their class names come first. An op's backward belongs to the layer that ran it forward.
    On a GPU each op is waited for, so the block runs slower than it otherwise would.

    With ``threads``, the times are predictions for a machine with so many cores like this one's.
    Each kernel is cut for them, and its tasks are timed one after another. Results are the same.
    The prediction leaves out that cores share the memory's bandwidth.

    FLOPs are the nominal ones of convolutions, dense matrix products and recurrent layers: two
    for each multiply-add of the plain formula, padding included. Winograd's algorithm needs
    fewer, so a convolution's GFLOP/s can exceed the machine's peak.

    >>> model = nnkit.Sequential(L.Linear(3, 8), F.relu)
    >>> with nnkit.profile() as p:
    ...     y = model(np.ones((5, 3), np.float32))
    >>> sorted((row.layer, row.op, row.phase, row.calls, row.flops) for row in p.rows)
    [('/', 'ReLU', 'forward', 1, 0), ('/0', 'MatMul', 'forward', 1, 240)]
    """
    if any(isinstance(observer, _Timer) for observer in observers()):
        raise RuntimeError("profile: this thread has a profile open already. End that one first.")
    with ExitStack() as stack:
        clock: Callable[[], float] = perf_counter
        if threads is not None:
            threads = integer("profile", "threads", threads, 1, MAX_THREADS)
            clock = stack.enter_context(simulating(threads)).clock
        result, timer = Profile(threads), _Timer(clock)
        try:
            with observing(timer):
                yield result
        finally:
            result.seconds, result.rows = timer.finish()


def _flops(op: Any, shapes: Sequence[Shape], targets: Sequence[int] | None = None) -> int | None:
    """Counts an op's forward pass, or its gradients for ``targets``. None if it has no formula."""
    if isinstance(op, Recurrence):
        x, _, W_in, _, W, _ = shapes
        projection, recurrence = (2 * x[0] * math.prod(weights) for weights in (W_in, W))
        if targets is None:
            return projection + recurrence
        return projection * len({0, 2} & {*targets}) + recurrence * (1 + (4 in targets))
    if isinstance(op, MatMul):
        products = math.prod(shapes[0]) * shapes[1][-2 if op.transb else -1]
    elif isinstance(op, ConvolutionGradWeight):
        products = math.prod(shapes[1] + op.window.ksize) * shapes[0][1] // op.groups
    elif isinstance(op, ConvolutionPass):
        products = shapes[0][0] * math.prod(op.window.out_size + shapes[1])
    else:
        return None
    return 2 * products * (1 if targets is None else len({0, 1} & {*targets}))


class _Layer(NamedTuple):
    model: int  # the id of the outermost link
    model_type: str
    path: str


@dataclass
class _Tally:
    """A row in the making."""

    layer: _Layer | None
    phase: str
    has_formula: bool = False
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0


class _Timer(Observer):
    """Times ops, gradients and updates.

    An op that a backward pass or an update applies counts as part of that. Anything else that
    runs inside another op, as under ``F.forget``, has its own row and is not counted twice.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.tallies: dict[tuple[_Layer | None, str, str], _Tally] = {}
        self.running = [_Tally(None, "outside")]  # the innermost is last, and gets the time
        self.entered: list[Link] = []  # the links that are running, inside the innermost op
        self.models: list[dict[int, _Layer]] = []  # for each outermost link, its layers by id
        self.links: dict[int, Link] = {}  # kept alive, so that their ids stay theirs
        self.gpus: dict[int, Any] = {}
        self.since = self.clock()

    def link(self, proceed: Proceed, link: Link, *call: Any) -> Any:
        self.entered.append(link)
        try:
            return proceed(link, *call)
        finally:
            self.entered.pop()

    def forward(self, proceed: Proceed, op: FunctionNode, arrays: tuple[Array, ...]) -> Any:
        outer = self._stop_clock(arrays)
        op._layer = layer = self._calling_layer() or outer.layer
        flops = _flops(op, [array.shape for array in arrays])
        if outer.phase in ("outside", "forward"):
            return self._run(self._count(layer, op.label, "forward", flops), proceed, op, arrays)
        if not outer.has_formula:
            outer.flops += flops or 0
        return self._run(outer, proceed, op, arrays)

    def backward(self, proceed: Proceed, op: FunctionNode, targets: tuple, grads: tuple) -> Any:
        tally = self._stop_clock(gy._array for gy in grads if gy is not None)
        if not tally.has_formula:
            flops = _flops(op, [node.shape for node in op.inputs], targets)
            tally = self._count(op._layer, op.label, "backward", flops)
        return self._run(tally, proceed, op, targets, grads)

    def step(self, proceed: Proceed, name: str, phase: str, arrays: Iterable[Array]) -> Any:
        self._stop_clock(arrays)
        return self._run(self._count(None, name, phase, None), proceed, name, phase, arrays)

    def _count(self, layer: _Layer | None, name: str, phase: str, flops: int | None) -> _Tally:
        tally = self.tallies.setdefault(
            (layer, name, phase), _Tally(layer, phase, flops is not None)
        )
        tally.calls += 1
        tally.flops += flops or 0
        return tally

    def _run(self, tally: _Tally, work: Callable[..., Any], *args: Any) -> Any:
        self.running.append(tally)
        outer, self.entered = self.entered, []
        self.since = self.clock()
        try:
            return work(*args)
        finally:
            self._stop_clock()
            self.running.pop()
            self.entered = outer
            self.since = self.clock()

    def _stop_clock(self, next_arrays: Iterable[Array] = ()) -> _Tally:
        """Gives the time that has passed to what is running, and returns that."""
        for array in filter(is_gpu_array, next_arrays):
            self.gpus[array.device.id] = array.device
        for gpu in self.gpus.values():
            gpu.synchronize()
        tally = self.running[-1]
        tally.seconds += self.clock() - self.since
        return tally

    def _calling_layer(self) -> _Layer | None:
        """Returns the innermost running link that has a path in the outermost."""
        links = [link for link in reversed(self.entered) if "_params" in vars(link)]
        if not links:
            return None
        outermost = links[-1]
        # A part that runs alone, as under ``F.forget``, keeps the path that it had in its model.
        layers = next((known for known in self.models if id(outermost) in known), None)
        if layers is None:
            self.models.append(layers := {})
            self._add_layers(layers, outermost)
        elif any(id(link) not in self.links for link in links):  # the model may have grown
            self._add_layers(layers, self.links[layers[id(outermost)].model])
        self.links.update((id(link), link) for link in links)
        return next(layers[id(link)] for link in links if id(link) in layers)

    def _add_layers(self, layers: dict[int, _Layer], model: Link) -> None:
        for path, link in model.namedlinks():
            self.links[id(link)] = link
            layers.setdefault(id(link), _Layer(id(model), type(model).__name__, path))

    def finish(self) -> tuple[float, list[Row]]:
        """Returns the total time and the rows."""
        outside = self._stop_clock()
        prefixes = _prefixes(layer for layer, _, _ in self.tallies if layer)
        rows = []
        for (layer, op, phase), tally in self.tallies.items():
            name = prefixes[layer.model] + layer.path if layer else ""
            rows.append(Row(name, op, phase, tally.calls, tally.seconds, tally.flops))
        rows.sort(key=lambda row: -row.seconds)
        return outside.seconds + sum(row.seconds for row in rows), rows


def _prefixes(layers: Iterable[_Layer]) -> dict[int, str]:
    """Tells several models apart, as ``Generator``, ``Critic`` and ``Critic#2``."""
    types = {layer.model: layer.model_type for layer in layers}
    if len(types) == 1:
        return dict.fromkeys(types, "")
    prefixes, names = {}, list(types.values())
    for i, (model, name) in enumerate(types.items()):
        earlier = names[:i].count(name)
        prefixes[model] = f"{name}#{earlier + 1}" if earlier else name
    return prefixes
