"""The product of a sparse matrix and a dense one."""

import math
from collections.abc import Iterator

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, wide_dtype, widen
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import flag
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, like
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Product, Variables
from nnkit.functions.array import with_shape
from nnkit.functions.indexing import GetItem
from nnkit.functions.linear_algebra import transposed_matrices
from nnkit.utils import CooMatrix

__all__ = ["sparse_matmul"]

_CHUNK_ELEMENTS = 1 << 20  # bounds the scratch, which has a dense row for each entry


def _chunks(entries: int, width: int) -> Iterator[slice]:
    step = max(_CHUNK_ELEMENTS // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, entries, step))


class SparseMatMul(Product):
    """(nnz,), (K, N) -> (height, N): the first input fills the elements (row, col) of a matrix."""

    def __init__(self, row: Array, col: Array, height: int) -> None:
        self.row, self.col, self.height = row, col, height

    def forward(self, inputs: Arrays) -> Arrays:
        data, dense = inputs
        xp, width = array_module(dense), dense.shape[1]
        y = xp.zeros((self.height, width), wide_dtype(dense.dtype))
        for chunk in _chunks(len(data), width):
            terms = widen(data[chunk, None]) * dense[self.col[chunk]]
            _kernels.scatter_add(y, (self.row[chunk],), terms)
        return (y.astype(dense.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (data, dense), (gy,) = self.factors(), grads
        transposed = SparseMatMul(self.col, self.row, self.inputs[1].shape[0])
        sampled = SampledMatMul(self.row, self.col)
        return [
            (transposed.apply((data, gy)) if i else sampled.apply((gy, dense)))[0] for i in indexes
        ]


class SampledMatMul(Product):
    """(M, N), (K, N) -> (nnz,): the elements (row, col) of ``a @ b.T``."""

    def __init__(self, row: Array, col: Array) -> None:
        self.row, self.col = row, col

    def forward(self, inputs: Arrays) -> Arrays:
        a, b = inputs
        y = array_module(a).empty(len(self.row), a.dtype)
        for chunk in _chunks(len(y), a.shape[1]):
            y[chunk] = (widen(a[self.row[chunk]]) * b[self.col[chunk]]).sum(axis=1)
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        factors, elements = self.factors(), (self.row, self.col)
        gradients: list[Variable] = []
        for i in indexes:
            product = SparseMatMul(elements[i], elements[1 - i], self.inputs[i].shape[0])
            gradients += product.apply((grads[0], factors[1 - i]))
        return gradients


def sparse_matmul(
    a: CooMatrix | Operand, b: CooMatrix | Operand, transa: bool = False, transb: bool = False
) -> Variable:
    """Returns the dense product (M, K) @ (K, N) -> (M, N), where one operand is sparse.

    One of ``a`` and ``b`` is a ``nnkit.utils.CooMatrix``. Both may have the same batch axis in
    front. ``transa`` and ``transb`` first transpose their matrices.

    >>> sparse = nnkit.utils.to_coo(np.array([[0.0, 2.0], [0.0, 0.0]]))
    >>> F.sparse_matmul(sparse, np.array([[1.0], [3.0]])).array.tolist()
    [[6.0], [0.0]]
    """
    op = "sparse_matmul"
    transa, transb = flag(op, "transa", transa), flag(op, "transb", transb)
    if isinstance(a, CooMatrix) and not isinstance(b, CooMatrix):
        return _product(a, floating(op, "b", b), transa, transb)
    if isinstance(b, CooMatrix) and not isinstance(a, CooMatrix):  # AB = (B'A')'
        return transposed_matrices(_product(b, floating(op, "a", a), not transb, not transa))
    raise TypeError(
        f"sparse_matmul: exactly one of a and b must be a CooMatrix, got {type(a).__name__} and "
        f"{type(b).__name__}. Convert one with nnkit.utils.to_coo or its to_dense()."
    )


def _product(sparse: CooMatrix, dense: Variable, flip_sparse: bool, flip_dense: bool) -> Variable:
    op, data = "sparse_matmul", sparse.data
    like(op, "dense", dense, "the sparse matrix", data)
    batch = data.shape[:-1]
    height, depth = sparse.shape[:: -1 if flip_sparse else 1]
    is_alike = dense.ndim == data.ndim + 1 and dense.shape[:-2] == batch
    if not is_alike or dense.shape[-1 if flip_dense else -2] != depth:
        raise ValueError(
            f"{op}: sparse shape {batch + sparse.shape} and dense shape {dense.shape} do not make "
            f"(M, K) @ (K, N) with the same batch axis, or none. Check transa and transb."
        )
    dense = transposed_matrices(dense) if flip_dense else dense
    count, width = math.prod(batch), dense.shape[-1]
    places, matrix, row, col = sparse._entries()
    if flip_sparse:
        row, col = col, row
    with on_device_of(row):  # a batch is one matrix, with its members along the diagonal
        product = SparseMatMul(matrix * height + row, matrix * depth + col, count * height)
    (values,) = GetItem((places,)).apply((with_shape(data, data.size),))
    (y,) = product.apply((values, with_shape(dense, (count * depth, width))))
    return with_shape(y, (*batch, height, width))
