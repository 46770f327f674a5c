"""GoogLeNet (Szegedy et al., 2014)."""

from functools import partial
from typing import Any

from nnkit import functions as F
from nnkit import links as L
from nnkit._base.arrays import Array
from nnkit.compat._layers import pretrained
from nnkit.compat._layers.inception import Inception
from nnkit.compat._registry import provides
from nnkit.core import initializers

_MODULES = {
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


@provides("links.GoogLeNet")
class GoogLeNet(pretrained.PretrainedModel):
    """``pretrained_model`` is the path of an npz file, "auto", or None for random weights."""

    _mean = (104.0, 117.0, 123.0)
    _features = "pool5"
    _side_outputs = (("loss1_fc2", "inception_4a"), ("loss2_fc2", "inception_4d"))

    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__()
        path = pretrained.weights_path(pretrained_model, "bvlc_googlenet.npz")
        initial = initializers.Zero() if path else initializers.LeCunUniform()
        with self.init_scope():
            self.conv1 = L.Convolution2D(3, 64, 7, 2, 3, initialW=initial)
            self.conv2_reduce = L.Convolution2D(64, 64, 1, initialW=initial)
            self.conv2 = L.Convolution2D(64, 192, 3, 1, 1, initialW=initial)
            for name, sizes in _MODULES.items():
                setattr(self, f"inc{name}", Inception(*sizes))
            self.loss3_fc = L.Linear(1024, 1000, initialW=initial)
            for name, channels in ("loss1", 512), ("loss2", 528):
                setattr(self, f"{name}_conv", L.Convolution2D(channels, 128, 1, initialW=initial))
                setattr(self, f"{name}_fc1", L.Linear(2048, 1024, initialW=initial))
                setattr(self, f"{name}_fc2", L.Linear(1024, 1000, initialW=initial))
        self._load(path)

    @property
    def functions(self) -> pretrained.Stages:
        pool = partial(F.max_pooling_2d, ksize=3, stride=2)
        normalize = partial(F.local_response_normalization, n=5, k=1, alpha=1e-4 / 5)

        def modules(level: str) -> pretrained.Stages:
            return {f"inception_{n}": [self[f"inc{n}"]] for n in _MODULES if n[0] == level}

        def side_output(name: str) -> list[Any]:
            conv, fc1, fc2 = (self[f"{name}_{part}"] for part in ("conv", "fc1", "fc2"))
            return [
                partial(F.average_pooling_2d, ksize=5, stride=3),
                conv,
                F.relu,
                fc1,
                F.relu,
                fc2,
            ]

        return {
            "conv1": [self.conv1, F.relu],
            "pool1": [pool, normalize],
            "conv2_reduce": [self.conv2_reduce, F.relu],
            "conv2": [self.conv2, F.relu, normalize],
            "pool2": [pool],
            **modules("3"),
            "pool3": [pool],
            **modules("4"),
            "pool4": [pool],
            **modules("5"),
            "pool5": [partial(F.average_pooling_2d, ksize=7, stride=1)],
            "loss3_fc": [partial(F.dropout, ratio=0.4), self.loss3_fc],
            "prob": [F.softmax],
            "loss1_fc2": side_output("loss1"),
            "loss2_fc2": side_output("loss2"),
        }


@provides("links.model.vision.googlenet.prepare")
def prepare(image: Any, size: pretrained.Size = (224, 224)) -> Array:
    """Returns an image as GoogLeNet takes it. ``size`` is (width, height), or None to keep it."""
    return pretrained.prepare(image, size, GoogLeNet._mean)
