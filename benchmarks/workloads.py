"""The nets of the race, each described once, in terms that belong to neither framework."""

import itertools
from dataclasses import dataclass
from typing import Literal

CLASSES = 10
# At the usual rates random labels kill most ReLUs within seconds, and nnkit would skip their zeros.
LEARNING_RATES = {"adam": 1e-7, "sgd": 1e-6}
MOMENTUM = 0.9


class Layer:
    """A step of a net. Each framework's side builds it from its ordinary public layers."""


@dataclass
class Conv(Layer):
    inputs: int
    outputs: int
    ksize: int
    stride: int = 1
    pad: int = 0
    groups: int = 1
    bias: bool = True


@dataclass
class Deconv(Layer):
    inputs: int
    outputs: int
    ksize: int
    stride: int
    pad: int
    bias: bool = True


@dataclass
class LSTM(Layer):
    """(sequences, steps, inputs) -> the top layer's last state, (sequences, width)."""

    layers: int
    inputs: int
    width: int


@dataclass
class Linear(Layer):
    """``flatten`` says that the input has more than two axes."""

    inputs: int
    outputs: int
    flatten: bool = False


@dataclass
class BatchNorm(Layer):
    channels: int


@dataclass
class MaxPool(Layer):
    """The output size is rounded down."""

    ksize: int
    stride: int
    pad: int = 0


@dataclass
class Residual(Layer):
    """``body(x) + shortcut(x)``. An empty shortcut is the identity."""

    body: list[Layer]
    shortcut: list[Layer]


class ReLU(Layer):
    pass


class Tanh(Layer):
    pass


class GlobalMean(Layer):
    """(N, C, H, W) -> (N, C)."""


@dataclass
class Workload:
    input_shape: tuple[int, ...]
    layers: list[Layer]
    optimizer: Literal["adam", "sgd"]
    gpu_batch: int  # takes the place of input_shape[0] on a GPU, which small batches leave idle


def conv_bn(
    inputs: int, outputs: int, ksize: int = 3, stride: int = 1, groups: int = 1
) -> list[Layer]:
    conv = Conv(inputs, outputs, ksize, stride, ksize // 2, groups, bias=False)
    return [conv, BatchNorm(outputs)]


def conv_bn_relu(
    inputs: int, outputs: int, ksize: int = 3, stride: int = 1, groups: int = 1
) -> list[Layer]:
    return [*conv_bn(inputs, outputs, ksize, stride, groups), ReLU()]


def classifier(features: int, *hidden: int) -> list[Layer]:
    """Linear layers with ReLU between them, from a flattened image to the classes' scores."""
    sizes = [*hidden, CLASSES]
    layers: list[Layer] = [Linear(features, sizes[0], flatten=True)]
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [ReLU(), Linear(inputs, outputs)]
    return layers


def small_cnn() -> Workload:
    layers: list[Layer] = []
    for inputs, outputs in (1, 32), (32, 64):
        layers += [Conv(inputs, outputs, 3, pad=1), ReLU(), MaxPool(2, 2)]
    return Workload((128, 1, 28, 28), layers + classifier(64 * 7 * 7, 128), "adam", 1024)


def vgg() -> Workload:
    layers: list[Layer] = []
    for inputs, outputs in (3, 64), (64, 128), (128, 256):
        layers += [*conv_bn_relu(inputs, outputs), *conv_bn_relu(outputs, outputs), MaxPool(2, 2)]
    return Workload((64, 3, 32, 32), layers + classifier(256 * 4 * 4), "sgd", 512)


def resnet18() -> Workload:
    layers = [*conv_bn_relu(3, 64, 7, 2), MaxPool(3, 2, 1)]
    for inputs, outputs in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = outputs // inputs
        body = conv_bn_relu(inputs, outputs, 3, stride) + conv_bn(outputs, outputs)
        shortcut = conv_bn(inputs, outputs, 1, stride) if stride > 1 else []
        layers += [Residual(body, shortcut), ReLU()]
    return Workload((16, 3, 224, 224), [*layers, GlobalMean(), Linear(512, CLASSES)], "sgd", 128)


def mobile() -> Workload:
    layers = conv_bn_relu(3, 32, 3, 2)
    widths = itertools.pairwise([32, 64, 128, 128, 256, 256, 512, 512])
    for (inputs, outputs), stride in zip(widths, [1, 2, 1, 2, 1, 2, 1]):
        layers += conv_bn_relu(inputs, inputs, 3, stride, groups=inputs)
        layers += conv_bn_relu(inputs, outputs, 1)
    return Workload((32, 3, 96, 96), [*layers, GlobalMean(), Linear(512, CLASSES)], "sgd", 256)


def generator() -> Workload:
    layers: list[Layer] = [BatchNorm(256), ReLU()]
    for inputs, outputs in (256, 128), (128, 64):
        layers += [Deconv(inputs, outputs, 4, 2, 1, bias=False), BatchNorm(outputs), ReLU()]
    layers += [Deconv(64, 3, 4, 2, 1), Tanh()]
    return Workload((64, 256, 4, 4), layers + classifier(3 * 32 * 32), "adam", 512)


def lstm() -> Workload:
    return Workload((50, 50, 128), [LSTM(2, 128, 256), Linear(256, CLASSES)], "adam", 512)


def dqn() -> Workload:
    layers = [Conv(4, 32, 8, 4), ReLU(), Conv(32, 64, 4, 2), ReLU(), Conv(64, 64, 3), ReLU()]
    return Workload((32, 4, 84, 84), layers + classifier(64 * 7 * 7, 512), "adam", 512)


def perceptron(batch: int, inputs: int, width: int, gpu_batch: int) -> Workload:
    layers = [Linear(inputs, width), ReLU(), Linear(width, width), ReLU(), Linear(width, CLASSES)]
    return Workload((batch, inputs), layers, "adam", gpu_batch)


WORKLOADS = {
    "small-cnn": small_cnn(),
    "vgg": vgg(),
    "resnet18": resnet18(),
    "mobile": mobile(),
    "generator": generator(),
    "dqn": dqn(),
    "lstm": lstm(),
    "mlp": perceptron(100, 784, 1000, gpu_batch=4096),
    "tiny": perceptron(32, 8, 16, gpu_batch=32),
}
