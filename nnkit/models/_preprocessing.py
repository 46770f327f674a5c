"""Builds the transform that a checkpoint was evaluated with."""

from typing import Any

from nnkit.transforms import CenterCrop, Compose, Normalize, Resize

_IMAGENET: dict[str, Any] = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bilinear",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def preprocessing(given: dict[str, Any]) -> Compose:
    """``given`` is the ``pretrained_cfg`` of timm's config.json. The defaults are ImageNet's."""
    settings = _IMAGENET | {name: value for name, value in given.items() if value is not None}
    _, height, width = settings["input_size"]
    before_crop = int(height / settings["crop_pct"]), int(width / settings["crop_pct"])
    if settings["crop_mode"] not in ("center", "squash"):
        raise ValueError(f"crop_mode must be 'center' or 'squash', got {settings['crop_mode']!r}.")
    size = before_crop if settings["crop_mode"] == "squash" else max(before_crop)
    return Compose(
        [
            Resize(size, settings["interpolation"]),
            CenterCrop((height, width)),
            Normalize(settings["mean"], settings["std"]),
        ]
    )
