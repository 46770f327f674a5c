"""Augmentation that blends the examples of a batch."""

from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module
from nnkit._base.checks import check_same_device, plain_array
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import integer, real
from nnkit.functions.loss import checked_labels


def mixup(x: Array, t: Array, classes: int | None = None, alpha: float = 0.2) -> tuple[Any, Any]:
    """Blends each example of a batch, and its label, with the one before (Zhang et al., 2018).

    The batch's one ratio is drawn from ``np.random.beta(alpha, alpha)``. ``F.accuracy``,
    ``F.softmax_cross_entropy`` and ``L.Classifier`` take the soft labels that this returns.

    Args:
        x: A batch of floats, (N, ...), on any device.
        t: Integer labels, (N, *size), of which -1 has no class. Floats are blended as they are.
        classes: The number of classes, for integer labels.
        alpha: How much is mixed: 0 is not at all, and 1 makes every ratio as likely.

    Returns:
        The new ``x``, and labels of its dtype: (N, classes, *size) from integers.

    >>> x, t = nnkit.transforms.mixup(np.ones((8, 3, 4, 4), "f"), np.arange(8), classes=10)
    >>> x.shape, t.shape
    ((8, 3, 4, 4), (8, 10))
    """
    x, t = plain_array("mixup", x), plain_array("mixup", t)
    alpha = real("mixup", "alpha", alpha, minimum=0, finite=True)
    check_same_device("mixup", [x, t])
    if x.dtype.kind != "f":
        raise TypeError(f"mixup: x must hold floats, got {x.dtype}. Use x.astype(np.float32).")
    if not x.ndim or x.shape[:1] != t.shape[:1]:
        raise ValueError(
            f"mixup: needs a batch and a label for each of its examples, got shapes {x.shape} and "
            f"{t.shape}. Call it on what the converter returns, not on one example."
        )
    with on_device_of(x):
        t = (t if t.dtype.kind == "f" else _one_hot(t, classes)).astype(x.dtype)
        ratio = float(np.random.beta(alpha, alpha)) if alpha else 1.0
        return _blended(x, ratio), _blended(t, ratio)


def _one_hot(t: Array, classes: int | None) -> Array:
    hint = "Integer labels need their number of classes."
    classes = integer("mixup", "classes", classes, minimum=1, hint=hint)
    labels, _ = checked_labels("mixup", t, classes, -1, "Raise classes, or renumber the labels.")
    return labels[:, None] == array_module(t).arange(classes).reshape(-1, *[1] * (t.ndim - 1))


def _blended(batch: Array, ratio: float) -> Array:
    return ratio * batch + (1 - ratio) * array_module(batch).roll(batch, 1, axis=0)
