"""VGG-16 (Simonyan and Zisserman, 2014)."""

import nnkit.functions as F
from nnkit.core import Chain, ChainList, Variable
from nnkit.models import _names
from nnkit.models._base import ImageClassifier
from nnkit.models._checkpoint import Checkpoint
from nnkit.models._config import FIXED, timm_config
from nnkit.models._layers import conv, image_channels, linear, unpadded_conv
from nnkit.models._loading import Shapes, Weights, best_naming, build

__all__ = ["vgg16"]


class Stage(ChainList):
    def __init__(self, inputs: int | None, outputs: int, depth: int) -> None:
        sizes = [inputs] + [outputs] * (depth - 1)
        super().__init__(*(conv(size, outputs, 3, bias=True) for size in sizes))

    def forward(self, x: Variable) -> Variable:
        for layer in self:
            x = F.relu(layer(x))
        return F.max_pooling_2d(x, 2, cover_all=False)  # rounds the size down


class DenseNeck(Chain):
    """torchvision's: any map is averaged to 7×7 for two dense layers."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.fc1, self.fc2 = linear(512 * 7 * 7, 4096), linear(4096, 4096)

    def forward(self, x: Variable) -> Variable:
        h = F.dropout(F.relu(self.fc1(F.adaptive_average_pooling_2d(x, 7))))
        return F.relu(self.fc2(h))


class SlidingNeck(Chain):
    """timm's: the same layers as convolutions, which slide over a map larger than 7×7."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.fc1, self.fc2 = unpadded_conv(512, 4096, 7), unpadded_conv(4096, 4096, 1)

    def forward(self, x: Variable) -> Variable:
        if min(x.shape[2:]) < 7:
            x = F.adaptive_average_pooling_2d(x, [max(size, 7) for size in x.shape[2:]])
        h = F.dropout(F.relu(self.fc1(x)))
        return F.mean(F.relu(self.fc2(h)), axis=(2, 3))


class VGG16(ImageClassifier):
    def __init__(self, saved: Shapes) -> None:
        first = image_channels(), 64, 2
        sizes = first, (64, 128, 2), (128, 256, 3), (256, 512, 3), (512, 512, 3)
        neck = SlidingNeck() if (4096, 512, 7, 7) in saved.values() else DenseNeck()
        super().__init__([Stage(*size) for size in sizes], neck, 4096, dropout=0.5)


def vgg16(weights: Weights = None, num_classes: int | None = None) -> ImageClassifier:
    """VGG-16: 138 million parameters, 5 stages, 512 features. See ``nnkit.models``.

    From 256 pixels up, torchvision's and timm's differ. This follows the one whose weights it has.
    """
    return build("vgg16", VGG16, _names.vgg, weights, num_classes)


TIMM_NAMES = "vgg16"


def load_timm(checkpoint: Checkpoint) -> ImageClassifier:
    config = timm_config(checkpoint.config, FIXED["vgg16"], poolings=["avg"])
    model = VGG16({name: tensor.shape for name, tensor in checkpoint.tensors.items()})
    first = model.stages[0][0]
    first.W.initialize(checkpoint.shape("features.0.weight"))
    if classes := checkpoint.outputs("head.fc"):
        model.replace_head(classes)
    checkpoint.fill(model, best_naming(model, _names.vgg(model), checkpoint.tensors))
    return config.apply_to(model)
