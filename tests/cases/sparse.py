import importlib

import numpy as np

from tests.cases.table import expression, normal

# Two 3 x 4 matrices. The first names an element twice, and the second ends in padding.
ROW = np.array([[0, 2, 2, 1], [1, 2, -1, -1]], np.int32)
COL = np.array([[3, 1, 1, 0], [2, 0, -1, -1]], np.int32)


def coo(F, data):
    utils = importlib.import_module(F.__name__.replace("functions", "utils"))
    row, col = (ROW, COL) if data.ndim == 2 else (ROW[0], COL[0])
    matrix = utils.CooMatrix(data.array, row, col, (3, 4))
    matrix.data = data
    return matrix


def sparse_first(F, data, dense, **options):
    return F.sparse_matmul(coo(F, data), dense, **options)


def dense_first(F, dense, data, **options):
    return F.sparse_matmul(dense, coo(F, data), **options)


CASES = [
    expression("sparse_matmul", sparse_first, normal(4), normal(4, 2)),
    expression(
        "sparse_matmul", sparse_first, normal(2, 4), normal(2, 2, 3), transa=True, transb=True
    ),
    expression("sparse_matmul", dense_first, normal(2, 2, 3), normal(2, 4)),
]
