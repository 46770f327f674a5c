"""More losses and penalties."""

import numpy as np

from nnkit import functions as F
from nnkit._base.numbers import choice
from nnkit.compat._functions._common import need, public
from nnkit.core import Variable
from nnkit.functions._arguments import alike, floating, integral
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype

_PENALTIES = ("half_squared_sum", "no")


@public
def black_out(
    x: Operand, t: Operand, W: Operand, samples: Operand, reduce: str = "mean"
) -> Variable:
    """The BlackOut loss (Ji et al., 2016): a softmax over the label and some negative samples.

    Args:
        x: (N, D).
        t: (N,) labels.
        W: (V, D), a row for each word.
        samples: (N, S) negative samples.
        reduce: ``"mean"``, or ``"no"`` for a loss of shape (N,).
    """
    op = "black_out"
    (x, W), reduce = alike(op, x=x, W=W), choice(op, "reduce", reduce, ("mean", "no"))
    t, samples = integral(op, "t", t), integral(op, "samples", samples)
    is_met = x.ndim == W.ndim == samples.ndim == 2 and t.shape == (len(x),) == samples.shape[:1]
    shapes = "x (N, D), t (N,), W (V, D) and samples (N, S)"
    need(op, is_met and x.shape[1] == W.shape[1], shapes, x=x, t=t, W=W, samples=samples)
    words = F.concat([with_dtype(t, samples.dtype)[:, None], samples]).array
    log_p = F.log_softmax(F.matmul(widened(W[words]), widened(x)[..., None])[..., 0])
    loss = -log_p[:, 0] - F.sum(F.log(-F.expm1(log_p[:, 1:])), 1)
    return with_dtype(F.mean(loss) if reduce == "mean" else loss, x.dtype)


def _covariance(y: Variable, z: Variable) -> Variable:
    y, z = (each - F.mean(each, 0) for each in map(widened, (y, z)))
    return F.matmul(y, z, transa=True) / len(y)


def _penalty(covariance: Variable, reduce: str, dtype: np.dtype) -> Variable:
    return with_dtype(covariance if reduce == "no" else F.sum(F.square(covariance)) / 2, dtype)


@public
def cross_covariance(y: Operand, z: Operand, reduce: str = "half_squared_sum") -> Variable:
    """Returns half the summed squares of the covariances between (N, A) and (N, B).

    With ``reduce="no"`` it returns the (A, B) covariances themselves.
    """
    op = "cross_covariance"
    reduce, (y, z) = choice(op, "reduce", reduce, _PENALTIES), alike(op, y=y, z=z)
    need(op, y.ndim == z.ndim == 2 and len(y) == len(z), "y (N, A) and z (N, B)", y=y, z=z)
    return _penalty(_covariance(y, z), reduce, y.dtype)


@public
def decov(h: Operand, reduce: str = "half_squared_sum") -> Variable:
    """`cross_covariance` of (N, A) with itself, without the diagonal (Cogswell et al., 2016)."""
    reduce, h = choice("decov", "reduce", reduce, _PENALTIES), floating("decov", "h", h)
    need("decov", h.ndim == 2, "h (N, A)", h=h)
    return _penalty(_covariance(h, h) * h.device.send(1 - np.eye(h.shape[1])), reduce, h.dtype)
