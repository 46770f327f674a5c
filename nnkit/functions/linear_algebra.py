"""Matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, Array
from nnkit._base.configuration import config
from nnkit._base.numbers import flag, integer, must_be
from nnkit._kernels import background
from nnkit._kernels.fusion import Layer
from nnkit.core.background import in_background, may_run_beside
from nnkit.core.deferral import LEAST_TO_DEFER, defer_layer, may_defer
from nnkit.core.summing import LowRankGradient
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating, like, matching
from nnkit.functions._channels import bias_gradient
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Product, Variables
from nnkit.functions.array import broadcast_to, transpose, unbroadcast, with_shape

__all__ = ["batch_matmul", "linear", "matmul"]

_LEAST_WEIGHTS = 1 << 14  # the gradient of fewer is not worth putting off


class MatMul(Product):
    """``a @ b`` for two matrices or two equal stacks of them, either transposed.

    For matrices, a third input is a bias that is added to each row.
    """

    def __init__(self, transa: bool, transb: bool) -> None:
        self.transa, self.transb = transa, transb

    def forward(self, inputs: Arrays) -> Arrays:
        bias = inputs[2] if len(inputs) == 3 else None
        return (_multiply(inputs[0], inputs[1], self.transa, self.transb, bias),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        transa, transb, gy = self.transa, self.transb, grads[0]
        # ga comes last, so that the next op finds it in cache.
        ga, gb, g_bias = None, None, bias_gradient(gy) if 2 in indexes else None
        product: Callable[[Any, Any, bool, bool], Any]
        if config.enable_backprop:
            product, (a, b), g = _recorded_product, self.factors(), gy
        else:  # small nets spend their time here, so the same formulas run on bare arrays
            product, (a, b), g = _plain_product, self.factor_arrays(), gy._array
        # An operand that lies transposed, as in ``q @ k.T``, gets a gradient that does too, or a
        # transposing copy would follow. Only with both gradients are both operands at hand.
        may_turn = product is _plain_product and indexes[:2] == (0, 1)
        # The gradient of a transposed operand is the transposed product: (PQ)' = Q'P'.
        if 1 in indexes:
            is_large = g.ndim == 2 and a.shape[not transa] * g.shape[1] >= _LEAST_WEIGHTS
            of_b = _product_for_weights if is_large and not config.enable_backprop else product
            if may_turn and _kernels.lies_transposed(b):
                is_collected = is_large and _is_shallow(b.size, a, g)  # as a ``LowRankGradient``
                of_b = of_b if is_collected else _turned_product
            gb = of_b(g, a, True, transa) if transb else of_b(a, g, not transa, False)
        if 0 in indexes:
            of_a = _turned_product if may_turn and _kernels.lies_transposed(a) else product
            ga = of_a(b, g, transb, True) if transa else of_a(g, b, False, not transb)
        return (ga, gb, g_bias)[: len(self.inputs)]


class RowsMatMul(MatMul):
    """A linear layer on the last axis of an array that ``lies_in_rows``, as one op.

    It stands for a ``MatMul`` between two reshapes while no observer would see those.
    """

    label = "MatMul"

    def __init__(self) -> None:
        super().__init__(False, True)

    def forward(self, inputs: Arrays) -> Arrays:
        x, *weights = inputs
        (y,) = super().forward((_as_rows(x), *weights))
        y.resize((*x.shape[:-1], y.shape[1]), refcheck=False)  # unlike a view, it owns its memory
        return (y,)

    def factors(self) -> tuple[Variable, Variable]:
        x, W = super().factors()
        return with_shape(x, (-1, x.shape[-1])), W

    def factor_arrays(self) -> tuple[Array, Array]:
        x, W = super().factor_arrays()
        return _as_rows(x), W

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (gy,), shape = grads, self.inputs[0].shape
        if config.enable_backprop:
            gx, *others = super().backward(indexes, (with_shape(gy, (-1, gy.shape[-1])),))
            return with_shape(gx, shape) if isinstance(gx, Variable) else None, *others
        gb = unbroadcast(gy, self.inputs[2].shape, True) if 2 in indexes else None
        rows = wrap(_as_rows(gy._array))
        gx, gW, *_ = super().backward(tuple([i for i in indexes if i < 2]), (rows,))
        if isinstance(gx, Variable):
            gx._array.resize(shape, refcheck=False)
        return (gx, gW, gb)[: len(self.inputs)]


def _as_rows(x: Array) -> Array:
    return _kernels.reshape(x, (x.size // x.shape[-1], x.shape[-1]))


def _multiply(a: Array, b: Array, transa: bool, transb: bool, bias: Array | None) -> Array:
    if transa:
        a = a.T if a.ndim == 2 else a.swapaxes(-1, -2)
    if transb:
        b = b.T if b.ndim == 2 else b.swapaxes(-1, -2)
    return _kernels.matmul(a, b, bias)


def _plain_product(a: Array, b: Array, transa: bool, transb: bool) -> Variable:
    return wrap(_multiply(a, b, transa, transb, None))


def _turned_product(a: Array, b: Array, transa: bool, transb: bool) -> Variable:
    """``_plain_product``, whose result lies transposed."""
    return wrap(_multiply(b, a, not transb, not transa, None).swapaxes(-1, -2))


def _is_shallow(size: int, a: Any, b: Any) -> bool:
    """Tells whether the factors are much smaller than their product, of that size."""
    return 2 * (a.size + b.size) <= size


def _product_for_weights(a: Array, b: Array, transa: bool, transb: bool) -> Any:
    """No other op of the backward pass waits for it, so it need not be computed now."""
    a, b = a.T if transa else a, b.T if transb else b
    is_shallow = _is_shallow(len(a) * b.shape[1], a, b)
    if is_shallow and type(a) is np.ndarray and a.dtype != FLOAT16 and may_defer():
        return LowRankGradient(a.T, b)
    if may_run_beside() and (work := background.matmul(a, b)):
        return wrap(in_background(work, a.dtype))
    return wrap(_kernels.matmul(a, b, None))


def _recorded_product(a: Variable, b: Variable, transa: bool, transb: bool) -> Variable:
    return MatMul(transa, transb).apply((a, b))[0]


def matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """Returns the matrix product (..., M, K) @ (..., K, N) -> (..., M, N), by NumPy's rules.

    Leading axes are broadcast, and either operand may be a vector. ``transa`` and ``transb``
    first swap the last two axes of ``a`` and ``b``.

    >>> F.matmul(np.ones((5, 2, 3)), np.ones((4, 3)), transb=True).shape
    (5, 2, 4)
    """
    transa, transb = flag("matmul", "transa", transa), flag("matmul", "transb", transb)
    b = floating("matmul", "b", b)
    a = like("matmul", "a", a, "b", b)
    transa, transb = transa and a.ndim > 1, transb and b.ndim > 1
    # A vector has no rows, or no columns, so these are lists of one size or none.
    a_sizes, b_sizes = a.shape[-2:][:: -1 if transa else 1], b.shape[-2:][:: -1 if transb else 1]
    rows, columns = a_sizes[:-1], b_sizes[1:]
    stacks = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]))
    do_stacks_broadcast = all(m == n or 1 in (m, n) for m, n in stacks)
    if not (a_sizes and b_sizes and a_sizes[-1] == b_sizes[0] and do_stacks_broadcast):
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} (transa={transa}, transb={transb}) do not "
            f"make (..., M, K) @ (..., K, N) with leading axes that broadcast. Transpose an "
            f"operand, or use * for an elementwise product."
        )
    stack, depth = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b_sizes[0]
    if b.ndim == 1:
        b = with_shape(b, (depth, 1))
    if a.ndim == 1:
        a = with_shape(a, (1, depth))
    if b.ndim == 2 and not transa:  # one tall product, not a stack of small ones
        a = with_shape(a, (math.prod(a.shape[:-1]), depth))
    elif stack:
        a, b = _as_stack(a, stack), _as_stack(b, stack)
    return with_shape(MatMul(transa, transb).apply((a, b))[0], stack + rows + columns)


def _as_stack(x: Variable, stack: tuple[int, ...]) -> Variable:
    return x if x.shape[:-2] == stack else broadcast_to(x, stack + x.shape[-2:])


def batch_matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """``matmul`` for two batches: (B, M, K) @ (B, K, N) -> (B, M, N).

    An operand of shape (B, M) is a batch of columns, (B, M, 1).

    >>> F.batch_matmul(np.ones((5, 2, 3)), np.ones((5, 3))).shape
    (5, 2, 1)
    """
    a, b = floating("batch_matmul", "a", a), floating("batch_matmul", "b", b)
    if not {a.ndim, b.ndim} <= {2, 3} or a.shape[0] != b.shape[0]:
        raise ValueError(
            f"batch_matmul: shapes {a.shape} and {b.shape} must have the same batch axis and one "
            f"or two more. F.matmul takes vectors, and broadcasts."
        )
    a, b = (x if x.ndim == 3 else with_shape(x, (*x.shape, 1)) for x in (a, b))
    return matmul(a, b, transa, transb)


def linear(x: Operand, W: Operand, b: Operand | None = None, n_batch_axes: int = 1) -> Variable:
    """Returns ``x @ W.T + b``: a fully connected layer.

    Args:
        x: ``n_batch_axes`` batch axes, then any axes, which are flattened to K features.
        W: (M, K).
        b: (M,), or None.
        n_batch_axes: A negative number counts from the end, so -1 works on the last axis alone.

    Returns:
        The batch axes, then M.

    >>> F.linear(np.ones((2, 3, 4)), np.ones((5, 12))).shape
    (2, 5)
    >>> F.linear(np.ones((2, 3, 4)), np.ones((5, 4)), n_batch_axes=-1).shape
    (2, 3, 5)
    """
    inputs = matching("linear", x, W, b)
    x_shape, W_shape = inputs[0]._array.shape, inputs[1]._array.shape
    if b is not None and inputs[2]._array.shape != W_shape[:1]:
        raise ValueError(
            f"linear: b has shape {b.shape}, but W has shape {W_shape}. Give one bias for each "
            f"row of W."
        )
    if n_batch_axes in (1, -1) and len(x_shape) == 2 == len(W_shape) and x_shape[1] == W_shape[1]:
        y = None if config.enable_backprop else _deferred_linear(inputs, (x_shape[0], W_shape[0]))
        return MatMul(False, True).apply(inputs)[0] if y is None else y
    batch, features = split_batch("linear", x_shape, n_batch_axes)
    if W_shape[1:] != (features,):
        raise ValueError(
            f"linear: x of shape {x_shape} has {features} features after {len(batch)} batch "
            f"axes, so W must have shape (outputs, {features}), got {W_shape}. Check the batch "
            f"axes, or let the link find its size with L.Linear(None, outputs)."
        )
    shape = (*batch, W_shape[0])
    if not config.enable_backprop and (y := _deferred_linear(inputs, shape)) is not None:
        return y
    is_plain = batch == x_shape[:-1] and 0 not in (*shape, features) and may_defer()
    if is_plain and _kernels.lies_in_rows(inputs[0]._array):
        return RowsMatMul().apply(inputs)[0]
    rows = with_shape(inputs[0], (math.prod(batch), features))
    return with_shape(MatMul(False, True).apply((rows, *inputs[1:]))[0], shape)


def _deferred_linear(inputs: Variables, shape: tuple[int, ...]) -> Variable | None:
    """Without a graph, the product and the reshapes around it can wait for an epilogue as one.

    A small one is a single call, as is any with a compiled model's weights, which are packed.
    """
    if len(shape) < 2 or not may_defer():
        return None
    if math.prod(shape) < LEAST_TO_DEFER:
        x, W, *b = [each._array for each in inputs]
        if type(x) is not np.ndarray or type(W) is not np.ndarray or not x.size:
            return None
        if _kernels.is_frozen(W):
            return wrap(Layer(shape, None, 1, config.winograd).run(None, x, W, *b), None, False)
        rows = _kernels.matmul(x.reshape(-1, W.shape[1]), W.T, b[0] if b else None)
        return wrap(rows.reshape(shape), None, any([x.requires_grad for x in inputs]))
    y = defer_layer(Layer(shape, None, 1, config.winograd), [x._array for x in inputs])
    return None if y is None else wrap(y, None, any([x.requires_grad for x in inputs]))


def split_batch(op: str, shape: tuple[int, ...], n_batch_axes: int) -> tuple[tuple[int, ...], int]:
    """Returns the batch axes of a linear layer's input, and its number of features."""
    n_batch_axes = integer(op, "n_batch_axes", n_batch_axes)
    if n_batch_axes == 0:
        raise ValueError(must_be(op, "n_batch_axes", "at least 1, or negative", n_batch_axes))
    if len(shape) < -n_batch_axes:
        raise ValueError(
            f"{op}: x of shape {shape} has too few axes for n_batch_axes={n_batch_axes}, which "
            f"takes the last {-n_batch_axes} as features."
        )
    if len(shape) <= n_batch_axes:
        raise ValueError(
            f"{op}: x of shape {shape} has no axis of features after {n_batch_axes} batch axes. "
            f"For a single sample, add the batch axis with x[None]."
        )
    return shape[:n_batch_axes], math.prod(shape[n_batch_axes:])


def transposed_matrices(x: Variable) -> Variable:
    """Swaps the last two axes."""
    return transpose(x, (*range(x.ndim - 2), -1, -2))
