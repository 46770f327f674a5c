"""Who else holds a gradient? If nobody does, the backward pass need not copy it.

The answers come from reference counts, so an extra local name here changes them.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from sys import getrefcount
from typing import Any, TypeAlias

from numpy import ndarray

from nnkit import _kernels
from nnkit._base.configuration import config
from nnkit._base.devices import copy_of
from nnkit.core.exposure import expose
from nnkit.core.function_node import FunctionNode
from nnkit.core.graph import VariableNode
from nnkit.core.parameter import Parameter, is_updatable
from nnkit.core.variable import Variable, wrap

Gradients: TypeAlias = dict[VariableNode, Variable]

_LEAST_TO_OVERWRITE = 16384  # in a smaller array, overwriting saves less than the test costs


def _count_of_unshared() -> int:
    local = object()
    return getrefcount(local)


_UNSHARED = _count_of_unshared()  # what getrefcount says of an object held by one local name


class Overwriting(FunctionNode):
    """An op of one output that can compute its input's gradient in the memory of its output's."""

    def backward(
        self, indexes: tuple[int, ...], grads: tuple[Any, ...], overwrite_gy: bool = False
    ) -> Sequence[Any]:
        """``overwrite_gy`` says that the pass is not recorded, and nothing else holds the array."""
        raise NotImplementedError

    def backward_over(self, indexes: tuple[int, ...], grads: list) -> Sequence[Any]:
        """``backward``, given the backward pass's own list."""
        if is_unshared(grads):
            return self.backward(indexes, tuple(grads), overwrite_gy=True)
        return self.backward(indexes, tuple(grads))


def is_unshared(grad_outputs: list) -> bool:
    """Tells whether this list is the only way to reach its gradient's memory."""
    gradient = grad_outputs[0]
    array = gradient._array
    return (
        array.size >= _LEAST_TO_OVERWRITE
        and getrefcount(gradient) == getrefcount(array) == _UNSHARED + 1
        and not config.enable_backprop
        and _kernels.owns_memory(array)
        and array.flags.writeable
    )


def pop_owned(grads: Gradients, node: VariableNode) -> Variable:
    """Removes a gradient from ``grads``, and returns it in writable memory of its own.

    A parameter's is also C-contiguous; an image's keeps its order, which saves a slow copy.

    ``a + b`` hands one array to both inputs, but a weight's gradient is usually fresh and too
    large to copy for nothing. Reference counts tell the two apart: whoever else could reach the
    memory holds either this array or, through a view, its base.
    """
    gradient = grads.pop(node)
    array, requires_grad = expose(gradient._array), gradient.requires_grad
    history = gradient.node if config.enable_backprop else None
    del gradient
    is_ours = _kernels.owns_memory(array) or (
        type(base := array.base) is type(array)
        and _kernels.owns_memory(base)
        and getrefcount(base) == _UNSHARED + 1
    )
    is_ours = is_ours and getrefcount(array) == _UNSHARED
    if not (is_ours and is_updatable(array)):
        if type(array) is not ndarray:
            array = copy_of(array)
        elif isinstance(node.get_variable_or_none(), Parameter):
            array = (_kernels.copy if array.flags.c_contiguous else _kernels.contiguous)(array)
        elif not (is_ours and array.flags.writeable):
            array = _kernels.copy(array)
    if history is None:
        return wrap(array)
    owned = wrap(array, history, requires_grad)
    if history.get_variable_or_none() is None:
        history.get_variable_or_none = weakref.ref(owned)
    return owned
