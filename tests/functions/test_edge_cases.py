"""Shapes, arrays and numbers at which such functions tend to go wrong."""

import itertools
import operator
import weakref

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
from nnkit import Variable
from tests.cases.checks import LAYOUTS

FLOATS = [np.float16, np.float32, np.float64]


def value_and_gradient(function, values, dtype=np.float32, recorded=False):
    """Returns ``function(x)`` and the gradient of its sum."""
    x = Variable(np.array(values, dtype))
    y = function(x)
    (gx,) = nnkit.grad([y], [x], [Variable(np.ones_like(y.array))], enable_double_backprop=recorded)
    return y.array, gx.array


def test_a_strided_convolution_leaves_the_last_element_unseen():
    W = np.float32([[[1, 2, 3]]])
    _, gx = value_and_gradient(lambda x: F.convolution_1d(x, W, stride=2), np.ones((1, 1, 6)))
    assert gx.tolist() == [[[1, 2, 4, 2, 3, 0]]]
    ones = np.ones((1, 1, 2), np.float32)
    assert F.deconvolution_1d(ones, W, stride=2).array.tolist() == [[[1, 2, 4, 2, 3]]]
    assert_array_equal(F.deconvolution_1d(ones, W, stride=2, outsize=6).array, gx)


AXIS = st.tuples(*(st.integers(*limits) for limits in [(1, 7), (1, 3), (1, 3), (0, 2), (1, 2)]))


@settings(max_examples=40)
@given(st.lists(AXIS, min_size=1, max_size=3), st.integers(1, 2))
def test_convolution_follows_its_formula_and_deconvolution_is_its_adjoint(axes, groups):
    size, ksize, stride, pad, dilate = zip(*axes)
    out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    assume(min(out) > 0)
    x, W = np.random.randn(2, 2 * groups, *size), np.random.randn(3 * groups, 2, *ksize)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad)])
    expected = np.zeros((2, len(W), *out))
    for k, tap in itertools.product(range(len(W)), np.ndindex(*ksize)):
        elements = [slice(t * d, t * d + s * n, s) for t, d, s, n in zip(tap, dilate, stride, out)]
        seen = padded[:, k // 3 * 2 : k // 3 * 2 + 2, *elements]
        expected[:, k] += np.einsum("nc...,c->n...", seen, W[k, :, *tap])
    y = F.convolution_nd(x, W, None, stride, pad, False, dilate, groups).array
    assert_allclose(y, expected, atol=1e-12)
    gy = np.random.randn(*y.shape)
    gx = F.deconvolution_nd(gy, W, None, stride, pad, size, dilate, groups).array
    assert_allclose(np.vdot(gx, x), np.vdot(gy, y), atol=1e-10)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_element_reaches_only_the_outputs_that_see_it(bad):
    x = np.ones((2, 32, 16, 16), np.float32)
    x[1, 3, 5, 9] = bad
    y = F.convolution_2d(x, np.ones((32, 32, 3, 3), np.float32), pad=1).array
    sees = np.zeros(y.shape, bool)
    sees[1, :, 4:7, 8:11] = True
    assert_array_equal(~np.isfinite(y), sees)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("pad", "x", "y", "gx"),
    [
        (1, [[-1, -2], [-3, -4]], [[-1, -2], [-3, -4]], [[1, 1], [1, 1]]),
        (1, [[-np.inf] * 2] * 2, [[-np.inf] * 2] * 2, [[1, 1], [1, 1]]),
        (0, [[1, np.nan], [7, 2]], [[np.nan]], [[0, 1], [0, 0]]),
        (0, [[3, 3], [3, 3]], [[3]], [[1, 0], [0, 0]]),
    ],
)
def test_who_wins_max_pooling(pad, x, y, gx, dtype):
    results = value_and_gradient(lambda x: F.max_pooling_2d(x, 2, 2, pad, False), [[x]], dtype)
    assert_array_equal(results[0], [[y]])
    assert_array_equal(results[1], [[gx]])


