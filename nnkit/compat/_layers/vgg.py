"""VGG-16 and VGG-19 (Simonyan and Zisserman, 2014)."""

from functools import partial
from typing import Any

from nnkit import functions as F
from nnkit import links as L
from nnkit._base.arrays import Array
from nnkit._base.numbers import choice
from nnkit.compat._layers import pretrained
from nnkit.compat._registry import provides
from nnkit.core import initializers

_DEPTHS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


@provides("links.model.vision.vgg.VGGLayers")
class VGGLayers(pretrained.PretrainedModel):
    """``pretrained_model`` is the path of an npz file, "auto", or None for random weights."""

    _mean = (103.939, 116.779, 123.68)
    _features = "fc7"

    def __init__(self, pretrained_model: Any = "auto", n_layers: int = 16) -> None:
        super().__init__()
        choice("VGGLayers", "n_layers", n_layers, _DEPTHS)
        path = pretrained.weights_path(pretrained_model, f"VGG_ILSVRC_{n_layers}_layers.npz")
        initial = initializers.Zero() if path else initializers.Normal(0.01)
        self._blocks = [
            [f"conv{block}_{i + 1}" for i in range(depth)]
            for block, depth in enumerate(_DEPTHS[n_layers], 1)
        ]
        channels = 3
        with self.init_scope():
            for names, width in zip(self._blocks, (64, 128, 256, 512, 512), strict=True):
                for name in names:
                    setattr(self, name, L.Convolution2D(channels, width, 3, 1, 1, initialW=initial))
                    channels = width
            self.fc6 = L.Linear(512 * 7 * 7, 4096, initialW=initial)
            self.fc7 = L.Linear(4096, 4096, initialW=initial)
            self.fc8 = L.Linear(4096, 1000, initialW=initial)
        self._load(path)

    @property
    def functions(self) -> pretrained.Stages:
        stages: pretrained.Stages = {}
        for block, names in enumerate(self._blocks, 1):
            for name in names:
                stages[name] = [getattr(self, name), F.relu]
            stages[f"pool{block}"] = [partial(F.max_pooling_2d, ksize=2)]
        stages["fc6"] = [self.fc6, F.relu, F.dropout]
        stages["fc7"] = [self.fc7, F.relu, F.dropout]
        stages["fc8"] = [self.fc8]
        stages["prob"] = [F.softmax]
        return stages


@provides("links.VGG16Layers")
class VGG16Layers(VGGLayers):
    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, 16)


@provides("links.VGG19Layers")
class VGG19Layers(VGGLayers):
    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, 19)


@provides("links.model.vision.vgg.prepare")
def prepare(image: Any, size: pretrained.Size = (224, 224)) -> Array:
    """Returns an image as VGG takes it. ``size`` is (width, height), or None to keep it."""
    return pretrained.prepare(image, size, VGGLayers._mean)
