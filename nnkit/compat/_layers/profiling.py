"""Hooks that measure or print the calls of links and functions."""

import functools
import sys
import time
from typing import Any, TextIO

import numpy as np

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.devices import copy_of
from nnkit._base.numbers import choice
from nnkit.compat._registry import provides
from nnkit.core import Function, Variable, cuda
from nnkit.core.hooks import FunctionHook, LinkCall, LinkHook

Units = dict[str, float]  # from the smallest

_TIMES: Units = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "sec": 1}
_BYTES: Units = {f"{p}B": 1024**k for k, p in enumerate(["", *"KMGTPEZ"])}


def _with_unit(value: float, largest: float, unit: str, units: Units) -> str:
    if unit not in units:
        size = largest if unit == "auto" else value
        unit = [next(iter(units)), *(name for name in units if units[name] <= size)][-1]
    return f"{value / units[unit]:.2f}{unit}"


class _Meter:
    """Notes how much some counters rise in each call.

    Attributes:
        call_history: For each call, a name and the rises.
    """

    _heading: str
    _counters: tuple[str, ...]
    _units: Units

    def __init__(self) -> None:
        self.call_history: list[tuple[Any, ...]] = []
        self._running: list[tuple[float, ...]] = []
        self._totals: list[Any] = [0] * len(self._counters)

    def _start(self, *readings: float) -> None:
        self._running.append(readings)

    def _stop(self, name: str, *readings: float) -> None:
        rises = [now - then for now, then in zip(readings, self._running.pop())]
        self.call_history.append((name, *rises))
        if not self._running:  # an inner call is part of the outer
            self._totals = [total + rise for total, rise in zip(self._totals, rises)]

    def summary(self) -> dict[str, dict[str, Any]]:
        """For each name, the sums of its rises and its ``occurrence``."""
        keys, summary = (*self._counters, "occurrence"), dict[str, dict[str, Any]]()
        for name, *rises in self.call_history:
            record = summary.setdefault(name, dict.fromkeys(keys, 0))
            for key, rise in zip(keys, (*rises, 1)):
                record[key] += rise
        return summary

    def print_report(self, unit: str = "auto", file: TextIO | None = None) -> None:
        """Prints the summary. "auto" picks a unit for each column, "auto_foreach" for each cell."""
        choice("print_report", "unit", unit, [*self._units, "auto", "auto_foreach"])
        summary = self.summary()
        columns = [[self._heading, *summary]]
        for key in self._counters:
            values = [record[key] for record in summary.values()]
            cells = [_with_unit(value, max(values), unit, self._units) for value in values]
            columns.append([key.title().replace("_", ""), *cells])
        columns.append(["Occurrence", *(str(record["occurrence"]) for record in summary.values())])
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        for row in zip(*padded):
            print(*row, sep="  ", file=file, flush=True)


class _Timer(_Meter):
    name = "TimerHook"
    _counters = ("elapsed_time",)
    _units = _TIMES

    def total_time(self) -> float:
        """The seconds spent in the outermost calls."""
        return self._totals[0]


def _now(*arrays: Array) -> float:
    """The time, once the GPUs that hold ``arrays`` have done their work."""
    for array in filter(is_gpu_array, arrays):
        array.device.synchronize()
    return time.perf_counter()


@provides("link_hooks.TimerHook")
class LinkTimerHook(_Timer, LinkHook):
    """Times the calls of links. That of a chain includes those of its children."""

    _heading = "LinkName"

    def forward_preprocess(self, args: LinkCall) -> None:
        self._start(self._now(args.link))

    def forward_postprocess(self, args: LinkCall) -> None:
        self._stop(type(args.link).__name__, self._now(args.link))

    def _now(self, link: Any) -> float:
        if link.xp is not np:
            link.device.device.synchronize()
        return time.perf_counter()


class _AroundPasses(FunctionHook):
    """Treats the two passes of a function alike."""

    _heading = "FunctionName"

    def _before(self, name: str, arrays: tuple) -> None:
        raise NotImplementedError

    def _after(self, name: str, arrays: tuple) -> None:
        raise NotImplementedError

    def forward_preprocess(self, function: Any, in_data: tuple) -> None:
        self._before(_name_of(function), in_data)

    def forward_postprocess(self, function: Any, in_data: tuple) -> None:
        self._after(_name_of(function), in_data)

    def backward_preprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        self._before(_name_of(function), out_grad)

    def backward_postprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        self._after(_name_of(function), out_grad)


