"""ResNet-50, -101 and -152 (He et al., 2015)."""

from functools import partial
from typing import Any

from nnkit import functions as F
from nnkit import links as L
from nnkit._base.arrays import Array
from nnkit._base.numbers import choice
from nnkit.compat._layers import pretrained
from nnkit.compat._registry import provides
from nnkit.core import Chain, Variable, initializers
from nnkit.functions._op import Operand

_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class _Bottleneck(Chain):
    def __init__(self, initialW: Any, *convolutions: tuple[int, int, int, int, int]) -> None:
        super().__init__()
        with self.init_scope():
            for i, sizes in enumerate(convolutions, 1):
                setattr(self, f"conv{i}", L.Convolution2D(*sizes, nobias=True, initialW=initialW))
                setattr(self, f"bn{i}", L.BatchNormalization(sizes[1]))

    def _residual(self, x: Operand) -> Variable:
        h = F.relu(self["bn1"](self["conv1"](x)))
        h = F.relu(self["bn2"](self["conv2"](h)))
        return self["bn3"](self["conv3"](h))


@provides("links.model.vision.resnet.BottleneckA")
class BottleneckA(_Bottleneck):
    """Has a convolution on the shortcut. ``downsample_fb`` moves the stride to the 3 x 3 one."""

    def __init__(
        self,
        in_channels: int,
        mid_channels: int,
        out_channels: int,
        stride: int = 2,
        initialW: Any = None,
        downsample_fb: bool = False,
    ) -> None:
        super().__init__(
            initialW,
            (in_channels, mid_channels, 1, 1 if downsample_fb else stride, 0),
            (mid_channels, mid_channels, 3, stride if downsample_fb else 1, 1),
            (mid_channels, out_channels, 1, 1, 0),
            (in_channels, out_channels, 1, stride, 0),
        )

    def forward(self, x: Operand) -> Variable:
        return F.relu(self._residual(x) + self["bn4"](self["conv4"](x)))


@provides("links.model.vision.resnet.BottleneckB")
class BottleneckB(_Bottleneck):
    """Keeps the shape of its input."""

    def __init__(self, in_channels: int, mid_channels: int, initialW: Any = None) -> None:
        super().__init__(
            initialW,
            (in_channels, mid_channels, 1, 1, 0),
            (mid_channels, mid_channels, 3, 1, 1),
            (mid_channels, in_channels, 1, 1, 0),
        )

    def forward(self, x: Operand) -> Variable:
        return F.relu(self._residual(x) + x)


@provides("links.model.vision.resnet.BuildingBlock")
class BuildingBlock(Chain):
    """``n_layers`` bottlenecks, named a, b1, b2 and so on. ``n_layer`` is the older spelling."""

    def __init__(
        self,
        n_layers: Any = None,
        in_channels: Any = None,
        mid_channels: Any = None,
        out_channels: Any = None,
        stride: Any = None,
        initialW: Any = None,
        downsample_fb: Any = None,
        *,
        n_layer: Any = None,
    ) -> None:
        super().__init__()
        if (n_layers is None) == (n_layer is None):
            raise TypeError("BuildingBlock: give either n_layers or n_layer.")
        self._forward = ["a", *(f"b{i}" for i in range(1, n_layers or n_layer))]
        sizes = in_channels, mid_channels, out_channels, stride
        with self.init_scope():
            self.a = BottleneckA(*sizes, initialW, downsample_fb)
            for name in self._forward[1:]:
                setattr(self, name, BottleneckB(out_channels, mid_channels, initialW))

    def forward(self, x: Operand) -> Operand:
        for name in self._forward:
            x = self[name](x)
        return x


@provides("links.model.vision.resnet._global_average_pooling_2d")
def _global_average_pooling_2d(x: Operand) -> Variable:
    return F.mean(x, axis=(2, 3))


@provides("links.model.vision.resnet.ResNetLayers")
class ResNetLayers(pretrained.PretrainedModel):
    """``pretrained_model`` is the path of an npz file, "auto", or None for random weights."""

    _mean = (103.063, 115.903, 123.152)
    _features = "pool5"

    def __init__(self, pretrained_model: Any, n_layers: int, downsample_fb: bool = False) -> None:
        super().__init__()
        choice("ResNetLayers", "n_layers", n_layers, _DEPTHS)
        if str(pretrained_model).endswith(".caffemodel"):
            pretrained_model = "auto"  # such a name stands for the npz file that was made from it
        path = pretrained.weights_path(pretrained_model, f"ResNet-{n_layers}-model.npz")
        initial = initializers.Zero() if path else initializers.HeNormal()
        depths = _DEPTHS[n_layers]
        with self.init_scope():
            self.conv1 = L.Convolution2D(3, 64, 7, 2, 3, initialW=initial)
            self.bn1 = L.BatchNormalization(64)
            self.res2 = BuildingBlock(depths[0], 64, 64, 256, 1, initial, downsample_fb)
            self.res3 = BuildingBlock(depths[1], 256, 128, 512, 2, initial, downsample_fb)
            self.res4 = BuildingBlock(depths[2], 512, 256, 1024, 2, initial, downsample_fb)
            self.res5 = BuildingBlock(depths[3], 1024, 512, 2048, 2, initial, downsample_fb)
            self.fc6 = L.Linear(2048, 1000)
        self._load(path)

    @property
    def functions(self) -> pretrained.Stages:
        return {
            "conv1": [self.conv1, self.bn1, F.relu],
            "pool1": [partial(F.max_pooling_2d, ksize=3, stride=2)],
            "res2": [self.res2],
            "res3": [self.res3],
            "res4": [self.res4],
            "res5": [self.res5],
            "pool5": [_global_average_pooling_2d],
            "fc6": [self.fc6],
            "prob": [F.softmax],
        }


@provides("links.ResNet50Layers")
class ResNet50Layers(ResNetLayers):
    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, 50, downsample_fb)


@provides("links.ResNet101Layers")
class ResNet101Layers(ResNetLayers):
    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, 101, downsample_fb)


@provides("links.ResNet152Layers")
class ResNet152Layers(ResNetLayers):
    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, 152, downsample_fb)


@provides("links.model.vision.resnet.prepare")
def prepare(image: Any, size: pretrained.Size = (224, 224)) -> Array:
    """Returns an image as ResNet takes it. ``size`` is (width, height), or None to keep it."""
    return pretrained.prepare(image, size, ResNetLayers._mean)
