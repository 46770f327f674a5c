"""How large and how spread out the elements are: norms, variances, and the angle of two vectors."""

import math
from typing import Any

from nnkit._base.numbers import flag, must_be, real
from nnkit.core.variable import Variable
from nnkit.functions._l2_normalizing import euclidean_norm
from nnkit.functions._op import Axes, Operand
from nnkit.functions._pointwise import widened
from nnkit.functions._shapes import axes_of, common_shape, one_axis
from nnkit.functions.arithmetic import float_pair
from nnkit.functions.array import as_floats, broadcast_to, cast, with_dtype, with_shape
from nnkit.functions.elementwise import clip, square
from nnkit.functions.extrema import max, min
from nnkit.functions.logic import where
from nnkit.functions.rearranging import squeeze
from nnkit.functions.reduction import mean, sum

__all__ = ["cosine_similarity", "norm", "std", "var"]


def _finished(op: str, y: Variable, axes: tuple[int, ...], keepdims: bool, dtype: Any) -> Variable:
    """Returns a widened result, which has kept its axes, as the caller asked for it."""
    return with_dtype(y if flag(op, "keepdims", keepdims) else squeeze(y, axes), dtype)


def _variance(op: str, x: Variable, axes: tuple[int, ...], ddof: float) -> Variable:
    ddof, x = real(op, "ddof", ddof, minimum=0, finite=True), widened(x)
    # The mean of the squares less the square of the mean would cancel. The second centering takes
    # out the rounding of the first mean, so that equal elements give exactly 0.
    x = x - mean(x, axes, keepdims=True)
    squares = square(x - mean(x, axes, keepdims=True))
    if not ddof:
        return mean(squares, axes, keepdims=True)
    freedom = math.prod(x.shape[axis] for axis in axes) - ddof
    return sum(squares, axes, keepdims=True) / (freedom if freedom > 0 else math.nan)


def var(x: Operand, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Variable:
    """Returns the variance over ``axis``, by default all. ``keepdims`` leaves them with size 1.

    The sum of the ``n`` squared deviations is divided by ``n - ddof``, and is NaN unless that is
    positive. The default is NumPy's; PyTorch's is ``ddof=1``.

    >>> F.var(np.array([1.0, 3.0])).item(), F.var(np.array([1.0, 3.0]), ddof=1).item()
    (1.0, 2.0)
    """
    x = as_floats("var", x)
    axes = axes_of("var", axis, x.shape)
    return _finished("var", _variance("var", x, axes, ddof), axes, keepdims, x.dtype)


def _power(x: Variable, exponent: float) -> Variable:
    """Returns a power of ``x >= 0``, with a slope of 0 at 0, where it might be infinite."""
    is_zero = x == 0
    return where(is_zero, 0, where(is_zero, 1, x) ** exponent)


def std(x: Operand, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Variable:
    """Returns the standard deviation: the root of ``var``. Where it is 0, so is its gradient.

    >>> F.std(np.array([[1.0, 5.0], [2.0, 2.0]]), axis=1).tolist()
    [2.0, 0.0]
    """
    x = as_floats("std", x)
    axes = axes_of("std", axis, x.shape)
    y = _power(_variance("std", x, axes, ddof), 0.5)
    return _finished("std", y, axes, keepdims, x.dtype)


def _peak(sizes: Variable, axes: tuple[int, ...]) -> Variable:
    """The largest of elements that are not negative, which is 0 if there are none."""
    return (max if sizes.size else sum)(sizes, axes, keepdims=True)


def _vector_norm(x: Variable, order: float, axes: tuple[int, ...]) -> Variable:
    if order == 2:
        return euclidean_norm(x, axes)
    sizes = abs(x)
    if order == 0:
        return sum(cast(sizes != 0, x.dtype), axes, keepdims=True)
    if order == 1:
        return sum(sizes, axes, keepdims=True)
    if math.isinf(order):
        return _peak(sizes, axes) if order > 0 else min(sizes, axes, keepdims=True)
    # In units of the largest element no power overflows. The unit cancels, so it needs no gradient.
    unit = _peak(sizes.detach(), axes)
    unit = where((unit > 0) & (unit < math.inf), unit, 1)
    return _power(sum(_power(sizes / unit, order), axes, keepdims=True), 1 / order) * unit


def _matrix_norm(x: Variable, order: float, axes: tuple[int, ...]) -> Variable:
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = sum(abs(x), summed, keepdims=True)
    return _peak(sums, (compared,)) if order > 0 else min(sums, compared, keepdims=True)


def norm(
    x: Operand, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Variable:
    """Returns the norm over ``axis``, by default all axes, as ``np.linalg.norm`` does.

    It overflows or underflows only where its result does, and its gradient at zero is zero.

    Args:
        x: Any shape.
        ord: None is the root of the sum of squares, over any number of axes. Over one axis, a
            positive ``p`` is ``sum(|x| ** p) ** (1 / p)``, 0 counts what is not 0, and ``inf`` and
            ``-inf`` are the largest and the smallest ``|x|``. Over two, "fro" is None, 1 and
            ``inf`` are the largest sum of a column and of a row, and their negatives the smallest.
        keepdims: Whether to leave the axes with size 1.

    >>> F.norm(np.array([[3.0, 4.0], [0.0, 0.0]]), axis=1).tolist()
    [5.0, 0.0]
    """
    x = as_floats("norm", x)
    axes = axes_of("norm", axis, x.shape)
    order = ord if ord is None or isinstance(ord, str) else real("norm", "ord", ord)
    if order is None or (order == "fro" and len(axes) == 2):
        y = euclidean_norm(widened(x), axes)
    elif isinstance(order, float) and len(axes) == 1 and (order >= 0 or order == -math.inf):
        y = _vector_norm(widened(x), order, axes)
    elif isinstance(order, float) and len(axes) == 2 and abs(order) in (1, math.inf):
        y = _matrix_norm(widened(x), order, axes)
    else:
        allowed = {1: "None, at least 0 or -inf", 2: "None, 'fro', 1, -1, inf or -inf"}
        name, hint = (
            f"ord over {len(axes)} axes",
            "For a vector's norm, give one axis or x.ravel().",
        )
        raise ValueError(must_be("norm", name, allowed.get(len(axes), "None"), ord, hint))
    return _finished("norm", y, axes, keepdims, x.dtype)


def cosine_similarity(x1: Operand, x2: Operand, axis: int = 1, eps: float = 1e-8) -> Variable:
    """Returns the cosine of the angle between vectors along ``axis``: (N, D), (N, D) -> (N,).

    The inputs broadcast. A norm below ``eps`` counts as ``eps``, so a zero vector gives 0.

    >>> F.cosine_similarity(np.array([[3.0, 4.0], [0.0, 0.0]]), np.array([2.0, 0.0])).tolist()
    [0.6, 0.0]
    """
    op = "cosine_similarity"
    x1, x2 = float_pair(op, x1, x2)
    shape, eps = common_shape(op, x1.shape, x2.shape), real(op, "eps", eps, minimum=0)
    axis = one_axis(op, axis, shape)

    def direction(x: Variable) -> Variable:
        x = with_shape(widened(x), (1,) * (len(shape) - x.ndim) + x.shape)
        if x.shape[axis] != shape[axis]:  # its norm counts each repeat
            x = broadcast_to(x, shape)
        return x / clip(euclidean_norm(x, (axis,)), eps, None)

    return with_dtype(sum(direction(x1) * direction(x2), axis), x1.dtype)
