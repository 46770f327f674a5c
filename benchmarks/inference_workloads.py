"""The inference benchmark's nets: their sizes and inputs. ``inference_nets`` builds them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.modern import EFFICIENTNET_B0, MODERN

BERT_VOCABULARY = 30522


def images(batch: int, size: int = 224) -> list[np.ndarray]:
    return [np.random.default_rng(0).standard_normal((batch, 3, size, size), np.float32)]


def padded_text(batch: int, length: int = 64) -> list[np.ndarray]:
    """Ids (batch, length), and a mask that is false at the padding: up to a quarter of a row."""
    random = np.random.default_rng(0)
    mask = np.arange(length) < random.uniform(0.75, 1, (batch, 1)) * length
    return [random.integers(1, BERT_VOCABULARY, mask.shape) * mask, mask]


def weights_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def onnx_file(folder: Path, name: str, batch: int) -> Path:
    return folder / f"{name}-{batch}.onnx"


@dataclass
class Inference:
    """``net(**sizes)`` maps ``inputs(batch)`` to one array."""

    title: str
    net: str  # its name in torch_nets, and in nnkit.models or nnkit_nets
    sizes: dict = field(default_factory=dict)
    inputs: Callable[..., list[np.ndarray]] = images


INFERENCE = {
    "resnet18": Inference("ResNet-18", "resnet18"),
    "resnet50": Inference("ResNet-50", "resnet50"),
    "mobilenet": Inference("MobileNetV2", "mobilenet_v2"),
    "efficientnet": Inference(
        "EfficientNet-B0", "EfficientNet",
        {"stages": EFFICIENTNET_B0, "features": 1280, "classes": 1000},
    ),
    "convnext": Inference(
        "ConvNeXt-T", "ConvNeXt",
        {"widths": [96, 192, 384, 768], "depths": [3, 3, 9, 3], "dropout": 0.1, "classes": 1000},
    ),
    "vit": Inference(
        "ViT-S/16", "ViT",
        {"size": 224, "patch": 16, "width": 384, "depth": 12, "heads": 6, "classes": 1000},
    ),
    "unet": Inference("U-Net", "UNet", MODERN["unet"].sizes, partial(images, size=256)),
    "bert": Inference(
        "BERT", "Bert",
        {"vocabulary": BERT_VOCABULARY, "length": 512, "width": 384, "depth": 6, "heads": 12},
        padded_text,
    ),
}  # fmt: skip
