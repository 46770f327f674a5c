"""Checks of ``backward`` against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import FLOAT64, Array
from nnkit._base.devices import HOST, device_of, on_device_of
from nnkit._base.numbers import real
from nnkit.core import Variable, as_array, force_backprop_mode, grad

__all__ = ["NondifferentiableError", "check_backward", "check_double_backward", "numerical_grad"]


class NondifferentiableError(Exception):
    """The function has a kink, a jump or a pole within ``eps`` of the point of a check."""


def as_tuple(value: Any) -> tuple:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def precise(value: Any) -> Array:
    """Returns a float64 copy on the host. ``f`` may return a view of the input that is moved."""
    return np.array(HOST.send(as_array(value)), FLOAT64)


def check_smooth(samples: list[Array], eps: float, atol: float, rtol: float) -> None:
    """Raises an error unless a parabola fits five samples, ``eps / 2`` apart, of an output."""
    y = np.stack([sample.ravel() for sample in samples])
    finite = np.isfinite(y)
    if (finite != finite[0]).any():
        raise NondifferentiableError(f"An output is finite at only some points within {eps}.")
    y = y[:, finite[0]]
    y = y - y[2]  # or a constant's rounding would count as a misfit
    # What a parabola leaves over is the part along the discrete cubic and quartic.
    misfit = np.asarray([[-1, 2, 0, -2, 1] / np.sqrt(10), [1, -4, 6, -4, 1] / np.sqrt(70)]) @ y
    residual = np.sqrt((misfit**2).sum(axis=0))
    if (residual > atol + rtol * (y.max(axis=0) - y.min(axis=0))).any():
        raise NondifferentiableError(f"An output has a kink or a jump within {eps} of the input.")


def numerical_grad(
    f: Callable[[], Any],
    inputs: Sequence[Array],
    grad_outputs: Sequence[Array | None],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = 0,
    diff_rtol: float = 1e-2,
    center_outputs: Sequence[Array] | None = None,
) -> list[Array]:
    """Returns the gradient of each input by central differences, one element at a time.

    Args:
        f: Returns a tuple of arrays, computed from ``inputs``.
        inputs: Floating-point arrays. Each element is moved by ``±eps`` in place, and put back.
        grad_outputs: The gradient of each output, or None to leave it out.
        eps: The step.
        detect_nondifferentiable: Raise ``NondifferentiableError`` where no parabola fits ``f``.
        diff_atol: The misfit allowed.
        diff_rtol: More misfit allowed, as a share of the output's range over the step.
        center_outputs: ``f()``, if that is known already.

    >>> x = np.array([3.0])
    >>> nnkit.gradient_check.numerical_grad(lambda: (x * x,), [x], [np.ones(1)])[0].round(6)
    array([6.])
    """
    real("numerical_grad", "eps", eps, above=0)
    for x in inputs:
        if x.dtype.kind != "f":
            raise TypeError(f"numerical_grad: inputs must be floating-point, got {x.dtype}.")

    def evaluate(x: Array, index: tuple, step: float) -> tuple[Any, list[Array]]:
        """Returns where the element came to lie, after rounding, and the outputs there."""
        with on_device_of(x):
            original = x[index].copy()
            try:
                x[index] = original + step
                return float(x[index]), [precise(y) for y in as_tuple(f())]
            finally:
                x[index] = original

    def slope(x: Array, index: tuple) -> float:
        (left, below), (right, above) = evaluate(x, index, -eps), evaluate(x, index, eps)
        if left == right:
            raise ValueError(f"numerical_grad: a step of {eps} is lost on the {x.dtype} {left}.")
        if len(above) != len(grad_outputs):
            raise ValueError(
                f"numerical_grad: f has {len(above)} outputs, but grad_outputs has "
                f"{len(grad_outputs)}."
            )
        if detect_nondifferentiable:
            center = evaluate(x, index, 0)[1] if center_outputs is None else center_outputs
            before, after = evaluate(x, index, -eps / 2)[1], evaluate(x, index, eps / 2)[1]
            for samples in zip(below, before, map(precise, center), after, above):
                check_smooth(list(samples), eps, diff_atol, diff_rtol)
        changes = zip(below, above, weights)
        total = sum(float(((b - a) * gy).sum()) for a, b, gy in changes if gy is not None)
        return total / (right - left)

    weights = [HOST.send(as_array(gy)) for gy in grad_outputs]
    grads = [np.zeros(x.shape, x.dtype) for x in inputs]
    for x, gx in zip(inputs, grads):
        for index in np.ndindex(*x.shape):
            gx[index] = slope(x, index)
    return [device_of(x).send(gx) for x, gx in zip(inputs, grads)]


def _is_checked(op: str, xs: tuple, no_grads: Sequence[bool] | None) -> list[bool]:
    if no_grads is None:
        no_grads = [False] * len(xs)
    if len(no_grads) != len(xs):
        raise ValueError(f"{op}: no_grads has {len(no_grads)} items for {len(xs)} inputs.")
    return [x is not None and x.dtype.kind == "f" and not skip for x, skip in zip(xs, no_grads)]


def output_grads(op: str, ys: tuple, y_grad: Any) -> tuple:
    if y_grad is None:
        if len(ys) != 1 or ys[0].size != 1:
            raise ValueError(f"{op}: y_grad may be None only if func returns a single value.")
        return (ys[0].device.send(np.ones(ys[0].shape, ys[0].dtype)),)
    if len(as_tuple(y_grad)) != len(ys):
        raise ValueError(
            f"{op}: func has {len(ys)} outputs, but y_grad has {len(as_tuple(y_grad))}."
        )
    return as_tuple(y_grad)


def _gradients(ys: tuple, gys: tuple, xs: Sequence[Variable], record: bool) -> list[Any]:
    """Like ``grad``, but an output whose gradient is None is left out."""
    used = [i for i, gy in enumerate(gys) if gy is not None and ys[i] is not None]
    outputs, grad_outputs = [ys[i] for i in used], [gys[i] for i in used]
    return grad(outputs, xs, grad_outputs, enable_double_backprop=record)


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
    """Raises an AssertionError unless the gradients of ``func`` match finite differences.

    Each input and parameter is moved along a random direction of its own, and the slope is
    compared with what its gradient predicts. That takes two calls of ``func`` each, whatever the
    size. Every call starts from the same state of ``numpy.random``, so dropout can be checked.

    Args:
        func: Takes Variables, and returns one or a tuple of them.
        x_data: An input array, or a tuple of them. Integer inputs are not checked.
        y_grad: The gradient of each output. None stands for 1 if there is a single value.
        params: Parameters that ``func`` uses, to be checked too. They are left as they were.
        eps: The length of the step.
        atol: The absolute tolerance.
        rtol: The relative tolerance.
        no_grads: For each input, True to leave it unchecked.
        dtype: The dtype in which the differences are taken. The default is each input's.
        detect_nondifferentiable: Raise ``NondifferentiableError`` near a kink.

    >>> x = np.array([1.0, 2.0])
    >>> nnkit.gradient_check.check_backward(lambda x: x * x, x, np.ones(2))
    """
    op, arrays, params = "check_backward", as_tuple(x_data), as_tuple(params)
    is_checked = _is_checked(op, arrays, no_grads)
    xs: list[Any] = [
        x if x is None else Variable(x, requires_grad=c) for x, c in zip(arrays, is_checked)
    ]
    checked = {f"input {i}": x for i, x in enumerate(xs) if is_checked[i]}
    checked |= {f"parameter {i} ({param.name})": param for i, param in enumerate(params)}
    if not checked:
        raise ValueError(f"{op}: nothing to check. Give a floating-point input or a parameter.")
    random_state = np.random.get_state()

    def call() -> tuple:
        np.random.set_state(random_state)
        with force_backprop_mode():  # func may differentiate
            return as_tuple(func(*xs))

    ys = call()
    gys = output_grads(op, ys, y_grad)
    gradients = _gradients(ys, gys, list(checked.values()), record=False)
    used = [i for i, gy in enumerate(gys) if gy is not None and ys[i] is not None]

    def numerical_slope(x: Variable, direction: Array) -> float:
        start, distance = x.array, np.zeros(())
        origin = HOST.send(start)

        def moved() -> list[Variable]:
            x.array = x.device.send(np.asarray(origin + distance * direction, start.dtype))
            ys = call()
            return [ys[i] for i in used]

        weights = [gys[i] for i in used]
        (slope,) = numerical_grad(moved, [distance], weights, eps, detect_nondifferentiable)
        x.array = start
        return float(slope)

    # A generator of its own keeps the check reproducible, and apart from func's draws.
    rng = np.random.default_rng(0)
    saved = [(x, x.array, x.grad_var) for x in (*xs, *params) if x is not None]
    try:
        for x, array, _ in saved:
            if dtype is not None and array is not None and array.dtype.kind == "f":
                with on_device_of(array):
                    x.array = array.astype(dtype)
        for (name, x), gx in zip(checked.items(), gradients):
            direction = _random_direction(rng, x.shape)
            predicted = 0.0 if gx is None else float((precise(gx) * direction).sum())
            measured = numerical_slope(x, direction)
            if not abs(predicted - measured) <= atol + rtol * abs(measured):
                raise AssertionError(
                    f"The gradient of {name} is wrong. Along a random direction, backward gives "
                    f"a slope of {predicted}, but finite differences give {measured} "
                    f"(eps={eps}, atol={atol}, rtol={rtol})."
                )
    finally:
        for x, array, gradient in saved:
            x.array, x.grad_var = array, gradient


def _random_direction(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Returns a unit vector with no element near zero, where a wrong gradient could hide."""
    direction = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
    return direction / np.sqrt((direction**2).sum())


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
    """Checks second derivatives: runs ``check_backward`` on the backward pass of ``func``.

    That pass maps the inputs, followed by ``y_grad``, to the gradients; a failure numbers its
    inputs in that order. The other arguments are those of ``check_backward``.

    Args:
        x_grad_grad: The gradient of the gradient of each input that is checked.
        params_grad_grad: The same for each of ``params``.
    """
    op, arrays, params = "check_double_backward", as_tuple(x_data), as_tuple(params)
    is_checked = _is_checked(op, arrays, no_grads)
    ggxs = as_tuple(x_grad_grad)
    if len(ggxs) == len(arrays):
        ggxs = tuple(ggx for ggx, checked in zip(ggxs, is_checked) if checked)
    if len(ggxs) != sum(is_checked) or len(as_tuple(params_grad_grad)) != len(params):
        raise ValueError(
            f"{op}: needs an x_grad_grad for each of the {sum(is_checked)} checked inputs and a "
            f"params_grad_grad for each of the {len(params)} parameters."
        )
    given_gys = () if y_grad is None else as_tuple(y_grad)

    def backward_pass(*inputs: Variable) -> tuple:
        xs, ys = inputs[: len(arrays)], as_tuple(func(*inputs[: len(arrays)]))
        gys = output_grads(op, ys, inputs[len(arrays) :] or None)
        wanted = [x for x, checked in zip(xs, is_checked) if checked]
        return tuple(_gradients(ys, gys, [*wanted, *params], record=True))

    check_backward(
        backward_pass,
        (*arrays, *given_gys),
        (*ggxs, *as_tuple(params_grad_grad)),
        params,
        eps,
        atol,
        rtol,
        [not checked for checked in is_checked] + [False] * len(given_gys),
        dtype,
        detect_nondifferentiable,
    )
