"""A convolution's gradients, when most of ``gy`` is zero."""

from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnkit
import nnkit.functions as F
from nnkit._base.arrays import FLOAT32, FLOAT64
from nnkit._ext import sparse
from nnkit._kernels.cpu import convolution, sparse_gradients
from nnkit._kernels.cpu.threads import simulating
from nnkit._kernels.window import Window
from tests.kernels.arrays import Arrays
from tests.kernels.cases import Call
from tests.kernels.test_kernels import check

# (batch, inputs, outputs, window)
LARGE = [
    (3, 32, 70, Window.over("test", (50, 41), 3, 1, 1)),
    (1, 130, 40, Window.over("test", (3000,), 5, 1, 4)),
    (2, 5, 130, Window.over("test", (61, 70), (5, 4), (3, 2), 2)),
    (1, 9, 33, Window.over("test", (30, 11, 12), 3, 1, 1)),
    (600, 3, 8, Window.over("test", (7, 6), 2, 1, 0)),
    (1, 40, 16, Window.over("test", (200, 30), 2, 7, 9)),
]


def small_layer(random):
    rank = random.randint(1, 3)
    ksize, stride, dilate, pad, room = (
        random.choices(options, k=rank)
        for options in ([1, 2, 3, 4], [1, 1, 2, 5], [1, 1, 2], [0, 1, 5], [0, 1, 6, 9])
    )
    size = [max((k - 1) * d + 1 - 2 * p, 1) + r for k, d, p, r in zip(ksize, dilate, pad, room)]
    window = Window.over("test", tuple(size), ksize, stride, pad, dilate)
    return random.choice([1, 3]), random.choice([1, 3, 16, 37]), random.choice([8, 21, 65]), window


def operands(make, batch, inputs, outputs, window, density):
    gy = make.numbers((batch, *window.out_size, outputs))
    gy = np.moveaxis((gy * (make.rng.random(gy.shape) < density)).astype(make.dtype), -1, 1)
    x, W = make.finite(batch, inputs, *window.in_size), make.finite(outputs, inputs, *window.ksize)
    return x, W, gy


def check_both(x, W, gy, window):
    check("conv_grad_input", Call((gy, W, None, window, 1), W.size // W.shape[1]))
    check("conv_grad_weight", Call((x, gy, window, 1), gy.size // len(W)))


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(sparse_gradients, "pays", lambda *_: True)


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.delattr(convolution, "_plan_dense")
    monkeypatch.delattr(convolution, "algorithm_for")


@pytest.mark.usefixtures("always", "never_dense")
@pytest.mark.parametrize("seed", range(60))
def test_any_window(seed):
    random = Random(seed)
    make, layer = Arrays(random.choice([FLOAT32, FLOAT64]), seed), small_layer(random)
    check_both(*operands(make, *layer, random.choice([0, 0.05, 0.3, 1])), layer[-1])


@pytest.mark.usefixtures("always", "never_dense")
@pytest.mark.parametrize("layer", LARGE, ids=str)
def test_many_bands_and_parts(layer):
    check_both(*operands(Arrays(FLOAT32), *layer, 0.05), layer[-1])


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("place", [0, -1])
def test_a_nan_or_an_infinity_spreads_as_in_the_dense_sums(value, operand, place):
    window = Window.over("test", (9, 8), 3, 1, 1)
    arrays = operands(Arrays(FLOAT32, layouts=("C",)), 2, 5, 11, window, 0.05)
    arrays[operand][(place,) * 4] = value
    x, W, gy = arrays
    dense = convolution._convolve(gy, W, None, window, 1, True)
    assert_allclose(convolution.conv_grad_input(gy, W, None, window, 1), dense, atol=1e-5)
    dense = convolution._plan_dense(x, gy, window, 1, None, None)()
    assert_allclose(convolution.conv_grad_weight(x, gy, window, 1), dense, atol=1e-5)


@pytest.mark.parametrize(("density", "pays"), [(1, False), (0.5, False), (0.02, True), (0, True)])
@pytest.mark.parametrize("backward", [True, None])
def test_a_sample_decides(density, pays, backward):
    window = Window.over("test", (32, 32), 3, 1, 1)
    _, W, gy = operands(Arrays(FLOAT32), 8, 64, 64, window, density)
    assert sparse_gradients.pays(gy, window, W.shape, backward) is pays
    assert not sparse_gradients.pays(gy.copy("C"), window, W.shape, backward)


@pytest.mark.parametrize("batch", [1, 4, 32, 128, 256])
@pytest.mark.parametrize("size", [(32, 32), (64, 16), (64,), (8, 8, 8)], ids=str)
def test_a_border_of_zeros_does_not_mislead_the_sample(batch, size):
    gy = np.zeros((batch, *size, 8), np.float32)
    gy[(slice(None), *[slice(1, -1)] * len(size))] = 1
    assert sparse.density(np.moveaxis(gy, -1, 1)) > gy.mean() - 0.15


@pytest.mark.parametrize("threads", [1, 8])
def test_a_maximum_over_time_leaves_few_terms(threads, request):
    rng = np.random.default_rng(0)
    x, W = (nnkit.Variable(rng.standard_normal(s, "f")) for s in [(16, 64, 200), (48, 64, 4)])
    y = F.convolution_1d(x, W)
    peaks = y.array.argmax(2)[..., None] + np.arange(4)
    expected = sum(sample[:, places] for sample, places in zip(x.array, peaks)).swapaxes(0, 1)
    request.getfixturevalue("never_dense")
    with simulating(threads):
        F.sum(F.max(y, 2)).backward()
    assert_allclose(W.grad, expected, atol=1e-4)
    assert_allclose(x.grad.sum((0, 2)), 16 * W.array.sum((0, 2)), atol=2e-3)
