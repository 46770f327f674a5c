"""The checks must pass on right gradients and, above all, fail on wrong ones."""

import numpy as np
import pytest

from nnkit import FunctionNode, Parameter, Variable
from nnkit.gradient_check import (
    NondifferentiableError,
    check_backward,
    check_double_backward,
    numerical_grad,
)

X, Y, GY, GGX, GGY = np.random.default_rng(0).uniform(0.5, 1.5, (5, 3, 3))
ONE_ELEMENT = np.eye(9)[4].reshape(3, 3)


class SquareTimes(FunctionNode):
    """``x * x * y``, with the gradients that a test gives it."""

    def __init__(self, gradients):
        self.gradients = gradients

    def forward(self, inputs):
        self.retain_inputs((0, 1))
        return (inputs[0] ** 2 * inputs[1],)

    def backward(self, targets, gys):
        return self.gradients(*self.get_retained_inputs(), gys[0])


def function(gradients):
    return lambda x, y: SquareTimes(gradients).apply((x, y))


def right(x, y, g):
    return 2 * x * y * g, x * x * g


WRONG = {
    "by 1%": lambda x, y, g: (2.02 * x * y * g, x * x * g),
    "one element": lambda x, y, g: (2 * x * y * g, x * x * g + ONE_ELEMENT * 0.01),
    "swapped": lambda x, y, g: right(x, y, g)[::-1],
    "transposed": lambda x, y, g: (2 * x * y * g, Variable((x * x * g).array.T)),
    "missing": lambda x, y, g: (2 * x * y * g, None),
    "ignores g": lambda x, y, g: (2 * x * y, x * x),
    "nan": lambda x, y, g: (2 * x * y * g * np.nan, x * x * g),
}
WRONG_SECOND = {
    "constant x": lambda x, y, g: (2 * x.array * y * g, x * x * g),
    "constant g": lambda x, y, g: (2 * x * y * g, x * x * g.array),
    "no graph": lambda *args: tuple(Variable(gx.array) for gx in right(*args)),
}


def test_right_gradients_pass():
    check_backward(function(right), (X, Y), GY, detect_nondifferentiable=True)
    check_double_backward(function(right), (X, Y), GY, (GGX, GGY))


@pytest.mark.parametrize("gradients", WRONG.values(), ids=WRONG)
def test_wrong_gradients_fail(gradients):
    with pytest.raises(AssertionError, match="gradient of input"):
        check_backward(function(gradients), (X, Y), GY)


@pytest.mark.parametrize("gradients", WRONG_SECOND.values(), ids=WRONG_SECOND)
def test_wrong_second_derivatives_fail(gradients):
    check_backward(function(gradients), (X, Y), GY)
    with pytest.raises(AssertionError, match="gradient of input"):
        check_double_backward(function(gradients), (X, Y), GY, (GGX, GGY))


def test_parameters_are_checked_and_left_as_they_were():
    x, y, gy, ggx, ggy = np.float32([X, Y, GY, GGX, GGY])
    W = Parameter(y, name="W")
    W.grad = gy

    def layer(gradients):
        return lambda x: function(gradients)(x, W)

    check_backward(layer(right), x, gy, W, dtype=np.float64)
    check_double_backward(layer(right), x, gy, ggx, W, ggy, dtype=np.float64)
    with pytest.raises(AssertionError, match=r"parameter 0 \(W\)"):
        check_backward(layer(WRONG["missing"]), x, gy, W, dtype=np.float64)
    with pytest.raises(AssertionError):
        check_double_backward(layer(WRONG_SECOND["no graph"]), x, gy, ggx, W, ggy, dtype="d")
    assert W.array is y and W.grad is gy


def test_inputs_can_be_left_out():
    check_backward(function(WRONG["missing"]), (X, Y), GY, no_grads=[False, True])
    check_double_backward(lambda x, t: x * x * float(t.item()), (X, np.array(2)), GY, GGX)
    with pytest.raises(ValueError, match="nothing to check"):
        check_backward(function(right), (X, Y), GY, no_grads=[True, True])


def test_unusual_functions():
    check_backward(lambda x: x * x, np.array(2.0), None)
    check_double_backward(lambda x: x * x * x, np.array(2.0), None, np.array(1.0))
    check_double_backward(lambda x: x, X, GY, GGX)
    check_double_backward(lambda x: (x * x, x * 2), X, (GY, None), GGX)
    check_double_backward(lambda x: x * x * np.random.rand(3, 3), X, GY, GGX)
    check_double_backward(lambda x: x * x, X[:0], GY[:0], GGX[:0])
    with pytest.raises(ValueError, match="y_grad"):
        check_backward(lambda x: x * x, X, None)


def test_numerical_grad_moves_views_in_place_and_restores_them():
    x = X.copy().T
    (gx,) = numerical_grad(lambda: (x**2, x), [x], [GY, GGX])
    np.testing.assert_allclose(gx, 2 * X.T * GY + GGX)
    np.testing.assert_array_equal(x, X.T)


@pytest.mark.parametrize("f", [np.abs, np.sign, lambda x: np.where(x > 0, np.inf, 0)])
def test_kinks_are_detected(f):
    x = np.array([1e-4])
    with pytest.raises(NondifferentiableError):
        numerical_grad(lambda: (f(x),), [x], [np.ones(1)], detect_nondifferentiable=True)
    assert x == 1e-4


def test_a_step_that_rounding_swallows_is_refused():
    x = np.float16([100])
    with pytest.raises(ValueError, match="lost on the float16"):
        numerical_grad(lambda: (x,), [x], [np.ones(1)])


@pytest.mark.parametrize("constant", [0.1, 0.7, 3.0, 1e6 / 3])
def test_a_constant_is_differentiable(constant):
    x = np.ones(1)
    (slope,) = numerical_grad(lambda: (0 * x + constant,), [x], [x], 1e-3, True)
    assert slope == 0
