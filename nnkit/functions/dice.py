"""The Dice loss, for segmentation."""

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.checks import check_device
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import flag, real
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, variable
from nnkit.functions._loss import reduced
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import masked, widened
from nnkit.functions.activation import sigmoid
from nnkit.functions.array import with_dtype
from nnkit.functions.loss import check_labels_fit, checked_labels, checked_shares, label_to_ignore
from nnkit.functions.reduction import mean, sum
from nnkit.functions.softmax import softmax

__all__ = ["dice_loss"]

_OP = "dice_loss"


def dice_loss(
    x: Operand,
    t: Operand,
    *,
    smooth: float = 1.0,
    ignore_label: int | None = -1,
    multilabel: bool = False,
    per_sample: bool = True,
) -> Variable:
    """Returns ``1 - (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + smooth)``, the classes' mean.

    ``p`` is the softmax of the scores. With ``multilabel``, or one channel, it is their sigmoid.

    Args:
        x: Scores, (N, C, *size).
        t: Integer labels, (N, *size), or probabilities of the shape of ``x``. For a sigmoid, masks
            from 0 to 1 of the shape of ``x``; those of one channel may lack that axis.
        smooth: A positive number, which lets a class that is rightly absent score 0.
        ignore_label: A value of ``t`` whose pixels give no loss and no gradient.
        multilabel: Whether each channel is a mask of its own.
        per_sample: Whether the sums run over each image, and the losses are averaged; or else over
            the whole batch, which is steadier for rare classes but depends on the batch size.

    >>> x = np.array([[[100.0, 100.0, -100.0]]])
    >>> F.dice_loss(x, np.array([[1, 0, 0]])).item()
    0.25
    """
    x, t = floating(_OP, "x", x), variable(_OP, "t", t)
    smooth = real(_OP, "smooth", smooth, above=0, finite=True)
    if x.ndim < 3 or not x.shape[1]:
        raise ValueError(
            f"{_OP}: x must have shape (batch, classes, *size), got {x.shape}. For one mask, add "
            f"the axis of classes with x[:, None]."
        )
    check_device(_OP, "t", t._array, "x", x.device)
    is_binary, scores = flag(_OP, "multilabel", multilabel) or x.shape[1] == 1, widened(x)
    pixels = tuple(range(2, x.ndim))
    axes = pixels if flag(_OP, "per_sample", per_sample) else (0, *pixels)
    with on_device_of(x._array):
        target, counted = _target(scores, t, is_binary, label_to_ignore(_OP, ignore_label))
        p = masked((sigmoid if is_binary else softmax)(masked(scores, counted)), counted)
        overlap, total = sum(p * target, axes), sum(p, axes) + target.sum(axes)
    losses = mean(1 - (2 * overlap + smooth) / (total + smooth), axis=-1)
    return reduced(losses, "mean", x.dtype) if per_sample else with_dtype(losses, x.dtype)


def _target(x: Variable, t: Variable, is_binary: bool, ignore: int) -> tuple[Array, Array]:
    """Returns each class's share of each pixel, and which of those count."""
    if is_binary:
        masks = t.array[:, None] if t.ndim == x.ndim - 1 and x.shape[1] == 1 else t.array
        if masks.shape != x.shape:
            raise ValueError(
                f"{_OP}: x of shape {x.shape} needs a mask for each channel, got t of shape "
                f"{t.shape}. Class numbers need two or more channels, and no multilabel."
            )
        return checked_shares(_OP, masks, x.dtype, ignore)
    if t.shape == x.shape and t.dtype.kind == "f":
        shares, _ = checked_shares(_OP, t.array, x.dtype, ignore)
        return shares, (shares != 0).any(axis=1, keepdims=True)
    check_labels_fit(_OP, x, t, x.shape[:1] + x.shape[2:])
    labels, counted = checked_labels(_OP, t.array, x.shape[1], ignore)
    classes = x.xp.arange(x.shape[1], dtype=np.int64).reshape(-1, *[1] * (x.ndim - 2))
    return ((labels[:, None] == classes) & counted[:, None]).astype(x.dtype), counted[:, None]
