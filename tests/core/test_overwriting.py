"""Backward may overwrite a gradient only if nobody else can see it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
from nnkit import _kernels

SHAPE = (4, 8, 32, 32)
LAYERS = {
    "batch_norm_grad": lambda x: F.batch_normalization(x, np.full(8, 2.0), np.ones(8)),
}


def image():
    return np.random.standard_normal((4, 32, 32, 8)).transpose(0, 3, 1, 2)


@pytest.fixture(params=LAYERS)
def layer(request, monkeypatch):
    """A layer, with a list of whether each call of its gradient's kernel reused the memory."""
    kernel, reused = getattr(_kernels, request.param), []

    def spy(first, gy, *rest):
        result = kernel(first, gy, *rest)
        reused.append(np.shares_memory(result, gy))
        return result

    monkeypatch.setattr(_kernels, request.param, spy)
    return LAYERS[request.param], reused


def test_a_fresh_gradient_is_overwritten_unless_it_is_retained(layer):
    (function, reused), x, factor = layer, nnkit.Variable(image()), image()
    gradients = []
    for retain_grad in False, True:
        x.cleargrad()
        h = function(x)
        F.sum(h * factor).backward(retain_grad=retain_grad)
        gradients.append(x.grad)
    assert reused == [True, False]
    assert_array_equal(*gradients)
    assert_array_equal(h.grad, factor)


def test_the_users_gradient_is_left_alone(layer):
    (function, reused), gy = layer, image().copy("K")
    y, before = function(nnkit.Variable(image())), gy.copy()
    y.grad = gy
    y.backward()
    assert reused == [False]
    assert_array_equal(gy, before)


@pytest.mark.parametrize("detour", [F.identity, lambda h: F.reshape(h[None], SHAPE)])
def test_a_gradient_that_another_branch_holds_is_left_alone(layer, detour):
    (function, _), factor = layer, image()
    x, other = nnkit.Variable(image()), nnkit.Variable(image())
    F.sum((function(x) + detour(other)) * factor).backward()
    assert_array_equal(other.grad, factor)
    assert_allclose(x.grad, nnkit.grad([function(x)], [x], [factor])[0].array)
