"""Batch normalization.

The ops work on (N, C, ...), with statistics in the wide dtype. An ordinary backward pass runs
fused kernels. One that is itself recorded is composed of ops, because saved statistics would
hide how they depend on ``x``.
"""

import math
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module, can_write, wide_dtype, widen
from nnkit._base.checks import check_device
from nnkit._base.configuration import config
from nnkit._base.devices import HOST, device_of, on_device_of
from nnkit._base.numbers import real
from nnkit._kernels.formula import normalize
from nnkit._kernels.reference.normalization import blend
from nnkit._kernels.rescaling import rescaled_eps, rescaling_on_host
from nnkit.core.deferral import Deferred, defer, forced, make_redoable
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import unclipped
from nnkit.core.ownership import Overwriting, is_unshared
from nnkit.core.variable import Variable, as_array, wrap
from nnkit.functions._arguments import dtype_error, floating, variable
from nnkit.functions._channels import along_channels, channel_sum
from nnkit.functions._images import layout_advice
from nnkit.functions._op import Arrays, Axes, Gradients, Indexes, Operand, Variables, gradient_by
from nnkit.functions._pointwise import widened
from nnkit.functions._shapes import axes_of, memoized
from nnkit.functions.arithmetic import Mul
from nnkit.functions.array import inverse_order, transpose, with_dtype, with_shape
from nnkit.functions.exponential import rsqrt

__all__ = ["batch_normalization", "fixed_batch_normalization"]


def _per_channel(x: Array) -> int:
    return x.shape[0] * math.prod(x.shape[2:])


def check_count(count: int) -> None:
    if count == 1:
        raise ValueError(
            "batch_normalization: the batch has one value per channel, so the result would be "
            "beta, whatever x is. To predict, use evaluation mode: link.eval(), or "
            'nnkit.using_config("train", False). To train, use a larger batch.'
        )


def _deferred_affine(x: Any, *factors: Array, keeps_x: bool = True) -> Deferred | None:
    shape = (-1, *[1] * (x.ndim - 2))
    y = defer(normalize, x, *[each.reshape(shape) for each in factors])
    if y is not None and y.steps == 1 and keeps_x and config.enable_backprop:
        make_redoable(y)
    return y


