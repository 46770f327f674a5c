"""Activations and mathematics: limits, ties, precision and refusals, which no row shows."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnkit
import nnkit.functions as F
from nnkit.functions import sparse
from nnkit.utils import CooMatrix, force_array, get_conv_outsize, get_deconv_outsize, to_coo
from tests.cases.checks import LAYOUTS

inf, nan, ones = np.inf, np.nan, np.ones
dtypes = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])

POINTWISE = """
    sigmoid tanh leaky_relu elu selu clipped_relu relu6 softplus hard_sigmoid gelu silu expm1 log1p
    hard_swish log2 log10 square erf erfc sin cos tan sinh cosh arcsin arccos arctan arctanh
"""


def value_and_gradients(function, *values, dtype=np.float64):
    xs = [nnkit.Variable(np.array(value, dtype)) for value in values]
    y = function(*xs)
    return [
        y.array,
        *(g.array for g in nnkit.grad([y], xs, [nnkit.Variable(ones(y.shape, dtype))])),
    ]


@dtypes
@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (F.sigmoid, [[-inf, -6e4, 6e4, inf]], [[0, 0, 1, 1], [0, 0, 0, 0]]),
        (F.tanh, [[-inf, inf]], [[-1, 1], [0, 0]]),
        (F.softplus, [[-inf, -6e4, 6e4, inf]], [[0, 0, 6e4, inf], [0, 0, 1, 1]]),
        (F.elu, [[-inf, 6e4, inf]], [[-1, 6e4, inf], [0, 1, 1]]),
        (F.silu, [[-6e4, 0, 6e4]], [[0, 0, 6e4], [0, 0.5, 1]]),
        (F.gelu, [[-inf, -6e4, 0, 6e4, inf]], [[0, 0, 0, 6e4, inf], [0, 0, 0.5, 1, 1]]),
        (F.erf, [[-inf, 6e4, inf]], [[-1, 1, 1], [0, 0, 0]]),
        (F.erfc, [[-inf, inf]], [[2, 0], [0, 0]]),
        (F.arctan, [[512]], [[math.atan(512)], [1 / (1 + 512**2)]]),
        (F.leaky_relu, [[-inf, 0, inf]], [[-inf, 0, inf], [0.2, 0.2, 1]]),
        (F.prelu, [[[0, -2]], 0.5], [[[0, -1]], [[1, 0.5]], -2]),
        (F.relu6, [[0, 6]], [[0, 6], [0, 0]]),
        (F.hard_sigmoid, [[-2.5, 2.5]], [[0, 1], [0, 0]]),
        (F.hard_swish, [[-inf, -3, 1.5, 3, inf]], [[0, 0, 1.125, 3, inf], [0, 0, 1, 1, 1]]),
        (F.hard_swish, [[-0.75, 0]], [[-0.28125, 0], [0.25, 0.5]]),
        (lambda x: F.clip(x, 0, 1), [[-1, 0, 1, inf]], [[0, 0, 1, 1], [0, 1, 1, 0]]),
        (F.maximum, [[1, nan, 2], [1, 2, nan]], [[1, nan, nan], [1, 1, 0], [0, 0, 1]]),
        (lambda x: F.minimum(0, x), [[-1, 0, 1]], [[-1, 0, 0], [1, 0, 0]]),
        (F.max, [[1, 1, 0]], [1, [0.5, 0.5, 0]]),
        (lambda x: F.min(F.broadcast_to(x, 4)), [2], [2, 1]),
        (lambda x: F.maxout(x, 2), [[[1, 1, 0, 2]]], [[[1, 2]], [[0.5, 0.5, 0, 1]]]),
        (F.arctan2, [[0, 0, 1], [0, 2, inf]], [[0, 0, 0], [0, 0.5, 0], [0, 0, 0]]),
        (F.min, [[1, nan, 0]], [nan, [0, 1, 0]]),
        (F.prod, [[0, 2, 3]], [0, [6, 0, 0]]),
        (F.prod, [[]], [1, []]),
        (F.fmod, [[-5, 5], 2], [[-1, 1], [1, 1], 0]),
        (F.logsumexp, [[-inf, -inf]], [-inf, [0, 0]]),
        (F.logsumexp, [[1000, inf]], [inf, [0, 0]]),
        (F.logsumexp, [[-inf, 3]], [3, [0, 1]]),
        (F.logsumexp, [[6e4, 6e4]], [6e4 + math.log(2), [0.5, 0.5]]),
    ],
)
def test_limits_kinks_and_ties(function, inputs, expected, dtype):
    results = value_and_gradients(function, *inputs, dtype=dtype)
    for actual, wanted in zip(results, expected, strict=True):
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, np.array(wanted, dtype), rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_arctan2_far_from_1(size):
    _, *slopes = value_and_gradients(F.arctan2, 3 * size, 4 * size, dtype=np.float32)
    np.testing.assert_allclose(slopes, [0.16 / size, -0.12 / size], rtol=1e-6)


@dtypes
def test_mixed_derivatives_of_a_power(dtype):
    a, b = (nnkit.Variable(np.array(x, dtype)) for x in ([2, 4, 0], [0, 0, 2]))
    ga, gb = nnkit.grad([a**b], [a, b], enable_double_backprop=True)
    assert not ga.array.any()
    for (mixed,) in nnkit.grad([ga], [b]), nnkit.grad([gb], [a]):
        assert mixed.array.tolist() == [0.5, 0.25, 0]


def det_by_permutations(a):
    rows = np.arange(a.shape[-1])
    orders = map(list, itertools.permutations(rows))
    return sum(F.prod(a[:, rows, p], 1) * np.linalg.det(np.eye(len(p))[p]) for p in orders)


@pytest.mark.parametrize(("size", "rank"), [(1, 0), (2, 1), *((4, rank) for rank in range(5))])
def test_derivatives_of_det_at_any_rank(size, rank):
    left, right = np.random.randint(-2, 3, (2, 3, size, rank))
    a = nnkit.Variable((left @ right.swapaxes(1, 2)).astype(float))
    ys = F.batch_det(a), det_by_permutations(a)
    for _ in range(size):
        direction = np.random.standard_normal(ys[0].shape)
        ys = [nnkit.grad([y * direction], [a], enable_double_backprop=True)[0] for y in ys]
        np.testing.assert_allclose(ys[0].array, ys[1].array, atol=1e-10)


def test_gradient_of_det_where_the_inverse_is_no_use():
    matrices = [[[1, 2], [2, 4]], [[1e-200, 0], [0, 1e-200]], [[nan, 1], [1, 1]]]
    with np.errstate(invalid="ignore"):  # LAPACK raises this flag for a NaN
        _, gradient = value_and_gradients(F.batch_det, matrices)
    np.testing.assert_allclose(gradient, [[[4, -2], [-2, 1]], matrices[1], np.full((2, 2), nan)])


@pytest.mark.parametrize("name", POINTWISE.split())
def test_pointwise_functions_take_any_shape_and_keep_nan_and_memory_order(name):
    function = getattr(F, name)
    scalar = value_and_gradients(function, 0.75, dtype=np.float32)
    vector = value_and_gradients(function, [0.75], dtype=np.float32)
    np.testing.assert_allclose(scalar, np.ravel(vector), rtol=1e-6)
    assert [(y.shape, y.dtype) for y in scalar] == [((), np.float32)] * 2
    assert [y.shape for y in value_and_gradients(function, ones((0, 3)))] == [(0, 3)] * 2
    assert np.isnan(function(np.array([nan])).array).all()
    x = nnkit.Variable(LAYOUTS["channels-last"](np.full((2, 3, 4, 5), 0.75, np.float32)))
    y = function(x)
    (gx,) = y.creator_node.backward((0,), (x,))
    assert y.array.strides == gx.array.strides == x.array.strides


@dtypes
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_function_is_accurate_to_a_few_roundings(name, dtype):
    x = np.concatenate([np.linspace(0, 30, 6007), np.geomspace(1e-30, 2, 2000)]).astype(dtype)
    x, info = np.concatenate([x, -x]), np.finfo(dtype)
    expected = [getattr(math, name)(value) for value in x.tolist()]
    actual = getattr(F, name)(x).array.astype(np.float64)
    rtol, atol = 5 * float(info.eps), 2 * float(info.smallest_subnormal)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def test_small_results_keep_their_digits():
    x = np.array([-30.0])
    np.testing.assert_allclose(F.sigmoid(x).array, 1 / (1 + math.exp(30)), rtol=1e-15)
    np.testing.assert_allclose(F.softplus(x).array, math.log1p(math.exp(-30)), rtol=1e-15)
    np.testing.assert_allclose(F.gelu(x).array, -15 * math.erfc(30 / math.sqrt(2)), rtol=1e-12)


def test_float16_is_accumulated_more_widely():
    assert F.cumsum(ones(4096, np.float16)).array[-1] == 4096
    assert F.prod(np.array([512, 1 / 512, 512, 1 / 512], np.float16)).array == 1
    large, small = np.full(1, 512, np.float16), np.full(1, 1 / 512, np.float16)
    assert F.einsum("i,i,i", large, large, small).array == 512


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (lambda x, w: F.average(x, weights=w), [[1, 3], [4e4, 4e4]], [2, [0.5, 0.5]]),
        (lambda x: F.log_softmax(x) * 4e4, [[[0, 0]]], [-4e4 * math.log(2), 0]),
        (
            lambda x: F.softmax(x) * np.array([2048, 2050], np.float16),
            [[[0, 0]]],
            [[[1024, 1025]], [[-0.5, 0.5]]],
        ),
    ],
)
def test_float16_sums_on_the_way_are_not_rounded(function, inputs, expected):
    for actual, wanted in zip(value_and_gradients(function, *inputs, dtype=np.float16), expected):
        assert actual.dtype == np.float16
        slack = 0 if np.any(wanted) else 4e4 * 1e-3  # the zero is a difference of two 4e4s
        np.testing.assert_allclose(actual, wanted, rtol=1e-3, atol=slack)


def test_prod_has_second_derivatives_at_zeros():
    x = nnkit.Variable(np.array([0.0, 0.0, 3.0]))
    (gx,) = nnkit.grad([F.prod(x)], [x], enable_double_backprop=True)
    assert nnkit.grad([gx[0]], [x])[0].array.tolist() == [0, 3, 0]


def test_staircases_and_positions_pass_no_gradient():
    x = nnkit.Variable(np.array([1.5, -2.5]))
    F.sum(F.floor(x) + F.sign(x) + x).backward()
    assert x.grad.tolist() == [1, 1]
    assert F.argmax(x).dtype == np.int32 and not F.argmax(x).requires_grad


@st.composite
def einsum_calls(draw):
    sizes = {letter: draw(st.integers(0, 3)) for letter in "abcD"}
    batch = draw(st.lists(st.integers(0, 3), max_size=2))
    subscripts, shapes = [], []
    for letters in draw(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=4)):
        shape, at = [sizes[letter] for letter in letters], draw(st.integers(0, len(letters)))
        if draw(st.booleans()):
            letters = f"{letters[:at]}...{letters[at:]}"
            shape[at:at] = [draw(st.sampled_from([n, 1])) for n in batch[draw(st.integers(0, 2)) :]]
        subscripts.append(letters)
        shapes.append(shape)
    text = ",".join(subscripts)
    if draw(st.booleans()):
        letters = draw(st.permutations([letter for letter in sizes if letter in text]))
        text += "->" + "".join(letters[draw(st.integers(0, 4)) :]) + "..."
    return text, shapes


@given(einsum_calls())
def test_einsum_matches_numpy(call):
    text, shapes = call
    xs = [np.asarray(np.random.standard_normal(shape)) for shape in shapes]
    y, expected = F.einsum(text, *xs), np.einsum(text, *xs)
    assert y.shape == expected.shape
    np.testing.assert_allclose(y.array, expected, atol=1e-11)


def test_einsum_takes_lists_of_numbers():
    a, b = np.random.randn(2, 3, 4), np.random.randn(4, 5)
    for call in (a, [..., 30, 1], b, [1, 2]), (a, [0, 1, 2], b, [2, 3], [3, 0]), (b, [1, 0]):
        np.testing.assert_allclose(F.einsum(*call).array, np.einsum(*call), atol=1e-13)


def test_einsum_avoids_a_huge_intermediate():
    v = ones(10**6)
    assert F.einsum("i,j,j,i", v, v, v, v).array == 1e12


@pytest.mark.parametrize("axes", [0, 1, (0, -1), ([2, 0], [0, 2]), np.array([[1], [1]]), ((), ())])
def test_tensordot_matches_numpy(axes):
    a, b = np.random.randn(2, 3, 4), np.random.randn(4, 3, 2)
    np.testing.assert_allclose(F.tensordot(a, b, axes).array, np.tensordot(a, b, axes), atol=1e-13)


@given(st.lists(st.integers(0, 4), min_size=3, max_size=4), *[st.booleans()] * 3)
def test_sparse_matmul_matches_the_dense_product(sizes, transa, transb, is_first_sparse):
    *batch, m, k, n = sizes
    shapes = (k, m) if transa else (m, k), (n, k) if transb else (k, n)
    a, b = (np.random.randn(*batch, *shape).clip(0) for shape in shapes)
    operands = (to_coo(a, ldnz=3), b) if is_first_sparse else (a, to_coo(b))
    y, expected = F.sparse_matmul(*operands, transa, transb), F.matmul(a, b, transa, transb)
    assert y.shape == expected.shape
    np.testing.assert_allclose(y.array, expected.array, atol=1e-13)
    np.testing.assert_array_equal(to_coo(a).to_dense(), a)


def test_sparse_matmul_in_chunks(monkeypatch):
    monkeypatch.setattr(sparse, "_CHUNK_ELEMENTS", 7)
    a, b = np.random.randn(5, 4).clip(0), np.random.randn(4, 3)
    matrix, dense = to_coo(a, requires_grad=True), nnkit.Variable(b)
    y = F.sparse_matmul(matrix, dense)
    F.sum(y).backward()
    expected, ga, gb = value_and_gradients(F.matmul, a, b)
    for actual, wanted in (y.array, expected), (matrix.data.grad, ga[a != 0]), (dense.grad, gb):
        np.testing.assert_allclose(actual, wanted, atol=1e-13)


def test_sparse_padding_and_order():
    matrix = to_coo(np.array([[0.0, 2.0]]), ldnz=2)
    assert (matrix.row.tolist(), matrix.col.tolist()) == ([0, -1], [1, -1])
    assert F.sparse_matmul(matrix, np.array([[inf], [1.0]])).array.tolist() == [[2]]
    rising, falling = np.array([0, 1, -1]), np.array([1, 0, -1])
    pairs = (rising, falling), (falling, rising), (falling, falling)
    assert [CooMatrix(ones(3), *pair, (2, 2)).order for pair in pairs] == ["C", "F", "other"]


def test_sizes_and_force_array():
    assert [get_conv_outsize(8, 3, 2, 0, cover_all, 2) for cover_all in (False, True)] == [2, 3]
    assert [get_deconv_outsize(6, 3, 2, 1, cover_all, 2) for cover_all in (False, True)] == [13, 12]
    x = ones(2)
    assert force_array(x) is x and force_array(x, np.float32).dtype == np.float32
    assert isinstance(force_array(np.float16(1)), np.ndarray)


X, SQUARE, INDEX = ones((2, 3)), ones((2, 2)), np.array([0, 2])
SINGLE = X.astype(np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.gelu(INDEX), TypeError, "gelu: x must hold floats"),
        (lambda: F.leaky_relu(X, "a"), TypeError, "leaky_relu: slope must be a number"),
        (lambda: F.clipped_relu(X, 0), ValueError, "clipped_relu: z must be above 0"),
        (lambda: F.softplus(X, 0), ValueError, "softplus: beta must not be 0"),
        (lambda: F.clip(X, 1, 0), ValueError, "clip: x_min must be at most x_max"),
        (lambda: F.prelu(X, ones(2)), ValueError, r"prelu: W of shape \(2,\).*\(2, 3\)"),
        (lambda: F.swish(SINGLE, ones(3)), TypeError, "swish: x is float32 but beta is float64"),
        (lambda: F.bias(X, ones(2), -3), ValueError, "bias: .* from axis -3"),
        (lambda: F.scale(X, X), ValueError, "scale: .* from axis 1"),
        (lambda: F.maxout(X, 2), ValueError, "maxout: .*multiple of pool_size"),
        (lambda: F.maximum(X, SQUARE), ValueError, "maximum: shapes .* do not broadcast"),
        (lambda: F.linear_interpolate(SQUARE, X, X), ValueError, "linear_interpolate: shapes"),
        (lambda: F.max(X[:0], 0), ValueError, "max: .*no elements"),
        (lambda: F.argmin(X, (0, 1)), TypeError, "argmin: axis must be an integer"),
        (lambda: F.cumsum(X, 2), ValueError, "cumsum: axis 2"),
        (lambda: F.batch_l2_norm_squared(X[0]), ValueError, r"squared: .*x\[None\]"),
        (lambda: F.batch_matmul(X, X.T), ValueError, "batch_matmul: .*same batch axis"),
        (lambda: F.inv(X), ValueError, r"inv: a must have shape \(N, N\)"),
        (lambda: F.batch_det(SQUARE), ValueError, r"batch_det: a must have shape \(B, N, N\)"),
        (lambda: F.inv(SQUARE), ValueError, "inv: .*singular"),
        (lambda: F.tensordot(X, X, 1), ValueError, "tensordot: .*same sizes"),
        (lambda: F.tensordot(X, X, 3), ValueError, "tensordot: axis"),
        (lambda: F.tensordot(X, X, (0, 0, 0)), ValueError, "tensordot: axes must be"),
        (lambda: F.einsum("ij"), TypeError, "einsum: needs subscripts and arrays"),
        (lambda: F.einsum("ij,jk", X), ValueError, "einsum: .*does not suit"),
        (lambda: F.einsum("ijk...", X), ValueError, "einsum: .*does not suit"),
        (lambda: F.einsum("i1", X), ValueError, "einsum: .*must be letters"),
        (lambda: F.einsum("ij,jk", X, X), ValueError, "einsum: 'j' .*sizes 3 and 2"),
        (lambda: F.einsum("ij->ii", X), ValueError, "einsum: the result"),
        (lambda: F.einsum("ij->k", X), ValueError, "einsum: the result"),
        (lambda: F.einsum("...j->j", X), ValueError, "einsum: the result"),
        (lambda: F.einsum(X, [0, 52]), ValueError, "einsum: .*0 to 51"),
        (lambda: F.einsum("ij,ij", X, SINGLE), TypeError, "einsum: x1 is float32"),
        (lambda: F.sparse_matmul(X, X), TypeError, "sparse_matmul: exactly one"),
        (lambda: F.sparse_matmul(to_coo(X), X), ValueError, "sparse_matmul: sparse shape"),
        (lambda: F.sparse_matmul(to_coo(X), SINGLE.T), TypeError, "sparse_matmul: .*float32"),
        (lambda: CooMatrix(ones(2), INDEX, INDEX, (3, 2)), ValueError, "col holds 2"),
        (lambda: CooMatrix(ones(2), -INDEX, INDEX, (3, 3)), ValueError, "row holds -2"),
        (lambda: CooMatrix(ones(3), INDEX, INDEX, (3, 3)), ValueError, "row has shape"),
        (lambda: CooMatrix(ones(2), ones(2), INDEX, (3, 3)), TypeError, "row must hold integers"),
        (lambda: CooMatrix(ones(2), INDEX, INDEX, (1, 3, 3)), ValueError, "shape must be"),
        (lambda: to_coo(ones(3)), ValueError, "to_coo: x must be 2-d"),
        (lambda: get_conv_outsize(8, 3, 0, 0), ValueError, "get_conv_outsize: s must .* got 0"),
        (lambda: force_array([1]), TypeError, "force_array: .*list"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stochastic_depth_drops_its_share_of_whole_samples_in_training_only():
    np.random.seed(0)
    x = np.ones((4000, 2, 3), np.float32)
    y = F.stochastic_depth(x, 0.2).array
    assert np.unique(y.reshape(-1, 6), axis=0).tolist() == [[0] * 6, [1.25] * 6]
    assert abs((y == 0).mean() - 0.2) < 0.02
    with nnkit.using_config("train", False):
        np.testing.assert_array_equal(F.stochastic_depth(x, 0.2).array, x)


def test_rotated_heads_merge_without_a_copy():
    heads = np.ones((2, 5, 3, 3, 8), np.float32)[:, :, 0].transpose(0, 2, 1, 3)
    assert F.rotary_embedding(heads).array.transpose(0, 2, 1, 3).flags.c_contiguous


@dtypes
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: b - a,
        lambda a, b: a * b,
        lambda a, b: b / a,
        lambda a, b: -(a * 0.3 + 2) / 7 * b,
        lambda a, b: a**-1.5 * b**3,
    ],
)
def test_arithmetic_on_a_large_array_is_that_on_its_rows(function, dtype):
    a, b = np.random.uniform(0.5, 2, (3, 2000)), np.random.uniform(0.5, 2, (3, 1))
    whole = value_and_gradients(function, a, b, dtype=dtype)
    rows = [value_and_gradients(function, *pair, dtype=dtype) for pair in zip(a, b)]
    for actual, expected in zip(whole, zip(*rows), strict=True):
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (F.sqrt, np.sqrt),
        (F.rsqrt, lambda x: x**-0.5),
        (F.log, np.log),
        (F.log2, np.log2),
        (F.log10, np.log10),
        (lambda x: x**0.3, lambda x: x**0.3),
        (lambda x: x / x[::-1], lambda x: x / x[::-1]),
        (lambda x: x / 2.0**-30, lambda x: x / 2.0**-30),
        (lambda x: F.arctan2(x, x[::-1]), lambda x: np.arctan2(x, x[::-1])),
    ],
)
def test_a_denormal_input_gives_its_normal_result(call, expected):
    x = np.geomspace(1e-45, 1e-38, 10_000).astype(np.float32)
    np.testing.assert_allclose(call(nnkit.Variable(x)).array, expected(x.astype(float)), 2e-6)
    assert (x * 2).all()  # the caller's floating-point mode is as it was


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_gaussian_draw_is_normal_and_follows_the_seed(dtype):
    zeros, draws = np.zeros((400, 500), dtype), []
    for seed in 0, 0, 1:
        np.random.seed(seed)
        draws.append(F.gaussian(zeros, zeros).array.ravel())
    assert draws[0].dtype == dtype and (draws[0] == draws[1]).all()
    assert abs(np.corrcoef(draws[1:])[0, 1]) < 0.01
    shares = [(draws[0] < z).mean() for z in range(-3, 4)]
    expected = [math.erfc(-z / math.sqrt(2)) / 2 for z in range(-3, 4)]
    np.testing.assert_allclose(shares, expected, atol=0.003)


def test_a_gaussian_draw_in_parts_is_the_same_on_any_threads(monkeypatch):
    monkeypatch.setattr("nnkit.functions.noise._DRAWS_OF_A_THREAD", 50_000)
    zeros, draws = np.zeros(100_000), []
    for threads in 1, 3:
        np.random.seed(0)
        monkeypatch.setattr("nnkit._kernels.get_num_threads", lambda count=threads: count)
        draws.append(F.gaussian(zeros, zeros).array)
    assert (draws[0] == draws[1]).all() and len(np.unique(draws[0])) == zeros.size
    assert abs(draws[0].std() - 1) < 0.01
