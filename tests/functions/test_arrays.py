"""Joining, indexing, rearranging, expanding and embedding: what the case table cannot say."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import nnkit
import nnkit.functions as F
from tests.cases.checks import LAYOUTS

M, V, IMAGE = np.ones((2, 3)), np.ones(3), np.ones((2, 3, 4, 5))
SINGLE = np.ones((2, 3), np.float32)


def ids(*values):
    return np.array(values)


def gradient(function, array, gy=None):
    x = nnkit.Variable(array)
    y = function(x)
    gy = np.ones_like(y.array) if gy is None else gy
    return nnkit.grad([y], [x], [nnkit.Variable(gy)])[0].array


def assert_moves_elements_like(function, numpy_function, shape, layout):
    """NumPy moves the elements' numbers, which tell where each gradient must go back to."""
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    expected, x = numpy_function(numbers), layout(numbers.astype(float))
    np.testing.assert_array_equal(function(x).array, expected.astype(float), strict=True)
    gy = np.arange(float(expected.size)).reshape(expected.shape)
    sums = np.bincount(expected.ravel(), gy.ravel(), numbers.size).reshape(shape)
    np.testing.assert_array_equal(gradient(function, x, layout(gy)), sums)


quickly = settings(max_examples=40, deadline=None, derandomize=True)
layouts = st.sampled_from([LAYOUTS[name] for name in ("reversed", "transposed", "channels-last")])
counts = st.integers(0, 3)


@quickly
@given(array_shapes(max_side=3), layouts, st.data())
@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_pad_with_copies(mode, shape, layout, data):
    widths = [data.draw(st.tuples(st.integers(0, 5), st.integers(0, 5))) for _ in shape]
    assert_moves_elements_like(
        lambda x: F.pad(x, widths, mode), lambda x: np.pad(x, widths, mode), shape, layout
    )


@quickly
@given(
    array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
    st.lists(counts, max_size=4),
    layouts,
)
def test_tile(shape, reps, layout):
    assert_moves_elements_like(lambda x: F.tile(x, reps), lambda x: np.tile(x, reps), shape, layout)


@quickly
@given(array_shapes(max_dims=4, min_side=0, max_side=3), layouts, st.data())
def test_repeat(shape, layout, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    n = data.draw(counts | st.lists(counts, min_size=shape[axis], max_size=shape[axis]))
    assert_moves_elements_like(
        lambda x: F.repeat(x, n, axis), lambda x: x.repeat(n, axis), shape, layout
    )


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("rollaxis", [(axis, start) for axis in range(-3, 3) for start in range(-3, 4)]),
        ("moveaxis", [(a, b) for a in range(-3, 3) for b in range(-3, 3)]),
        ("diagonal", [(offset, *axes) for offset in range(-5, 6) for axes in [(0, 1), (-1, 1)]]),
    ],
)
def test_axes_follow_numpy(name, choices):
    x = np.arange(24).reshape(2, 3, 4)
    for args in choices:
        np.testing.assert_array_equal(
            getattr(F, name)(x, *args).array, getattr(np, name)(x, *args), strict=True
        )


@pytest.mark.parametrize("name", ["hstack", "vstack", "dstack", "stack"])
@pytest.mark.parametrize("shape", [(), (2,), (2, 3), (2, 3, 4), (0, 3)])
def test_stacking_follows_numpy(name, shape):
    xs = [np.zeros(shape), np.ones(shape)]
    np.testing.assert_array_equal(getattr(F, name)(xs).array, getattr(np, name)(xs), strict=True)


KEEP_THE_ORDER = {
    "concat": lambda x: F.concat([x, x.array[:, :1], x.array]),
    "spatial_concat": lambda x: F.spatial_concat(x, np.ones((len(x), 20))),
    "split_axis": lambda x: F.split_axis(x, [3], 1)[1],
    "constant pad": lambda x: F.pad(x, ((0, 0), (0, 0), (1, 1), (2, 0)), "constant"),
    "reflect pad": lambda x: F.pad(x, ((0, 0), (0, 0), (1, 1), (2, 0)), "reflect"),
    "repeat": lambda x: F.repeat(x, 2, 3),
    "tile": lambda x: F.tile(x, (2, 2)),
    "depth2space": lambda x: F.depth2space(x, 2),
    "space2depth": lambda x: F.space2depth(x, 2),
    "where": lambda x: F.where(x.array > 0, x, x),
}


