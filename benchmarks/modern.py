"""The race's modern nets: their sizes and data. ``nnkit_nets`` and ``torch_nets`` hold their code.

These nets are no lists of layers, so each is written twice, as its framework's users would. A test
holds the two to the same loss and gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.workloads import CLASSES

LEARNING_RATE = 3e-4
WEIGHT_DECAY = 0.01  # as PyTorch counts it
VOCABULARY = 2048
TIME_FEATURES = 64
Shape = tuple[int, ...]


@dataclass
class Modern:
    """``net(**sizes)`` maps the inputs and the targets to a loss. Both follow from the shape."""

    net: str  # the name of a class on either side
    sizes: dict
    input_shape: Shape
    inputs: Callable[[Shape], list[np.ndarray]]
    targets: Callable[[Shape], np.ndarray]
    gpu_batch: int


def noise(shape: Shape) -> np.ndarray:
    return np.random.standard_normal(shape).astype(np.float32)


def tokens(shape: Shape) -> np.ndarray:
    return np.random.randint(VOCABULARY, size=shape, dtype=np.int64)


def sample_labels(shape: Shape) -> np.ndarray:
    return np.random.randint(CLASSES, size=shape[0], dtype=np.int64)


def position_labels(shape: Shape) -> np.ndarray:
    return np.random.randint(CLASSES, size=(shape[0], *shape[2:]), dtype=np.int64)


def text(shape: Shape) -> list[np.ndarray]:
    return [tokens(shape)]


def signals(shape: Shape) -> list[np.ndarray]:
    return [noise(shape)]


def images_and_times(shape: Shape) -> list[np.ndarray]:
    """Each image's time comes as sines and cosines."""
    rates = np.geomspace(1, 1e-4, TIME_FEATURES // 2)
    angles = np.random.randint(1000, size=(shape[0], 1)) * rates
    return [noise(shape), np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)]


# Of each stage: expansion, kernel size, first stride, output channels, blocks.
EFFICIENTNET_B0 = [
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]

MODERN = {
    "gpt2": Modern(
        "GPT2", {"length": 256, "width": 256, "depth": 4, "heads": 4, "dropout": 0.1},
        (8, 256), text, tokens, 64,
    ),
    "llama": Modern(
        "Llama", {"width": 256, "hidden": 688, "depth": 4, "heads": 8, "key_heads": 2},
        (2, 1024), text, tokens, 16,
    ),
    "vit": Modern(
        "ViT", {"size": 64, "patch": 8, "width": 256, "depth": 6, "heads": 4},
        (32, 3, 64, 64), signals, sample_labels, 256,
    ),
    "unet": Modern(
        "UNet", {"widths": [32, 64, 128, 256]}, (4, 3, 128, 128), signals, position_labels, 32
    ),
    "convnext": Modern(
        "ConvNeXt", {"widths": [64, 128, 256], "depths": [2, 2, 2], "dropout": 0.1},
        (8, 3, 112, 112), signals, sample_labels, 128,
    ),
    "efficientnet": Modern(
        "EfficientNet", {"stages": EFFICIENTNET_B0, "features": 1280},
        (16, 3, 128, 128), signals, sample_labels, 128,
    ),
    "diffusion": Modern(
        "Denoiser", {"width": 64, "heads": 4}, (16, 3, 32, 32), images_and_times, noise, 128
    ),
    "tcn": Modern("TCN", {"width": 48, "depth": 10}, (16, 1, 4096), signals, position_labels, 64),
}  # fmt: skip
