"""Layers that normalize each sample alone, and so keep no statistics."""

from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.configuration import config
from nnkit._base.numbers import integer
from nnkit.core import Link, Parameter, Variable
from nnkit.functions._arguments import variable
from nnkit.functions._op import Operand
from nnkit.functions.sample_normalization import group_normalization, layer_normalization
from nnkit.links._inferring import inferring
from nnkit.links.normalization import initializer_or

__all__ = ["GroupNormalization", "LayerNormalization"]


class _SampleNormalization(Link):
    """A scale and a shift along one axis of the input, whose size can wait for the first call."""

    gamma: Parameter
    beta: Parameter
    _axis: int

    def __init__(self, size: int | None, eps: float, initial_gamma: Any, initial_beta: Any) -> None:
        super().__init__()
        self.eps = eps
        if size is not None:
            size = integer(type(self).__name__, "size", size, minimum=1)
        self.add_param("gamma", size, config.dtype, initializer_or(initial_gamma, 1))
        self.add_param("beta", size, config.dtype, initializer_or(initial_beta, 0))

    def forward(self, x: Operand) -> Variable:
        """Returns a Variable of the shape of ``x``."""
        shape = variable(type(self).__name__, "x", x).shape
        size = shape[self._axis] if len(shape) > 1 else 1  # the function refuses fewer axes
        with inferring([(self.gamma, (size,)), (self.beta, (size,))]):
            return self._normalize(x)

    def _can_infer(self, name: str, shape: Shape) -> bool:
        shapes = {shape, *(param.shape for param in self.params(include_uninit=False))}
        return name not in ("gamma", "beta") or (len(shape) == 1 and len(shapes) == 1)

    def _normalize(self, x: Operand) -> Variable:
        raise NotImplementedError


class LayerNormalization(_SampleNormalization):
    """``F.layer_normalization`` with its own scale and shift, for inputs of shape (N, ..., size).

    Args:
        size: The size of the last axis, or None to take it from the first input.
        eps: Added to the variance.
        initial_gamma: An initializer, number or array. The default is 1.
        initial_beta: Likewise, 0.

    Attributes:
        gamma: (size,).
        beta: (size,).

    >>> L.LayerNormalization()(np.array([[0.0, 200.0]], np.float32)).array.round(3).tolist()
    [[-1.0, 1.0]]
    """

    _axis = -1

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-6,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__(size, eps, initial_gamma, initial_beta)

    def _normalize(self, x: Operand) -> Variable:
        return layer_normalization(x, self.gamma, self.beta, self.eps)


class GroupNormalization(_SampleNormalization):
    """``F.group_normalization`` with its own scale and shift, for inputs of shape (N, size, ...).

    ``groups`` must divide ``size``. The other arguments and the attributes are those of
    ``LayerNormalization``.

    >>> L.GroupNormalization(2)(np.ones((8, 6, 4, 4), np.float32)).shape
    (8, 6, 4, 4)
    """

    _axis = 1

    def __init__(
        self,
        groups: int,
        size: int | None = None,
        eps: float = 1e-5,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__(size, eps, initial_gamma, initial_beta)
        self.groups = integer(type(self).__name__, "groups", groups, minimum=1)

    def _normalize(self, x: Operand) -> Variable:
        return group_normalization(x, self.groups, self.gamma, self.beta, self.eps)