def test_indices_in_a_large_window():
    _, indices = F.max_pooling_1d(np.arange(300.0).reshape(1, 1, 300), 300, return_indices=True)
    assert indices.tolist() == [[[299]]]


@pytest.mark.parametrize("dtype", FLOATS)
def test_relu_keeps_nan(dtype):
    assert_array_equal(F.relu(np.array([np.nan, -1, np.inf], dtype)).array, [np.nan, 0, np.inf])


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (F.relu, (0, 2, 4, 4)),
        (F.dropout, (0, 2, 4, 4)),
        (F.softmax, (0, 2, 4, 4)),
        (lambda x: x * x + x, (0, 2, 4, 4)),
        (lambda x: x @ x, (0, 2, 4, 4)),
        (lambda x: x.reshape(-1, 32), (0, 32)),
        (lambda x: F.mean(x, (2, 3)), (0, 2)),
        (lambda x: F.im2col(x, 2), (0, 8, 3, 3)),
        (lambda x: F.max_pooling_2d(x, 2), (0, 2, 2, 2)),
        (lambda x: F.average_pooling_nd(x, 2, pad=1, pad_value=None), (0, 2, 3, 3)),
        (lambda x: F.softmax_cross_entropy(x, np.zeros((0, 4, 4), int)), ()),
        (lambda x: F.softmax_cross_entropy(x, np.zeros((0, 4, 4), int), normalize=False), ()),
        (lambda x: F.softmax_cross_entropy(x, x.array), ()),
    ],
)
def test_empty_batch(function, shape):
    y, gx = value_and_gradient(function, np.zeros((0, 2, 4, 4)))
    assert (y.shape, gx.shape, y.sum()) == (shape, (0, 2, 4, 4), 0)


def test_a_memory_mapped_input(tmp_path):
    x, W = np.random.randn(2, 3, 5, 4), np.random.randn(2, 3, 2, 2)
    np.save(tmp_path / "x.npy", x)
    y = F.convolution_2d(np.load(tmp_path / "x.npy", mmap_mode="r"), W).array
    assert type(y) is np.ndarray
    assert_array_equal(y, F.convolution_2d(x, W).array)


@pytest.mark.parametrize(
    "function",
    [
        F.exp,
        F.softmax,
        lambda x: 2 * x - 1,
        lambda x: x * np.ones((3, 1, 1)),
        lambda x: F.cast(x, np.float32),
    ],
)
def test_array_code_keeps_channels_last(function):
    y = function(Variable(LAYOUTS["channels-last"](np.ones((2, 3, 4, 5)))))
    assert y.array.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "other", [2, np.sqrt(2), np.int64(2), np.True_, np.full(2, 2.0), np.array(2), np.ones(2, bool)]
)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
def test_the_variable_decides_the_dtype(name, other, dtype):
    binary, x = getattr(operator, name), np.array([1.5, 3])
    for function in (lambda x: binary(x, other), lambda x: binary(other, x)):
        y, gx = value_and_gradient(function, x, dtype)
        assert y.dtype == gx.dtype == dtype
        assert_allclose(y, function(x), rtol=1e-2)


@settings(max_examples=30)
@given(mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3))
def test_gradients_have_the_shapes_of_broadcast_operands(shapes):
    a, b = (Variable(np.ones(shape)) for shape in shapes.input_shapes)
    F.sum(a * b + a - b).backward()
    elements = np.prod(shapes.result_shape)
    assert (a.grad.shape, b.grad.shape) == shapes.input_shapes
    assert (a.grad.sum(), b.grad.sum()) == (2 * elements, 0)


def test_integer_variables():
    x = Variable(np.int32([7, -2]))
    y = (1 - abs(-x) * 2 + x) // 2
    assert (y.dtype, y.array.tolist(), y.requires_grad) == (np.int32, [-3, -3], False)
    assert not F.cast(Variable(np.ones(2)), np.int32).requires_grad


def test_powers_at_zero():
    assert value_and_gradient(lambda x: x**0, [0])[1] == 0
    assert value_and_gradient(lambda x: x ** np.array([0, 1, 2]), [0] * 3)[1].tolist() == [0, 1, 0]
    assert value_and_gradient(lambda x: 0**x, [2])[1] == 0


