"""The drivers of matrix products with special shapes."""

from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nnkit._base.arrays import FLOAT32, FLOAT64
from nnkit._kernels.cpu.matmul import matmul
from nnkit._kernels.cpu.threads import set_num_threads
from tests.kernels.arrays import Arrays
from tests.kernels.cases import Call
from tests.kernels.test_kernels import check


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "depth", "outputs"),
    [(1, 64, 1), (1, 576, 4099), (2, 128, 7), (5, 131, 50), (12, 256, 601)],
)
def test_a_linear_layer_on_a_few_samples(rows, depth, outputs, dtype):
    x, W = (np.random.randn(count, depth + 3).astype(dtype) for count in (rows, outputs))
    x[:, depth:] = W[:, depth:] = np.nan  # beside the operands, where nothing may read
    x, W, b = x[:, :depth], W[:, :depth], np.random.randn(outputs).astype(dtype)
    results = []
    for threads in 1, 3:
        set_num_threads(threads)
        results.append(matmul(x, W.T, b))
    np.testing.assert_array_equal(*results)
    exact = x.astype(np.longdouble) @ W.T + b
    np.testing.assert_allclose(results[0], exact, rtol=0, atol=depth * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(
    ("rows", "depth", "outputs"),
    [(14, 512, 56), (16, 769, 2050), (31, 1600, 131), (48, 530, 200), (64, 777, 259)],
)
def test_a_linear_layer_on_a_small_batch(rows, depth, outputs, dtype):
    make = Arrays(dtype, layouts=("C",))
    x, W = make.finite(rows, depth + 3), make.finite(outputs, depth + 3)
    x[:, depth:] = W[:, depth:] = np.nan
    check("matmul", Call((x[:, :depth], W[:, :depth].T, make.finite(outputs)), depth))


def test_a_stack_of_small_products():
    lengths = st.sampled_from([1, 1, 2, 3, 8, 16, 17, 64, 70, 130])

    @settings(max_examples=150, phases=[Phase.generate])
    @given(st.sampled_from([(17,), (5, 4), (2, 9, 1)]), lengths, lengths, lengths, st.randoms())
    def holds(stack, rows, depth, columns, random):
        make = Arrays.drawn(Random(random.random()), random.choice([FLOAT32, FLOAT64]))
        a, b = (
            make.finite(*stack, *shape)
            if random.random() < 0.5
            else make.finite(*stack, *shape[::-1]).swapaxes(-1, -2)
            for shape in [(rows, depth), (depth, columns)]
        )
        check("matmul", Call((a, b, None), depth))

    holds()


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(3, 257, 70), (24, 5000, 144), (700, 900, 40), (130, 300, 600)]
)
def test_a_thin_weight_gradient_goes_by_slabs(rows, depth, columns, dtype):
    make = Arrays(dtype, layouts=("C",))
    check("matmul", Call((make.finite(depth, rows).T, make.finite(depth, columns), None), depth))


def between_nans(make, shape, is_transposed):
    *stack, lines, length = (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape
    padded = make.finite(*stack, lines, length + 1)
    padded[..., length] = np.nan
    return padded[..., :length].swapaxes(-1, -2) if is_transposed else padded[..., :length]


@pytest.mark.parametrize("side", ["rows", "depth", "columns"])
@pytest.mark.parametrize("transposes_b", [False, True])
@pytest.mark.parametrize("transposes_a", [False, True])
def test_a_product_with_one_short_side(side, transposes_a, transposes_b):
    sides = st.sampled_from([(17, 9), (70, 130), (131, 257), (300, 1030), (20, 4500), (33, 13000)])

    @settings(max_examples=25, phases=[Phase.generate])
    @given(st.sampled_from([1, 2, 3, 6, 12, 16]), sides.flatmap(st.permutations), st.randoms())
    def holds(short, long, random):
        make = Arrays(random.choice([FLOAT32, FLOAT64]), layouts=("C",))
        stack, lengths = random.choice([(), (), (3,), (2, 2)]), list(long)
        lengths.insert(["rows", "depth", "columns"].index(side), short)
        rows, depth, columns = lengths
        a = between_nans(make, (*stack, rows, depth), transposes_a)
        b = between_nans(make, (*stack, depth, columns), transposes_b)
        check("matmul", Call((a, b, random.choice([None, make.finite(columns)])), depth))

    holds()


@pytest.mark.parametrize("order", "CF")
def test_a_long_sum_of_one_column_keeps_its_digits(order):
    a = np.full((16, 400_000), 0.1, np.float32, order)
    sums = matmul(a, np.ones((400_000, 1), np.float32), None)
    np.testing.assert_allclose(sums, 40_000, rtol=1e-5)
