"""Edge cases for every function and link to which they apply. tests/gpu has their twins."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests import edges
from tests.cases import FUNCTION_CASES, LINK_CASES
from tests.cases.checks import LAYOUTS, assert_dtype_kept, assert_same_results, broadcast, read_only
from tests.edges import Caller, arrays_of, rows


@rows(edges.label_positions)
def test_labels_of_any_integer_dtype(row):
    edges.check_label_dtypes(row, np.typecodes["AllInteger"])


@rows(edges.has_bounded_labels)
def test_a_label_out_of_range_is_named(row):
    edges.check_stray_labels_are_named(row, [77, -77, 2**32])  # 2**32 would be 0 in 32 bits


@rows(edges.can_show_nan)
def test_nan_is_not_swallowed(row):
    edges.check_nan_is_not_swallowed(row)


@rows()
def test_a_second_call_leaves_the_first_alone(row):
    edges.check_a_second_call_leaves_the_first_alone(row)


@pytest.mark.parametrize("name", edges.BATCHED_FUNCTIONS)
def test_empty_batch(name):
    edges.check_empty_batch(name)


@rows()
def test_numpy_scalars_as_arguments(row):
    edges.check_numpy_scalars_as_arguments(row)


@rows(lambda row: all(spec.role != "state" for spec in row.inputs))
def test_memory_mapped_arrays(row, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "mapped"
    path.unlink(missing_ok=True)

    def mapped(array):
        with path.open("ab") as file:
            offset = file.tell()
            file.write(array.tobytes() + b" ")  # the next one is unaligned too
        return np.memmap(path, array.dtype, "r", offset, array.shape)

    results = Caller(row, mapped).run(arrays_of(row))
    assert_same_results(results, Caller(row).run(arrays_of(row)), np.float32)


@rows(among=LINK_CASES)
def test_links_take_read_only_and_broadcast_arrays(row):
    assert_same_results(row.run(nnkit, prepare=read_only), row.run(nnkit))
    expected = row.run(nnkit, prepare=lambda array: broadcast(array).copy())
    assert_same_results(row.run(nnkit, prepare=broadcast), expected)


@rows(among=LINK_CASES)
def test_links_take_odd_weights(row):
    def run(layout):
        call = Caller(row)
        call(arrays_of(row))  # shapes the parameters
        for param in call.target.params():
            param.array = layout(param.array)
        return call.run(arrays_of(row))

    expected = run(np.copy)
    for layout in (*LAYOUTS.values(), read_only):
        assert_same_results(run(layout), expected, np.float32)


@rows(lambda row: sum(spec.role == "variable" for spec in row.inputs) > 1, FUNCTION_CASES)
def test_a_float64_operand_is_refused_or_promotes_nothing(row):
    for i in [i for i, spec in enumerate(row.inputs) if spec.role == "variable"][1:]:
        arrays = arrays_of(row)
        arrays[i] = arrays[i].astype(np.float64)
        try:
            ys, _ = Caller(row)(arrays)
        except TypeError as error:
            assert all(word in str(error) for word in ("float32", "float64", "astype"))
        else:
            assert_dtype_kept({"y0": ys[0].array}, np.float32)


IMAGE, FILTERS = np.ones((1, 2, 4, 4)), np.ones((2, 2, 2, 2))
WINDOWED = {
    "convolution_2d": FILTERS,
    "convolution_nd": FILTERS,
    "dilated_convolution_2d": FILTERS,
    "depthwise_convolution_2d": FILTERS,
    "deconvolution_2d": FILTERS,
    "deconvolution_nd": FILTERS,
    "im2col": 2,
    "max_pooling_2d": 2,
    "max_pooling_nd": 2,
    "average_pooling_2d": 2,
    "average_pooling_nd": 2,
    "unpooling_2d": 2,
    "unpooling_nd": 2,
}


@pytest.mark.parametrize("name", WINDOWED)
@pytest.mark.parametrize(
    ("option", "good", "bad", "error"),
    [
        ("stride", (1, 1), (1.0, 1.0), TypeError),
        ("stride", 1, 1.0, TypeError),
        ("pad", (0, 1), (0, np.float32(1)), TypeError),
        ("stride", (1, 1), (1, 0), ValueError),
        ("pad", (0, 0), (-1, 0), ValueError),
    ],
)
def test_a_bad_window_is_refused_even_after_a_good_one(name, option, good, bad, error):
    getattr(F, name)(IMAGE, WINDOWED[name], **{option: good})
    with pytest.raises(error, match=rf"^{name}: .*{option}"):
        getattr(F, name)(IMAGE, WINDOWED[name], **{option: bad})


@pytest.mark.parametrize("name", WINDOWED)
def test_an_output_without_elements_is_refused_with_the_sizes(name):
    grows = name.startswith(("deconvolution", "unpooling"))
    window = 9 if isinstance(WINDOWED[name], int) else np.ones((2, 2, 9, 9))
    options = {"pad": 9, "stride": 1} if grows else {"stride": 1}
    with pytest.raises(ValueError, match=rf"^{name}: (?=.*4, 4\))(?=.*9, 9\))"):
        getattr(F, name)(IMAGE, window, **options)


def test_a_float_axis_is_refused_even_after_a_good_one():
    x, ones = np.arange(4.0).reshape(2, 2), np.ones(2)
    F.batch_normalization(x, ones, ones, axis=(0,))
    with pytest.raises(TypeError, match="axis"):
        F.batch_normalization(x, ones, ones, axis=(0.0,))


def test_a_masked_no_data_mark_changes_neither_outputs_nor_gradients():
    np.random.seed(0)
    link, x = L.Convolution2D(4, 64, 3, pad=1), np.random.rand(8, 4, 32, 32).astype(np.float32)
    mask = np.ones((8, 64, 32, 32), np.float32)
    mask[0, :, 4:7, 5:8] = 0

    def results(mark):
        x[0, 0, 5, 6] = mark
        y = link(x) * mask
        return y.array, nnkit.grad([F.mean(y**2)], [link.W])[0].array

    for mark in -9999, 1e8:
        for actual, expected in zip(results(mark), results(0)):
            np.testing.assert_allclose(actual, expected, 0, 1e-5 * abs(expected).max())


@pytest.mark.parametrize("ignored", [-1, 1, 255])
def test_a_classifier_takes_the_label_that_its_loss_ignores(ignored):
    model = L.Classifier(
        F.identity, lambda y, t: F.softmax_cross_entropy(y, t, ignore_label=ignored)
    )
    model(np.eye(2)[[0, 0, 1]], np.array([0, ignored, 0]))
    assert model.accuracy.item() == 0.5
    with pytest.raises(ValueError, match="label 7"):
        model(np.eye(2), np.array([0, 7]))
