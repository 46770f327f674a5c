"""Gradient checks as Chainer makes them, since programs have tuned their tolerances to those.

All inputs and parameters move at once, along one direction that ``numpy.random`` gives.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.devices import HOST, device_of, on_device_of
from nnkit._inspect.gradient_check import as_tuple, check_smooth, output_grads, precise
from nnkit.compat._registry import provides
from nnkit.core import FunctionNode, Variable, force_backprop_mode
from nnkit.functions import cast

_LEAST_SHARE = 0.01  # of a direction's squared length is spread evenly, so that no element hides


def _float64(value: Any) -> np.ndarray:
    return precise(np.asarray(value) if np.isscalar(value) else value)


@provides("gradient_check.numerical_grad")
def numerical_grad(
    f: Callable[[], Any],
    inputs: Sequence[Array],
    grad_outputs: Sequence[Any],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = 0,
    diff_rtol: float = 1e-2,
    center_outputs: Sequence[Array] | None = None,
) -> list[Array]:
    """Like nnkit's, but the five points of ``detect_nondifferentiable`` also refine the slope."""
    if not eps > 0:
        raise AssertionError(f"numerical_grad: eps must be positive, got {eps}.")
    if any(x.dtype.kind != "f" for x in inputs):
        raise RuntimeError("numerical_grad: inputs must be floating-point.")
    if len({device_of(a).xp for a in (*inputs, *grad_outputs) if np.ndim(a)}) > 1:
        raise RuntimeError("numerical_grad: some arrays are on the CPU, and some on a GPU.")
    weights = [None if gy is None else _float64(gy) for gy in grad_outputs]

    def outputs(ys: Any) -> list[Array]:
        if len(ys := as_tuple(ys)) != len(weights):
            raise AssertionError(f"numerical_grad: {len(ys)} outputs, {len(weights)} gradients.")
        return [np.zeros(()) if y is None else _float64(y) for y in ys]

    def moved(x: Array, index: tuple, step: float) -> list[Array]:
        with on_device_of(x):
            original = x[index].copy()
            try:
                x[index] = float(original) + step
                return outputs(f())
            finally:
                x[index] = original

    def slopes(x: Array, index: tuple) -> list[Array]:
        if not detect_nondifferentiable:
            return [
                (b - a) / (2 * eps) for a, b in zip(moved(x, index, -eps), moved(x, index, eps))
            ]
        a, b, c, d = (moved(x, index, share * eps) for share in (-1, -0.5, 0.5, 1))
        for samples in zip(a, b, center, c, d):
            size = abs(samples[2]).max(initial=0, where=np.isfinite(samples[2]))
            rounding = float(np.finfo(x.dtype).eps * size)  # is no kink
            check_smooth(list(samples), eps, diff_atol + rounding, diff_rtol)
        return [(8 * (c - b) - (d - a)) / (6 * eps) for a, b, c, d in zip(a, b, c, d)]

    if detect_nondifferentiable:
        center = outputs(f() if center_outputs is None else center_outputs)
    grads = [np.zeros(x.shape, x.dtype) for x in inputs]
    for x, gx in zip(inputs, grads):
        for index in np.ndindex(*x.shape):
            pairs = zip(slopes(x, index), weights)
            gx[index] = sum((slope * gy).sum() for slope, gy in pairs if gy is not None)
    return [device_of(x).send(gx) for x, gx in zip(inputs, grads)]


class _Root(FunctionNode):
    """Joins outputs into one value, whose backward pass hands each its given gradient."""

    def __init__(self, grads: Sequence[Variable]) -> None:
        super().__init__()
        self.grads = grads

    def forward(self, inputs: Any) -> Any:
        return (device_of(inputs[0]).send(np.zeros((), np.float32)),)

    def backward(self, indexes: Any, grads: Any) -> Any:
        return tuple(self.grads[i] for i in indexes)


def _backward(ys: tuple, gys: Sequence[Any], leaves: Sequence[Any], record: bool) -> list[Any]:
    """Returns the leaves' gradients. ``grad`` would miss those that a nested pass adds."""
    pairs = [(y, gy) for y, gy in zip(ys, gys) if y is not None and gy is not None]
    present = [x for x in leaves if x is not None]
    before = [x.grad_var for x in present]
    try:
        for x in present:
            x.cleargrad()
        if pairs:
            used, grads = zip(*pairs)
            _Root(grads).apply(used)[0].backward(enable_double_backprop=record)
        return [None if x is None else x.grad_var for x in leaves]
    finally:
        for x, gradient in zip(present, before):
            x.grad_var = gradient


def _output_grads(op: str, ys: tuple, y_grad: Any) -> tuple:
    if not all(isinstance(y, Variable | None) for y in ys):
        raise TypeError(f"func must return Variables, got {[type(y).__name__ for y in ys]}.")
    gys = output_grads(op, ys, y_grad)
    for y, gy in zip(ys, gys):
        if y is not None and gy is not None and (y.shape, y.dtype) != (gy.shape, gy.dtype):
            raise ValueError(
                f"An output is {y.dtype} of shape {y.shape}, but its y_grad is {gy.dtype} of "
                f"shape {gy.shape}."
            )
    return gys


def _is_float(x: Any) -> bool:
    return x is not None and x.dtype.kind == "f"


