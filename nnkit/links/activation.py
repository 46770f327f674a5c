"""Activations that have parameters."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.checks import check_device
from nnkit._base.configuration import config
from nnkit._base.devices import is_array
from nnkit._base.numbers import integer
from nnkit.core import Chain, Link, Parameter, Variable
from nnkit.core.initializers import Initializer
from nnkit.functions._arguments import dtype_error, variable
from nnkit.functions._op import Operand
from nnkit.functions.activation import maxout, prelu, relu, sigmoid, swish
from nnkit.functions.arithmetic import linear_interpolate
from nnkit.links.linear import Linear

__all__ = ["Highway", "Maxout", "PReLU", "Swish"]


class PReLU(Link):
    """``F.prelu`` with its own slopes ``W``.

    Args:
        shape: The shape of ``W``: () for one slope, or (C,) for one for each channel.
        init: An initializer, number or array.

    >>> L.PReLU()(np.array([[-2.0, 2.0]], np.float32)).array.tolist()
    [[-0.5, 2.0]]
    """

    W: Parameter

    def __init__(self, shape: int | Sequence[int] = (), init: Any = 0.25) -> None:
        super().__init__()
        self.add_param("W", shape, config.dtype, init)

    def forward(self, x: Operand) -> Variable:
        """(N, *shape, ...) -> the same shape."""
        return prelu(x, self.W)


class Swish(Link):
    """``F.swish`` with its own steepness ``beta``.

    Args:
        beta_shape: The shape of ``beta``, or None for that of one sample of the first input.
        beta_init: An initializer, number or array.

    >>> layer = L.Swish(None)
    >>> layer(np.ones((8, 3), np.float32)).shape, layer.beta.shape
    ((8, 3), (3,))
    """

    beta: Parameter

    def __init__(self, beta_shape: int | Sequence[int] | None, beta_init: Any = 1.0) -> None:
        super().__init__()
        self.add_param("beta", beta_shape, config.dtype, beta_init)

    def forward(self, x: Operand) -> Variable:
        """(N, *beta_shape, ...) -> the same shape."""
        if self.beta.array is None:  # a refused input must not give it a shape
            x = variable("Swish", "x", x)
            if x.dtype != self.beta.dtype:
                raise dtype_error("Swish", "x", x.dtype, "beta", self.beta.dtype)
            check_device("Swish", "x", x._array, "beta", self.beta.device)
            self.beta.initialize(x.shape[1:])
        return swish(x, self.beta)


def _merged(name: str, initial: Any, pools: Shape, ndim: int) -> Any:
    """Adapts an initial value that has the axes ``pools`` to a parameter that has them merged."""
    if is_array(initial) and initial.ndim:
        if initial.ndim != ndim or initial.shape[:2] != pools:
            raise ValueError(
                f"Maxout: {name} must have {ndim} axes, starting with (out_size, pool_size) = "
                f"{pools}, got shape {initial.shape}."
            )
        return initial.reshape(math.prod(pools), *initial.shape[2:])
    if callable(initial) and not isinstance(initial, Initializer | type):
        return lambda array: initial(array.reshape(pools + array.shape[1:]))
    return initial


class Maxout(Chain):
    """A fully connected layer whose outputs are each the largest of ``pool_size`` candidates.

    Args:
        in_size: The number of input features, or None to take it from the first input.
        out_size: The number of output features.
        pool_size: The number of candidates for each.
        initialW: An initializer, a number, or an array of shape (out_size, pool_size, in_size).
        initial_bias: The same, of shape (out_size, pool_size). None leaves out the bias.

    Attributes:
        linear: The ``Linear`` link that makes the candidates.

    >>> L.Maxout(4, 3, pool_size=2)(np.ones((8, 4), np.float32)).shape
    (8, 3)
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        pool_size: int,
        initialW: Any = None,
        initial_bias: Any = 0,
    ) -> None:
        super().__init__()
        self.out_size = integer("Maxout", "out_size", out_size, minimum=0)
        self.pool_size = integer("Maxout", "pool_size", pool_size, minimum=1)
        pools = self.out_size, self.pool_size
        W = _merged("initialW", initialW, pools, 3)
        b = _merged("initial_bias", initial_bias, pools, 2)
        with self.init_scope():
            self.linear = Linear(in_size, math.prod(pools), b is None, W, b)

    def forward(self, x: Operand) -> Variable:
        """(N, ...) -> (N, out_size)."""
        return maxout(self.linear(x), self.pool_size)


class Highway(Chain):
    """A layer that learns how much of its input to replace.

    It returns ``t * activate(plain(x)) + (1 - t) * x``, where ``t = sigmoid(transform(x))``, and
    ``plain`` and ``transform`` are its two ``Linear`` links.

    Args:
        in_out_size: The number of features.
        nobias: Whether to leave out both biases.
        activate: The activation function.
        init_Wh: An initializer, number or array for the weights of ``plain``.
        init_Wt: The same for the weights of ``transform``.
        init_bh: The same for the bias of ``plain``.
        init_bt: The same for the bias of ``transform``. A negative one lets most of ``x`` through.

    >>> L.Highway(4)(np.ones((8, 4), np.float32)).shape
    (8, 4)
    """

    def __init__(
        self,
        in_out_size: int,
        nobias: bool = False,
        activate: Callable[[Variable], Variable] = relu,
        init_Wh: Any = None,
        init_Wt: Any = None,
        init_bh: Any = None,
        init_bt: Any = -1,
    ) -> None:
        super().__init__()
        size = integer("Highway", "in_out_size", in_out_size, minimum=0)
        if not callable(activate):
            raise TypeError(f"Highway: activate must be a function like F.relu, got {activate!r}.")
        self.activate = activate
        with self.init_scope():
            self.plain = Linear(size, size, nobias, init_Wh, init_bh)
            self.transform = Linear(size, size, nobias, init_Wt, init_bt)

    def forward(self, x: Operand) -> Variable:
        """(N, in_out_size) -> the same shape."""
        x = variable("Highway", "x", x)
        if x.shape[1:] != (self.plain.out_size,):
            raise ValueError(
                f"Highway: x must have shape (N, {self.plain.out_size}), got {x.shape}. Flatten "
                f"each sample with F.reshape, or check the layer's size."
            )
        return linear_interpolate(sigmoid(self.transform(x)), self.activate(self.plain(x)), x)
