"""The layers that the models are made of, with the settings that published weights assume."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import nnkit.functions as F
import nnkit.links as L
from nnkit._arrays import Array
from nnkit.core import Link, Variable
from nnkit.initializers import HeNormal

_drawing = ContextVar("drawing", default=True)


@contextmanager
def without_drawing() -> Iterator[None]:
    """Leaves new weights unset, for a load to fill. Drawing VGG's would take seconds."""
    token = _drawing.set(False)
    try:
        yield
    finally:
        _drawing.reset(token)


class _Initializer(HeNormal):
    def __call__(self, array: Array) -> None:
        if _drawing.get():
            super().__call__(array)


def conv(
    inputs: int, outputs: int, ksize: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> L.Convolution2D:
    """A convolution that keeps the image's size, but for its stride."""
    return L.Convolution2D(
        inputs, outputs, ksize, stride, ksize // 2, not bias, _Initializer(), groups=groups
    )


def unpadded_conv(inputs: int, outputs: int, ksize: int) -> L.Convolution2D:
    return L.Convolution2D(inputs, outputs, ksize, initialW=_Initializer())


def norm(channels: int) -> L.BatchNormalization:
    return L.BatchNormalization(channels, eps=1e-5)  # PyTorch's; our default is 2e-5


def linear(inputs: int, outputs: int, scale: float = 1.0) -> L.Linear:
    return L.Linear(inputs, outputs, initialW=_Initializer(scale))


class GlobalAverage(Link):
    def forward(self, x: Variable) -> Variable:
        """(N, C, H, W) -> (N, C)."""
        return F.mean(x, axis=(2, 3))
