"""Batches of images, (N, C, ...): their layout, and the checks of it."""

from nnkit._base.arrays import Shape
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._op import Operand

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def layout_advice(shape: Shape, rank: int, channels: int | None = None) -> str:
    """Guesses why ``shape`` is not a batch of images with ``rank`` axes and these channels."""
    if len(shape) == rank + 1:
        return "Add the missing axis: x[None] for the batch, or x[:, None] for one channel."
    if len(shape) == rank + 2 and shape[-1] == channels:
        order = (0, rank + 1, *range(1, rank + 1))
        return f"If the channels are last (NHWC), move them with x.transpose{order}."
    return "Put the batch on axis 0 and the channels on axis 1, and check the layer's size."


def spatial_rank(op: str, shape: Shape, rank: int | None) -> int:
    """Returns how many spatial axes an image has, which must be ``rank`` if that is given."""
    if len(shape) < 3 or rank not in (None, len(shape) - 2):
        raise ValueError(
            f"{op}: x must have a batch axis, a channel axis and {rank or 'some'} spatial axes, "
            f"got shape {shape}. {layout_advice(shape, rank or 1)}"
        )
    return len(shape) - 2


def check_images(op: str, x: Operand) -> Variable:
    """Returns ``x`` as a batch of images that have pixels to read."""
    x = floating(op, "x", x)
    spatial_rank(op, x.shape, 2)
    if 0 in x.shape[2:]:
        raise ValueError(f"{op}: x of shape {x.shape} has no pixels. Use images of 1 x 1 or more.")
    return x
