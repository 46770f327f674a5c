"""What a gradient holds before the first backward pass, and where a pass may start and end."""

import functools
import warnings
from typing import Any

import numpy as np

from nnkit.compat._deprecation import deprecated, warn_of
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import Link, Parameter, Variable, backprop
from nnkit.core.exposure import expose

_new_zeros = Variable.zerograd

# A new parameter's gradient reads as NaN, as in Chainer. Until it is read it holds zeros, so a
# program that forgets to clear it before the first pass still trains.
add(Variable, _is_unset=False)
add(Parameter, _first_gradient="unset")  # or "zeros" or "none", if asked while it had no shape


@patches(Parameter, "initialize")
def _with_a_gradient(original: Any) -> Any:
    def initialize(self: Any, shape: Any) -> None:
        original(self, shape)
        if self._first_gradient != "none" and self._grad is None:
            _new_zeros(self)
            gradient: Any = self._grad
            gradient._is_unset = self._first_gradient == "unset"

    return initialize


def _showing_nan(original: property) -> property:
    read: Any = original.fget

    def get(self: Any) -> Any:
        if self._grad is not None and self._grad._is_unset:
            self._grad._is_unset = False
            if self.dtype.kind == "f":
                self._grad.array.fill(np.nan)
        return read(self)

    return original.getter(get)


patches(Parameter, "grad")(_showing_nan)
patches(Parameter, "grad_var")(_showing_nan)


@method_of(Parameter)
def cleargrad(self: Any) -> None:
    self._grad = None
    if self._array is None:
        self._first_gradient = "none"


@method_of(Link)
def cleargrads(self: Link) -> None:
    for param in self._distinct_params("cleargrads"):
        cleargrad(param)


@method_of(Variable)
@deprecated("cleargrad")
def zerograd(self: Any) -> None:
    """Fills the array that the gradient has, since a program may hold it."""
    gradient = self._grad
    if self._array is None:
        self._first_gradient = "zeros"
    elif gradient is None or self.xp is not np or not gradient._array.flags.writeable:
        _new_zeros(self)
    else:
        gradient.unchain()
        expose(gradient._array).fill(0)
        gradient._is_unset, gradient._unrounded, self._loss_scale = False, None, None


patches(Link, "zerograds")(deprecated("cleargrads"))


@patches(Variable, "backward")
def _seeding_any_single_value(original: Any) -> Any:
    @functools.wraps(original)
    def backward(self: Variable, *args: Any, **kwargs: Any) -> None:
        if self._grad is None and self._form is not None and self.size == 1:
            if self.ndim:
                warn_of("backward from one element that has axes is deprecated. Set grad first.")
            if self.creator_node is None and self._is_handmade:
                self.grad = self.xp.ones_like(self.array)
        original(self, *args, **kwargs)

    return backward


@provides("backward")
def backward(outputs: Any, grad_outputs: Any = None, **options: Any) -> None:
    """``nnkit.backward``, which uses up the outputs' gradients, and only warns if one has none."""
    backprop._check_variables("backward", "outputs", outputs)
    if grad_outputs is None:
        grad_outputs = [y._grad if y.creator_node else None for y in outputs]
        if any(y._grad is None for y in outputs):
            warnings.warn("backward: an output has no gradient.", RuntimeWarning, stacklevel=2)
    backprop.backward(outputs, grad_outputs, **options)
    for y in outputs:
        if y.creator_node is not None:
            y.cleargrad()