@pytest.mark.parametrize("function", KEEP_THE_ORDER.values(), ids=KEEP_THE_ORDER)
def test_channels_stay_last_in_memory(function):
    # Not a leaf, whose gradient would be copied into C order.
    x = F.identity(nnkit.Variable(LAYOUTS["channels-last"](np.ones((2, 8, 4, 6)))))
    y = function(x)
    y.grad = np.ones_like(y.array)
    y.backward(retain_grad=True)
    assert np.argmin(y.array.strides) == np.argmin(x.grad.strides) == 1


@pytest.mark.parametrize("function", KEEP_THE_ORDER.values(), ids=KEEP_THE_ORDER)
def test_empty_batch(function):
    assert gradient(function, np.ones((0, 8, 4, 6))).shape == (0, 8, 4, 6)


def test_unused_parts_get_zero_gradients():
    assert gradient(lambda x: F.separate(x, 1)[1], M).tolist() == [[0, 1, 0]] * 2


def test_no_parts_and_one_part():
    assert F.separate(np.ones((0, 2))) == F.transpose_sequence([]) == ()
    assert F.transpose_sequence([np.ones((0, 2))]) == ()
    assert F.split_axis(M, 1, 0, force_tuple=False).shape == F.broadcast(M).shape == M.shape
    assert len(F.split_axis(M, [], 0)) == 1
    assert len(F.split_axis(M, np.array(2), 0)) == len(F.split_axis(M, ids(2), 1)) == 2


def test_where_keeps_a_nan_from_the_other_side():
    condition, gy = np.array([True, False]), np.array([1.0, np.nan])
    assert gradient(lambda x: F.where(condition, x, np.ones(2)), np.ones(2), gy).tolist() == [1, 0]


def test_rows_are_added_in_chunks(monkeypatch):
    monkeypatch.setattr("nnkit._kernels.reference.scatter._CHUNK", 12)
    rows = ids(3, -1, 0, 3, -4, 2, 3)
    assert_moves_elements_like(
        lambda x: F.get_item(x, rows), lambda x: x[rows], (4, 2, 3), np.asarray
    )


def test_float16_embeddings_sum_in_float32():
    gW = gradient(lambda W: F.embed_id(np.zeros(3000, int), W), np.ones((1, 2), np.float16))
    assert gW.tolist() == [[3000, 3000]]  # a float16 sum of ones stops at 2048


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">i4", "int64", "uint64"])
def test_ids_of_any_integer_dtype(dtype):
    x, W = np.array([255, 200], dtype), np.ones((201, 3))
    assert F.embed_id(x, W, 255).array.tolist() == [[0, 0, 0], [1, 1, 1]]
    assert gradient(lambda W: F.embed_id(x, W, 255), W).nonzero()[0].tolist() == [200] * 3
    assert F.one_hot(x, 201, ignore_label=255).array.nonzero()[1].tolist() == [200]


def test_a_single_id():
    assert F.embed_id(np.array(1), M, -1).shape == F.one_hot(np.array(1), 3, ignore_label=0).shape
    assert gradient(lambda W: F.embed_id(np.array(1), W, -1), M).tolist() == [[0] * 3, [1] * 3]


def test_ignored_ids_pass_no_nan():
    W = np.array([[np.nan], [2.0]])
    assert F.embed_id(ids(-1, 1), W, -1).array.tolist() == [[0], [2]]
    assert gradient(lambda W: F.embed_id(ids(-1, 1), W, -1), W, W).tolist() == [[0], [2]]


@pytest.mark.parametrize("pick", [lambda W, t: F.embed_id(t, W), F.select_item])
def test_ids_may_be_overwritten_before_backward(pick):
    x, t = nnkit.Variable(M), ids(1, 1)
    y = F.sum(pick(x, t))
    t[:] = 0
    y.backward()
    np.testing.assert_array_equal(x.grad, gradient(lambda x: pick(x, ids(1, 1)), M))


def test_gaussian_returns_the_noise_it_used():
    y, eps = F.gaussian(SINGLE, 0 * SINGLE, return_eps=True)
    np.testing.assert_array_equal(y.array, 1 + eps, strict=True)
    assert len(np.unique(eps)) == eps.size