class BatchNormalization(Overwriting):
    """(x, gamma, beta) -> y. It leaves the batch's statistics in ``mean`` and ``var``.

    If there are ``factors``, for variances out of range, those are of ``x * factors``.
    """

    factors: Array = None
    may_be_whole = True  # whether, on a GPU, one kernel may take each pass
    is_whole = False
    running: tuple[Any, Any, float] = (None, None, 1.0)  # for that kernel: mean, variance, decay

    def __init__(self, eps: float) -> None:
        self.eps = eps

    def forward(self, inputs: Arrays) -> Arrays:
        x, gamma, beta = inputs
        if self.may_be_whole and array_module(x) is not np and x.size:
            self.retain_inputs((0, 1))
            self.count, self.is_whole = _per_channel(x), True
            check_count(self.count)
            y, self.mean, self.var = _kernels.batch_norm(x, gamma, beta, self.eps, *self.running)
            return (y,)
        return (_kernels.channel_affine(*self.measured(*inputs)),)

    def _defer(self, inputs: list) -> Array:
        x, *factors = self.measured(*inputs)
        y = _deferred_affine(x, *factors) if x is inputs[0] else None
        return _kernels.channel_affine(x, *factors) if y is None else y

    def measured(self, x: Array, gamma: Array, beta: Array) -> Arrays:
        """Finds the statistics, and returns the arguments of ``channel_affine``."""
        self.retain_inputs((0, 1))
        self.count, self.mean, self.var = self.statistics(x)
        check_count(self.count)
        if x.dtype == self.var.dtype:  # squares of float16 fit float32
            self.factors = rescaling_on_host(self.var, self.eps)
        if self.factors is not None:
            x = self.rescaled(x)
            _, self.mean, self.var = self.statistics(x)
        self.inv_std = (self.var + self.floor()) ** -0.5
        return x, self.mean, gamma * self.inv_std, widen(beta)

    def rescaled(self, x: Any) -> Any:
        """Multiplies an array or a Variable by the factors."""
        return x * self.factors.reshape(-1, *[1] * (x.ndim - 2))

    def floor(self) -> Any:
        return self.eps if self.factors is None else rescaled_eps(self.eps, self.factors)

    def statistics(self, x: Array) -> tuple[int, Array, Array]:
        """Returns the number of values in a channel, and each channel's mean and variance."""
        if not x.size:
            ones = array_module(x).ones(x.shape[1], wide_dtype(x.dtype))
            return 0, ones, ones
        return _per_channel(x), *_kernels.channel_moments(x)

    def update_running(self, mean: Array | None, var: Array | None, decay: float) -> None:
        """Blends the batch's mean and unbiased variance into the running ones, in place."""
        if self.count and not config.in_recomputing:
            batch_mean, batch_var = self.mean, self.var
            share = (1 - decay) * self.count / max(self.count - 1, 1)
            if self.factors is not None:
                with np.errstate(over="ignore"):
                    batch_mean = batch_mean / self.factors
                    batch_var, share = batch_var * share / self.factors / self.factors, 1
                # An infinite variance would make evaluation return beta, and say nothing.
                batch_var[np.isinf(batch_var)] = np.nan
            with on_device_of(self.mean):
                if mean is not None:
                    blend(mean, decay, batch_mean, 1 - decay)
                if var is not None:
                    blend(var, decay, batch_var, share)

    def whole_batch(self, *sums: Variable) -> Variables:
        """Completes sums over ``x``, for a subclass whose batch is spread over processes."""
        return sums

    def backward_over(self, indexes: Indexes, grads: list) -> Gradients:
        found = unclipped(grads[0]._form, self._retained_inputs[0][1], self.mean)
        if found is None:
            return super().backward_over(indexes, grads)
        grads[0], kernels, found = wrap(found[0]), found[1], None
        overwrite_gy = is_unshared(grads)
        return self.backward(indexes, tuple(grads), overwrite_gy, kernels)

    def backward(
        self,
        indexes: Indexes,
        grads: Variables,
        overwrite_gy: bool = False,
        kernels: Any = _kernels,
    ) -> Gradients:
        (x, gamma), (gy,) = self.get_retained_inputs(), grads
        count = max(self.count, 1)
        if config.enable_backprop or self.factors is not None:
            x, gamma, gy = map(widened, (x, gamma, gy))
            if self.factors is None:
                composed = self.composed_gradients(x, gamma, gy, count)
            else:
                gx, *others = self.composed_gradients(self.rescaled(x), gamma, gy, count)
                composed = (self.rescaled(gx), *others)
            return [with_dtype(composed[i], self.inputs[i].dtype) for i in indexes]
        if self.is_whole:
            arrays = x._array, gy._array, gamma._array, self.mean, self.var
            fused: Arrays = _kernels.batch_norm_backward(*arrays, self.eps)
        else:
            fused = self.fused_gradients(
                x._array, gamma._array, gy._array, count, 0 in indexes, overwrite_gy, kernels
            )
        return [wrap(fused[i].astype(self.inputs[i].dtype, copy=False)) for i in indexes]

    def composed_gradients(
        self, x: Variable, gamma: Variable, gy: Variable, count: int
    ) -> Variables:
        def average(sums: Variable) -> Variable:
            return along_channels(self.whole_batch(sums)[0] / count, x.ndim)

        centered = x - average(channel_sum(x))
        var = self.whole_batch(channel_sum(centered * centered))[0] / count
        inv_std = along_channels(rsqrt(var + self.floor()), x.ndim)
        normalized = centered * inv_std
        ggamma, gbeta = channel_sum(gy * normalized), channel_sum(gy)
        scale = along_channels(gamma, x.ndim) * inv_std
        return scale * (gy - average(gbeta) - normalized * average(ggamma)), ggamma, gbeta

    def fused_gradients(
        self,
        x: Array,
        gamma: Array,
        gy: Array,
        count: int,
        wants_gx: bool,
        overwrite_gy: bool,
        kernels: Any,
    ) -> Arrays:
        """The same formulas in two passes over memory."""
        gbeta, moment = kernels.channel_grad_sums(x, gy, self.mean)
        ggamma, gx = moment * self.inv_std, None
        if wants_gx:
            all_ggamma, all_gbeta = self.whole_batch(wrap(ggamma), wrap(gbeta))
            scale = gamma * self.inv_std
            share = scale * (-1 / count)
            x_scale, shift = share * self.inv_std * all_ggamma._array, share * all_gbeta._array
            gx = kernels.batch_norm_grad(x, gy, self.mean, x_scale, shift, scale, overwrite_gy)
        return gx, ggamma, gbeta


