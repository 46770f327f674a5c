"""Matrix products that skip the zeros of an operand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nnkit.functions as F
from nnkit import _kernels
from nnkit._ext import sparse
from nnkit._kernels.cpu.isa import available_isas, set_isa
from nnkit._kernels.cpu.threads import set_num_threads
from tests.kernels.compare import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE


@pytest.fixture(params=[isa for isa in available_isas() if isa != "amx"], scope="module")
def isa(request):
    set_isa(request.param)


def matrix(shape, density=1.0, order="C", dtype=np.float32):
    rng = np.random.default_rng(sum(shape))
    values = rng.standard_normal(shape) * (rng.random(shape) < density)
    return np.asarray(values, dtype, order=order)


def assert_product(c, a, b, bias=0):
    expected = a.astype(float) @ b + bias
    tolerance = FLOAT32_TOLERANCE if c.dtype == np.float32 else FLOAT64_TOLERANCE
    assert c.flags.c_contiguous and c.dtype == a.dtype
    assert_allclose(c, expected, rtol=0, atol=tolerance * abs(expected).max())


@settings(max_examples=40)
@given(
    sizes=st.tuples(st.integers(100, 300), st.integers(100, 1200), st.integers(200, 380)),
    orders=st.sampled_from(["CC", "CF", "FC", "FF"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    density=st.sampled_from([0, 0.02, 0.1]),
    where=st.sampled_from(["left", "left, with a bias", "right"]),
)
def test_products_match_at_any_thread_count(isa, sizes, orders, dtype, density, where):
    a = matrix(sizes[:2], 1 if where == "right" else density, orders[0], dtype)
    b = matrix(sizes[1:], density if where == "right" else 1, orders[1], dtype)
    bias = matrix(sizes[2:], dtype=dtype) if "bias" in where else None
    assert where == "right" or sparse.pays(a, b)
    results = []
    for threads in 1, 5:
        set_num_threads(threads)
        results.append(_kernels.matmul(a, b, bias))
    assert_product(results[0], a, b, 0 if bias is None else bias)
    assert_array_equal(*results)


@pytest.mark.parametrize(
    "view", [np.s_[3:, 5:-2], np.s_[::-1], np.s_[::2], np.s_[:, ::2], np.s_[:, ::-1]], ids=str
)
def test_views(isa, view):
    a = matrix((200, 310), 0.1)[view]
    b = matrix((a.shape[1], 400))[::-1, 7:150]
    assert_product(_kernels.matmul(a, b, None), a, b)
    assert_product(_kernels.matmul(b.T, a.T, None), b.T, a.T)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [0, 1])
def test_a_zero_passes_on_a_nan_or_an_infinity(isa, value, operand):
    a, b = operands = matrix((120, 130), 0.2), matrix((130, 140))
    operands[operand][-1, -1] = value
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(float) * b).sum(1)
    assert_allclose(_kernels.matmul(a, b, None), expected, atol=1e-4)
    assert_allclose(_kernels.matmul(b.T, a.T, None), expected.T, atol=1e-4)


@pytest.mark.parametrize(("density", "pays"), [(1, False), (0.9, False), (0.4, True), (0, True)])
def test_a_sample_decides(isa, density, pays):
    assert sparse.pays(matrix((256, 256), density), matrix((256, 256))) is pays


@pytest.mark.parametrize("length", [2, 16, 128])
def test_one_step_of_zeros_in_each_text_does_not_decide(isa, length):
    steps = np.ones((128, 8 * length, 64), np.float32)
    steps[:, 0] = 0
    assert not sparse.pays(steps.reshape(-1, 64), matrix((64, 256)))


def test_a_large_pointwise_convolution_after_a_relu(isa):
    pixels, W = matrix((9000, 64), 0.3), matrix((128, 64))
    assert sparse.pays(pixels, W.T)
    y = F.convolution_1d(pixels.T[None], W[..., None]).array
    assert_product(y[0].T, pixels, W.T)


def test_a_long_sum_keeps_its_accuracy():
    set_isa("base")
    a, b = matrix((16, 200_000), 0.3), matrix((200_000, 32))
    assert sparse.pays(a, b)
    assert_product(_kernels.matmul(abs(a), abs(b), None), abs(a), abs(b))
