"""ResNets (He et al., 2015), with a bottleneck's stride in its 3×3 convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import nnkit.functions as F
from nnkit.core import Chain, Sequential, Variable
from nnkit.models import _names
from nnkit.models._base import ImageClassifier
from nnkit.models._checkpoint import Checkpoint
from nnkit.models._config import FIXED, PLAIN_RESNET, timm_config
from nnkit.models._layers import GlobalPool, conv, image_channels, norm
from nnkit.models._loading import Weights, best_naming, build
from nnkit.models._preprocessing import published_preprocessing

__all__ = ["resnet18", "resnet34", "resnet50"]

_WIDTHS = 64, 128, 256, 512


class Stem(Chain):
    def __init__(self, channels: int | None, width: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1, self.bn1 = conv(channels, width, 7, stride=2), norm(width)

    def forward(self, x: Variable) -> Variable:
        h = F.relu(self.bn1(self.conv1(x)))
        return F.max_pooling_2d(h, 3, stride=2, pad=1, cover_all=False)  # rounds the size down


def shortcut(inputs: int, outputs: int, stride: int) -> Sequential | None:
    """What gives a block's input the shape of its output, if they differ."""
    if inputs == outputs and stride == 1:
        return None
    return Sequential(conv(inputs, outputs, 1, stride), norm(outputs))


class BasicBlock(Chain):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), norm(outputs)
            self.conv2, self.bn2 = conv(outputs, outputs, 3), norm(outputs)
            self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Variable) -> Variable:
        h = F.relu(self.bn1(self.conv1(x)))
        h = self.bn2(self.conv2(h))
        return F.relu(h + (self.downsample(x) if self.downsample else x))


class Bottleneck(Chain):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        narrow = outputs // 4
        with self.init_scope():
            self.conv1, self.bn1 = conv(inputs, narrow, 1), norm(narrow)
            self.conv2, self.bn2 = conv(narrow, narrow, 3, stride), norm(narrow)
            self.conv3, self.bn3 = conv(narrow, outputs, 1), norm(outputs)
            self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Variable) -> Variable:
        h = F.relu(self.bn1(self.conv1(x)))
        h = F.relu(self.bn2(self.conv2(h)))
        h = self.bn3(self.conv3(h))
        return F.relu(h + (self.downsample(x) if self.downsample else x))


class ResNet(ImageClassifier):
    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        depths: Sequence[int],
        widths: Sequence[int] = (),
        stem: Stem | None = None,
    ) -> None:
        widths = widths or [width * (1 if block is BasicBlock else 4) for width in _WIDTHS]
        stem = stem or Stem(image_channels(), _WIDTHS[0])
        stages, inputs = [], stem.conv1.out_channels
        for i, (depth, width) in enumerate(zip(depths, widths, strict=True)):
            first = block(inputs, width, stride=2 if i else 1)
            stages.append(Sequential(first, *(block(width, width, 1) for _ in range(depth - 1))))
            inputs = width
        super().__init__([stem, *stages], GlobalPool(), inputs)


def resnet18(weights: Weights = None, num_classes: int | None = None) -> ImageClassifier:
    """ResNet-18: 11.7 million parameters, 5 stages, 512 features. See ``nnkit.models``."""
    return build(
        "resnet18", lambda _: ResNet(BasicBlock, (2, 2, 2, 2)), _names.resnet, weights, num_classes
    )


def resnet34(weights: Weights = None, num_classes: int | None = None) -> ImageClassifier:
    """ResNet-34: 21.8 million parameters, 5 stages, 512 features. See ``nnkit.models``."""
    return build(
        "resnet34", lambda _: ResNet(BasicBlock, (3, 4, 6, 3)), _names.resnet, weights, num_classes
    )


def resnet50(weights: Weights = None, num_classes: int | None = None) -> ImageClassifier:
    """ResNet-50: 25.6 million parameters, 5 stages, 2,048 features. See ``nnkit.models``."""
    return build(
        "resnet50", lambda _: ResNet(Bottleneck, (3, 4, 6, 3)), _names.resnet, weights, num_classes
    )


@dataclass
class Config:
    """The names and defaults are those of transformers' config.json."""

    num_channels: int = 3
    embedding_size: int = 64
    hidden_sizes: tuple[int, ...] = (256, 512, 1024, 2048)
    depths: tuple[int, ...] = (3, 4, 6, 3)
    layer_type: str = field(default="bottleneck", metadata={"choices": ["basic", "bottleneck"]})


def load(checkpoint: Checkpoint) -> ImageClassifier:
    c = checkpoint.settings(Config, **PLAIN_RESNET)
    block = BasicBlock if c.layer_type == "basic" else Bottleneck
    model = ResNet(block, c.depths, c.hidden_sizes, Stem(c.num_channels, c.embedding_size))
    _fill(model, checkpoint, head="classifier.1")
    model.preprocess = published_preprocessing(checkpoint.folder)
    return model


TIMM_NAMES = "(tv_)?resnet(18|26|34|50|101|152)"


def load_timm(checkpoint: Checkpoint) -> ImageClassifier:
    config = timm_config(checkpoint.config, FIXED["resnet"])
    block = Bottleneck if checkpoint.has("layer1.0.conv3") else BasicBlock
    depths = [checkpoint.count(f"layer{i}") for i in range(1, 5)]
    model = ResNet(block, depths, stem=Stem(checkpoint.shape("conv1.weight")[1], _WIDTHS[0]))
    _fill(model, checkpoint, head="fc")
    return config.apply_to(model)


def _fill(model: ResNet, checkpoint: Checkpoint, head: str) -> None:
    if classes := checkpoint.outputs(head):
        model.replace_head(classes)
    checkpoint.fill(model, best_naming(model, _names.resnet(model), checkpoint.tensors))
