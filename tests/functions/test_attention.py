import copy
import itertools

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit._kernels.registry import KERNELS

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


@pytest.mark.parametrize("queries", [1, 2, 3])
def test_the_last_queries_see_what_they_would_in_the_whole_sequence(queries):
    for function in attend, L.MultiHeadAttention(4, 2):
        last = function(X[:, -queries:], X, X, causal=True).array
        np.testing.assert_allclose(
            last, function(X, X, X, causal=True).array[:, -queries:], atol=1e-6
        )


def test_a_query_from_before_the_first_key_sees_nothing():
    y = attend(X, X[:, :2], X[:, :2], causal=True).array
    assert not y[:, 0].any() and (y[:, 1] == X[:, 0]).all()


IS_TOKEN = np.array([True, True, False])
HIDING_THE_LAST = [
    {"mask": IS_TOKEN[None]},
    {"mask": np.float32([[0, 0, -np.inf]])},
    {"causal": True},
]


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("hiding", HIDING_THE_LAST)
@pytest.mark.parametrize("places", [[1], [2], [0, 1, 2]])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_hidden_step_reaches_no_result_and_no_derivative(is_link, places, hiding, junk):
    layer = L.MultiHeadAttention(4, 2)

    def derivatives(padding):
        xs = [nnkit.Variable(X * factor) for factor in (1, 2, 3)]
        for place in places:
            xs[place].array[:, -1] = padding
        y = (layer if is_link else attend)(*xs, **hiding)[:, :-1]
        xs += layer.params() if is_link else []
        gxs = nnkit.grad([y], xs, enable_double_backprop=True)
        return y, *gxs, *nnkit.grad([gxs[0] * gxs[0]], xs[:3])

    for actual, expected in zip(derivatives(junk), derivatives(1)):
        np.testing.assert_allclose(actual.array, expected.array, 1e-4, 1e-4, equal_nan=False)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3, np.nan, 1], [3, np.nan, np.nan]),
        ([3, np.inf, 1], [3, np.inf, np.inf]),
        ([3, -np.inf, np.inf], [3, -np.inf, np.nan]),
    ],
)
def test_a_value_that_is_seen_reaches_the_result(values, expected):
    same = np.ones((3, 1))
    y = attend(same, same, np.array(values)[:, None], causal=True)
    np.testing.assert_array_equal(y.array.ravel(), expected)


