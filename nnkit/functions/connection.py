"""Embeddings and bilinear forms."""

from nnkit import _kernels
from nnkit._base.arrays import array_module, wide_dtype
from nnkit._base.checks import check_device
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, integral, like
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions.array import reshape, with_dtype
from nnkit.functions.indexing import Scattered, checked_ids, ignored_label
from nnkit.functions.linear_algebra import matmul, split_batch
from nnkit.functions.logic import where

__all__ = ["bilinear", "embed_id"]


class EmbedID(FunctionNode):
    def __init__(self, ignore_label: int | None) -> None:
        self.ignore_label = ignore_label

    def forward(self, inputs: Arrays) -> Arrays:
        x, W = inputs
        self.ids, self.counted = checked_ids("embed_id", "x", x, len(W), self.ignore_label)
        y = _kernels.take(W, (self.ids.ravel(),)).reshape(*x.shape, W.shape[1])
        if self.counted is not None:
            y = array_module(y).where(self.counted[..., None], y, y.dtype.type(0))
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (gy,) = grads
        if self.counted is not None:
            gy = where(self.counted[..., None], gy, array_module(gy._array).zeros((), gy.dtype))
        return (Scattered((self.ids,), gy),)


def embed_id(x: Operand, W: Operand, ignore_label: int | None = None) -> Variable:
    """Looks up the row of ``W`` for each id: (...) and (V, D) -> (..., D).

    Args:
        x: Integers from 0 to V - 1, in any shape.
        W: One vector for each id.
        ignore_label: An id, such as -1 for padding, that gives zeros and gets no gradient.

    >>> F.embed_id(np.array([1, -1]), np.array([[1.0, 2.0], [3.0, 4.0]]), -1).array.tolist()
    [[3.0, 4.0], [0.0, 0.0]]
    """
    x, W = integral("embed_id", "x", x), floating("embed_id", "W", W)
    if W.ndim != 2:
        raise ValueError(f"embed_id: W must have shape (ids, features), got {W.shape}.")
    check_device("embed_id", "x", x._array, "W", W.device)
    return EmbedID(ignored_label("embed_id", ignore_label)).apply((x, W))[0]


def bilinear(
    e1: Operand,
    e2: Operand,
    W: Operand,
    V1: Operand | None = None,
    V2: Operand | None = None,
    b: Operand | None = None,
) -> Variable:
    """Returns ``einsum("nj,nk,jkl->nl", e1, e2, W) + e1 @ V1 + e2 @ V2 + b``, of shape (N, L).

    Args:
        e1: (N, J). Further axes are flattened.
        e2: (N, K), likewise.
        W: (J, K, L).
        V1: (J, L), or None to leave out its term.
        V2: (K, L), or None.
        b: (L,), or None.

    >>> F.bilinear(np.ones((8, 2)), np.ones((8, 3)), np.ones((2, 3, 5))).shape
    (8, 5)
    """
    W = floating("bilinear", "W", W)

    def widened(name: str, value: Operand, shape: tuple[int, ...] | None = None) -> Variable:
        value = like("bilinear", name, value, "W", W)
        if shape not in (None, value.shape):
            raise ValueError(
                f"bilinear: {name} has shape {value.shape}, but W of shape {W.shape} needs {shape}."
            )
        return with_dtype(value, wide_dtype(W.dtype))

    e1, e2 = widened("e1", e1), widened("e2", e2)
    (n,), left = split_batch("bilinear", e1.shape, 1)
    (m,), right = split_batch("bilinear", e2.shape, 1)
    if n != m or W.shape[:-1] != (left, right):
        raise ValueError(
            f"bilinear: needs e1 (N, J), e2 (N, K) and W (J, K, L), got shapes {e1.shape}, "
            f"{e2.shape} and {W.shape}. Check the order of e1 and e2, and the layer's sizes."
        )
    outputs = W.shape[2]
    # A linear layer on the products of all pairs of features.
    pairs = reshape(reshape(e1, (n, left, 1)) * reshape(e2, (n, 1, right)), (n, left * right))
    y = matmul(pairs, reshape(widened("W", W), (left * right, outputs)))
    if V1 is not None:
        y = y + matmul(reshape(e1, (n, left)), widened("V1", V1, (left, outputs)))
    if V2 is not None:
        y = y + matmul(reshape(e2, (n, right)), widened("V2", V2, (right, outputs)))
    if b is not None:
        y = y + widened("b", b, (outputs,))
    return with_dtype(y, W.dtype)