def test_numpy_integers_lists_and_bools_as_arguments():
    x, W = np.random.randn(1, 2, 5, 6), np.random.randn(2, 1, 2, 2)
    expected = F.convolution_2d(x, W, None, (2, 1), 1, True, 1, 2).array
    for stride in ([2, True], np.array([2, 1]), (np.int8(2), np.uint64(1))):
        y = F.convolution_2d(x, W, None, stride, np.array(1), np.True_, True, np.int32(2))
        assert_array_equal(y.array, expected)
    assert F.max_pooling_2d(x, [np.int64(5), 3]).shape == (1, 2, 1, 2)
    assert F.sum(x, np.int64(1), np.True_).shape == (1, 1, 5, 6)


def test_indexing_with_variables_and_nothing():
    index = Variable(np.array([1, 1]))
    assert value_and_gradient(lambda x: x[index], [1, 2])[1].tolist() == [0, 2]
    assert value_and_gradient(lambda x: x[[]], [1, 2])[1].tolist() == [0, 0]
    assert [row.shape for row in Variable(np.ones((2, 3)))] == [(3,), (3,)]


def test_float16_sums_are_kept_in_float32():
    y, gx = value_and_gradient(F.mean, np.full(2**17, 3), np.float16)
    assert (y.shape, y.dtype, y, gx[0]) == ((), np.float16, 3, 2**-17)
    ones = np.ones((4096, 2), np.float16)
    assert F.sum(ones, 0).array.tolist() == F.sum_to(ones, 2).array.tolist() == [4096, 4096]


@pytest.mark.parametrize("recorded", [False, True])
def test_batch_normalization_far_from_zero(recorded):
    gamma, beta, weights = np.float32([1]), np.float32([0]), np.float32([[1], [0], [0], [0]])
    x = np.float32([[10000], [10001], [10002], [10003]])
    y = F.batch_normalization(x, gamma, beta).array
    assert_allclose(y.ravel(), [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)
    far, near = (
        value_and_gradient(
            lambda x: F.batch_normalization(x, gamma, beta) * weights, values, recorded=recorded
        )[1]
        for values in (x, x - 10000)
    )
    assert_allclose(far, near, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2), (1, 2, 1, 1)])
def test_batch_normalization_of_one_value_per_channel(shape):
    layer, x = nnkit.links.BatchNormalization(2), np.ones(shape, np.float32)
    with pytest.raises(ValueError, match=r'one value per channel.*using_config."train", False'):
        layer(x)
    assert not layer.avg_mean.any()
    with nnkit.using_config("train", False):
        assert_allclose(layer(x).array, x, rtol=1e-4)


def test_sample_normalizations_of_one_value():
    with pytest.raises(ValueError, match=r"group_normalization: .* one value"):
        F.group_normalization(np.ones((3, 2, 1, 1)), 2, np.ones(2), np.ones(2))
    with pytest.raises(ValueError, match=r"layer_normalization: .* one value"):
        F.layer_normalization(np.ones((3, 2, 1)), np.ones(1), np.ones(1))


@pytest.mark.parametrize("recorded", [False, True])
def test_float16_batch_with_float32_parameters(recorded):
    x = Variable(np.float16([[-300], [300]]))  # the variance overflows float16
    gamma, beta = Variable(np.float32([2])), Variable(np.float32([1]))
    y = F.batch_normalization(x, gamma, beta)
    F.sum(y[1]).backward(enable_double_backprop=recorded)
    assert y.array.tolist() == [[-1], [3]]
    assert (x.grad.dtype, gamma.grad.dtype) == (np.float16, np.float32)
    assert_allclose(gamma.grad, [1], rtol=1e-6)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("label_dtype", np.typecodes["AllInteger"])
def test_a_confident_mistake(label_dtype, dtype, recorded):
    t = np.array([1], label_dtype)
    y, gx = value_and_gradient(
        lambda x: F.softmax_cross_entropy(x, t), [[0, -100]], dtype, recorded
    )
    assert (y.tolist(), gx.tolist()) == (100, [[1, -1]])


