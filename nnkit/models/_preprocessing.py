"""The transform that a checkpoint was evaluated with: building it, and keeping it in a file."""

import json
from typing import Any

import numpy as np

from nnkit._base.numbers import choice, real
from nnkit.core.serializer import NOTE_KEY, AbstractSerializer, Deserializer
from nnkit.transforms import CenterCrop, Compose, Normalize, Resize

_TIMM: dict[str, Any] = {  # what timm assumes where a config is silent
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bicubic",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


class ResizeToCover:
    """Resizes (C, H, W) in proportion, so that it just covers ``size``: ``(height, width)``."""

    def __init__(self, size: tuple[int, int], interpolation: str) -> None:
        Resize(size, interpolation)  # checks them
        self.size, self.interpolation = tuple(size), interpolation

    def __call__(self, example: Any) -> Any:
        height, width = (example[0] if isinstance(example, tuple) else example).shape[-2:]
        ratio = min(height / self.size[0], width / self.size[1])
        return Resize((round(height / ratio), round(width / ratio)), self.interpolation)(example)


def imagenet_preprocessing() -> Compose:
    """torchvision's, for weights that come without a config."""
    return preprocessing({"interpolation": "bilinear"})


def preprocessing(given: dict[str, Any], channels: int | None = None) -> Compose:
    """``given`` is timm's ``pretrained_cfg``, and ``channels`` its ``in_chans``."""
    settings = _TIMM | {name: value for name, value in given.items() if value is not None}
    (_, height, width), share = settings["input_size"], settings["crop_pct"]
    mode, interpolation = settings["crop_mode"], settings["interpolation"]
    choice("pretrained_cfg", "crop_mode", mode, ("center", "squash"))
    real("pretrained_cfg", "crop_pct", share, above=0, maximum=1)
    size = int(height / share), int(width / share)
    if mode == "squash" or height == width:
        resize: Any = Resize(size if mode == "squash" else size[0], interpolation)
    else:
        resize = ResizeToCover(size, interpolation)
    mean, std = (
        value if channels in (None, np.size(value)) else np.mean(value)
        for value in (settings["mean"], settings["std"])
    )
    return Compose([resize, CenterCrop((height, width)), Normalize(mean, std)])


_STEPS: dict[str, tuple[type, tuple[str, ...]]] = {
    "Resize": (Resize, ("size", "interpolation")),
    "ResizeToCover": (ResizeToCover, ("size", "interpolation")),
    "CenterCrop": (CenterCrop, ("size",)),
    "Normalize": (Normalize, ("mean", "std")),
}


def serialize_preprocessing(serializer: AbstractSerializer, preprocess: Any) -> Any:
    """Saves ``preprocess``, or returns the saved one. One with other steps is left alone."""
    text = _as_json(preprocess)
    if not isinstance(serializer, Deserializer):
        if text not in (None, _as_json(imagenet_preprocessing())):
            serializer(NOTE_KEY, text)
        return preprocess
    saved = serializer(NOTE_KEY, "") if NOTE_KEY in serializer else None
    if text is None or saved == text:
        return preprocess
    if saved is None:
        return imagenet_preprocessing() if serializer._is_undoing else preprocess
    try:
        return Compose([_STEPS[name][0](*values) for name, *values in json.loads(saved)])
    except (KeyError, TypeError, ValueError):
        serializer._refuse(NOTE_KEY, "does not describe a preprocessing")
        return preprocess


def _as_json(preprocess: Any) -> str | None:
    """Returns None for a transform with other steps than those that a config gives."""
    if type(preprocess) is not Compose:
        return None
    steps = []
    for step in preprocess.transforms:
        kind, names = _STEPS.get(type(step).__name__, (None, ()))
        if type(step) is not kind:
            return None
        steps.append([type(step).__name__, *(np.array(getattr(step, n)).tolist() for n in names)])
    return json.dumps(steps)