class FixedBatchNormalization(FunctionNode):
    """(x, gamma, beta, mean, var) -> y. It is ``is_frozen`` if only ``x`` may need a gradient."""

    _takes_deferred = True

    def __init__(self, eps: float, is_frozen: bool) -> None:
        self.eps, self.is_frozen = eps, is_frozen

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.channel_affine(inputs[0], *self.factors(inputs)),)

    def _defer(self, inputs: list) -> Deferred | None:
        if not all([type(each) is np.ndarray for each in inputs[1:]]):
            return None
        return _deferred_affine(inputs[0], *self.factors(inputs), keeps_x=not self.is_frozen)

    def factors(self, inputs: Any) -> Arrays:
        """Returns the center, scale and shift."""
        gamma, beta, mean, var = map(widen, inputs[1:])
        return mean, gamma * (var + self.eps) ** -0.5, beta

    def _record(self, *call: Any) -> None:
        self.retain_inputs((1, 3, 4) if self.is_frozen else (0, 1, 3, 4))
        super()._record(*call)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        retained, (gy,) = self.get_retained_inputs(), grads
        gamma, mean, var = map(widened, retained[-3:])
        inv_std = rsqrt(var + self.eps)
        scale, gradients = gamma * inv_std, {}
        if max(indexes) > 0:
            gbeta, moment = _grad_sums(retained[0], gy, mean)
            gradients = {1: moment * inv_std, 2: gbeta}
        if max(indexes) > 2:
            gradients |= {3: -scale * gbeta, 4: -0.5 * scale * inv_std * gradients[1]}
        if 0 in indexes:
            gradients[0] = gradient_by(Mul(), widened(gy), along_channels(scale, gy.ndim))
        return [with_dtype(gradients[i], self.inputs[i].dtype) for i in indexes]


def _grad_sums(x: Variable, gy: Variable, mean: Variable) -> Variables:
    """Returns each channel's sums of ``gy`` and of ``gy * (x - mean)``."""
    if config.enable_backprop:
        x, gy = widened(x), widened(gy)
        return channel_sum(gy), channel_sum(gy * (x - along_channels(mean, x.ndim)))
    gradient, kernels = unclipped(gy._form, x._array, mean._array) or (gy._array, _kernels)
    return tuple(map(wrap, kernels.channel_grad_sums(x._array, forced(gradient), mean._array)))


@memoized
def _channel_axes(op: str, x_shape: Shape, gamma_shape: Shape, axis: Axes) -> tuple[int, ...]:
    """Returns the axes of ``x`` that ``gamma`` runs along."""
    if axis is None:
        axes = tuple(range(len(x_shape))[1 : 1 + len(gamma_shape)])
    else:
        averaged = axes_of(op, axis, x_shape)
        axes = tuple(a for a in range(len(x_shape)) if a not in averaged)
    if not x_shape or tuple(x_shape[a] for a in axes) != gamma_shape:
        advice = layout_advice(x_shape, max(len(x_shape) - 2, 0), math.prod(gamma_shape))
        raise ValueError(
            f"{op}: gamma has shape {gamma_shape}, which must be that of the axes {axes} of x, "
            f"of shape {x_shape}. {advice if axis is None else 'In axis, list all the others.'}"
        )
    return axes


