"""The transform that a checkpoint was evaluated with: building it, and keeping it in a file."""

import json
from typing import Any

import numpy as np

from nnkit._base.numbers import choice, real
from nnkit.core.serializer import NOTE_KEY, AbstractSerializer, Deserializer
from nnkit.models._finding import Folder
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


_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers


def published_preprocessing(folder: Folder) -> Compose:
    """Follows transformers' preprocessor_config.json, if there is one."""
    name = "preprocessor_config.json"
    if (given := folder.json(name)) is None:
        return imagenet_preprocessing()
    kind = str(given.get("image_processor_type") or given.get("feature_extractor_type"))
    is_convnext, is_bit = kind.startswith("ConvNext"), kind.startswith("Bit")
    given = {key: value for key, value in given.items() if value is not None}
    resampling = choice(name, "resample", given.get("resample", 2 + is_bit), _RESAMPLING)
    size = _size(given.get("size", 384 if is_convnext else 224), not (is_convnext or is_bit))
    crop = _size(given.get("crop_size", 224), True) if given.get("do_center_crop") else None
    if is_convnext and isinstance(size, int):  # it crops only below 384 pixels
        crop = size, size
        size = int(size / given.get("crop_pct", 0.875)) if size < 384 else crop
    steps: list[Any] = [Resize(size, _RESAMPLING[resampling])] * given.get("do_resize", True)
    steps += [] if crop is None else [CenterCrop(crop)]
    mean, std = given.get("image_mean", 0.5), given.get("image_std", 0.5)
    mean, std = (mean, std) if given.get("do_normalize", True) else (0, 1)
    gain = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
    return Compose([*steps, Normalize(np.divide(mean, gain), np.divide(std, gain))])


def _size(size: Any, is_square: bool) -> Any:
    """Returns ``(height, width)``, or the length of the shorter side."""
    if isinstance(size, dict):
        return size.get("shortest_edge") or (size["height"], size["width"])
    return tuple(size) if isinstance(size, list) else (size, size) if is_square else size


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
