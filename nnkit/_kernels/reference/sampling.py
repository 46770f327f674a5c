"""Reading images bilinearly at any points, with zeros outside them, and the gradients of that.

``x`` is (N, C, H, W). ``rows`` and ``columns`` are (N, P), and the values at those points are
(N, P, C). ``slopes`` says, for the rows and for the columns, whether to take the derivative along
that axis in place of the value.
"""

from collections.abc import Iterator

from nnkit._base.arrays import Array, Shape, array_module, widen
from nnkit._kernels.reference.scatter import scatter_add
from nnkit._kernels.registry import kernel

Slopes = tuple[bool, bool]


def _sides(position: Array, size: int, is_slope: bool) -> Iterator[tuple[Array, Array]]:
    """Yields the element on each side of the positions, or ``size`` for none, and its weight."""
    xp, position = array_module(position), widen(position)
    before = xp.floor(position)
    fraction = position - before
    weights = (-1, 1) if is_slope else (1 - fraction, fraction)
    for element, weight in zip((before, before + 1), weights):
        exists = (element >= 0) & (element < size)
        yield xp.where(exists, element, size).astype("int64"), weight * xp.ones_like(fraction)


def _corners(
    rows: Array, columns: Array, size: Shape, slopes: Slopes
) -> Iterator[tuple[tuple[Array, ...], Array]]:
    """Yields an index into (N, H + 1, W + 1, C), and the weights of what it picks."""
    image = array_module(rows).arange(len(rows))[:, None]
    across = list(_sides(columns, size[1], slopes[1]))
    for row, row_weight in _sides(rows, size[0], slopes[0]):
        for column, column_weight in across:
            yield (image, row, column), (row_weight * column_weight)[..., None]


def _bordered(like: Array, channels: int, size: Shape) -> Array:
    shape = (len(like), size[0] + 1, size[1] + 1, channels)
    return array_module(like).zeros(shape, like.dtype)


def _pixels(x: Array) -> Array:
    pixels = _bordered(x := widen(x), x.shape[1], x.shape[2:])
    pixels[:, :-1, :-1] = x.transpose(0, 2, 3, 1)
    return pixels


def _read(pixels: Array, rows: Array, columns: Array, slopes: Slopes) -> Array:
    size = pixels.shape[1] - 1, pixels.shape[2] - 1
    return sum(pixels[index] * weight for index, weight in _corners(rows, columns, size, slopes))


@kernel
def sample(x: Array, rows: Array, columns: Array, slopes: Slopes) -> Array:
    """Returns the values at the points."""
    return _read(_pixels(x), rows, columns, slopes).astype(x.dtype, copy=False)


@kernel
def unsample(values: Array, rows: Array, columns: Array, slopes: Slopes, size: Shape) -> Array:
    """Returns images of that ``size``, to which each value is added: the adjoint of ``sample``."""
    pixels = _bordered(wide := widen(values), values.shape[2], size)
    for index, weight in _corners(rows, columns, size, slopes):
        scatter_add(pixels, index, wide * weight)
    return pixels[:, :-1, :-1].transpose(0, 3, 1, 2).astype(values.dtype)


@kernel
def sample_grad_points(x: Array, rows: Array, columns: Array, gy: Array) -> tuple[Array, Array]:
    """Returns the gradients of ``rows`` and ``columns``, for a ``sample`` without slopes."""
    pixels = _pixels(x)
    g_rows, g_columns = (
        (_read(pixels, rows, columns, slopes) * gy).sum(axis=2).astype(x.dtype)
        for slopes in ((True, False), (False, True))
    )
    return g_rows, g_columns
