"""Per-channel sums and maps, and batch normalization in two launches each way."""

import cupy

from nnkit._base.arrays import Array, wide_dtype
from nnkit._base.faults import guard_for
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.batching import Map
from nnkit._kernels.gpu.lines import Lines
from nnkit._kernels.gpu.reduction import SUM
from nnkit._kernels.registry import override

# Far from zero, the mean of the squares would lose the variance to rounding. So they are taken
# about one of the values.
_MOMENTS = Lines(
    "channel_moments",
    "x, line sample, count, decay, share, line has_fault",
    "line mean, line variance, line running_mean, line running_var",
    """
    const double origin = isfinite(sample) ? sample : 0;
    double sum = 0, squares = 0;
    FOR_EACH { sum += x - origin, squares += (x - origin) * (x - origin); }
    if (summed(sum, squares)) {
        const W center = origin + sum / count, spread = (squares - sum * sum / count) / count;
        mean = center;
        // Squares that overflow give NaN: an infinite variance would normalize everything to zero.
        variance = spread < 0 ? W(0) : spread + (spread - spread);
        if (has_fault) return;
        running_mean = decay * W(running_mean) + W(1 - decay_) * center;
        running_var = decay * W(running_var) + share * variance;
    }
    """,
)

_GRAD_SUMS = Lines(
    "channel_grad_sums",
    "x, gy, line center, line variance, eps",
    "line gy_sum, line moment",
    """
    double sum = 0, products = 0;
    FOR_EACH { sum += gy, products += gy * (x - center); }
    if (summed(sum, products)) gy_sum = sum, moment = products / sqrt(variance + eps);
    """,
)

_AFFINE = Map(
    "channel_affine",
    "x, line center, line scale, line shift",
    "y",
    "y = (x - center) * scale + shift;",
)

_AFFINE_GRAD = Map(
    "batch_norm_grad",
    "x, gy, line center, line x_scale, line shift, line gy_scale",
    "gx",
    "gx = (x - center) * x_scale + shift + gy * gy_scale;",
)

_NORMALIZE = Lines(
    "batch_norm",
    "x, line mean, line variance, line gamma, line beta, eps",
    "y",
    """
    const W scale = gamma * rsqrt(variance + eps);
    FOR_EACH { y = (x - mean) * scale + beta; }
    """,
)

_NORMALIZE_GRAD = Lines(
    "batch_norm_backward",
    "x, gy, line mean, line variance, line gamma, line ggamma, line gbeta, eps, share",
    "gx",
    """
    const W inv_std = rsqrt(variance + eps), scale = gamma * inv_std;
    const W slope = ggamma * share * inv_std, shift = gbeta * share;
    FOR_EACH { gx = (gy - shift - (x - mean) * slope) * scale; }
    """,
)


def _others(x: Array) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def _per_channel(x: Array) -> Array:
    return cupy.empty(x.shape[1], wide_dtype(x.dtype))


def _moments(x: Array, decay: float, *running: Array | None) -> tuple[Array, Array]:
    count, results = x.size // x.shape[1], (_per_channel(x), _per_channel(x))
    sample = x[(0, slice(None), *[0] * (x.ndim - 2))]
    share = (1 - decay) * count / max(count - 1, 1)
    _MOMENTS(x, sample, count, decay, share, guard_for(x), *results, *running, axes=_others(x))
    return results


@override("gpu")
def channel_sum(x: Array) -> Array:
    SUM(x, 1.0, sums := _per_channel(x), axes=_others(x))
    return sums


@override("gpu")
def channel_moments(x: Array) -> tuple[Array, Array]:
    return _moments(x, 1.0, None, None)


@override("gpu")
def channel_grad_sums(x: Array, gy: Array, center: Array) -> tuple[Array, Array]:
    sums = _per_channel(x), _per_channel(x)
    _GRAD_SUMS(x, gy, center, 1.0, 0.0, *sums, axes=_others(x))
    return sums


@override("gpu")
def channel_affine(x: Array, center: Array, scale: Array, shift: Array) -> Array:
    _AFFINE(x, center, scale, shift, y := layout.like(x), axes=_others(x))
    return y


@override("gpu")
def batch_norm_grad(
    x: Array,
    gy: Array,
    center: Array,
    x_scale: Array,
    shift: Array,
    gy_scale: Array,
    overwrite_gy: bool = False,
) -> Array:
    _AFFINE_GRAD(x, gy, center, x_scale, shift, gy_scale, gx := layout.like(x), axes=_others(x))
    return gx


@override("gpu")
def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    eps: float,
    running_mean: Array | None,
    running_var: Array | None,
    decay: float,
) -> tuple[Array, Array, Array]:
    mean, variance = _moments(x, float(decay), running_mean, running_var)
    _NORMALIZE(x, mean, variance, gamma, beta, float(eps), y := layout.like(x), axes=_others(x))
    return y, mean, variance


@override("gpu")
def batch_norm_backward(
    x: Array, gy: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    gx, ggamma, gbeta, axes = layout.like(x), _per_channel(x), _per_channel(x), _others(x)
    _GRAD_SUMS(x, gy, mean, variance, float(eps), gbeta, ggamma, axes=axes)
    numbers = float(eps), x.shape[1] / x.size
    _NORMALIZE_GRAD(x, gy, mean, variance, gamma, ggamma, gbeta, *numbers, gx, axes=axes)
    return gx, ggamma, gbeta
