"""The derivatives of the determinant, which singular matrices have too.

Every array is a stack of square matrices, in float64 on the host.
"""

import numpy as np


def cofactors(a: np.ndarray, *directions: np.ndarray) -> np.ndarray:
    """Returns the gradient of ``det`` at ``a``, differentiated along each of the directions."""
    if len(directions) >= a.shape[-1]:  # a cofactor is a polynomial of degree N - 1
        return np.zeros_like(a)
    if len(directions) > 1:
        return _by_rows(a, *directions)
    if not directions:
        with np.errstate(all="ignore"):
            det = np.linalg.det(a)[..., None, None]
        if np.isfinite(det).all() and (abs(det) >= np.finfo(a.dtype).tiny).all():
            return det * np.linalg.inv(a).swapaxes(-1, -2)
    is_finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)  # LAPACK refuses the others
    return np.where(is_finite, _by_svd(np.where(is_finite, a, 0), *directions), np.nan)


def _products_of_others(values: np.ndarray) -> np.ndarray:
    """For each value along the last axis, multiplies the others, without dividing."""
    before, after = np.ones_like(values), np.ones_like(values)
    before[..., 1:] = values[..., :-1].cumprod(axis=-1)
    after[..., -2::-1] = values[..., :0:-1].cumprod(axis=-1)
    return before * after


def _by_svd(a: np.ndarray, direction: np.ndarray | None = None) -> np.ndarray:
    """Rotates ``a`` to a diagonal matrix, whose cofactors are products of its elements."""
    u, s, vt = np.linalg.svd(a)
    eye = np.eye(a.shape[-1], dtype=bool)
    if direction is None:
        rotated = eye * _products_of_others(s)[..., None]
    else:
        g = u.swapaxes(-1, -2) @ direction @ vt.swapaxes(-1, -2)
        # At (i, j), the product of all singular values but those two.
        pairs = np.where(eye, 0, _products_of_others(np.where(eye, 1, s[..., None, :])))
        diagonal = pairs @ g.diagonal(axis1=-2, axis2=-1)[..., None]
        rotated = eye * diagonal - pairs * g.swapaxes(-1, -2)
    return np.sign(np.linalg.det(u @ vt))[..., None, None] * (u @ rotated @ vt)


def _by_rows(a: np.ndarray, direction: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Cofactors are affine in each row of ``a``, so a difference along one row is exact."""
    sizes = [abs(x).max(axis=(-2, -1), keepdims=True) for x in (a, direction)]
    step = np.divide(*[np.where(size > 0, size, 1) for size in sizes])
    base, rows = cofactors(a, *others), np.eye(a.shape[-1])[..., None]
    return np.sum([cofactors(a + step * row * direction, *others) - base for row in rows], 0) / step
