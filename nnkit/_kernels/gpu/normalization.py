"""Per-channel sums and maps."""

from typing import Any

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Elementwise, Sum
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.registry import override

_SUM = Sum("channel_sum", "T x", "W total", "W(x)")

_DEVIATIONS = Sum(
    "channel_deviations",
    "T x, W guess",
    "W total, W squares",
    "Pair(W(x) - guess, (W(x) - guess) * (W(x) - guess))",
)

_MOMENTS = Elementwise(
    "channel_moments",
    "W guess, W total, W squares, W count",
    "W mean, W variance",
    """
    const W error = total / count;  // what rounding did to the guess
    const W spread = squares / count - error * error;
    mean = isfinite(error) ? guess + error : guess;
    // Squares that overflow give NaN: an infinite variance would normalize everything to zero.
    variance = spread < 0 ? W(0) : spread + (spread - spread);
    """,
)

_GRAD_SUMS = Sum(
    "channel_grad_sums",
    "T x, T gy, W center",
    "W total, W moment",
    "Pair(W(gy), W(gy) * (W(x) - center))",
)

_AFFINE = Elementwise(
    "channel_affine",
    "T x, W center, W scale, W shift",
    "T y",
    "y = (W(x) - center) * scale + shift;",
)

_BATCH_NORM_GRAD = Elementwise(
    "batch_norm_grad",
    "T x, T gy, W center, W x_scale, W shift, W gy_scale",
    "T gx",
    "gx = (W(x) - center) * x_scale + shift + W(gy) * gy_scale;",
)


def _per_channel(kernel: Sum, x: Array, *others: Array) -> Any:
    """Sums each image, then the batch.

    CuPy gives a sum at most one block of threads, and there are too few channels to fill a GPU.
    """
    if x.ndim == 2:
        return kernel(x, *others, axis=(0,))
    sums = kernel(x, *others, axis=tuple(range(2, x.ndim)))
    return tuple(part.sum(axis=0) for part in sums) if type(sums) is tuple else sums.sum(axis=0)


@override("gpu")
def channel_sum(x: Array) -> Array:
    return _per_channel(_SUM, x)


@override("gpu")
def channel_moments(x: Array) -> tuple[Array, Array]:
    # Two passes: far from zero, the mean of the squares would lose the variance to rounding.
    count = x.size // x.shape[1]
    guess = channel_sum(x) / float(count)
    return _MOMENTS(guess, *_per_channel(_DEVIATIONS, x, along_channels(guess, x)), count)


@override("gpu")
def channel_grad_sums(x: Array, gy: Array, center: Array) -> tuple[Array, Array]:
    return _per_channel(_GRAD_SUMS, x, gy, along_channels(center, x))


@override("gpu")
def channel_affine(x: Array, center: Array, scale: Array, shift: Array) -> Array:
    return _AFFINE(x, *[along_channels(v, x) for v in (center, scale, shift)])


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
    factors = [along_channels(v, x) for v in (center, x_scale, shift, gy_scale)]
    return _BATCH_NORM_GRAD(x, gy, *factors)
