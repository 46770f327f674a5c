"""Odd parameters, arrays and numbers, for every optimizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
from tests.cases.checks import LAYOUTS, broadcast, read_only
from tests.optimizers.cases import OPTIONS

pytestmark = pytest.mark.parametrize("name", OPTIONS)

START = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 2, 2)
SLOPE = broadcast(np.cos(5 * START)).copy()


def set_up(name, convert=float, **params):
    link = nnkit.Link()
    with link.init_scope():
        for key, param in params.items():
            setattr(link, key, param)
    options = {key: convert(value) for key, value in OPTIONS[name].items()}
    return getattr(nnkit.optimizers, name)(**options).setup(link)


def after_three_steps(name, grad=SLOPE, layout=np.copy, convert=float):
    param = nnkit.Parameter(START.copy())
    optimizer = set_up(name, convert, param=param)
    param.array = layout(START.copy())
    for _ in range(3):
        param.grad = grad
        optimizer.update()
    return param


def test_odd_gradients_and_weights(name):
    expected = after_three_steps(name).array
    for layout in (*LAYOUTS.values(), read_only, broadcast):
        grad = layout(SLOPE.copy())
        assert_allclose(after_three_steps(name, grad).array, expected, atol=1e-6)
        assert_array_equal(grad, SLOPE)
    for layout in LAYOUTS.values():
        assert_allclose(after_three_steps(name, layout=layout).array, expected, atol=1e-6)


def test_numpy_hyperparameters_promote_nothing(name):
    param = after_three_steps(name, convert=np.float64)
    assert_array_equal(param.array, after_three_steps(name).array, strict=True)
    assert all(array.dtype == np.float32 for array in param.update_rule.state.values())


def test_unused_frozen_shared_and_unshaped_parameters(name):
    shared, unused, frozen = (nnkit.Parameter(START.copy()) for _ in range(3))
    lazy = nnkit.Parameter(0.0)
    optimizer = set_up(name, a=shared, b=shared, unused=unused, frozen=frozen, lazy=lazy)
    frozen.update_rule.enabled = False
    for _ in range(3):
        optimizer.update(lambda: F.sum((shared + frozen) * SLOPE))
    assert_array_equal(shared.array, after_three_steps(name).array)
    assert_array_equal([unused.array, frozen.array], [START, START])
    assert not lazy.is_initialized


def test_a_nan_gradient_spoils_its_own_element_alone(name):
    grad = SLOPE.copy()
    grad[1, 1, 0, 1] = np.nan
    assert_array_equal(np.isnan(after_three_steps(name, grad).array), np.isnan(grad))


def test_denormal_gradients_and_state_act_as_zeros(name):
    denormals = np.full(START.shape, 8, np.uint32).view(np.float32)
    param, expected = (after_three_steps(name, grad) for grad in (denormals, 0 * START))
    assert_array_equal(param.array, expected.array)
    assert ((denormals * 2).view(np.uint32) == 16).all()  # the caller's mode still has them