def per_channel_inputs(op: str, x: Variable, **named: Operand) -> list[Variable]:
    """Checks arrays that have the shape of ``gamma``, and the dtype of ``x`` or its wide one."""
    dtype, variables = x._form.dtype, []
    for name, value in named.items():
        variables.append(value := floating(op, name, value))
        array = value._array
        if array.dtype != dtype and array.dtype != wide_dtype(dtype):
            raise dtype_error(op, "x", dtype, name, array.dtype)
        if array.shape != variables[0]._array.shape:
            raise ValueError(
                f"{op}: {name} has shape {value.shape}, but gamma has shape "
                f"{variables[0].shape}. Give both one value for each channel."
            )
    return variables


def _apply(
    op: FunctionNode, x: Variable, others: list[Variable], axes: tuple[int, ...]
) -> Variable:
    """Applies ``op`` with the ``axes`` of ``x`` as its channels."""
    if axes == (1,):
        return op.apply((x, *others))[0]
    averaged = tuple(a for a in range(x.ndim) if a not in axes)
    moved, channels = transpose(x, averaged + axes), others[0].size
    rows = with_shape(moved, (math.prod(moved.shape[: len(averaged)]), channels))
    (y,) = op.apply((rows, *[with_shape(other, channels) for other in others]))
    return transpose(with_shape(y, moved.shape), inverse_order(averaged + axes))


def checked_eps(op: str, eps: Any) -> float:
    return real(op, "eps", eps, minimum=0)


def checked_decay(op: str, decay: Any) -> float:
    return real(op, "decay", decay, minimum=0, maximum=1)


def batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    *,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    decay: float = 0.9,
    axis: Axes = None,
) -> Variable:
    """Returns ``gamma * (x - mean) / sqrt(var + eps) + beta``, with the batch's own statistics.

    Args:
        x: (N, C, ...).
        gamma: (C,), or more generally the shape of the axes that are not averaged over. For
            float16 ``x``, this and the other per-channel arrays may be float32.
        beta: Like ``gamma``.
        eps: Keeps the divisor away from zero.
        running_mean: An array like ``gamma``. It is updated in place, to
            ``decay * running_mean + (1 - decay) * mean``.
        running_var: The same for the unbiased variance.
        decay: The share of the running statistics that is kept.
        axis: The axes to average over. By default, axis 0 and those after ``gamma``'s.

    >>> F.batch_normalization(np.array([[1.0], [5.0]]), np.ones(1), np.zeros(1), eps=0).array
    array([[-1.],
           [ 1.]])
    """
    op = "batch_normalization"
    x, decay = variable(op, "x", x), checked_decay(op, decay)
    running = {}
    if running_mean is not None:
        running["running_mean"] = as_array(running_mean)
    if running_var is not None:
        running["running_var"] = as_array(running_var)
    gamma, beta, *_ = per_channel_inputs(op, x, gamma=gamma, beta=beta, **running)
    device = device_of(x._array)
    for name, array in running.items():
        check_device(op, name, array, "x", device)
        if not can_write(array):
            raise ValueError(f"{op}: {name} is updated in place, but is read-only. Pass a copy.")
    axes = _channel_axes(op, x._array.shape, gamma._array.shape, axis)
    node = BatchNormalization(checked_eps(op, eps))
    statistics = running.get("running_mean"), running.get("running_var"), decay
    hands_over = device is not HOST and gamma._array.ndim == 1 and not config.in_recomputing
    if hands_over:
        node.running = statistics
    y = _apply(node, x, [gamma, beta], axes)
    if not hands_over:
        node.update_running(*statistics)
    return y


def fixed_batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    mean: Operand,
    var: Operand,
    eps: float = 2e-5,
    axis: Axes = None,
) -> Variable:
    """``batch_normalization`` with a given ``mean`` and ``var``, shaped like ``gamma``."""
    op = "fixed_batch_normalization"
    x = variable(op, "x", x)
    others = per_channel_inputs(op, x, gamma=gamma, beta=beta, mean=mean, var=var)
    axes = _channel_axes(op, x._form.shape, others[0]._array.shape, axis)
    is_frozen = not any([each.requires_grad for each in others])
    return _apply(FixedBatchNormalization(checked_eps(op, eps), is_frozen), x, others, axes)
