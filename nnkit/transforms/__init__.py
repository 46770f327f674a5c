"""Preparing and augmenting images of shape (C, H, W).

A transform returns a new array of the same dtype. Given ``(image, label, ...)``, it changes the
image, and one that moves pixels moves the masks with it. A mask is an array of shape (H, W) or
(C, H, W) with the image's height and width. The random ones draw from ``get_rng()``.

``mixup`` takes a whole batch instead.
"""

from nnkit._base.seeding import get_rng
from nnkit.transforms.color import ColorJitter, Normalize
from nnkit.transforms.compose import Compose
from nnkit.transforms.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomRotate,
    Resize,
    Rotate,
)
from nnkit.transforms.mixing import mixup

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRotate",
    "Resize",
    "Rotate",
    "get_rng",
    "mixup",
]
