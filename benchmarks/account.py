"""Accounts for the time of a training step on the CPU, against the limits of the machine.

A kernel's limit is the time of its multiply-adds at the peak rate, or that of copying its operands
once, whichever is longer. Winograd's algorithm counts its own multiply-adds, without the tiles'
padding, and a plain product only those in which its sparser operand is not zero. So does a
convolution's gradient that skips zeros. Transforms, packing, transcendental functions, idle
threads and Python have a limit of 0.
"""

import collections
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import limits, nnkit_side, worker
from benchmarks import runners as r
from benchmarks.race import NETS
from nnkit._kernels import background
from nnkit._kernels.cpu.algorithms import layer_size, layers_along, tiled
from nnkit._kernels.reference.recurrent import CELLS
from nnkit._kernels.window import Window

KERNEL_MODULES = "nnkit._kernels.cpu.", "nnkit._kernels.fusion"
ONLY_DISPATCH = {"choose", "run", "_run_layer", "one_pass", "one_call", "_program_of"}
ROUNDS = 5
HEADINGS = ["Workload", "ms", "Products", "of limit", "Passes", "of limit", "Python"]
HEADINGS += ["Step, of limit"]


def _arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _arrays_in(each)


def _winograd_share(window: Window) -> float:
    """Its multiply-adds over the direct path's, on whole tiles."""
    form, share = tiled(window), 1.0
    for ksize, stride in zip(form.ksize[-2:], form.stride[-2:]):
        if ksize > 1:
            layers, complete = layers_along(ksize, stride)
            share *= (5 * layers + complete) / (7 - layer_size(ksize, stride)) / ksize
    return share


def _density(*operands: np.ndarray | None) -> float:
    shares = [np.count_nonzero(x) / x.size for x in operands if x is not None and x.size]
    return max(min(shares, default=1), 1e-9)  # or it would count as a pass


def _flops(name: str, given: dict, modules: set[str]) -> float:
    if name.startswith("conv_"):
        window, x, gy = given["window"], given.get("x"), given.get("gy")
        channels = x.shape[1] * gy.shape[1] // given["groups"] if "W" not in given else 0
        weights = given["W"].size if "W" in given else channels * window.taps
        flops = 2 * weights * len(gy if x is None else x) * math.prod(window.out_size)
        if window.taps == 1:
            return flops * _density(x, gy)
        if "nnkit._ext.sparse_conv" in modules:
            return flops * _density(gy)
        by_winograd = any("winograd" in module for module in modules)
        return flops * (_winograd_share(window) if by_winograd else 1)
    if name == "matmul":
        return 2 * given["a"].size * given["b"].shape[-1] * _density(given["a"], given["b"])
    if name.startswith("attention"):
        query, value = given["query"], given["value"]
        scores = math.prod(query.shape[:3]) * value.shape[2] / (1 + given["weighing"].causal)
        return 2 * scores * query.shape[3] * (5 if name.endswith("grad") else 2)
    if name.startswith("recur"):
        rows = sum(count for _, count in given["steps"])
        return 2 * rows * CELLS[given["cell"]].gates * given["W"].shape[1] ** 2
    return 0


class Ledger:
    """A profile function that books the native time of each outermost call of a kernel."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, float, float, int]] = []  # name, seconds, flops, bytes
        self.frame: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "c_call":
            self.start = time.perf_counter()
        elif event == "c_return" and self.frame is not None:
            seconds = time.perf_counter() - self.start
            module = value.__module__ or type(value.__self__).__module__
            if module.startswith("nnkit._ext"):
                self.seconds += seconds
                self.modules.add(module)
        elif event == "call" and self.frame is None:
            is_kernel = frame.f_globals.get("__name__", "").startswith(KERNEL_MODULES)
            if is_kernel and frame.f_code.co_name not in ONLY_DISPATCH:
                self.frame, self.seconds, self.modules = frame, 0.0, set()
                self.given = dict(frame.f_locals)
        elif event == "return" and frame is self.frame:
            name, self.frame = frame.f_code.co_name, None
            arrays = [x for x in _arrays_in([*self.given.values(), value])]
            size = sum(x.itemsize * math.prod(np.compress(x.strides, x.shape)) for x in arrays)
            if self.seconds > 1e-5:  # or it only made a view
                flops = _flops(name, self.given, self.modules)
                self.calls.append((name, self.seconds, flops, size))
            self.given = {}


def _booked(step: Callable[[], float]) -> collections.Counter:
    # In the background a product's time would belong to no call.
    with mock.patch.object(background, "has_threads", lambda: False):
        sys.setprofile(ledger := Ledger())
        try:
            step()
        finally:
            sys.setprofile(None)
    totals = collections.Counter()
    limits.forget()
    for name, seconds, flops, size in ledger.calls:
        limit = max(flops / limits.flops_per_second(), size / limits.bytes_per_second(size))
        for key in "products" if flops else "passes", name:
            totals.update({key: seconds, f"{key} limit": min(limit, seconds)})
    return totals


def account(workload: str) -> dict[str, float]:
    """Returns median seconds: of the "step", and of each kernel and kind, with their limits."""
    step, _ = worker.build({"train": workload}, nnkit_side, {})
    worker.repeat(step, 0.5)
    rounds = [
        {"step": statistics.median(worker.repeat(step, 0.1)), **_booked(step)}
        for _ in range(ROUNDS)
    ]
    return {key: statistics.median(each.get(key, 0) for each in rounds) for key in rounds[0]}


def row(workload: str, seconds: dict[str, float]) -> list[str]:
    step, shares, least = seconds["step"], [], 0.0
    for kind in "products", "passes":
        spent, limit = seconds.get(kind, 0), seconds.get(f"{kind} limit", 0)
        shares += [spent / step, limit / (spent or 1)]
        least += limit
    shares += [max(1 - shares[0] - shares[2], 0), least / step]
    return [workload, r.figure(1000 * step), *(f"{share:.0%}" for share in shares)]


def main() -> None:
    parser = r.new_parser("account", __doc__)
    r.add_workloads(parser, NETS)
    args = parser.parse_args()
    results = {name: account(name) for name in r.chosen_workloads(parser, args.workloads, NETS)}
    print(r.markdown(HEADINGS, [row(*pair) for pair in results.items()]))
    rates = [limits.bytes_per_second(size) / 1e9 for size in (2**23, 2**28)]
    print(f"\nPeak: {limits.flops_per_second() / 1e9:.0f} GFLOP/s.", end=" ")
    print("A copy moves {:.0f} GB/s in 8 MB, and {:.0f} GB/s in 256 MB.".format(*rates))
    r.save(args.json, {"workloads": results})


if __name__ == "__main__":
    main()
