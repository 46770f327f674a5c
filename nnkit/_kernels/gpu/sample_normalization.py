"""Layer, RMS, group and L2 normalization, for values of any size.

Looking at the variances, as the CPU's callers do, would make the host wait. So a line whose squares
would be out of range is scaled by a power of two, and its variance is stored as minus its root.
"""

import math

import cupy

from nnkit._base.arrays import Array, wide_dtype
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.lines import Lines
from nnkit._kernels.reference.sample_normalization import Three
from nnkit._kernels.registry import override

_HELPERS = """
// Squares of values from 1 / LIMIT to LIMIT, and sums of those, are in range.
#define LIMIT W(sizeof(W) == 4 ? 0x1p40 : 0x1p320)

__device__ W factor_for(W peak) {
    if (peak > LIMIT) return 1 / LIMIT / LIMIT;
    return peak > 0 && peak < 1 / LIMIT ? LIMIT * LIMIT : 1;
}
__device__ W stored(W square, W factor) {
    return factor == 1 ? square : -sqrt(square) / factor;
}
// Four times the inverse of the deviation, which by itself could be too small for a float.
__device__ W four_over(W variance, W eps) {
    return variance < 0 ? 1 / hypot(variance / 4, sqrt(eps) / 4) : 4 * rsqrt(variance + eps);
}
__device__ W unit(W x, W mean, W scale) { return (x / 4 - mean / 4) * scale; }
"""

_FACTOR = """
    W peak = 0;
    FOR_EACH { peak = maximum(peak, fabs(x)); }
    const W factor = factor_for(largest(peak));
"""

_NORM = Lines(
    "sample_norm",
    "x, gamma, beta, eps, count, centered",
    "y, line mean, line variance",
    _FACTOR
    + """
    W center = 0, error = 0, squares = 0;
    if (centered) {
        FOR_EACH { center += x * factor; }
        center = total(center) / count;
    }
    FOR_EACH { const W d = x * factor - center; error += d, squares += d * d; }
    error = centered ? total(error) / count : 0;  // what rounding did to a large mean
    const W square = maximum(total(squares) / count - error * error, 0);
    const W kept = stored(square, factor), scale = four_over(kept, eps);
    if (is_first) mean = (center + error) / factor, variance = kept;
    center /= factor, error *= scale / 4 / factor;
    FOR_EACH { y = (unit(x, center, scale) - error) * gamma + beta; }
    """,
    _HELPERS,
)

_NORM_GRAD = Lines(
    "sample_norm_grad",
    "x, gy, gamma, line mean, line variance, eps, count, centered",
    "gx",
    """
    const W scale = four_over(variance, eps);
    W shift = 0, slope = 0;
    FOR_EACH { shift += gy * gamma, slope += gy * gamma * unit(x, mean, scale); }
    shift = centered ? total(shift) / count : 0, slope = total(slope) / count;
    FOR_EACH { gx = (gy * gamma - shift - unit(x, mean, scale) * slope) * scale / 4; }
    """,
    _HELPERS,
)

_PARAMETER_GRADS = Lines(
    "sample_norm_parameter_grads",
    "x, gy, mean, variance, eps",
    "line ggamma, line gbeta",
    """
    double products = 0, sum = 0;
    FOR_EACH { products += gy * unit(x, mean, four_over(variance, eps)), sum += gy; }
    if (summed(products, sum)) ggamma = products, gbeta = sum;
    """,
    _HELPERS,
)

_L2_NORM = Lines(
    "l2_norm",
    "x, eps, count",
    "y, line mean_square",
    _FACTOR
    + """
    W squares = 0;
    FOR_EACH { squares += (x * factor) * (x * factor); }
    squares = total(squares);
    if (is_first) mean_square = stored(squares / count, factor);
    FOR_EACH { y = x * factor / (sqrt(squares) + eps * factor); }
    """,
    _HELPERS,
)

_L2_NORM_GRAD = Lines(
    "l2_norm_grad",
    "x, gy, line mean_square, eps, count",
    "gx",
    """
    const W factor = mean_square < 0 ? factor_for(-mean_square) : 1;
    const W norm = (mean_square < 0 ? -mean_square * factor : sqrt(mean_square)) * sqrt(count);
    const W divisor = norm + eps * factor;
    W along = 0;
    FOR_EACH { along += gy * (x * factor / divisor); }
    along = total(along) / (norm == 0 ? 1 : norm);
    FOR_EACH { gx = (gy - x * factor * along) / divisor * factor; }
    """,
    _HELPERS,
)


