"""Single convolution layers with their inputs' shapes, and a seeded draw of them."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

# The caps keep the sweep to a few minutes.
MAX_GFLOP = 6
MAX_MB = 40
# Each value's chance in percent.
RANKS = {1: 20, 2: 60, 3: 20}
KSIZES = {1: 20, 2: 6, 3: 36, 4: 7, 5: 14, 6: 4, 7: 13}
STRIDES = {1: 64, 2: 26, 3: 5, 4: 5}
DILATIONS = {1: 78, 2: 12, 3: 5, 4: 5}
GROUPINGS = {"dense": 66, "grouped": 17, "depthwise": 17}


@dataclass(frozen=True)
class Convolution:
    """Kernel size, stride, padding and dilation are the same along each axis of ``size``."""

    batch: int
    inputs: int
    outputs: int
    size: Sequence[int]
    ksize: int
    stride: int = 1
    pad: int = 0
    dilate: int = 1
    groups: int = 1

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch, self.inputs, *self.size)

    @property
    def output_shape(self) -> tuple[int, ...]:
        slack = 2 * self.pad - self.dilate * (self.ksize - 1) - 1
        return (self.batch, self.outputs, *((n + slack) // self.stride + 1 for n in self.size))

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs // self.groups, *[self.ksize] * len(self.size))

    @property
    def gflop(self) -> float:
        """Of the three passes together, by the direct algorithm."""
        return 3 * 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:]) / 1e9

    @property
    def megabytes(self) -> float:
        """Of the input, the output and the weights."""
        shapes = self.input_shape, self.output_shape, self.weight_shape
        return 4 * sum(map(math.prod, shapes)) / 1e6

    def __str__(self) -> str:
        options = ("s", self.stride, 1), ("p", self.pad, 0), ("d", self.dilate, 1)
        words = [
            f"{letter}{value}"
            for letter, value, default in (*options, ("g", self.groups, 1))
            if value != default
        ]
        shape = "×".join(map(str, self.input_shape))
        return " ".join([shape, f"→ {self.outputs}", f"k{self.ksize}", *words])


def _draw(rng: random.Random, rank: int, grouping: str) -> Convolution:
    def log_uniform(low: int, high: int) -> int:
        return int(low * ((high + 1) / low) ** rng.random())

    def count(low: int, high: int) -> int:
        """Half are the powers of two that people favour, and half are any number."""
        number = log_uniform(low, high)
        return 2 ** round(math.log2(number)) if rng.random() < 0.5 else number

    if grouping == "depthwise":
        inputs = outputs = groups = count(2, 512)
    else:
        groups = count(2, 32) if grouping == "grouped" else 1
        inputs, outputs = (groups * max(1, count(groups, 512) // groups) for _ in range(2))
    size = [log_uniform(7, 224) for _ in range(rank)]
    if rank > 1 and rng.random() < 0.7:  # most images and frames are square
        size[-2] = size[-1]
    ksize, stride = _choose(rng, KSIZES), _choose(rng, STRIDES)
    dilate = _choose(rng, DILATIONS) if ksize > 1 else 1
    span = dilate * (ksize - 1) + 1
    pad = span // 2 if rng.random() < 0.75 or span > min(size) else 0
    sizes = tuple(size), ksize, stride, pad, dilate, groups
    return Convolution(count(1, 128), inputs, outputs, *sizes)


def _choose(rng: random.Random, chances: dict):
    return rng.choices(list(chances), list(chances.values()))[0]


def draw_layers(seed: int, count: int) -> list[Convolution]:
    """A layer over a cap is drawn again with its rank and grouping, so that no kind thins out."""
    rng, layers = random.Random(seed), []
    for _ in range(count):
        kind = _choose(rng, RANKS), _choose(rng, GROUPINGS)
        layer = _draw(rng, *kind)
        while layer.gflop > MAX_GFLOP or layer.megabytes > MAX_MB:
            layer = _draw(rng, *kind)
        layers.append(layer)
    return layers
