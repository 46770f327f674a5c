"""The kernels of a compiled plan. Each adds its loops to a schedule, and reads no array meanwhile.

They write to the arrays that they are given, which lie in the orders that the drivers take. Where
an eager op looks at a result to see whether it must start again, a schedule has a range check.
"""

from typing import Any

import numpy as np

from nnkit._ext import attention as native_attention
from nnkit._ext import axis_norm as native_axis_norm
from nnkit._ext import gather, gemm, group_norm, pooling, rotary, runtime
from nnkit._ext import reduce as native_reduce
from nnkit._ext import softmax as native_softmax
from nnkit._ext.map import evaluate_each
from nnkit._ext.schedule import Schedule
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.algorithms import Algorithm
from nnkit._kernels.cpu.convolution import convolve_into, packed_weights
from nnkit._kernels.cpu.frozen import shelve
from nnkit._kernels.cpu.layout import C_ORDER, COPY, step_along, sweep
from nnkit._kernels.cpu.map import program_of
from nnkit._kernels.epilogue import Epilogue
from nnkit._kernels.formula import Formula
from nnkit._kernels.reference.attention import Weighing
from nnkit._kernels.rescaling import largest_square
from nnkit._kernels.window import Window

__all__ = ["Schedule", "cache_bytes", "look_up", "resize", "rotate"]

cache_bytes, look_up = runtime.get_cache_bytes, gather.look_up
resize, rotate = gather.resize, rotary.rotate

_REDUCTIONS = {"sum": native_reduce.SUM, "max": native_reduce.MAX, "min": native_reduce.MIN}


def new_arena(size: int) -> np.ndarray:
    """Returns at least that many bytes, which start on a cache line."""
    return empty((max(size, 1 << 14),), np.dtype(np.uint8), C_ORDER)


def copy(pairs: list[tuple], schedule: Schedule) -> None:
    """Copies each source, an array or a number, to the target before it."""
    evaluate_each(tuple((COPY, target, (source,)) for target, source in pairs), schedule)


def evaluate(y: np.ndarray, formula: Formula, operands: tuple, schedule: Schedule) -> None:
    evaluate_each(((program_of(formula), y, tuple(operands)),), schedule)


def convolve(
    y: np.ndarray,
    x: np.ndarray,
    W: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    groups: int,
    algorithm: Algorithm,
    backward: bool,
    epilogue: Epilogue | None,
    schedule: Schedule,
) -> None:
    convolve_into(y, x, W, bias, window, groups, algorithm, backward, epilogue, schedule)


def convolve_deepened(room: np.ndarray, *arguments: Any) -> None:
    """``convolve``, with room for the deepened image."""
    convolve_into(*arguments, room=room)  # type: ignore[misc]


def shelve_weights(uses: list[tuple[np.ndarray, int, Algorithm, bool]]) -> None:
    """Shelves weights that all their uses, (W, groups, algorithm, backward), pack alike."""
    forms = {packed_weights(*use) for use in uses}
    if len(forms) == 1 and (packed := forms.pop()) is not None:
        shelve(uses[0][0], packed)


def matmul(
    c: np.ndarray, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None, schedule: Schedule
) -> None:
    if gemm.matmul(a, b, bias, c, schedule) is None:
        raise ValueError("A planned product needs the rows or the columns of b without gaps.")


def max_pool(
    y: np.ndarray, taps: np.ndarray, x: np.ndarray, window: Window, schedule: Schedule
) -> None:
    pooling.maximum(sweep(window, False), x, y, taps, schedule)


def sum_pool(
    y: np.ndarray, x: np.ndarray, window: Window, backward: bool, scale: float, schedule: Schedule
) -> None:
    pooling.scaled_sum(sweep(window, backward), x, y, scale, schedule)


def reduce(
    y: np.ndarray, x: np.ndarray, axes: tuple, method: str, scale: float, schedule: Schedule
) -> None:
    native_reduce.reduce(x, axes, _REDUCTIONS[method], scale, y, schedule)


def softmax(y: np.ndarray, x: np.ndarray, axis: int, log: bool, schedule: Schedule) -> None:
    native_softmax.softmax(x, None, y, x.shape[axis], step_along(x, axis), log, schedule)


def _check_squares(squares: np.ndarray, floor: float, schedule: Schedule) -> None:
    """The test of ``rescaling``."""
    limit = largest_square(squares.dtype)
    schedule.add_range_check(squares, 1 / limit if floor < 1 / limit else 0, limit)


def axis_norm(
    y: np.ndarray,
    statistics: np.ndarray,
    x: np.ndarray,
    gamma: np.ndarray,
    beta: np.ndarray | None,
    axis: int,
    eps: float,
    eps_outside: bool,
    schedule: Schedule,
) -> None:
    """``statistics`` has two rows, with an element for each line."""
    stride = step_along(x, axis)
    native_axis_norm.forward(x, stride, gamma, beta, eps, y, *statistics, eps_outside, schedule)
    _check_squares(statistics[1], eps * eps if eps_outside else eps, schedule)


def group_norm_factors(
    factors: np.ndarray,
    statistics: np.ndarray,
    x: np.ndarray,
    gamma: np.ndarray,
    beta: np.ndarray,
    eps: float,
    schedule: Schedule,
) -> None:
    """``factors``, (N, 4, C), begins with centers, scales and shifts. The other is (2, N, G)."""
    group_norm.find_factors(x, gamma, beta, eps, *statistics, factors, schedule)
    _check_squares(statistics[1], eps, schedule)


def attention(
    y: np.ndarray, statistics: np.ndarray, inputs: tuple, weighing: Weighing, schedule: Schedule
) -> None:
    plan = native_attention.Plan(*inputs, weighing.causal, weighing.scale, 0, 0, 1.0)
    plan.forward(y, statistics, schedule)