BAD_VALUES = {
    r"concat: xs is empty": lambda: F.concat([]),
    r"concat: axis 1 .* \(3,\)": lambda: F.concat([V, V]),
    r"concat: xs\[1\] has shape \(3, 2\)": lambda: F.concat([M, M.T]),
    r"concat: xs\[1\] has shape \(2,\)": lambda: F.concat([M, V[:2]]),
    r"vstack: xs\[1\]": lambda: F.vstack([M, M.T]),
    r"stack: xs\[1\] .* F.pad_sequence": lambda: F.stack([M, V]),
    r"stack: .* from -3 to 2, got 3": lambda: F.stack([M], 3),
    r"split_axis: .* 2 equal parts": lambda: F.split_axis(M, 2, 1),
    r"split_axis: .* at least 1": lambda: F.split_axis(M, 0, 1),
    r"split_axis: the cuts \[2, 1\]": lambda: F.split_axis(M, [2, 1], 1),
    r"split_axis: the cuts \[4\]": lambda: F.split_axis(M, [4], 1),
    r"transpose_sequence: .* \[2, 3\]": lambda: F.transpose_sequence([V[:2], V]),
    r"spatial_concat: v has shape \(3, 2\)": lambda: F.spatial_concat(IMAGE, M.T),
    r"broadcast: shapes \(2, 3\) and \(3, 2\)": lambda: F.broadcast(M, M.T),
    r"where: shapes": lambda: F.where(M > 0, M, M.T),
    r"squeeze: axis 0 must have size 1": lambda: F.squeeze(M, 0),
    r"moveaxis: .* as many axes": lambda: F.moveaxis(M, (0, 1), 0),
    r"fliplr: axis 1": lambda: F.fliplr(V),
    r"diagonal: axis \(1, -1\)": lambda: F.diagonal(M, 0, 1, -1),
    r"permutate: .* once": lambda: F.permutate(V, ids(0, 1, 1)),
    r"permutate: indices holds 3": lambda: F.permutate(V, ids(0, 1, 3)),
    r"depth2space: .* multiple of 4": lambda: F.depth2space(IMAGE, 2),
    r"space2depth: .* multiples of r=2": lambda: F.space2depth(IMAGE, 2),
    r"pad: mode must be": lambda: F.pad(M, 1, "mean"),
    r"pad: .* negative": lambda: F.pad(M, -1, "constant"),
    r"pad: .* a pair for each axis": lambda: F.pad(M, (1, 2, 3), "constant"),
    r"pad: .* empty axis": lambda: F.pad(M[:0], 1, "edge"),
    r"pad_sequence: length is 2": lambda: F.pad_sequence([V], 2),
    r"pad_sequence: .* uint8 cannot hold": lambda: F.pad_sequence([np.ones(2, np.uint8)], 3, -1),
    r"tile: reps must be at least 0": lambda: F.tile(M, -1),
    r"repeat: .* 2 counts": lambda: F.repeat(M, (1, 2), 1),
    r"scatter_add: b has shape \(3,\)": lambda: F.scatter_add(V, [0], V),
    r"select_item: t holds -1": lambda: F.select_item(M, ids(0, -1)),
    r"select_item: t holds 3": lambda: F.select_item(M, ids(0, 3)),
    r"select_item: needs": lambda: F.select_item(M, ids(0)),
    r"one_hot: t holds 3": lambda: F.one_hot(ids(3), 3),
    r"embed_id: x holds 2": lambda: F.embed_id(ids(2), M),
    r"embed_id: x holds -2": lambda: F.embed_id(ids(-1, -2), M, -1),
    rf"embed_id: x holds {2**64 - 1}": lambda: F.embed_id(np.array([2**64 - 1], "uint64"), M, -1),
    r"embed_id: W must": lambda: F.embed_id(ids(0), V),
    r"bilinear: needs": lambda: F.bilinear(M, M, np.ones((3, 2, 4))),
    r"bilinear: b has shape \(3,\)": lambda: F.bilinear(M, M, np.ones((3, 3, 4)), b=V),
    r"gaussian: ln_var has shape": lambda: F.gaussian(M, V),
    r"col2im: .* multiple of 4": lambda: F.col2im(IMAGE, 2),
}

