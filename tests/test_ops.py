"""``nnkit.ops`` against the differentiable functions, and its checks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
from nnkit import ops

GEOMETRY = {"stride": (2, 1), "pad": (1, 2), "dilate": (1, 2), "groups": 2}
POOL = (3, 2), (2, 1), (1, 0)
SIZE = (8, 7)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


X, W, B = normal(2, 4, *SIZE), normal(6, 2, 3, 2), normal(6)


def expected_results():
    """Returns, for each op, its arguments and what the functions give for them."""

    def differentiate(function, *arrays):
        inputs = list(map(nnkit.Variable, arrays))
        y = function(*inputs)
        gy = normal(*y.shape)
        return y.array, gy, *[g.array for g in nnkit.grad([y], inputs, [gy])]

    y, gy, gx, gW, _ = differentiate(lambda *v: F.convolution_2d(*v, **GEOMETRY), X, W, B)
    yield "conv_forward", (X, W, B), GEOMETRY, y
    yield "conv_grad_input", (gy, W, SIZE), GEOMETRY, gx
    yield "conv_grad_weight", (X, gy, (3, 2)), GEOMETRY, gW
    y, gy, gx = differentiate(lambda x: F.max_pooling_2d(x, *POOL), X)
    indices = F.max_pooling_2d(X, *POOL, return_indices=True)[1]
    yield "max_pool", (X, *POOL), {}, y
    yield "max_pool_grad", (gy, indices, SIZE, *POOL), {}, gx
    y, gy, gx = differentiate(lambda x: F.average_pooling_2d(x, *POOL), X)
    yield "average_pool", (X, *POOL), {}, y
    yield "average_pool_grad", (gy, SIZE, *POOL), {}, gx
    y, gy, gx = differentiate(lambda x: F.im2col(x, *POOL, dilate=(1, 2)), X)
    shape = (2, 4, 3, 2, *y.shape[2:])
    yield "im2col", (X, *POOL), {"dilate": (1, 2)}, y.reshape(shape)
    yield "col2im", (gy.reshape(shape), SIZE, *POOL[1:]), {"dilate": (1, 2)}, gx


CALLS = {name: rest for name, *rest in expected_results()}


def check(name, send=np.asarray, fetch=np.asarray):
    args, kwargs, expected = CALLS[name]
    args = [send(a) if isinstance(a, np.ndarray) else a for a in args]
    out = send(np.full((*expected.shape, 2), np.nan))[..., 0]
    for given in None, out:
        result = getattr(ops, name)(*args, **kwargs, out=given)
        result = result[0] if name == "max_pool" else result
        assert given is None or result is out
        assert_allclose(fetch(result), expected, atol=1e-12)


@pytest.mark.parametrize("name", ops.__all__)
def test_matches_the_functions_with_and_without_out(name):
    check(name)


def test_indices_are_those_of_max_pooling():
    assert_array_equal(ops.max_pool(X, *POOL)[1], CALLS["max_pool_grad"][0][1])


def test_out_may_be_the_input():
    x = np.arange(4.0).reshape(1, 1, 4)
    ops.conv_forward(x, np.ones((1, 1, 3)), pad=1, out=x)
    assert x.tolist() == [[[1, 3, 6, 5]]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.im2col(X[0, 0], 2), ValueError, "im2col: x must have a batch axis"),
        (lambda: ops.im2col(X.astype(int), 2), TypeError, "must hold floats"),
        (lambda: ops.im2col(nnkit.Variable(X), 2), TypeError, r"\.array"),
        (lambda: ops.col2im(X[0]), ValueError, "as im2col returns it"),
        (lambda: ops.average_pool(X, 2, out=X), ValueError, "out has shape"),
        (lambda: ops.average_pool(X, 1, out=X.astype("f")), TypeError, "float32"),
        (lambda: ops.average_pool(X, 1, out=[]), TypeError, "out must be an array"),
        (lambda: ops.average_pool(X, 1, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: ops.average_pool_grad(X, 99, 2), ValueError, "cannot come from"),
        (lambda: ops.max_pool_grad(X, X, SIZE, 1), TypeError, "integers"),
        (lambda: ops.max_pool_grad(X, np.full(X.shape, 256), SIZE, 1), ValueError, "holds 256"),
        (lambda: ops.conv_forward(X, W), ValueError, r"need \(6, 4, 3, 2\)"),
        (lambda: ops.conv_forward(X, W[0]), ValueError, "2 window sizes"),
        (lambda: ops.conv_forward(X, W, groups=3), ValueError, "groups must divide"),
        (lambda: ops.conv_forward(X, W, B[1:], groups=2), ValueError, "b has shape"),
        (lambda: ops.conv_forward(X, W.astype("f"), groups=2), TypeError, "W is float32"),
        (lambda: ops.conv_grad_input(X, W), ValueError, "W has shape"),
        (lambda: ops.conv_grad_weight(X, X, 3), ValueError, "gy has shape"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
