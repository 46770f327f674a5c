"""What linear and convolution layers share: weights, a bias, and a size that can wait."""

from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.configuration import config
from nnkit._base.numbers import flag
from nnkit.core import Link, Parameter, initializers


class WeightedLink(Link):
    """A link with weights ``W`` and a bias ``b`` that may be None. Either shape can wait."""

    W: Parameter
    b: Parameter | None

    def __init__(
        self,
        outputs: int | None,
        nobias: bool,
        initialW: Any,
        initial_bias: Any,
        shape: Shape | None = None,
    ) -> None:
        super().__init__()
        # W is drawn before b, so that a seed gives Chainer's values.
        self.add_param("W", shape, config.dtype, initializers.as_initializer(initialW))
        if flag(type(self).__name__, "nobias", nobias):
            self.b = None
        else:
            self.add_param("b", outputs, self.W.dtype, 0 if initial_bias is None else initial_bias)
