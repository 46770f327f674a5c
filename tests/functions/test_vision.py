"""Edge cases and errors of sampling, unpooling, regions and the per-sample normalizations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests.cases.checks import LAYOUTS

X, ONES, BOX, FIRST = np.ones((2, 4, 5, 6)), np.ones(4), np.array([[0.0, 0, 2, 2]]), np.array([0])
TAPS, FILTERS, GRID = np.zeros(X.shape, int), np.ones((3, 4, 2, 2)), np.zeros((2, 2, 3, 3))
sizes = st.tuples(st.integers(1, 7), st.integers(1, 7))


def random(*shape):
    return np.random.RandomState(0).standard_normal(shape)


def gradient(function, x, gy=None):
    x = nnkit.Variable(x)
    y = function(x)
    y.grad = np.ones(y.shape, y.dtype) if gy is None else gy
    y.backward()
    return x.grad


ERRORS = [
    ("depthwise_convolution_2d", (X, ONES), ValueError, "channel_multiplier"),
    ("depthwise_convolution_2d", (X, np.ones((1, 6, 2, 2))), ValueError, "NHWC"),
    ("depthwise_convolution_2d", (X, FILTERS, ONES), ValueError, r"needs \(12,\)"),
    ("resize_images", (X[0], (2, 2)), ValueError, "missing axis"),
    ("resize_images", (X[:, :, :0], (2, 2)), ValueError, "no pixels"),
    ("resize_images", (X, (0, 2)), ValueError, "output_shape"),
    ("resize_images", (X, (2.5, 2)), TypeError, "output_shape"),
    ("resize_images", (TAPS, (2, 2)), TypeError, "floats"),
    ("spatial_transformer_grid", (np.ones((2, 6)), (2, 2)), ValueError, r"\(N, 2, 3\)"),
    ("spatial_transformer_sampler", (X, np.ones((2, 3, 3, 2))), ValueError, "on axis 1"),
    ("spatial_transformer_sampler", (X, GRID.astype("f")), TypeError, "grid is float32"),
    ("deformable_convolution_2d_sampler", (X, GRID, FILTERS), ValueError, r"\(2, 8, 4, 5\)"),
    ("unpooling_1d", (X, 2), ValueError, "1 spatial axes"),
    ("unpooling_2d", (X, 2, 2, 0, (20, 12)), ValueError, "outsize from"),
    ("upsampling_2d", (X, X, 2), TypeError, "integers"),
    ("upsampling_2d", (X, TAPS[0], 2), ValueError, "shape"),
    ("upsampling_2d", (X, TAPS + 256, 2), ValueError, "holds 256"),
    ("upsampling_2d", (X, TAPS - 1, 2), ValueError, "holds -1"),
    ("spatial_pyramid_pooling_2d", (X, 2), ValueError, "must be 'max'"),
    ("spatial_pyramid_pooling_2d", (X, 3, "max"), ValueError, "lower pyramid_height"),
    ("roi_pooling_2d", (X, BOX, 2, 2, 1), ValueError, r"\(R, 5\)"),
    ("roi_pooling_2d", (X, np.array([[2, 0, 0, 1, 1]]), 2, 2, 1), ValueError, "image 2"),
    ("roi_pooling_2d", (X, np.array([[0.5, 0, 0, 1, 1]]), 2, 2, 1), ValueError, "image 0.5"),
    ("roi_average_align_2d", (X, BOX * np.nan, FIRST, 2, 1), ValueError, "finite"),
    ("roi_average_align_2d", (X, BOX, FIRST - 1, 2, 1), ValueError, "image -1"),
    ("roi_average_align_2d", (X, BOX, FIRST * 1.0, 2, 1), TypeError, "integers"),
    ("roi_average_align_2d", (X, BOX, FIRST[:0], 2, 1), ValueError, r"needs \(1,\)"),
    ("roi_average_align_2d", (X, BOX, FIRST, 2, 0), ValueError, "spatial_scale"),
    ("roi_average_align_2d", (X, BOX, FIRST, 2, 1, 0), ValueError, "sampling_ratio"),
    ("group_normalization", (X, 3, ONES, ONES), ValueError, "divisor of 4"),
    ("group_normalization", (X, 2, np.ones(6), np.ones(6)), ValueError, "NHWC"),
    ("instance_normalization", (X[:, :, 0, 0], ONES, ONES), ValueError, "one value"),
    ("rms_normalization", (X, ONES), ValueError, "axis=1"),
    ("rms_normalization", (X, ONES, 0.1, 4), ValueError, "axis 4"),
    ("layer_normalization", (X, ONES, ONES), ValueError, "features last"),
    ("layer_normalization", (X[..., :4], ONES, ONES, -1), ValueError, "eps"),
    ("local_response_normalization", (ONES,), ValueError, "channel axis"),
    ("normalize", (ONES,), ValueError, "axis 1"),
]


@pytest.mark.parametrize(("name", "args", "error", "words"), ERRORS)
def test_errors(name, args, error, words):
    with pytest.raises(error, match=f"^{name}: .*{words}"):
        getattr(F, name)(*args)


def test_an_unknown_resize_mode_is_refused():
    with pytest.raises(ValueError, match="bicubic"):
        F.resize_images(X, (2, 2), mode="lanczos")


def sampled(x):
    theta = np.tile(np.eye(2, 3), (len(x), 1, 1))
    return F.spatial_transformer_sampler(x, F.spatial_transformer_grid(theta, x.shape[2:]))


def deformed(x):
    return F.deformable_convolution_2d_sampler(x, np.zeros((len(x), 8, 4, 5)), FILTERS)


# Each takes a batch like X, of any length.
CALLS = {
    "resize": lambda x: F.resize_images(x, (3, 8)),
    "sampler": sampled,
    "deformable": deformed,
    "unpooling": lambda x: F.unpooling_2d(x, 2),
    "upsampling": lambda x: F.upsampling_2d(x, TAPS[: len(x)], 2),
    "roi_pooling": lambda x: F.roi_pooling_2d(x, np.ones((len(x), 5)), 2, 3, 1),
    "roi_align": lambda x: F.roi_average_align_2d(x, BOX[[0] * len(x)], FIRST[[0] * len(x)], 2, 1),
    "group": lambda x: F.group_normalization(x, 2, ONES, ONES),
    "instance": lambda x: F.instance_normalization(x, ONES, ONES),
    "layer": lambda x: F.layer_normalization(x, ONES, ONES, axis=1),
    "rms": lambda x: F.rms_normalization(x, ONES, axis=1),
    "response": F.local_response_normalization,
    "normalize": F.normalize,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_empty_batch(call):
    assert call(X[:0]).shape == (0, *call(X).shape[1:])
    assert gradient(call, X[:0]).shape == X[:0].shape


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_channels_stay_last_in_memory(call):
    y = call(LAYOUTS["channels-last"](X)).array
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous


@given(sizes, sizes, st.sampled_from(["bilinear", "nearest"]), st.booleans())
def test_resizing_keeps_a_constant_and_its_gradient_is_its_adjoint(size, out, mode, align):
    def resize(x):
        return F.resize_images(x, out, mode=mode, align_corners=align)

    x, gy = random(1, 2, *size), random(1, 2, *out)
    assert_allclose(resize(np.ones_like(x)).array, np.ones_like(gy))
    assert_allclose((gradient(resize, x, gy) * x).sum(), (resize(x).array * gy).sum(), atol=1e-12)


def test_a_nan_reaches_only_the_resized_pixels_that_see_it():
    y = F.resize_images(np.array([[[[np.nan, 2, 4]]]]), (1, 5))
    assert_array_equal(y.array.ravel(), [np.nan, np.nan, 2, 3, 4])


@given(sizes)
def test_the_identity_map_samples_the_image_itself(size):
    x = random(2, 3, *size)
    assert_allclose(sampled(x).array, x, atol=1e-12)


def test_points_far_outside_read_zero_and_a_nan_point_reads_nan():
    grid = np.array([[[[-1e30, 9, np.nan]], [[0, 0, 0]]]])
    assert_array_equal(F.spatial_transformer_sampler(X[:1, :1], grid).array.ravel(), [0, 0, np.nan])
    assert not F.spatial_transformer_sampler(X[:1] * np.nan, grid[..., :2]).array.any()


def test_float16_images_may_have_a_float32_grid():
    x, grid = np.float16([[[[0] * 4095 + [1, 0]]]]), np.float32([[[[2047 / 2048]], [[0]]]])
    y = F.spatial_transformer_sampler(x, grid)
    assert (y.dtype, y.array.item()) == (np.float16, 1)


@given(sizes, st.integers(1, 3), st.integers(1, 2))
def test_zero_offsets_give_the_plain_convolution(size, stride, pad):
    x, W = random(2, 2, *size), random(3, 2, 3, 2)
    expected = F.convolution_2d(x, W, None, (stride, 1), (pad, 1)).array
    offset = np.zeros((2, 12, *expected.shape[2:]))
    y = F.deformable_convolution_2d_sampler(x, offset, W, None, (stride, 1), (pad, 1))
    assert_allclose(y.array, expected, atol=1e-12)


@given(sizes, st.sampled_from([2, 3, 17]))
def test_upsampling_is_the_gradient_of_max_pooling(size, ksize):
    x = random(1, 2, size[0] + ksize, size[1] + ksize)
    y, indexes = F.max_pooling_2d(x, ksize, 2, return_indices=True)
    expected = gradient(lambda x: F.max_pooling_2d(x, ksize, 2), x, y.array)
    assert_array_equal(F.upsampling_2d(y, indexes, ksize, 2, outsize=x.shape[2:]).array, expected)


@pytest.mark.parametrize(
    ("row", "winner"),
    [([1, np.nan, 7, np.nan], 1), ([3, 3, 3, 3], 0), ([-np.inf] * 4, 0), ([-4, -2, -1, -3], 2)],
)
def test_a_region_takes_its_first_nan_or_else_its_first_maximum(row, winner):
    def pool(x):
        return F.roi_pooling_2d(x, np.array([[0, 0, 0, 3, 0], [0, 9, 0, 12, 0]]), 1, 1, 1)

    x = np.array(row, float).reshape(1, 1, 1, 4)
    assert_array_equal(pool(x).array.ravel(), [row[winner], 0])
    assert_array_equal(gradient(pool, x).ravel(), np.arange(4) == winner)


def test_a_large_mean_leaves_the_variance_exact():
    x, ones = np.float32([[10000, 10001, 10002, 10003]]), np.ones(4, np.float32)
    for y in F.layer_normalization(x, ones, 0 * ones), F.group_normalization(x, 1, ones, 0 * ones):
        assert_allclose(y.array[0], [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (
            L.LayerNormalization(None, 0.1, 2, 1, 1),
            lambda x: F.layer_normalization(x, 2 * ONES, ONES, 0.1, 1),
        ),
        (L.RMSNormalization(4, 0.1, 1, 2), lambda x: F.rms_normalization(x, 2 * ONES, 0.1, 1)),
        (
            L.InstanceNormalization(None, 0.1, 2, 1),
            lambda x: F.group_normalization(x, 4, 2 * ONES, ONES, 0.1),
        ),
    ],
)
def test_a_normalizing_layer_passes_its_settings_on(layer, function):
    assert_allclose(layer(X.astype(np.float32)).array, function(X).array, atol=1e-5)


def test_float16_squares_do_not_overflow():
    x, ones = np.float16([[3000, -4000]]), np.ones(2, np.float32)
    assert_allclose(F.normalize(x).array, [[0.6, -0.8]], rtol=1e-3)
    assert_allclose(F.layer_normalization(x, ones, 0 * ones).array, [[1, -1]], rtol=1e-3)
    y = F.local_response_normalization(x, 3, 0, 1, 0.5)
    assert_allclose(y.array, [[0.6, -0.8]], rtol=1e-3)


def test_normalizing_zero_has_a_finite_gradient():
    assert_array_equal(gradient(lambda x: F.normalize(x, 0.5), np.zeros((1, 2))), [[2, 2]])


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (L.GroupNormalization(2), (2, 3, 4, 4)),
        (L.LayerNormalization(), (3,)),
        (L.DepthwiseConvolution2D(None, 2, 3), (2, 3, 2, 2)),
        (L.DeformableConvolution2D(None, 2, 3), (2, 3, 2, 2)),
    ],
)
def test_a_refused_input_does_not_fix_the_size_of_a_layer(layer, shape):
    with pytest.raises(ValueError, match=r"size|shape"):
        layer(np.ones(shape, np.float32))
    assert np.isfinite(layer(X.astype(np.float32)).array).all()