def test_a_key_that_is_seen_reaches_the_result_and_its_gradient():
    query, key = nnkit.Variable(np.zeros((2, 1))), np.array([[1], [np.nan]])
    y = attend(query, key, np.array([[1.0], [2]]), causal=True)
    for result in y, *nnkit.grad([y], [query]):
        assert np.isnan(result.array).ravel().tolist() == [False, True]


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
        (lambda: attend(X[None, [0, 1, 1]], X, X), ValueError, "must divide"),
        (lambda: attend(X[[0, 1, 0, 1]], X, X), ValueError, "leading axes broadcast"),
        (lambda: L.MultiHeadAttention(4, 4, n_key_heads=3), ValueError, "multiple of n_key_heads"),
        (lambda: L.MultiHeadAttention(4, 2)(X, cache={}), TypeError, "L.KeyValueCache"),
        (lambda: L.KeyValueCache().append(X, X), ValueError, r"\(N, heads, steps, E\)"),
        (lambda: L.KeyValueCache().select(0), ValueError, r"pass \[i\]"),
        (lambda: L.MultiHeadAttention(4, 3), ValueError, "multiple of n_heads"),
        (lambda: L.MultiHeadAttention(4, 2)(X[0]), ValueError, r"\(batch, steps, 4\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def plain_attention(query, key, value, mask):
    if query.ndim > 3 and key.ndim > 2 and 1 < key.shape[-3] < query.shape[-3]:
        key, value = (F.repeat(x, query.shape[-3] // key.shape[-3], -3) for x in (key, value))
    scores = F.matmul(query, key, transb=True) * query.shape[-1] ** -0.5 + mask
    return F.matmul(F.softmax(scores, -1), value)


@pytest.mark.parametrize("queries", [2, 7])
@pytest.mark.parametrize(
    ("query", "key", "value", "mask"),
    [
        ((), (), (), (6,)),
        ((), (3,), (), ()),
        ((3,), (1,), (3,), (3, 1, 6)),
        ((1,), (1,), (2, 3), (1, 1)),
        ((2, 4), (2, 2), (2, 2), (4, 1, 6)),
        ((2, 4), (2,), (2,), (2, 1, 1, 6)),
        ((2, 4), (2, 1), (1, 4), (1, 6)),
        ((3, 2, 6), (2, 3), (3, 1, 3), (3, 1, 1, 1, 6)),
    ],
    ids=str,
)
def test_leading_axes_broadcast_and_heads_share_keys(query, key, value, mask, queries):
    rng = np.random.default_rng(0)
    shapes = (*query, queries, 3), (*key, 6, 3), (*value, 6, 5), mask
    xs = [nnkit.Variable(rng.standard_normal(shape)) for shape in shapes]
    y, plain = attend(*xs), plain_attention(*xs)
    gy = rng.standard_normal(y.shape)
    expected = plain, *nnkit.grad([plain], xs, [gy])
    for is_recorded in False, True:
        gxs = nnkit.grad([y], xs, [gy], enable_double_backprop=is_recorded)
        for a, b in zip((y, *gxs), expected):
            np.testing.assert_allclose(a.array, b.array, atol=1e-12, strict=True)


def test_every_form_drops_the_same_weights(monkeypatch):
    rng = np.random.default_rng(0)
    xs = [nnkit.Variable(rng.standard_normal((2, heads, 9, 4))) for heads in (4, 2, 2)]
    y = attend(*xs, causal=True, dropout_ratio=0.5)
    arguments = *(x.array for x in xs), None, y.creator.weighing
    results = y.array, y.creator.statistics, np.ones(y.shape), False
    forms = [nnkit.grad([y], xs, enable_double_backprop=flag) for flag in (False, True)]
    for most in 1, 40, 200, 400:  # a query, some queries, a key head and a sample at a time
        monkeypatch.setattr("nnkit._kernels.reference.attention.MOST_SCORES", most)
        np.testing.assert_allclose(KERNELS["attention"].reference(*arguments)[0], y.array)
        gxs = KERNELS["attention_grad"].reference(*arguments, *results)[:3]
        forms.append(list(map(nnkit.Variable, gxs)))
    for form in forms[1:]:
        for actual, expected in zip(form, forms[0]):
            np.testing.assert_allclose(actual.array, expected.array, atol=1e-12)


@pytest.mark.parametrize("junk", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("place", [1, 2])
@pytest.mark.parametrize("queries", [1, 20])
def test_padding_reaches_no_fused_gradient(queries, place, junk):
    def derivatives(padding):
        rng = np.random.default_rng(0)
        xs = [nnkit.Variable(rng.standard_normal((2, n, 8), "f")) for n in (queries, 120, 120)]
        xs[place].array[:, 90:] = padding
        y = attend(*xs, np.arange(120) < 90)
        return y, *nnkit.grad([y], xs)

    for actual, expected in zip(derivatives(junk), derivatives(1)):
        np.testing.assert_allclose(actual.array, expected.array, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.parametrize("queries", [1, 20])
def test_huge_scores_keep_their_weights_on_the_way_back(queries):
    rng = np.random.default_rng(0)
    query, key, value = (rng.standard_normal((n, 40), "f") for n in (queries, 50, 50))
    value = nnkit.Variable(value)
    for y in attend(query * 1e9, key, value), attend(query, key, value, np.float32([-1e30])):
        np.testing.assert_allclose(nnkit.grad([y], [value])[0].array.sum(0), queries, 1e-5)


def test_the_mean_of_huge_values_does_not_overflow():
    same, values = np.ones((8, 1), np.float32), np.full((8, 1), 2e38, np.float32)
    for causal in False, True:
        np.testing.assert_allclose(attend(same, same, values, causal=causal).array, values, 1e-6)


def test_heads_can_be_joined_without_a_copy():
    xs = [nnkit.Variable(np.ones((1, 3, 600, 4), np.float32)) for _ in range(3)]
    y = attend(*xs)
    for result in y, *nnkit.grad([y], xs):
        assert result.array.swapaxes(1, 2).flags.c_contiguous


def test_fewer_key_heads_are_heads_with_equal_weights():
    grouped, full = L.MultiHeadAttention(8, 4, 4, n_key_heads=2), L.MultiHeadAttention(8, 4, 4)
    for name in "query", "key", "value", "output":
        W = grouped[name].W.array
        full[name].W.array[...] = (
            W if len(W) == 8 else W.reshape(2, 2, 4).repeat(2, 0).reshape(8, 4)
        )
    query = np.concatenate([X, -X], 2)
    np.testing.assert_allclose(grouped(query, X).array, full(query, X).array, atol=1e-6)


@pytest.mark.parametrize("cuts", [[1, 2, 3, 4, 5, 6, 7, 8], [6, 7], [0, 2, 2, 8]], ids=str)
def test_decoding_with_a_cache_gives_the_whole_sequence_and_its_gradients(cuts):
    layer, cache = L.MultiHeadAttention(8, 4, n_key_heads=2), L.KeyValueCache()
    x = nnkit.Variable(np.random.default_rng(0).standard_normal((2, 9, 8), "f"))
    is_token = (np.arange(9) >= [[0], [2]])[:, None]
    parts = [
        layer(x[:, start:stop], mask=is_token[..., :stop], causal=True, cache=cache)
        for start, stop in zip([0, *cuts], [*cuts, 9])
    ]
    assert cache.steps == 9 and cache.key.shape == (2, 2, 9, 2)
    ys = F.concat(parts), layer(x, mask=is_token, causal=True)
    for actual, expected in zip(*[(y, *nnkit.grad([y * y], [x, *layer.params()])) for y in ys]):
        np.testing.assert_allclose(actual.array, expected.array, 1e-4, 1e-4)


def test_a_cache_seldom_moves_and_its_branches_are_independent():
    def step(number):
        return [np.full((2, 1, 1, 3), number, np.float32)] * 2

    cache = L.KeyValueCache()
    keys = [cache.append(*step(number))[0].array for number in range(100)]
    assert sum(not np.shares_memory(a, b) for a, b in itertools.pairwise(keys)) < 12
    branch = copy.copy(cache)
    cache.append(*step(100))
    branch.append(*step(-1))
    assert cache.value.array[0, 0, :, 0].tolist() == list(range(101))
    assert branch.value.array[0, 0, :, 0].tolist() == [*range(100), -1]


def test_a_cache_follows_the_beams_and_survives_a_refused_call():
    layer, cache, beams = L.MultiHeadAttention(4, 2), L.KeyValueCache(), [1, 1, 0]
    layer(X[:, :2], causal=True, cache=cache)
    cache.select(beams)
    with pytest.raises(ValueError, match="new cache for each"):
        layer(X[:, 2:], cache=cache)
    with pytest.raises(ValueError, match="does not broadcast"):
        layer(X[beams, 2:], mask=np.ones((1, 2), bool), cache=cache)
    y = layer(X[beams, 2:], cache=cache)
    np.testing.assert_allclose(y.array, layer(X, causal=True).array[beams, 2:], atol=1e-6)


def test_a_cache_holds_the_states_of_an_encoder():
    layer, cache = L.MultiHeadAttention(4, 2), L.KeyValueCache()
    first, again = (layer(-X[:, :1], states, cache=cache).array for states in (X, X[:, :0]))
    np.testing.assert_array_equal(again, first)
