"""What linear and convolution layers share: weights, a bias, and a size that can wait."""

from typing import Any

from nnkit._base.configuration import config
from nnkit._base.numbers import flag
from nnkit.core import Link, Parameter, initializers


class WeightedLink(Link):
    """A link with weights ``W``, still without a shape, and a bias ``b`` that may be None."""

    W: Parameter
    b: Parameter | None

    def __init__(self, outputs: int | None, nobias: bool, initialW: Any, initial_bias: Any) -> None:
        super().__init__()
        self.add_param("W", None, config.dtype, initializers.as_initializer(initialW))
        if flag(type(self).__name__, "nobias", nobias):
            self.b = None
        else:
            self.add_param("b", outputs, self.W.dtype, 0 if initial_bias is None else initial_bias)
