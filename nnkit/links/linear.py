"""The fully connected layer."""

from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.numbers import flag, integer
from nnkit.core import Variable
from nnkit.functions._arguments import variable
from nnkit.functions._op import Operand
from nnkit.functions.linear_algebra import linear, split_batch
from nnkit.functions.noise import dropout
from nnkit.links._inferring import inferring
from nnkit.links._weighted import WeightedLink

__all__ = ["Linear"]


class Linear(WeightedLink):
    """A fully connected layer: ``F.linear`` with its own weights and bias.

    Args:
        in_size: The number of input features, or None to take it from the first input.
            ``Linear(10)`` is short for ``Linear(None, 10)``.
        out_size: The number of output features.
        nobias: Whether to leave out the bias.
        initialW: An initializer, number or array. The default is ``LeCunNormal``.
        initial_bias: The same for the bias. The default is 0.
        last_axis: Whether the features are always the last axis alone, as in a transformer.
            Otherwise they are all the axes after a call's ``n_batch_axes``.

    Attributes:
        W: (out_size, in_size).
        b: (out_size,), or None.

    >>> layer = L.Linear(10)
    >>> layer(np.ones((8, 3, 4), np.float32)).shape, layer.W.shape
    ((8, 10), (10, 12))
    >>> L.Linear(10, last_axis=True)(np.ones((8, 3, 4), np.float32)).shape
    (8, 3, 10)
    """

    last_axis = False  # also for a layer that was pickled without it
    _is_new = False  # whether it is an untrained part of a pretrained model
    # An adapter, from ``models.add_lora``.
    lora_A: Any = None
    lora_B: Any
    lora_scale: float
    lora_dropout: float

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        last_axis: bool = False,
    ) -> None:
        if out_size is None:
            in_size, out_size = None, in_size
        out_size = integer("Linear", "out_size", out_size, minimum=0)
        shape = None
        if in_size is not None:
            shape = out_size, integer("Linear", "in_size", in_size, minimum=0)
        super().__init__(out_size, nobias, initialW, initial_bias, shape)
        self.in_size, self.out_size = in_size, out_size
        self.last_axis = flag("Linear", "last_axis", last_axis)

    def _can_infer(self, name: str, shape: Shape) -> bool:
        return name != "W" or (len(shape) == 2 and shape[0] == self.out_size)

    def forward(self, x: Operand, n_batch_axes: int = 1) -> Variable:
        """(*batch, ...) -> (*batch, out_size), where ``batch`` has ``n_batch_axes`` sizes."""
        if self.last_axis:
            n_batch_axes = -1
        if self.lora_A is not None:
            h = dropout(x, self.lora_dropout) if self.lora_dropout else x
            h = linear(h, self.lora_A, None, n_batch_axes) * self.lora_scale
            return linear(x, self.W, self.b, n_batch_axes) + linear(h, self.lora_B, None, -1)
        if self.W._array is not None:
            return linear(x, self.W, self.b, n_batch_axes)
        _, features = split_batch("Linear", variable("Linear", "x", x).shape, n_batch_axes)
        with inferring([(self.W, (self.out_size, features))]):
            return linear(x, self.W, self.b, n_batch_axes)
