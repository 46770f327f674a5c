"""What elementwise ops share, and the way to compose ops in float32 for a float16 input."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, wide_dtype, widen
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._kernels.formula import Formula
from nnkit.core.deferral import LEAST_TO_DEFER, defer_gradient
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import sums_as_it_computes
from nnkit.core.retention import needs_whole_copy
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, PerElement, Variables
from nnkit.functions.array import Where, unbroadcast, with_dtype

LARGE = 1 << 16  # from this size on, a saved pass is worth the setup of several results


def widened(x: Variable) -> Variable:
    """Returns a float16 Variable as float32, and any other as it is."""
    return with_dtype(x, wide_dtype(x.dtype))


class Copying(PerElement):
    """An op whose formula can write, in the same pass, the copies that retaining would make."""

    _to_copy: tuple[int, ...] = ()

    def retains(self, index: int, inputs: Variables) -> bool:
        return True

    def on(self, inputs: Variables) -> Variable:
        """``apply``, with a look at whose arrays the inputs are."""
        first = inputs[0]._form
        if first.size >= LARGE and first.itemsize > 2 and config.enable_backprop:
            self._to_copy = tuple(
                i
                for i, x in enumerate(inputs)
                if x.shape == first.shape
                and x.dtype == first.dtype
                and self.retains(i, inputs)
                and needs_whole_copy(x._form, x.node.lender)
            )
        return self.apply(inputs)[0]

    def _defer(self, inputs: list) -> Any:
        # ``evaluate`` also gives the copies the result's memory order, which backward reads best.
        copies = self._to_copy and inputs[0].size >= inputs[-1].size
        return None if copies else super()._defer(inputs)

    def evaluate(self, first: Array, *others: Any) -> Array:
        indexes, self._to_copy = self._to_copy, ()
        if not indexes or np.broadcast(first, *others).shape != first.shape:
            return _kernels.evaluate(first, self.formula, *others)
        formulas = (self.formula, *map(_operand, indexes))
        y, *copies = _kernels.evaluate_several(
            first, formulas, (first.shape,) * len(formulas), *others
        )
        self._copies = dict(zip(indexes, copies))
        return y


@functools.cache
def _operand(index: int) -> Formula:
    return lambda xp, *operands: operands[index]


class Pointwise(FunctionNode):
    """A function of each element of one array. Subclasses never see float16."""

    def value(self, xp: Any, x: Array) -> Array:
        raise NotImplementedError

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        """Returns ``gy`` times the slope at ``x``."""
        raise NotImplementedError

    def of(self, op: str, x: Operand) -> Variable:
        """Checks the argument of the public function ``op``, and applies this to it."""
        return self.apply((floating(op, "x", x),))[0]

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        return (self.value(array_module(x), widen(x)).astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (gy,) = self.get_retained_inputs(), grads
        return (with_dtype(self.gradient(widened(x), widened(gy)), x.dtype),)


class Fused(Pointwise, Copying):
    """A function whose value and gradient take one pass each, by default over these formulas.

    Only a backward pass that is itself recorded calls ``gradient``, which composes it from ops.
    """

    grad_formula: Formula  # (xp, x or y, gy, *scalars)
    # Whether the gradient reads y in place of x. The next layer keeps y anyway, so x is freed.
    reads_output = False

    def retains(self, index: int, inputs: Variables) -> bool:
        return not self.reads_output

    def of(self, op: str, x: Operand) -> Variable:
        x = floating(op, "x", x)
        return self.apply((x,))[0] if x._form.size < LARGE else self.on((x,))

    def fused_value(self, x: Array) -> Array:
        return _kernels.evaluate(x, self.formula, *self.scalars)

    def fused_gradient(self, kept: Array, gy: Array) -> Array:
        return _kernels.evaluate(kept, self.grad_formula, gy, *self.scalars)

    def retain(self, inputs: Sequence[Any]) -> None:
        (self.retain_outputs if self.reads_output else self.retain_inputs)((0,))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain(inputs)
        (x,) = inputs
        return (self.evaluate(x, *self.scalars) if self._to_copy else self.fused_value(x),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (kept,) = self.get_retained_outputs() if self.reads_output else self.get_retained_inputs()
        (gy,) = grads
        if config.enable_backprop:
            return (with_dtype(self.gradient(widened(kept), widened(gy)), gy.dtype),)
        if (gx := deferred(kept, self.grad_formula, gy, *self.scalars)) is not None:
            return (gx,)
        return (wrap(self.fused_gradient(kept._array, gy._array)),)


def deferred(x: Variable, formula: Formula, *others: Variable | float) -> Variable | None:
    """``evaluated``, or None unless the value can wait to join a later pass."""
    if x._form.size < LEAST_TO_DEFER:
        return None
    forms = [each._form if isinstance(each, Variable) else each for each in others]
    y = defer_gradient(formula, x._form, *forms)
    return None if y is None else wrap(y)


def evaluated(x: Variable, formula: Formula, *others: Variable | float) -> Variable:
    """Returns a formula's value outside the graph, for a backward pass that is not recorded."""
    if (y := deferred(x, formula, *others)) is not None:
        return y
    operands = [each._array if isinstance(each, Variable) else each for each in others]
    return wrap(_kernels.evaluate(x._array, formula, *operands))