def _per_line(x: Array, axis: int) -> Array:
    return cupy.empty((*x.shape[:axis], 1, *x.shape[axis + 1 :]), wide_dtype(x.dtype))


def _wide_like(x: Array) -> Array:
    return layout.like(x, wide_dtype(x.dtype))


def _along(values: Array, axis: int, x: Array) -> Array:
    return values if axis == x.ndim - 1 else values.reshape(-1, *[1] * (x.ndim - 1 - axis))


@override("gpu")
def axis_norm(x: Array, gamma: Array, beta: Array | None, axis: int, eps: float) -> Three:
    results = _wide_like(x), _per_line(x, axis), _per_line(x, axis)
    shift = 0.0 if beta is None else _along(beta, axis, x)
    numbers = float(eps), float(x.shape[axis]), beta is not None
    _NORM(x, _along(gamma, axis, x), shift, *numbers, *results, axes=(axis,))
    return results


@override("gpu")
def axis_norm_grad(
    x: Array,
    gy: Array,
    gamma: Array,
    mean: Array,
    variance: Array,
    axis: int,
    eps: float,
    centered: bool,
    overwrite_gy: bool = False,
) -> Three:
    gx, sums = _wide_like(x), [cupy.empty(gamma.shape, mean.dtype) for _ in range(2)]
    statistics, count = (mean, variance, float(eps)), float(x.shape[axis])
    _NORM_GRAD(x, gy, _along(gamma, axis, x), *statistics, count, centered, gx, axes=(axis,))
    _PARAMETER_GRADS(x, gy, *statistics, *sums, axes=(*range(axis), *range(axis + 1, x.ndim)))
    return gx, sums[0], sums[1]


def _grouped(x: Array, groups: int) -> Array:
    """(N, C, ...) -> (N, groups, C / groups, ...), a view."""
    return x.reshape(len(x), groups, -1, *x.shape[2:])


@override("gpu")
def group_norm(x: Array, gamma: Array, beta: Array, groups: int, eps: float) -> Three:
    y, shape = _wide_like(x), (groups, -1, *[1] * (x.ndim - 2))
    mean, variance = (cupy.empty((len(x), groups), y.dtype) for _ in range(2))
    inputs = _grouped(x, groups), gamma.reshape(shape), beta.reshape(shape)
    numbers, axes = (float(eps), x.size / mean.size, True), tuple(range(2, x.ndim + 1))
    _NORM(*inputs, *numbers, _grouped(y, groups), mean, variance, axes=axes)
    return y, mean, variance


@override("gpu")
def group_norm_grad(
    x: Array,
    gy: Array,
    gamma: Array,
    mean: Array,
    variance: Array,
    eps: float,
    overwrite_gy: bool = False,
) -> Three:
    gx, groups, ones = _wide_like(x), mean.shape[1], [1] * (x.ndim - 2)
    x, gy, gamma = _grouped(x, groups), _grouped(gy, groups), gamma.reshape(groups, -1, *ones)
    statistics = *[each.reshape(*mean.shape, 1, *ones) for each in (mean, variance)], float(eps)
    count, pixels = float(math.prod(x.shape[2:])), range(3, x.ndim)
    _NORM_GRAD(x, gy, gamma, *statistics, count, True, _grouped(gx, groups), axes=(2, *pixels))
    sums = [cupy.empty(x.shape[1:3], mean.dtype) for _ in range(2)]
    _PARAMETER_GRADS(x, gy, *statistics, *sums, axes=(0, *pixels))
    return gx, sums[0].ravel(), sums[1].ravel()


@override("gpu")
def l2_norm(x: Array, axis: int, eps: float) -> tuple[Array, Array]:
    results = _wide_like(x), _per_line(x, axis)
    _L2_NORM(x, float(eps), float(x.shape[axis]), *results, axes=(axis,))
    return results


@override("gpu")
def l2_norm_grad(
    x: Array, gy: Array, mean_square: Array, axis: int, eps: float, overwrite_gy: bool = False
) -> Array:
    gx = _wide_like(x)
    _L2_NORM_GRAD(x, gy, mean_square, float(eps), float(x.shape[axis]), gx, axes=(axis,))
    return gx
