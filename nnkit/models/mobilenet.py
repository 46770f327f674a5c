"""MobileNetV2 (Sandler et al., 2018)."""

import nnkit.functions as F
from nnkit.core import Chain, Sequential, Variable
from nnkit.models import _names
from nnkit.models._base import ImageClassifier
from nnkit.models._layers import GlobalPool, conv, image_channels, norm
from nnkit.models._loading import Weights, build

__all__ = ["mobilenet_v2"]

# Each stage's expansion, channels, number of blocks and stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def unit(
    inputs: int | None, outputs: int, ksize: int, stride: int = 1, groups: int = 1
) -> Sequential:
    return Sequential(conv(inputs, outputs, ksize, stride, groups), norm(outputs), F.relu6)


class InvertedResidual(Chain):
    """Widens, filters each channel by itself, and narrows again."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.keeps_shape = inputs == outputs and stride == 1
        with self.init_scope():
            self.expand = unit(inputs, wide, 1) if expansion > 1 else None
            self.depthwise = unit(wide, wide, 3, stride, groups=wide)
            self.project = Sequential(conv(wide, outputs, 1), norm(outputs))

    def forward(self, x: Variable) -> Variable:
        h = self.project(self.depthwise(self.expand(x) if self.expand else x))
        return x + h if self.keeps_shape else h


class MobileNetV2(ImageClassifier):
    def __init__(self) -> None:
        stages, inputs = [unit(image_channels(), 32, 3, stride=2)], 32
        for expansion, width, depth, stride in STAGES:
            first = InvertedResidual(inputs, width, stride, expansion)
            rest = (InvertedResidual(width, width, 1, expansion) for _ in range(depth - 1))
            stages.append(Sequential(first, *rest))
            inputs = width
        stages[-1].append(unit(inputs, 1280, 1))
        super().__init__(stages, GlobalPool(), 1280, dropout=0.2)


def mobilenet_v2(weights: Weights = None, num_classes: int | None = None) -> ImageClassifier:
    """MobileNetV2: 3.5 million parameters, 8 stages, 1,280 features. See ``nnkit.models``."""
    return build("mobilenet_v2", lambda _: MobileNetV2(), _names.mobilenet, weights, num_classes)
