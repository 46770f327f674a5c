"""Per-channel sums and maps."""

import numpy as np

from nnkit._ext import norm
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.channel_pieces import pieces_of
from nnkit._kernels.cpu.layout import C_ORDER, CHANNELS_LAST, contiguous, in_order, native


def _per_channel(x: np.ndarray) -> np.ndarray:
    return np.empty(x.shape[1], x.dtype)


@native(wide_result=True)
def channel_moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if pieces := pieces_of(x):
        means, variances = np.empty((2, *pieces.grid))
        norm.moments(pieces.view(x), means, variances)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller looks at the variance
            mean = means.mean((0, 2))
            variance = (variances + (means - mean[:, None]) ** 2).mean((0, 2))
            return mean.astype(x.dtype), variance.astype(x.dtype)
    results = _per_channel(x), _per_channel(x)
    norm.moments(in_order(x, CHANNELS_LAST), *results)
    return results


@native(wide_result=True)
def channel_grad_sums(
    x: np.ndarray, gy: np.ndarray, center: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if pieces := pieces_of(x):
        sums = np.empty((2, *pieces.grid))
        norm.grad_sums(pieces.view(x), pieces.view(gy), pieces.repeated(center), *sums)
        with np.errstate(over="ignore", invalid="ignore"):
            plain, weighted = sums.sum((1, 3))
            return plain.astype(x.dtype), weighted.astype(x.dtype)
    results = _per_channel(x), _per_channel(x)
    x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
    norm.grad_sums(x, gy, contiguous(center), *results)
    return results


@native()
def channel_affine(
    x: np.ndarray, center: np.ndarray, scale: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    if pieces := pieces_of(x):
        y = empty(pieces.shape, x.dtype, C_ORDER)
        norm.affine(pieces.view(x), *map(pieces.repeated, (center, scale, shift)), None, None, y)
        return pieces.restored(y, x.shape)
    y = empty(x.shape, x.dtype, CHANNELS_LAST)
    norm.affine(in_order(x, CHANNELS_LAST), *map(contiguous, (center, scale, shift)), None, None, y)
    return y


@native()
def batch_norm_grad(
    x: np.ndarray,
    gy: np.ndarray,
    center: np.ndarray,
    x_scale: np.ndarray,
    shift: np.ndarray,
    gy_scale: np.ndarray,
    overwrite_gy: bool = False,
) -> np.ndarray:
    if pieces := pieces_of(x):
        gy, factors = pieces.view(gy), map(pieces.repeated, (center, x_scale, shift))
        gx = gy if overwrite_gy else empty(pieces.shape, x.dtype, C_ORDER)
        norm.affine(pieces.view(x), *factors, gy, pieces.repeated(gy_scale), gx)
        return pieces.restored(gx, x.shape)
    x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
    gx = gy if overwrite_gy else empty(x.shape, x.dtype, CHANNELS_LAST)
    norm.affine(x, *map(contiguous, (center, x_scale, shift)), gy, contiguous(gy_scale), gx)
    return gx
