"""Per-channel sums and maps, from which batch normalization and bias gradients are built.

``x`` and ``gy`` are (N, C, ...). Every other array is (C,) and has the wide dtype of ``x``.
"""

from nnkit._base.arrays import FLOAT64, Array, wide_dtype, widen
from nnkit._kernels.registry import kernel


def along_channels(values: Array, x: Array) -> Array:
    """Shapes (C,) values to broadcast against ``x``."""
    return values.reshape(len(values), *[1] * (x.ndim - 2))


def _total(x: Array) -> Array:
    return x.sum(axis=(0, *range(2, x.ndim)), dtype=FLOAT64)


@kernel
def channel_sum(x: Array) -> Array:
    """Returns each channel's sum."""
    return _total(x).astype(wide_dtype(x.dtype))


@kernel
def channel_moments(x: Array) -> tuple[Array, Array]:
    """Returns each channel's mean and biased variance. ``x`` is not empty."""
    count, dtype = x.size // x.shape[1], wide_dtype(x.dtype)
    mean = _total(x) / count
    variance = _total((x - along_channels(mean, x)) ** 2) / count
    return mean.astype(dtype), variance.astype(dtype)


@kernel
def channel_affine(x: Array, center: Array, scale: Array, shift: Array) -> Array:
    """Returns ``(x - center) * scale + shift``."""
    center, scale, shift = (along_channels(v, x) for v in (center, scale, shift))
    return ((x - center) * scale + shift).astype(x.dtype)


@kernel
def channel_grad_sums(x: Array, gy: Array, center: Array) -> tuple[Array, Array]:
    """Returns each channel's sums of ``gy`` and of ``gy * (x - center)``."""
    products = gy * (x - along_channels(center, x))
    return _total(gy).astype(center.dtype), _total(products).astype(center.dtype)


@kernel
def batch_norm_grad(
    x: Array,
    gy: Array,
    center: Array,
    x_scale: Array,
    shift: Array,
    gy_scale: Array,
    overwrite_gy: bool = False,
) -> Array:
    """Returns ``(x - center) * x_scale + shift + gy * gy_scale``, perhaps in gy."""
    center, x_scale, shift, gy_scale = (
        along_channels(v, x) for v in (center, x_scale, shift, gy_scale)
    )
    return ((x - center) * x_scale + shift + gy * gy_scale).astype(x.dtype)


def blend(running: Array, decay: float, batch: Array, share: float) -> None:
    """Sets ``running`` to ``decay * running + share * batch``."""
    running[...] = decay * widen(running) + (share * batch).reshape(running.shape)


@kernel
def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    eps: float,
    running_mean: Array | None,
    running_var: Array | None,
    decay: float,
) -> tuple[Array, Array, Array]:
    """The whole layer, for a device on which each call is dear. Returns y, mean and variance.

    It updates the running statistics. They and the parameters may have the dtype of ``x``, which
    has at least two values in each channel.
    """
    count, (mean, variance) = x.size // x.shape[1], channel_moments(x)
    if running_mean is not None:
        blend(running_mean, decay, mean, 1 - decay)
    if running_var is not None:
        blend(running_var, decay, variance, (1 - decay) * count / max(count - 1, 1))
    scale = gamma * (variance + eps) ** -0.5
    return channel_affine(x, mean, scale, widen(beta)), mean, variance


@kernel
def batch_norm_backward(
    x: Array, gy: Array, gamma: Array, mean: Array, variance: Array, eps: float
) -> tuple[Array, Array, Array]:
    """Returns the gradients of ``batch_norm``'s ``x``, ``gamma`` and ``beta``."""
    (gbeta, moment), inv_std = channel_grad_sums(x, gy, mean), (variance + eps) ** -0.5
    ggamma, scale = moment * inv_std, gamma * inv_std
    share = scale * (-x.shape[1] / x.size)
    gx = batch_norm_grad(x, gy, mean, share * inv_std * ggamma, share * gbeta, scale)
    return gx, ggamma, gbeta