def _directions(variables: Sequence[Variable]) -> list[np.ndarray]:
    """Returns the parts of one unit vector."""
    parts = [np.random.normal(size=x.shape) for x in variables]
    total, size = sum((part**2).sum() for part in parts), sum(part.size for part in parts)
    return [
        np.copysign(np.sqrt((1 - _LEAST_SHARE) * part**2 / total + _LEAST_SHARE / size), part)
        if size
        else part
        for part in parts
    ]


@provides("gradient_check.check_backward")
def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Compares ``backward`` with differences. An input in ``no_grads`` must get no gradient."""
    arrays, params = as_tuple(x_data), as_tuple(params)
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ValueError(f"check_backward: dtype must be floating-point, got {dtype}.")
    if no_grads is not None and len(no_grads) != len(arrays):
        raise ValueError(f"no_grads has {len(no_grads)} items for {len(arrays)} inputs.")
    skipped = [*(no_grads or [False] * len(arrays)), *[False] * len(params)]

    def variables(arrays: Sequence[Any]) -> list[Any]:
        return [None if x is None else Variable(x, requires_grad=_is_float(x)) for x in arrays]

    def call(xs: Sequence[Any]) -> tuple:
        with force_backprop_mode():  # func may differentiate
            return as_tuple(func(*xs))

    ys = call(xs := variables(arrays))
    gys, leaves = _output_grads("check_backward", ys, y_grad), [*xs, *params]
    gradients = _backward(ys, variables(gys), leaves, record=False)
    for i, (gx, skip) in enumerate(zip(gradients, skipped)):
        if skip and gx is not None:
            raise RuntimeError(f"Input {i} is in no_grads, but backward gives it a gradient.")
    checked = [i for i, x in enumerate(leaves) if _is_float(x) and not skipped[i]]
    directions = dict(zip(checked, _directions([leaves[i] for i in checked])))
    predicted = sum(
        (_float64(gradients[i]) * directions[i]).sum() for i in checked if gradients[i] is not None
    )

    starts, distance = [*arrays, *(param.array for param in params)], np.zeros(())

    def at_distance(i: int, start: Any) -> Any:
        if not _is_float(start):
            return start
        values = _float64(start) + distance * directions.get(i, 0)
        return device_of(start).send(np.asarray(values, start.dtype if dtype is None else dtype))

    def moved() -> list[Any]:
        points = [at_distance(i, start) for i, start in enumerate(starts)]
        for param, point in zip(params, points[len(arrays) :]):
            param.array = point
        return [None if y is None else y.array for y in call(variables(points[: len(arrays)]))]

    saved = [(param, param.array, param.grad_var) for param in params]
    try:
        for param in params:
            param.cleargrad()
        weights = HOST.send(tuple(gys))
        (measured,) = numerical_grad(moved, [distance], weights, eps, detect_nondifferentiable)
    finally:
        for param, array, gradient in saved:
            param.array, param.grad_var = array, gradient
    if not np.isclose(measured, predicted, rtol, atol, equal_nan=True):
        raise AssertionError(
            f"The gradients are wrong. Along a random direction, backward gives a slope of "
            f"{predicted}, but finite differences give {measured} (eps={eps}, atol={atol}, "
            f"rtol={rtol})."
        )


@provides("gradient_check.check_double_backward")
def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Runs ``check_backward`` on the map from inputs and ``y_grad`` to the gradients.

    ``no_grads`` has an item for each input, and may go on with one for each of ``y_grad``.
    """
    arrays, params, ggxs = as_tuple(x_data), as_tuple(params), as_tuple(x_grad_grad)
    n, given = len(arrays), () if y_grad is None else as_tuple(y_grad)
    if no_grads is not None and len(no_grads) == n:
        no_grads = [*no_grads, *[False] * len(given)]
    floats = [i for i, x in enumerate(arrays) if _is_float(x)]
    unskipped = [i for i in floats if not (no_grads and no_grads[i])]
    wanted = next((each for each in (floats, unskipped, range(n)) if len(each) == len(ggxs)), None)
    if wanted is None:
        raise ValueError(f"x_grad_grad has {len(ggxs)} items for {len(floats)} float inputs.")

    def backward_pass(*inputs: Any) -> tuple:
        ys, gys = as_tuple(func(*inputs[:n])), inputs[n:]
        if len(gys) == len(ys):  # dtype= may have widened them, and not the outputs
            gys = tuple(_cast_like(gy, y) for gy, y in zip(gys, ys))
        gys = _output_grads("check_double_backward", ys, gys or None)
        leaves = [*(inputs[i] for i in wanted), *params]
        gradients = _backward(ys, gys if given else [Variable(gys[0])], leaves, record=True)
        for x in inputs:
            if x is not None:
                x.cleargrad()
        return tuple(gradients)

    check_backward(
        backward_pass,
        (*arrays, *given),
        (*ggxs, *as_tuple(params_grad_grad)),
        params,
        eps,
        atol,
        rtol,
        no_grads,
        dtype,
        detect_nondifferentiable,
    )


def _cast_like(gy: Any, y: Any) -> Any:
    return gy if gy is None or y is None or gy.dtype == y.dtype else cast(gy, y.dtype)
