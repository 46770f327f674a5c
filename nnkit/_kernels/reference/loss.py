"""Softmax cross-entropy of logits ``x``, (N, C, ...), and int64 labels ``t``, (N, ...).

A label that is ``ignore`` gives zeros; every other label is in ``range(C)``.
"""

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.registry import kernel


def _log_softmax(x: Array) -> Array:
    xp = array_module(x)
    shifted = widen(x) - x.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))


def _is_label(x: Array, t: Array) -> Array:
    return t[:, None] == array_module(x).arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))


@kernel
def cross_entropy(x: Array, t: Array, ignore: int) -> Array:
    """Returns each label's loss, (N, ...), in the wide dtype of ``x``."""
    counted = _is_label(x, t) & (t != ignore)[:, None]
    return array_module(x).where(counted, -_log_softmax(x), 0).sum(axis=1)


@kernel
def cross_entropy_grad(x: Array, t: Array, ignore: int, scale: Array) -> Array:
    """Returns ``(softmax(x) - one_hot(t)) * scale``. ``scale`` is (N, ...), in the wide dtype."""
    xp = array_module(x)
    gx = (xp.exp(_log_softmax(x)) - _is_label(x, t)) * scale[:, None]
    return xp.where((t != ignore)[:, None], gx, 0).astype(x.dtype)