def test_all_labels_ignored():
    t = np.array([-1, -1])
    y, gx = value_and_gradient(lambda x: F.softmax_cross_entropy(x, t), [[1, np.nan], [3, 4]])
    assert y == 0 and not gx.any()
    assert F.accuracy(np.ones((2, 2)), t, ignore_label=-1).array == 0


def test_labels_changed_after_the_call_do_not_reach_backward():
    x, t = Variable(np.zeros((1, 2))), np.array([1])
    loss = F.softmax_cross_entropy(x, t)
    t[0] = 10**9
    loss.backward()
    assert x.grad.tolist() == [[0.5, -0.5]]


def test_dropout_follows_the_seed_and_each_call_keeps_its_mask():
    x = Variable(np.ones(10000))
    (y1, mask1), (y2, mask2) = (F.dropout(x, 0.2, return_mask=True) for _ in range(2))
    F.sum(y1 + 10 * y2).backward()
    assert_array_equal(x.grad, mask1 + 10 * mask2)
    assert set(mask1) == {0, 1.25}
    assert np.mean(mask1 == 0) == pytest.approx(0.2, abs=0.02)
    assert np.mean((mask1 == 0) & (mask2 == 0)) == pytest.approx(0.04, abs=0.01)
    np.random.seed(0)
    assert_array_equal(F.dropout(x, 0.2).array, mask1)


@pytest.mark.parametrize(
    "function",
    [
        F.relu,
        F.dropout,
        F.sum,
        lambda x: x + x,
        lambda x: x * np.ones(4),
        lambda x: F.max_pooling_1d(x, 2),
        lambda x: F.average_pooling_1d(x, 2),
        lambda x: F.linear(x, np.ones((2, 12))),
        lambda x: F.convolution_1d(x, np.ones((2, 3, 2))),
    ],
)
def test_an_input_that_backward_does_not_need_is_freed(function):
    leaf = Variable(np.ones((2, 3, 4)))
    x = -leaf
    array = weakref.ref(x.array)
    y = function(x)
    del x
    assert array() is None
    F.sum(y).backward()
    assert leaf.grad.shape == leaf.shape


def test_long_sums_do_not_drift_in_channels_last_order():
    x = np.full((8, 256, 256, 4), 1.1, np.float32).transpose(0, 3, 1, 2)
    assert_allclose(F.mean(x, axis=(0, 2, 3)).array, 1.1, rtol=1e-6)
    assert_allclose(F.sum_to(x, (4, 1, 1)).array, 1.1 * 8 * 256**2, rtol=1e-6)


def test_a_long_window_does_not_drift():
    x, W = np.full((1, 1, 65536), 1.1, np.float32), np.ones((1, 1, 65536), np.float32)
    assert_allclose(F.convolution_1d(x, W).array, 1.1 * 65536, rtol=2e-5)


def test_a_huge_dilation_of_one_tap_changes_nothing():
    x = np.arange(400.0).reshape(1, 1, 400)
    assert_array_equal(F.convolution_1d(x, np.ones((1, 1, 1)), dilate=2**30).array, x)


def test_pooling_over_a_whole_long_signal():
    _, gx = value_and_gradient(lambda x: F.average_pooling_1d(x, 2**17), np.ones((1, 2, 2**17)))
    assert_array_equal(gx, 2.0**-17)


def test_a_window_far_larger_than_its_input():
    assert F.max_pooling_2d(np.arange(4.0).reshape(1, 1, 2, 2), 46000).array.item() == 3


def test_numpy_bools_are_integers():
    assert F.convolution_1d(np.ones((1, 1, 3)), np.ones((1, 1, 3)), pad=np.True_).shape == (1, 1, 3)
    assert F.sum(np.ones((2, 3)), axis=np.True_).shape == (2,)


def test_an_impossible_class_with_no_probability_costs_nothing():
    t = np.array([[1, 0]], np.float32)
    loss, gx = value_and_gradient(lambda x: F.softmax_cross_entropy(x, t), [[0, -np.inf]])
    assert loss == 0
    assert_array_equal(gx, 0)


