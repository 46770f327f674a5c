"""Seeded weights and images, the same for the tests and for the recording."""

import math
import zlib

import numpy as np

# Drawing VGG's 138 million numbers would be slow. A prime length keeps rows from repeating.
POOL = np.random.RandomState(0).uniform(-1, 1, 200_003).astype(np.float32)
# Scales of batch norm that keep each model's activations near 1.
GAMMA = {"resnet18": 0.8, "resnet34": 0.62, "resnet50": 0.66, "mobilenet_v2": 0.8}
CLASSES = 20


def array_for(model, name, shape):
    """``name`` is torchvision's or timm's."""
    if name.endswith("num_batches_tracked"):
        return np.array(7)
    noise = np.roll(POOL, zlib.crc32(name.encode()) % len(POOL))[: math.prod(shape)]
    has_norm = model in GAMMA
    if len(shape) > 1:
        # Small filters and small variances, so that batch norm's eps shows in the logits.
        gain = 0.1 if has_norm and len(shape) == 4 else 1
        values = noise * (gain * math.sqrt(6 / math.prod(shape[1:])))
    elif name.endswith("running_var"):
        values = 0.01 + 0.005 * noise
    elif name.endswith("running_mean"):
        values = 0.02 * noise
    else:
        values = GAMMA[model] * (1 + 0.3 * noise) if name.endswith("weight") else 0.1 * noise
    return np.resize(values if has_norm else values.astype(np.float16), shape)


def images_for(model):
    """An even size and an odd one. VGG's last map is then smaller, and wider, than 7×7."""
    sizes = [(64, 64), (45, 291 if model == "vgg16" else 71)]
    rng = np.random.RandomState(1)
    brightness = np.array([0.5, 2]).reshape(2, 1, 1, 1)
    return [(rng.randn(2, 3, *size) * brightness).astype(np.float32) for size in sizes]
