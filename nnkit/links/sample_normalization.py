"""Layers that normalize each sample alone, and so keep no statistics."""

from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.configuration import config
from nnkit._base.numbers import integer
from nnkit.core import Link, Parameter, Variable
from nnkit.functions._arguments import variable
from nnkit.functions._op import Operand
from nnkit.functions._shapes import one_axis
from nnkit.functions.sample_normalization import (
    group_normalization,
    instance_normalization,
    layer_normalization,
    rms_normalization,
)
from nnkit.links._inferring import inferring
from nnkit.links.normalization import initializer_or

__all__ = ["GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"]


class _SampleNormalization(Link):
    """Parameters along one axis of the input, whose size can wait for the first call."""

    gamma: Parameter
    _axis = 1
    _names: tuple[str, ...] = ("gamma", "beta")

    def __init__(self, size: int | None, eps: float, *initial: Any) -> None:
        super().__init__()
        self.eps = eps
        if size is not None:
            size = integer(type(self).__name__, "size", size, minimum=1)
        for name, given, default in zip(self._names, initial, (1, 0)):
            self.add_param(name, size, config.dtype, initializer_or(given, default))

    def forward(self, x: Operand) -> Variable:
        """Returns a Variable of the shape of ``x``."""
        op = type(self).__name__
        shape = variable(op, "x", x).shape
        if len(shape) < 2:
            raise ValueError(
                f"{op}: x must have a batch axis and features, got shape {shape}. For one sample, "
                f"pass x[None]."
            )
        if self.gamma._array is not None and getattr(self, self._names[-1])._array is not None:
            return self._normalize(x)
        size = shape[one_axis(op, self._axis, shape)]
        with inferring([(getattr(self, name), (size,)) for name in self._names]):
            return self._normalize(x)

    def _can_infer(self, name: str, shape: Shape) -> bool:
        shapes = {shape, *(param.shape for param in self.params(include_uninit=False))}
        return name not in self._names or (len(shape) == 1 and len(shapes) == 1)

    def _normalize(self, x: Operand) -> Variable:
        raise NotImplementedError


class LayerNormalization(_SampleNormalization):
    """``F.layer_normalization`` with its own scale and shift, for inputs of shape (N, ..., size).

    Args:
        size: The size of ``axis``, or None to take it from the first input.
        eps: Added to the variance.
        initial_gamma: An initializer, number or array. The default is 1.
        initial_beta: Likewise, 0.
        axis: Where the features are. 1 normalizes the channels of each pixel of an image.

    Attributes:
        gamma: (size,).
        beta: (size,).

    >>> L.LayerNormalization()(np.array([[0.0, 200.0]], np.float32)).array.round(3).tolist()
    [[-1.0, 1.0]]
    """

    beta: Parameter
    _axis = -1

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-6,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        axis: int = -1,
    ) -> None:
        super().__init__(size, eps, initial_gamma, initial_beta)
        self._axis = integer(type(self).__name__, "axis", axis)

    def _normalize(self, x: Operand) -> Variable:
        return layer_normalization(x, self.gamma, self.beta, self.eps, self._axis)


class RMSNormalization(_SampleNormalization):
    """``F.rms_normalization`` with its own scale, for inputs of shape (N, ..., size).

    The arguments are those of ``LayerNormalization``.

    Attributes:
        gamma: (size,).

    >>> L.RMSNormalization()(np.array([[200.0, -200.0]], np.float32)).array.round(3).tolist()
    [[1.0, -1.0]]
    """

    _names = ("gamma",)

    def __init__(
        self, size: int | None = None, eps: float = 1e-6, axis: int = -1, initial_gamma: Any = None
    ) -> None:
        super().__init__(size, eps, initial_gamma)
        self._axis = integer(type(self).__name__, "axis", axis)

    def _normalize(self, x: Operand) -> Variable:
        return rms_normalization(x, self.gamma, self.eps, self._axis)


class GroupNormalization(_SampleNormalization):
    """``F.group_normalization`` with its own scale and shift, for inputs of shape (N, size, ...).

    ``groups`` must divide ``size``. The other arguments and the attributes are those of
    ``LayerNormalization``.

    >>> L.GroupNormalization(2)(np.ones((8, 6, 4, 4), np.float32)).shape
    (8, 6, 4, 4)
    """

    beta: Parameter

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


class InstanceNormalization(_SampleNormalization):
    """``F.instance_normalization`` with its own scale and shift, for inputs (N, size, ...).

    The arguments and the attributes are those of ``LayerNormalization``.

    >>> L.InstanceNormalization()(np.ones((8, 6, 4, 4), np.float32)).shape
    (8, 6, 4, 4)
    """

    beta: Parameter

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-5,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__(size, eps, initial_gamma, initial_beta)

    def _normalize(self, x: Operand) -> Variable:
        return instance_normalization(x, self.gamma, self.beta, self.eps)
