"""The layers that the models are made of, with the settings that published weights assume."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

import nnkit.functions as F
import nnkit.links as L
from nnkit._base.arrays import Array
from nnkit.core import Link, Variable
from nnkit.core.initializers import HeNormal
from nnkit.core.serializer import AbstractSerializer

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


def image_channels() -> int | None:
    """The first layer's inputs: three, unless weights are to be loaded, which then tell."""
    return 3 if _drawing.get() else None


def conv(
    inputs: int | None,
    outputs: int,
    ksize: int,
    stride: int = 1,
    groups: int = 1,
    bias: bool = False,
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


class GlobalPool(Link):
    """Takes each channel's mean, its maximum, or the mean of the two, as ``kind`` says."""

    KINDS = ("avg", "max", "avgmax")
    kind = "avg"

    def forward(self, x: Variable) -> Variable:
        """(N, C, H, W) -> (N, C)."""
        if self.kind == "avg":
            return F.mean(x, axis=(2, 3))
        largest = F.max(x, axis=(2, 3))
        return largest if self.kind == "max" else (largest + F.mean(x, axis=(2, 3))) / 2

    def serialize(self, serializer: AbstractSerializer) -> None:
        """A kind other than the usual one leaves a key, so its weights fit no other kind."""
        if self.kind != "avg":
            serializer(f"{self.kind}_pooling", np.array(True))