def test_accuracy_refuses_unknown_labels_and_counts_nan_as_wrong():
    with pytest.raises(ValueError, match="accuracy: t holds the label 7"):
        F.accuracy(np.ones((2, 3)), np.array([-1, 7]))
    assert F.accuracy(np.full((1, 3), np.nan), np.array([0])).array == 0


def test_a_misspelt_setting_warns():
    with pytest.warns(UserWarning, match="'train' is"), nnkit.using_config("trian", False):
        pass


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.cast(x, x.dtype),
        lambda x: x.reshape(2, -1),
        lambda x: F.broadcast_to(x, x.shape),
        lambda x: F.sum_to(x, x.shape),
        lambda x: F.einsum("ij->ij", x),
        lambda x: F.flatten(x.reshape(6)),
        F.broadcast,
        F.add,
        F.squeeze,
        F.dropout,
    ],
)
def test_a_function_that_changes_nothing_has_a_gradient_of_its_own(function):
    x = Variable(np.ones((2, 3)))
    with nnkit.using_config("train", False):
        first, second = function(x), function(x)
    g_first, gx = nnkit.grad([F.sum(first) + F.sum(second)], [first, x])
    assert (g_first.array == 1).all() and (gx.array == 2).all()


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.broadcast_to(x, (4096, 1, 1, 2)),
        lambda x: x * np.ones((4096, 1, 1, 2), np.float16),
        lambda x: F.bias(np.zeros((4096, 2), np.float16), x.reshape(2)),
        lambda x: F.linear(np.ones((4096, 1), np.float16), x.reshape(2, 1)),
        lambda x: F.matmul(x.reshape(1, 2, 1), np.ones((4096, 1, 1), np.float16)),
        lambda x: F.tile(x, (4096, 1, 1, 1)),
        lambda x: F.repeat(x, 4096, 0),
        lambda x: F.repeat(x, (4096, 4096), 3),
        lambda x: x[np.zeros(4096, int)],
        lambda x: x[:, :, np.zeros(4096, int)],
        lambda x: F.embed_id(np.zeros(4096, int), x.reshape(1, 2)),
        lambda x: F.pad(x, [(4095, 0), (0, 0), (0, 0), (0, 0)], "edge"),
        lambda x: F.resize_images(x, (4096, 2)),
        lambda x: F.unpooling_2d(x, (4096, 1), cover_all=False),
        lambda x: F.spatial_concat(np.ones((1, 1, 64, 64), np.float16), x.reshape(1, 2)),
        lambda x: F.convolution_2d(np.ones((4096, 1, 1, 2), np.float16), x),
        lambda x: F.where(np.ones((4096, 1, 1, 1), bool), x, np.zeros((), np.float16)),
        lambda x: F.maximum(x, np.full((4096, 1, 1, 1), -1, np.float16)),
    ],
)
def test_float16_gradients_of_copies_do_not_stall(function, recorded):
    _, gx = value_and_gradient(function, np.zeros((1, 1, 1, 2)), np.float16, recorded)
    assert gx.ravel().tolist() == [4096, 4096]


def test_a_float16_sum_of_many_arguments_does_not_stall():
    assert F.add(*np.ones((3000, 1), np.float16)).item() == 3000


