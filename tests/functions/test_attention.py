import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L

attend = F.scaled_dot_product_attention
X = np.sin(np.arange(24, dtype=np.float32)).reshape(2, 3, 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("is_additive", [False, True])
def test_a_query_that_sees_nothing_gives_zeros_and_no_nan(dtype, is_additive):
    mask = np.array([False, True, True])  # with causal, the first query is left with no key
    if is_additive:
        mask = np.where(mask, 0, -np.inf).astype(dtype)
    x = nnkit.Variable(X.astype(dtype))
    with nnkit.using_config("debug", True):
        y = attend(x, x, x, mask, causal=True)
        (gx,) = nnkit.grad([y], [x], enable_double_backprop=True)
        nnkit.grad([gx], [x])
    assert not y.array[:, 0].any() and not gx.array[:, 0].any()
    np.testing.assert_array_equal(y.array[:, 1], x.array[:, 1])


def test_no_keys_give_zeros():
    np.testing.assert_array_equal(attend(X, X[:, :0], X[:, :0]).array, np.zeros_like(X))


def test_float16_scores_do_not_overflow():
    x = np.full((2, 4), 1000, np.float16)
    np.testing.assert_array_equal(attend(x, x, x).array, x)


def test_dropout_acts_on_the_weights_in_training_only():
    same, identity = np.ones((4, 1)), np.eye(4)
    assert set(attend(same, same, identity, dropout_ratio=0.5).array.flat) == {0, 0.5}
    with nnkit.using_config("train", False):
        assert set(attend(same, same, identity, dropout_ratio=0.5).array.flat) == {0.25}


def test_a_mask_of_three_axes_is_per_sample_not_per_head():
    layer, is_token = L.MultiHeadAttention(4, 2), np.array([[1, 1, 1], [1, 1, 0]], bool)
    y = layer(X, mask=is_token[:, None]).array
    np.testing.assert_allclose(y[:1], layer(X[:1]).array, atol=1e-6)
    np.testing.assert_allclose(y[1:], layer(X[1:], X[1:, :2]).array, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: attend(X, X[..., :2], X), ValueError, r"got \(2, 3, 4\), \(2, 3, 2\)"),
        (lambda: attend(X, X, X[:, :2]), ValueError, r"value \(..., S, V\)"),
        (lambda: attend(X, X, X.astype("d")), TypeError, "value is float64 but query is float32"),
        (lambda: attend(X, X, X, np.ones((2, 3), bool)), ValueError, r"scores, \(2, 3, 3\)"),
        (lambda: attend(X, X, X, np.ones(3, int)), TypeError, "mask != 0"),
        (lambda: attend(X, X, X, np.zeros(3)), TypeError, "mask is float64"),
        (lambda: attend(X, X, X, dropout_ratio=1), ValueError, "less than 1"),
        (lambda: L.MultiHeadAttention(4, 3), ValueError, "multiple of n_heads"),
        (lambda: L.MultiHeadAttention(4, 2)(X[0]), ValueError, r"\(batch, steps, 4\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
