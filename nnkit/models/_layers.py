"""The layers that the models are made of, with the settings that published weights assume."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

import nnkit.functions as F
import nnkit.links as L
from nnkit._base.arrays import Array, Shape
from nnkit._base.configuration import config, using_config
from nnkit._base.numbers import integer
from nnkit.core import Link, Parameter, Variable
from nnkit.core.initializers import HeNormal
from nnkit.core.serializer import AbstractSerializer

_drawing = ContextVar("drawing", default=True)

# By the names that transformers gives them.
ACTIVATIONS: dict[str, Callable[[Variable], Variable]] = {
    "gelu": F.gelu,
    **dict.fromkeys(
        ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], partial(F.gelu, approximate="tanh")
    ),
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
}


@contextmanager
def without_drawing() -> Iterator[None]:
    """Leaves new weights unset, for a load to fill. Drawing VGG's would take seconds."""
    token = _drawing.set(False)
    try:
        yield
    finally:
        _drawing.reset(token)


class InitialWeights(HeNormal):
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
        inputs, outputs, ksize, stride, ksize // 2, not bias, InitialWeights(), groups=groups
    )


def unpadded_conv(inputs: int, outputs: int, ksize: int) -> L.Convolution2D:
    return L.Convolution2D(inputs, outputs, ksize, initialW=InitialWeights())


def norm(channels: int) -> L.BatchNormalization:
    return L.BatchNormalization(channels, eps=1e-5)  # PyTorch's; our default is 2e-5


def linear(inputs: int, outputs: int, scale: float = 1.0) -> L.Linear:
    return L.Linear(inputs, outputs, initialW=InitialWeights(scale))


def dense(inputs: int, outputs: int, bias: bool = True) -> L.Linear:
    """A linear layer on the last axis."""
    return L.Linear(inputs, outputs, not bias, InitialWeights(), last_axis=True)


def new_linear(model: Link, inputs: int, outputs: int, scale: float, **options: Any) -> L.Linear:
    """An untrained layer for a trained model, on its device and of its dtype."""
    with using_config("dtype", next(model.params(), config).dtype):
        layer = L.Linear(inputs, outputs, initialW=InitialWeights(scale), **options)
    layer._is_new = _drawing.get()
    return layer.to_device(model.device)


def put_new_head(model: Any, inputs: int, num_classes: int, **options: Any) -> None:
    num_classes = integer(type(model).__name__, "num_classes", num_classes, minimum=1)
    # Small weights: a head that starts out sure of wrong answers would spoil the backbone.
    head = new_linear(model, inputs, num_classes, scale=0.1, **options)
    if model.head is not None:
        del model.head
    model.add_link("head", head)
    model.classes = None


class Scale(Link):
    """Multiplies by learned factors."""

    def __init__(self, shape: int | Shape) -> None:
        super().__init__()
        with self.init_scope():
            self.gamma = Parameter(1.0, shape)

    def forward(self, x: Variable) -> Variable:
        return x * self.gamma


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
