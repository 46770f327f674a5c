"""Layers that shift or scale each element by a learned amount."""

from collections.abc import Sequence
from typing import Any

from nnkit._base.configuration import config
from nnkit._base.numbers import flag, integer
from nnkit.core import Chain, Link, Parameter, Variable
from nnkit.functions._op import Operand
from nnkit.functions.arithmetic import bias, scale

__all__ = ["Bias", "Scale"]


def _operands(link: Link, name: str, xs: tuple[Operand, ...]) -> tuple[Operand, Operand]:
    """Returns the input, and the parameter ``name`` or else a second input in its place."""
    own: Any = getattr(link, name, None)
    operands = xs if own is None else (*xs, own)
    if len(operands) != 2:
        rule = f"was given no shape for {name}, so it takes x and {name}"
        if own is not None:
            rule = f"owns {name}, so it takes x alone"
        raise TypeError(f"{type(link).__name__}: this link {rule}, got {len(xs)} inputs.")
    return operands[0], operands[1]


class Bias(Link):
    """``F.bias`` with its own ``b``, which starts at 0.

    Args:
        axis: The axis of the input at which the axes of ``b`` start.
        shape: The shape of ``b``. With None there is no parameter, and ``b`` is a second input.

    >>> L.Bias(shape=3)(np.ones((2, 3, 4), np.float32)).shape
    (2, 3, 4)
    """

    b: Parameter

    def __init__(self, axis: int = 1, shape: int | Sequence[int] | None = None) -> None:
        super().__init__()
        self.axis = integer("Bias", "axis", axis)
        if shape is not None:
            self.add_param("b", shape, config.dtype, 0)

    def forward(self, *xs: Operand) -> Variable:
        """Takes ``x``, or ``x`` and ``b``. The result has the shape of ``x``."""
        return bias(*_operands(self, "b", xs), self.axis)


class Scale(Chain):
    """``F.scale`` with its own ``W``, which starts at 1, and then perhaps a ``Bias``.

    Args:
        axis: The axis of the input at which the axes of ``W`` and of the bias start.
        W_shape: The shape of ``W``. With None there is no parameter, and ``W`` is a second input.
        bias_term: Whether to add a learned bias, the child link ``bias``.
        bias_shape: Its shape, if there is no ``W_shape`` for it to take.

    >>> [name for name, _ in L.Scale(W_shape=3, bias_term=True).namedparams()]
    ['/W', '/bias/b']
    """

    W: Parameter

    def __init__(
        self,
        axis: int = 1,
        W_shape: int | Sequence[int] | None = None,
        bias_term: bool = False,
        bias_shape: int | Sequence[int] | None = None,
    ) -> None:
        bias_term = flag("Scale", "bias_term", bias_term)
        super().__init__()
        self.axis = integer("Scale", "axis", axis)
        if W_shape is not None:
            self.add_param("W", W_shape, config.dtype, 1)
            bias_shape = W_shape
        if bias_term:
            if bias_shape is None:
                raise ValueError("Scale: bias_term needs a shape. Give W_shape or bias_shape.")
            with self.init_scope():
                self.bias = Bias(axis, bias_shape)

    def forward(self, *xs: Operand) -> Variable:
        """Takes ``x``, or ``x`` and ``W``. The result has the shape of ``x``."""
        y = scale(*_operands(self, "W", xs), self.axis)
        return self.bias(y) if hasattr(self, "bias") else y