def normalizations(dtype):
    gamma, beta = np.full(4, 2, dtype), np.ones(4, dtype)
    return {
        "normalize": lambda x, eps: F.normalize(x, eps),
        "layer": lambda x, eps: F.layer_normalization(x, gamma, beta, eps),
        "channels": lambda x, eps: F.layer_normalization(x.T, gamma, beta, eps, 0).T,
        "rms": lambda x, eps: F.rms_normalization(x, gamma, eps),
        "group": lambda x, eps: F.group_normalization(x[..., None], 1, gamma, beta, eps)[..., 0],
        "batch": lambda x, eps: F.batch_normalization(x.T, gamma[:2], beta[:2], eps=eps).T,
        "local": lambda x, eps: F.local_response_normalization(x, 3, eps, 1, 0.5),
    }


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("name", normalizations(float))
@pytest.mark.parametrize(
    ("dtype", "size", "eps"),
    [("f", 2.0**62, 1e-5), ("f", 2.0**64, 1e-5), ("f", 2.0**110, 1e-5), ("d", 2.0**900, 1e-5)],
)
def test_normalizing_huge_values(name, dtype, size, eps, recorded):
    """The first row is huge. It gives what it gives at an ordinary size, and spares the second."""
    function, x = normalizations(dtype)[name], np.array([[3, 4, -2, 1], [1, 0, 5, 2]])
    weights, sizes = np.array([1, -2, 3, 5], dtype), np.array([[size], [1]])
    y, gx = value_and_gradient(lambda x: function(x, eps) * weights, x * sizes, dtype, recorded)
    for row, its_eps in enumerate([0, eps]):
        expected = value_and_gradient(lambda x, e=its_eps: function(x, e) * weights, x, dtype)
        assert_allclose(y[row], expected[0][row], atol=1e-5)
        assert_allclose((gx * sizes)[row], expected[1][row], atol=1e-5)


@pytest.mark.parametrize("name", ["normalize", "layer", "channels", "rms", "group", "batch"])
@pytest.mark.parametrize("size", [2.0**-90, 2.0**125])
def test_normalizing_at_the_ends_of_the_range(name, size):
    function, x = normalizations("f")[name], np.float32([[7, 7, -7, 1], [1, 0, 5, 2]])
    assert_allclose(function(x * size, 0).array, function(x, 0).array, atol=1e-6)


LARGE_NORMALIZATIONS = {
    "last axis": lambda x, g: F.layer_normalization(x, g, g),
    "channels": lambda x, g: F.layer_normalization(x, g, g, axis=1),
    "rms": lambda x, g: F.rms_normalization(x, g, axis=1),
    "group": lambda x, g: F.group_normalization(x, 3, g, g),
    "instance": lambda x, g: F.instance_normalization(x, g, g),
    "batch": lambda x, g: F.batch_normalization(x, g, g),
    "split": lambda x, g: F.batch_normalization(x.reshape(2, 3, 6, 60, 18), g[:3], g[:3]),
    "normalize": lambda x, g: F.normalize(x, 0.5),
}


@pytest.mark.parametrize("size", [1, 2.0**70])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=str)
@pytest.mark.parametrize("name", LARGE_NORMALIZATIONS)
def test_large_normalizations_match_their_composed_gradients(name, order, size):
    """These are large enough to be split into tasks, and to overwrite a gradient."""
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((2, 2, 18, 60, 18), np.float32)
    x, weights = (a.transpose(order).copy().transpose(np.argsort(order)) for a in (x, weights))
    gamma, results = rng.standard_normal(18, np.float32), []
    for dtype, recorded in (np.float32, False), (np.float64, True):
        inputs = [nnkit.Variable(a.astype(dtype)) for a in (x * size, gamma)]
        y = LARGE_NORMALIZATIONS[name](*inputs)
        F.sum(y * weights.astype(dtype).reshape(y.shape)).backward(enable_double_backprop=recorded)
        results.append([y.array, *(v.grad for v in inputs if v.grad is not None)])
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(), rtol=0)


def test_running_statistics_of_huge_values():
    layer = nnkit.links.BatchNormalization(3)
    layer(np.float32([[1, 1e19, 1e30], [3, 7e19, 3e30]]))
    assert_allclose(layer.avg_mean, [0.2, 4e18, 2e29], rtol=1e-6)
    assert_allclose(layer.avg_var, [1.1, 1.8e38, np.nan], rtol=1e-6)  # the last does not fit


def test_no_gradient_flows_into_a_mask():
    mask, x = nnkit.Variable(np.ones(3, bool)), nnkit.Variable(np.ones(3))
    mask.requires_grad = True
    F.sum(F.cast(mask, x.dtype) * x).backward()
    assert mask.grad is None