BAD_TYPES = {
    r"concat: xs must be a list": lambda: F.concat(M),
    r"concat: xs\[1\] is float32": lambda: F.concat([M, SINGLE]),
    r"split_axis: .* integer": lambda: F.split_axis(M, 1.5, 0),
    r"identity: needs at least one": F.identity,
    r"where: condition must hold bools": lambda: F.where(M, M, M),
    r"where: y is float32": lambda: F.where(M > 0, M, SINGLE),
    r"pad: pad_width must hold integers": lambda: F.pad(M, 1.5, "constant"),
    r"pad: .* does not take constant_values": lambda: F.pad(M, 1, "edge", constant_values=1),
    r"scatter_add: b is float32": lambda: F.scatter_add(M, ..., SINGLE),
    r"one_hot: dtype must": lambda: F.one_hot(ids(0), 2, dtype=str),
    r"embed_id: x must hold integers": lambda: F.embed_id(V, M),
    r"gaussian: eps is float32": lambda: F.gaussian(M, M, eps=SINGLE),
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_errors(message):
    with pytest.raises(ValueError if message in BAD_VALUES else TypeError, match=f"^{message}"):
        (BAD_VALUES | BAD_TYPES)[message]()


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["C", "channels-last"])
def test_gradients_of_large_slices_add_up_in_one_array(axes):
    x = nnkit.Variable(np.ones((30, 30, 30, 30), np.float32).transpose(axes))
    places = [np.s_[:, :20], np.s_[:, 10:25], np.s_[..., ::-7], np.s_[3], np.s_[None, :, 4]]
    for chosen in places[:3], places[3:], places:
        expected = np.zeros(x.shape)
        for place in chosen:
            expected[place] += 2
        (gx,) = nnkit.grad([sum(F.sum(F.square(x[place])) for place in chosen)], [x])
        np.testing.assert_array_equal(gx.array, expected)
        assert len(chosen) != 3 or gx.array.strides == x.array.strides


@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (2, 1), (0, 2)], ids=str)
@pytest.mark.parametrize("offset", range(-6, 7))
def test_every_diagonal_is_numpys(offset, axes):
    x = np.arange(60.0).reshape(3, 5, 4)
    expected = np.diagonal(x, offset, *axes)
    np.testing.assert_array_equal(F.diagonal(x, offset, *axes).array, expected, strict=True)
    gx = gradient(lambda x: F.diagonal(x, offset, *axes), x)
    np.testing.assert_array_equal(gx, np.isin(x, expected))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("axis", range(4))
def test_large_parts_of_unequal_size_are_joined(axis, layout):
    whole = np.random.default_rng(0).standard_normal((21, 50, 20, 40))
    parts = [layout(part) for part in np.split(whole, [9, 9, 10], axis)]
    np.testing.assert_array_equal(F.concat(parts, axis).array, np.concatenate(parts, axis))


@pytest.mark.parametrize("axes", [(2, 3), (2, 1), (3, 0), (0, 1, 2, 3)], ids=str)
def test_normalize_takes_any_axes(axes):
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5))
    expected = x / (np.sqrt((x * x).sum(axes, keepdims=True)) + 0.1)
    np.testing.assert_allclose(F.normalize(x, 0.1, axes).array, expected)


@pytest.mark.parametrize("share", [0, 0.4, 1])
@pytest.mark.parametrize("rank", [2, 3, 4])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["C order", "channels-last"])
def test_a_long_mask_picks_as_numpy_does(order, rank, share):
    rng = np.random.default_rng(0)
    array = rng.standard_normal((64, 70, 3, 2), "f").transpose(order).copy()
    x = nnkit.Variable(array.transpose(np.argsort(order)))
    mask = rng.random(x.shape[:rank]) < share
    y, expected = x[mask], np.zeros_like(x.array)
    np.testing.assert_array_equal(y.array, x.array[mask], strict=True)
    expected[mask] = y.grad = rng.standard_normal(y.shape, "f")
    mask[...] = False
    y.backward()
    np.testing.assert_array_equal(x.grad, expected)
    with pytest.raises(IndexError, match=r"cannot index x of shape \(64, 70, 3, 2\)"):
        x[mask.T]


def test_a_long_mask_copies_no_view_whole():
    rows = nnkit.Variable(np.ones((256, 1, 8), "f"))
    mask = np.random.default_rng(0).random((256, 256)) < 0.1
    y = F.broadcast_to(rows, (256, 256, 8))[mask]
    assert y.creator.inputs[0].creator.label == "BroadcastTo"
