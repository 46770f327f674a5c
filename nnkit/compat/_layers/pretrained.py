"""What the ImageNet models share: finding their weights, preparing images, and named layers."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import Array
from nnkit._base.configuration import config, using_config
from nnkit._base.optional import require
from nnkit.compat._layers import caffe
from nnkit.core import Chain, Variable
from nnkit.datasets.cache import get_dataset_root
from nnkit.functions._op import Operand
from nnkit.serializers import load_npz

Size = tuple[int, int] | None
Stages = dict[str, list[Callable[..., Any]]]


def weights_path(pretrained_model: Any, file_name: str) -> Any:
    """Returns the file to load, or None. Nothing is downloaded."""
    if pretrained_model != "auto":
        return pretrained_model or None
    old_root = os.path.expanduser(os.environ.get("CHAINER_DATASET_ROOT") or "~/.chainer/dataset")
    places = [Path(r, "pfnet/chainer/models", file_name) for r in (old_root, get_dataset_root())]
    for path in places:
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"nnkit does not download or convert pretrained weights. Put Chainer's {file_name} at "
        f"{places[0]} or {places[1]}, or pass its path as pretrained_model. "
        f"pretrained_model=None gives random weights."
    )


def prepare(image: Any, size: Size, mean: Sequence[float]) -> Array:
    """Turns a PIL image, or an array from 0 to 255, into (3, H, W) in BGR order less ``mean``."""
    if isinstance(image, np.ndarray):
        if image.ndim == 3 and len(image) in (1, 3):
            image = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
        image = require("PIL.Image", "preparing images").fromarray(image.astype(np.uint8))
    image = image.convert("RGB")
    pixels = np.asarray(image.resize(size) if size else image, config.dtype)
    return (pixels[:, :, ::-1] - np.array(mean, config.dtype)).transpose(2, 0, 1)


class PretrainedModel(Chain):
    """A model whose ``functions`` maps each layer's name to the steps that compute it."""

    convert_caffemodel_to_npz = staticmethod(caffe.convert_caffemodel_to_npz)
    _mean: tuple[float, float, float]
    _features: str  # what ``extract`` returns by default
    _side_outputs: tuple[tuple[str, str], ...] = ()  # each with the layer that it reads

    def _load(self, path: Any) -> None:
        if path is not None:
            load_npz(path, self)

    @property
    def functions(self) -> Stages:
        raise NotImplementedError

    @property
    def available_layers(self) -> list[str]:
        return list(self.functions)

    def forward(
        self,
        x: Operand,
        layers: Iterable[str] | None = None,
        *,
        test: bool | None = None,
        train: bool | None = None,
    ) -> dict[str, Variable]:
        """Returns the outputs of ``layers``, by default "prob", and computes no later ones."""
        stages, wanted = self.functions, {"prob"} if layers is None else set(layers)
        if unknown := sorted(wanted - set(stages)):
            raise ValueError(f"{type(self).__name__} has no {unknown}. Choose from {list(stages)}.")
        if train is None:
            train = config.train if test is None else not test
        elif test is not None:
            raise TypeError(f"{type(self).__name__}: give train or test, not both.")
        outputs: dict[str, Variable] = {}
        with using_config("train", train):
            for name, steps in stages.items():
                if len(outputs) == len(wanted):
                    break
                x = _run(steps, x)
                if name in wanted:
                    outputs[name] = x
                for side, source in self._side_outputs:
                    if source == name and side in wanted:
                        outputs[side] = _run(stages[side], x)
        return outputs

    def extract(
        self,
        images: Iterable[Any],
        layers: Iterable[str] | None = None,
        size: Size = (224, 224),
        *,
        volatile: Any = False,
        **mode: bool,
    ) -> dict[str, Variable]:
        """Prepares the images and returns the outputs of ``layers``."""
        x = self.device.send(np.stack([prepare(image, size, self._mean) for image in images]))
        record = config.enable_backprop and str(volatile).lower() not in ("on", "true")
        with using_config("enable_backprop", record):
            return self(Variable(x), layers=[self._features] if layers is None else layers, **mode)

    def predict(self, images: Iterable[Any], oversample: bool = True) -> Variable:
        """(N, 1000) probabilities: of the centre, or the mean over five crops and their mirrors."""
        from nnkit._graph.following import up_to_date

        x = np.stack([prepare(image, (256, 256), self._mean) for image in images])
        corners = [(0, 0), (0, 32), (32, 0), (32, 32)] if oversample else []
        crops = [x[..., i : i + 224, j : j + 224] for i, j in [*corners, (16, 16)]]
        if oversample:
            crops += [crop[..., ::-1] for crop in crops]
        with using_config("enable_backprop", False), using_config("train", False):
            batch = Variable(self.device.send(np.concatenate(crops)))
            y = up_to_date(self)(batch, layers=["prob"])["prob"]
            return F.mean(F.reshape(y, (len(crops), len(x), -1)), axis=0)


def _run(steps: Iterable[Callable[..., Any]], x: Any) -> Any:
    for step in steps:
        x = step(x)
    return x