def _name_of(node: Any) -> str:
    adapted = getattr(node, "function", None)
    return type(adapted if isinstance(adapted, Function) else node).__name__


@provides("function_hooks.TimerHook")
class TimerHook(_Timer, _AroundPasses):
    """Times both passes of functions."""

    def _before(self, name: str, arrays: tuple) -> None:
        self._start(_now(*arrays))

    def _after(self, name: str, arrays: tuple) -> None:
        self._stop(name, _now(*arrays))


@provides("function_hooks.CupyMemoryProfileHook")
class CupyMemoryProfileHook(_Meter, _AroundPasses):
    """Counts the bytes that functions take from CuPy's pool, and that it takes from the GPU."""

    name = "CupyMemoryProfileHook"
    _counters = ("used_bytes", "acquired_bytes")
    _units = _BYTES

    def __init__(self) -> None:
        cuda.check_cuda_available()
        super().__init__()
        self._bytes = [0, 0]
        self._watcher = type("Watcher", (cuda.cupy.cuda.MemoryHook,), {"name": self.name})()
        self._watcher.malloc_preprocess = functools.partial(self._count, 0)
        self._watcher.alloc_preprocess = functools.partial(self._count, 1)

    def _count(self, index: int, mem_size: int, **others: Any) -> None:
        self._bytes[index] += mem_size

    def added(self, owner: Any) -> None:
        self._watcher.__enter__()

    def deleted(self, owner: Any) -> None:
        self._watcher.__exit__()

    def _before(self, name: str, arrays: tuple) -> None:
        self._start(*self._bytes)

    def _after(self, name: str, arrays: tuple) -> None:
        self._stop(name, *self._bytes)

    def total_used_bytes(self) -> int:
        return self._totals[0]

    def total_acquired_bytes(self) -> int:
        return self._totals[1]


@provides("function_hooks.CUDAProfileHook")
class CUDAProfileHook(FunctionHook):
    """Marks each pass of a function as a range for NVIDIA's profilers."""

    name = "CUDAProfileHook"

    def __init__(self) -> None:
        cuda.check_cuda_available()

    def forward_preprocess(self, function: Any, in_data: tuple) -> None:
        cuda.cupy.cuda.nvtx.RangePush(f"{function.label}.forward")

    def backward_preprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        cuda.cupy.cuda.nvtx.RangePush(f"{function.label}.backward")

    def forward_postprocess(self, function: Any, in_data: tuple) -> None:
        cuda.cupy.cuda.nvtx.RangePop()

    def backward_postprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        cuda.cupy.cuda.nvtx.RangePop()


@provides("function_hooks.PrintHook")
class PrintHook(FunctionHook):
    """Describes the inputs of each pass before it runs. ``sep`` has no effect."""

    name = "PrintHook"

    def __init__(
        self, sep: Any = None, end: str = "\n", file: TextIO | None = None, flush: bool = True
    ) -> None:
        self.sep, self.end, self.file, self.flush = sep, end, file or sys.stdout, flush

    def forward_preprocess(self, function: Any, in_data: tuple) -> None:
        described = ["(removed)" if x is None else _described(x) for x in in_data]
        self._print(f"function\t{function.label}", "input data", *described)

    def backward_preprocess(self, function: Any, in_data: tuple, out_grad: tuple) -> None:
        self.forward_preprocess(function, in_data)
        described = ["(removed)" if g is None else _described(_zeros(g), g) for g in out_grad]
        self._print("output gradient", *described)

    def _print(self, *lines: str) -> None:
        print(*lines, sep=self.end, end=self.end, file=self.file, flush=self.flush)


def _zeros(like: Array) -> Array:
    array = copy_of(like)
    array.fill(0)
    return array


def _described(array: Array, grad: Array = None) -> str:
    variable: Any = Variable(array, grad=grad)
    return variable.debug_print()