def takes_one_pass(gy: Variable) -> bool:
    """Tells whether ``fused_gradients`` pays: they are large, but cannot wait for later passes."""
    is_large = gy._form.size >= LARGE and not config.enable_backprop
    return is_large and not sums_as_it_computes(gy._form)


def fused_gradients(
    op: FunctionNode, indexes: Indexes, formulas: Sequence[Formula], *operands: Variable
) -> Gradients:
    """``evaluated`` for several inputs' gradients at once, each summed to its input's shape."""
    first, *others = [each._array for each in operands]
    chosen = tuple([formulas[i] for i in indexes])
    shapes = tuple([op.inputs[i].shape for i in indexes])
    return list(map(wrap, _kernels.evaluate_several(first, chosen, shapes, *others)))


class Broadcasting(Copying):
    """``Fused`` for several inputs, which broadcast. All their gradients take one pass."""

    grad_formulas: tuple[Formula, ...]  # (xp, *inputs, gy), for each input

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        """Returns ``gy`` times the slope along that input, composed from ops, before any sum."""
        raise NotImplementedError

    def retain(self, inputs: Sequence[Any]) -> None:
        self.retain_inputs(tuple(range(len(inputs))))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain(inputs)
        return (self.evaluate(*inputs),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        inputs, (gy,) = self.get_retained_inputs(), grads
        if not config.enable_backprop:
            return fused_gradients(self, indexes, self.grad_formulas, *inputs, gy)
        wide, dtype, gy = tuple(map(widened, inputs)), gy.dtype, widened(gy)
        sums = [unbroadcast(self.gradient(i, wide, gy), inputs[i].shape) for i in indexes]
        return [with_dtype(total, dtype) for total in sums]


class Ufunc(Fused):
    """The NumPy function of this name. A subclass lists a family of them in ``gradients``."""

    # By name, (xp, x, gy). Each is a formula, and composes ops when ``ops`` stands for ``xp``.
    gradients: dict[str, Formula]
    ops: Any

    def __init__(self, ufunc: str) -> None:
        self.ufunc = ufunc

    @classmethod
    def call(cls, ufunc: str, x: Operand) -> Variable:
        """The public function of that name."""
        return cls(ufunc).of(ufunc, x)

    @property
    def label(self) -> str:
        return self.ufunc.capitalize()

    @property
    def formula(self) -> Formula:
        return _formula_of(self.ufunc)

    @property
    def grad_formula(self) -> Formula:  # type: ignore[override]
        return self.gradients[self.ufunc]

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return self.gradients[self.ufunc](self.ops, x, gy)


@functools.cache
def _formula_of(ufunc: str) -> Formula:
    return lambda xp, x: getattr(xp, ufunc)(x)


class Masked(FunctionNode):
    formula = staticmethod(lambda xp, x, mask: xp.where(mask, x, 0))

    def __init__(self, mask: Array) -> None:
        self.mask = mask

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.evaluate(inputs[0], self.formula, self.mask),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Masked(self.mask).apply(grads)


def masked(x: Variable, mask: Array) -> Variable:
    """Returns ``x`` where ``mask``, which broadcasts to it, is true, and elsewhere zero.

    Unlike a product with the mask, this also clears infinities and NaNs.
    """
    return Masked(mask).apply((x,))[0]


class Matters(FunctionNode):
    """(x, weights) -> bools, false where ``x`` is a NaN or an infinity of weight 0."""

    def forward(self, inputs: Arrays) -> Arrays:
        x, weights = inputs
        return ((weights != 0) | array_module(x).isfinite(x),)


def weighted(x: Variable, weights: Variable) -> Variable:
    """Returns ``x * weights``, in which a weight of 0 also clears a NaN or an infinity."""
    (matters,) = Matters().apply((x, weights))
    with on_device_of(x._array):
        zero = x.xp.zeros((), x.dtype)
    return Where().apply((matters, x, zero))[0] * weights
