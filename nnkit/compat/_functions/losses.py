"""More losses and penalties."""

import dataclasses

import numpy as np

from nnkit import functions as F
from nnkit._base.numbers import choice, integer, real
from nnkit.compat._functions._common import need, public
from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.functions._arguments import alike, floating, integral, variable
from nnkit.functions._op import Operand, Variables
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


@provides("functions.loss.discriminative_loss.DiscriminativeMarginBasedClusteringLoss")
@dataclasses.dataclass
class DiscriminativeMarginBasedClusteringLoss:
    """`discriminative_margin_based_clustering_loss` with its settings as attributes."""

    delta_v: float = 0.5
    delta_d: float = 1.5
    max_embedding_dim: int = 10
    norm: int = 1
    alpha: float = 1.0
    beta: float = 1.0
    gamma: float = 0.001

    def __call__(self, embeddings: Operand, labels: Operand) -> Variables:
        return discriminative_margin_based_clustering_loss(embeddings, labels, **vars(self))


@public
def discriminative_margin_based_clustering_loss(
    embeddings: Operand,
    labels: Operand,
    delta_v: float,
    delta_d: float,
    max_embedding_dim: int,
    norm: int = 1,
    alpha: float = 1.0,
    beta: float = 1.0,
    gamma: float = 0.001,
) -> Variables:
    """Returns the three losses of instance segmentation by De Brabandere et al. (2017).

    Args:
        embeddings: (N, K, H, W).
        labels: (N, H, W), with the instances numbered from 1 to K.
        delta_v: Pixels further than this from their instance's center are pulled in.
        delta_d: Centers closer than twice this are pushed apart.
        max_embedding_dim: K.
        norm: 1 or 2, for the distances.
        alpha: The weight of the pull.
        beta: That of the push.
        gamma: That of the centers' distance from the origin.
    """
    op = "discriminative_margin_based_clustering_loss"
    x, labels = floating(op, "embeddings", embeddings), variable(op, "labels", labels)
    for name, value in {"delta_v": delta_v, "delta_d": delta_d}.items():
        real(op, name, value, above=0)
    k, norm = (
        integer(op, "max_embedding_dim", max_embedding_dim, 2),
        choice(op, "norm", norm, (1, 2)),
    )
    is_met = x.ndim == 4 and x.shape[1] == k and labels.shape == (len(x), *x.shape[2:])
    need(op, is_met, f"embeddings (N, {k}, H, W) and labels (N, H, W)", embeddings=x, labels=labels)

    def length(v: Variable) -> Variable:
        if norm == 1:
            return F.sum(abs(v), -1)
        squares = F.sum(F.square(v), -1)
        is_zero = squares.array == 0  # where the root has no slope
        return F.sqrt(squares + is_zero) * ~is_zero

    pixels = widened(x).reshape(len(x), k, -1).transpose(0, 2, 1)
    members = labels.array.reshape(len(x), 1, -1) == x.device.send(np.arange(1, k + 1)[:, None])
    counts = members.sum(2, keepdims=True)
    centers = F.matmul((members / counts.clip(1, None)).astype(pixels.dtype), pixels)
    shares = members / counts.sum(0).clip(1, None)  # of an instance's pixels in the whole batch
    pull = F.square(F.relu(length(pixels[:, None] - centers[:, :, None]) - delta_v)) * shares
    first, second = map(x.device.send, np.triu_indices(k, 1))
    push = F.square(F.relu(2 * delta_d - length(centers[:, first] - centers[:, second])))
    terms = alpha * F.sum(pull) / k, beta * F.mean(push), gamma * F.mean(length(centers))
    return tuple(with_dtype(term, x.dtype) for term in terms)
