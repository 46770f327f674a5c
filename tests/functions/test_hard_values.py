"""Zeros, ties and extremes for norms, running products and sorting, and odd sizes for images."""

import itertools
import math

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import Variable
from nnkit.gradient_check import check_backward, check_double_backward


def value_and_gradient(function, values, dtype=np.float32):
    x = Variable(np.array(values, dtype))
    y = function(x)
    y.sum().backward()
    return y.array, x.grad


ROOT = math.sqrt(0.5)
EXTREMES = [
    (F.var, [1e7, 1e7 + 1], 0.25, [-0.5, 0.5]),
    (F.std, [0.1] * 7, 0, [0] * 7),
    (F.norm, [0, 0], 0, [0, 0]),
    (F.norm, [3e30, 4e30], 5e30, [0.6, 0.8]),
    (F.norm, [3e-30, 4e-30], 5e-30, [0.6, 0.8]),
    (lambda x: F.norm(x, 3), [0, 0], 0, [0, 0]),
    (lambda x: F.norm(x, 3), [0, -2e30], 2e30, [0, -1]),
    (lambda x: F.norm(x, 0.5), [0, 4], 4, [0, 1]),
    (lambda x: F.norm(x, 0) * x[0], [0, 4, -1], 0, [2, 0, 0]),
    (lambda x: F.cosine_similarity(x, np.ones(2), 0), [1e30, 0], ROOT, [0, ROOT * 1e-30]),
    (lambda x: F.cosine_similarity(x, np.ones(2), 0, 0.5), [0, 0], 0, [2 * ROOT] * 2),
    (F.cumprod, [2, 0, 3, 0], [2, 0, 0, 0], [1, 8, 0, 0]),
    (F.cumprod, [1e-30, 1e-30], [1e-30, 0], [1, 1e-30]),
    (F.log_sigmoid, [-1e30, 50, np.inf], [-1e30, -math.exp(-50), 0], [1, math.exp(-50), 0]),
    (lambda x: F.gelu(x, "tanh"), [-np.inf, -1e30, 1e30], [0, 0, 1e30], [0, 0, 1]),
    (lambda x: F.tril(x), [[1, np.nan]], [[1, 0]], [[1, 0]]),
    (lambda x: F.adaptive_max_pooling_1d(x, 2), [[[1, 1, 1]]], [[[1, 1]]], [[[1, 1, 0]]]),
]


@pytest.mark.parametrize(("function", "x", "y", "gx"), EXTREMES)
def test_extremes(function, x, y, gx):
    for actual, expected in zip(value_and_gradient(function, x), (y, gx)):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-36)


def test_float16_squares_do_not_overflow():
    x = np.array([-3000, 3000], np.float16)
    assert (F.std(x).item(), F.norm(x).item()) == (3000, 4244)


@pytest.mark.parametrize("length", [1, 2, 5, 9])
def test_cumprod_with_zeros_is_twice_differentiable(length):
    x, gy, ggx = np.random.RandomState(length).normal(size=(3, 2, length))
    x[0, length // 2] = x[1, ::3] = 0
    check_backward(lambda x: x.cumprod(1), x, gy)
    check_double_backward(lambda x: x.cumprod(1), x, gy, ggx)


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("levels", [3, 300, 10**9])
@pytest.mark.parametrize("nans", [0, 2, 399])
def test_topk_is_the_start_of_a_stable_sort(largest, levels, nans):
    x = np.random.RandomState(0).randint(levels, size=(2, 400)).astype(float)
    x[1, :nans] = np.nan
    keys = np.nan_to_num(x, nan=levels) * (-1 if largest else 1)
    order = np.argsort(keys, kind="stable")
    assert F.argsort(x, descending=largest).tolist() == order.tolist()
    for k in 0, 1, 7, 64, 65, 400:
        assert F.topk(x.T, k, 0, largest)[1].T.tolist() == order[:, :k].tolist()


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_borders_of_any_width_repeat_numpys_lines(mode, size):
    for widths in itertools.product([0, 1, 2, 7, 20], repeat=2):
        x = nnkit.Variable(np.arange(size, dtype=np.float32))
        y, sources = F.pad(x, widths, mode), np.pad(np.arange(size), widths, mode)
        assert y.tolist() == sources.tolist()
        y.grad = gy = np.arange(y.size, dtype=np.float32)
        y.backward()
        assert x.grad.tolist() == np.bincount(sources, gy).tolist()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_masks_and_integers_keep_their_dtype(dtype):
    x = np.array([[2, 0, 1], [0, 3, 0]]).astype(dtype)
    for name, args in ("sort", ()), ("roll", (1, 1)), ("tril", ()), ("triu", (1,)):
        y = getattr(F, name)(x, *args)
        np.testing.assert_array_equal(y.array, getattr(np, name)(x, *args), strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_same_padding_is_a_pad_and_then_none(seed):
    """The shapes reach each algorithm, none of which may take the padding to be even."""
    rng = np.random.RandomState(seed)
    channels, groups = [(3, 1), (64, 1), (32, 32)][seed % 3]
    ksize, stride, dilate = (int(rng.choice(n)) for n in ([1, 2, 2, 3, 4, 5], [1, 2], [1, 1, 2]))
    size = rng.randint(1, 30, 2)
    x = Variable(rng.normal(size=(2, channels, *size)).astype(np.float32))
    W = Variable(rng.normal(size=(channels, channels // groups, ksize, ksize)).astype(np.float32))
    totals = np.maximum((-(-size // stride) - 1) * stride + dilate * (ksize - 1) + 1 - size, 0)
    padded = F.pad(x, [(0, 0), (0, 0), *[(n // 2, n - n // 2) for n in totals]], "constant")

    def results(x_in, pad):
        y = F.convolution_2d(x_in, W, None, stride, pad, dilate=dilate, groups=groups)
        return [y, *nnkit.grad([(y * y).sum()], [x, W])]

    for actual, expected in zip(results(x, "same"), results(padded, 0)):
        np.testing.assert_allclose(
            actual.array, expected.array, 0, 1e-4 * abs(expected).max().item()
        )


X, IMAGE = np.ones((2, 3)), np.ones((1, 1, 4, 4))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.norm(X, 2), ValueError, r"norm: ord over 2 axes .* x.ravel\(\)"),
        (lambda: F.norm(X, "fro", 1), ValueError, "norm: ord over 1 axes"),
        (lambda: F.var(X, ddof=-1), ValueError, "var: ddof must be"),
        (lambda: F.topk(X, 4), ValueError, "topk: k must be from 0 to 3"),
        (lambda: F.take_along_axis(X, np.array([0, 1])), ValueError, "F.expand_dims"),
        (lambda: F.take_along_axis(X, X), TypeError, "indices must hold integers"),
        (lambda: F.roll(X, (1, 2, 3), (0, 1)), ValueError, "one for each axis"),
        (lambda: F.triu(X[0]), ValueError, "triu: x must be a matrix"),
        (lambda: F.gelu(X, "sigmoid"), ValueError, "'none' or 'tanh'"),
        (lambda: F.adaptive_max_pooling_2d(IMAGE, 0), ValueError, "output_shape must be"),
        (lambda: F.adaptive_average_pooling_2d(IMAGE[0], 1), ValueError, "Add the missing axis"),
        (lambda: F.convolution_2d(IMAGE, IMAGE, pad="SAME"), ValueError, "pad must be 'same'"),
        (lambda: F.deconvolution_2d(IMAGE, IMAGE, None, 2, "same", 9), ValueError, r"\(8, 8\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
