"""Adding up the gradients that reach one variable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, Array, array_module
from nnkit._base.checks import check_same_device
from nnkit._base.configuration import config, using_config
from nnkit._base.devices import current_gpu_of, on_device_of
from nnkit._kernels.formula import add as plus
from nnkit.core.debug import check_finite
from nnkit.core.deferral import LEAST_TO_DEFER, defer_gradient, forced
from nnkit.core.function_node import FunctionNode
from nnkit.core.graph import VariableNode
from nnkit.core.observers import run_step, watching
from nnkit.core.variable import Variable, wrap

_LEAST_ROOM = 1 << 18  # elements


def add(a: Variable, b: Variable) -> Variable:
    """Adds two gradients, never in place: other branches may hold the same arrays."""
    if config.debug:
        with using_config("debug", False):
            total = add(a, b)
        check_finite("Adding two gradients", [total._array], [a._array, b._array])
        return total
    if watching:
        return run_step("Sum of gradients", "backward", [a._array], partial(_add, a, b))
    return _add(a, b)


def _add(a: Variable, b: Variable) -> Variable:
    if config.enable_backprop:
        return a + b
    if a._form.size >= LEAST_TO_DEFER and (total := defer_gradient(plus, a._form, b._form)):
        return wrap(total)
    if type(a._array) is type(b._array) is ndarray or current_gpu_of((a._array, b._array)):
        return wrap(_kernels.add(a._array, b._array))
    with check_same_device("backward", (a._array, b._array)).create_context():
        return wrap(_kernels.add(a._array, b._array))


class Convert(FunctionNode):
    """Changes the dtype of a gradient."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        with np.errstate(over="ignore"):  # loss scaling looks for the infinity
            return (_kernels.convert(inputs[0], self.dtype),)

    def backward(self, indexes: tuple[int, ...], grads: tuple[Any, ...]) -> tuple[Variable, ...]:
        return Convert(self.inputs[0].dtype).apply(grads)


def as_dtype(gradient: Variable, dtype: np.dtype) -> Variable:
    return gradient if gradient.dtype == dtype else Convert(dtype).apply((gradient,))[0]


class SparseGradient:
    """A gradient in a smaller form than an array, which ``backward`` may return as it is.

    Most are zero except for ``values``. Spreading each of T of them over the whole input, as for
    ``x[t]`` in a loop over time, would take a time of T squared. So they are spread together.
    """

    values: Variable
    reads_retained = False  # whether it reads, that late, an array of the forward pass

    @property
    def size(self) -> int:
        return self.values.size

    def absorbs(self, other: SparseGradient) -> bool:
        """Adds another's values to its own if they have the same places, and tells whether."""
        return False

    def spread(self, parts: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype) -> Variable:
        """Returns the sum of ``parts``, which are of this class, as an ordinary gradient."""
        raise NotImplementedError


class LowRankGradient(SparseGradient):
    """``values.T @ other``, for few rows. A loop over time gives a weight one for each step, and
    these are one long product, with no sums between."""

    reads_retained = True

    def __init__(self, first: Array, other: Array) -> None:
        self.values, self.other = wrap(first), other

    @property
    def size(self) -> int:
        return self.values._form.size + self.other.size

    def spread(self, parts: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype) -> Variable:
        return self.product(parts)

    @staticmethod
    def product(parts: Sequence[LowRankGradient]) -> Variable:
        factors = [part.values._form for part in parts], [part.other for part in parts]
        a, b = [_kernels.concatenate(x, 0, *more) if more else x for x, *more in factors]
        return wrap(_kernels.matmul(a.T, b, None))


class Total:
    """A sum that needs more than ``add``: of sparse gradients, or of float16 ones in float32."""

    def __init__(self, node: VariableNode) -> None:
        self.node = node
        self.dtype = FLOAT32 if node.dtype == FLOAT16 else node.dtype
        self.dense: Variable | None = None
        self.sparse: list[SparseGradient] = []
        # The parts may take as much memory as their sum.
        self.room = self.capacity = max(math.prod(node.shape), _LEAST_ROOM)
        self.reads_retained = False

    def add(self, gradient: Variable | SparseGradient) -> None:
        if isinstance(gradient, SparseGradient):
            self.reads_retained |= gradient.reads_retained
            is_large = gradient.size >= LEAST_TO_DEFER and gradient.values.dtype == self.dtype
            if is_large and any(part.absorbs(gradient) for part in self.sparse):
                self.reads_retained = True  # their sum may be deferred
                return
            self.sparse.append(gradient)
            self.room -= gradient.size
            if self.room < 0:
                self._spread()
        else:
            gradient = as_dtype(gradient, self.dtype)
            self.dense = gradient if self.dense is None else add(self.dense, gradient)

    def _spread(self) -> None:
        parts, self.sparse, self.room = self.sparse, [], self.capacity
        for kind in dict.fromkeys(map(type, parts)):
            alike = [part for part in parts if type(part) is kind]
            spread = partial(alike[0].spread, alike, self.node.shape, self.dtype)
            with using_config("debug", False) if config.debug else nullcontext():
                seen = [alike[0].values._array] if watching else []
                self.add(run_step("Sum of gradients", "backward", seen, spread))
        self.reads_retained = False

    def settle(self) -> None:
        """Computes what would otherwise read an array of the forward pass later."""
        if self.reads_retained:
            self._spread()
        if self.dense is not None:
            forced(self.dense._form)

    def result(self) -> Variable:
        if self.sparse:
            self._spread()
        assert self.dense is not None
        return as_dtype(self.dense, self.node.dtype)


def add_to_held(held: Variable, gradient: Variable) -> tuple[Variable, Array | None]:
    """Adds a pass's gradient to that of earlier passes. Also gives float16's unrounded sum."""
    if held._array.dtype != FLOAT16 or config.enable_backprop:
        return add(held, gradient), None
    array = held._array
    with on_device_of(array), np.errstate(over="ignore"):
        earlier = array.astype(FLOAT32)
        if (unrounded := held._unrounded) is not None:  # valid where nobody has written since
            is_valid = unrounded.astype(FLOAT16) == array
            earlier = array_module(array).where(is_valid, unrounded, earlier)
    total = add(wrap(earlier), as_dtype(gradient, FLOAT32))
    return as_dtype(total, FLOAT16), total._array
