"""Products of floats that are split into pieces, on AMX or on its imitation."""

import numpy as np
import pytest

from nnkit import _kernels
from nnkit._ext import amx
from nnkit._kernels.cpu.algorithms import Algorithm
from nnkit._kernels.cpu.convolution import algorithm_for
from nnkit._kernels.cpu.isa import available_isas, set_isa
from nnkit._kernels.window import Window

SIZE = 160
LARGEST = np.finfo(np.float32).max


@pytest.fixture(params=["amx", "wide"], autouse=True)
def tiles(request):
    if request.param not in available_isas():
        pytest.skip(f"needs the instruction set {request.param}")
    set_isa(request.param)
    assert amx.pays(SIZE, SIZE, SIZE, 4)


def numbers(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("order", "CF")
def test_the_pieces_keep_every_bit(order):
    x = numbers(SIZE, SIZE) * np.geomspace(1e-25, 1e37, SIZE, dtype=np.float32)
    x[0, :4] = LARGEST, -LARGEST, 2.0**127, np.nextafter(np.float32(2.0**127), 0)
    x, identity = np.asarray(x, order=order), np.eye(SIZE, dtype=np.float32)
    np.testing.assert_array_equal(_kernels.matmul(x, identity, None), x)
    np.testing.assert_array_equal(_kernels.matmul(identity, x, None), x)


def test_sums_of_integers_are_exact():
    a, b = np.random.default_rng(0).integers(-300, 300, (2, SIZE, SIZE))
    np.testing.assert_array_equal(_kernels.matmul(a.astype("f"), b.astype("f"), None), a @ b)


def test_a_long_sum_of_positive_terms_does_not_drift():
    a, b = abs(numbers(SIZE, 5000)), abs(numbers(5000, SIZE + 1))
    errors = _kernels.matmul(a, b, None) / (a.astype(float) @ b) - 1
    assert abs(errors).max() < 5e-7 and abs(errors.mean()) < 1e-7


def test_infinities_and_nans_behave_as_in_float32():
    specials = [np.inf, -np.inf, np.nan, 0, -1.7, 1e-20]
    a, b = numbers(SIZE, SIZE + 1), numbers(SIZE + 1, SIZE + 2)
    a[: len(specials), 40] = b[40, : len(specials)] = specials
    a.view(np.uint32)[9, 3] = 0x7FFFFFFF  # a NaN that rounding would carry into the sign
    a.view(np.uint32)[10, 3] = 0x7F800001  # and one that it would make infinite
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(float) * b).sum(1)
    np.testing.assert_allclose(_kernels.matmul(a, b, None), expected, atol=1e-4)


def test_an_infinite_weight_is_not_multiplied_by_padding():
    x, W = np.ones((2, 64, 40, 200), np.float32), np.ones((64, 64, 8, 8), np.float32)
    window = Window.over("test", x.shape[2:], 8, 8, (4, 7))
    assert algorithm_for(2, W, window, 1) is Algorithm.AMX
    W[0, 0, 0, 0] = np.inf
    y = _kernels.conv_forward(x, W, None, window, 1)
    assert np.isinf(y[:, 0, 1:, 1:]).all() and np.isfinite(y[:, 1:]).all()
    assert np.isfinite(y[:, :, 0]).all() and np.isfinite(y[..., 0]).all()
