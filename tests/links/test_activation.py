"""The activation and affine links: initial values and refusals."""

import numpy as np
import pytest

import nnkit.links as L

X = np.ones((2, 3), np.float32)


def test_maxout_takes_initial_values_by_output_and_candidate():
    W, b, x = np.random.randn(4, 2, 3), np.random.randn(4, 2), np.random.randn(5, 3)
    expected = (np.einsum("opi,ni->nop", W, x) + b).max(axis=2)
    for initialW in W, lambda array: np.copyto(array, W):
        y = L.Maxout(3, 4, 2, initialW, b)(x.astype(np.float32))
        np.testing.assert_allclose(y.array, expected, atol=1e-5)
    assert L.Maxout(3, 4, 2, initial_bias=None).linear.b is None


def test_a_second_input_stands_in_for_the_parameter():
    y = np.arange(3, dtype=np.float32)
    assert L.Bias()(X, y).array.tolist() == [[1, 2, 3]] * 2
    layer = L.Scale(bias_term=True, bias_shape=3)
    layer.bias.b.array[...] = 10
    assert layer(X, y).array.tolist() == [[10, 11, 12]] * 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: L.Bias()(X), TypeError, "Bias: .*takes x and b, got 1"),
        (lambda: L.Scale(W_shape=3)(X, X), TypeError, "Scale: .*takes x alone, got 2"),
        (lambda: L.Scale(bias_term=True), ValueError, "Scale: .*bias_shape"),
        (lambda: L.Maxout(3, 4, 2, np.ones((2, 4, 3))), ValueError, r"Maxout: initialW.*\(4, 2\)"),
        (lambda: L.Maxout(3, 4, 0), ValueError, "Maxout: pool_size must be at least 1"),
        (lambda: L.Highway(3)(X[:, :, None]), ValueError, r"Highway: x must have shape \(N, 3\)"),
        (lambda: L.Highway(3, activate="relu"), TypeError, "Highway: activate"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
