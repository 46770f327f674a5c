"""The edge cases of every function and link, on the device."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from tests import edges
from tests.cases import FUNCTION_CASES, LINK_CASES
from tests.edges import Caller, arrays_of, rows
from tests.gpu.arrays import to_gpu


@rows(edges.label_positions)
def test_labels_of_other_integer_dtypes(row):
    edges.check_label_dtypes(row, [np.uint8, np.int64], to_gpu)


@rows(edges.has_bounded_labels)
def test_a_label_out_of_range_is_named(row):
    edges.check_stray_labels_are_named(row, [77, -77, 2**32], to_gpu)


@rows(edges.can_show_nan)
def test_nan_is_not_swallowed(row):
    edges.check_nan_is_not_swallowed(row, to_gpu)


@rows()
def test_a_second_call_leaves_the_first_alone(row):
    edges.check_a_second_call_leaves_the_first_alone(row, to_gpu)


@pytest.mark.parametrize("name", edges.BATCHED_FUNCTIONS)
def test_empty_batch(name):
    edges.check_empty_batch(name, to_gpu)


@rows(lambda row: row.batched, LINK_CASES)
def test_empty_batch_through_a_link(row):
    call = Caller(row, to_gpu)
    call(arrays_of(row))
    if hasattr(call.target, "reset_state"):
        call.target.reset_state()
    state = {name: repr(getattr(call.target, name)) for name in call.target._persistent}
    assert not any(result.any() for result in call.run([x[:0] for x in arrays_of(row)]).values())
    assert {name: repr(getattr(call.target, name)) for name in state} == state


def combines_inputs(row):
    passes_each_through = row.name in ("identity", "broadcast")
    return sum(spec.role == "variable" for spec in row.inputs) > 1 and not passes_each_through


@rows(combines_inputs, FUNCTION_CASES)
def test_an_input_left_on_the_host_is_named(row):
    last = max(i for i, spec in enumerate(row.inputs) if spec.role == "variable")
    arrays = [array if i == last else to_gpu(array) for i, array in enumerate(arrays_of(row))]
    with pytest.raises(TypeError, match="to_device"):
        row.call(F, row.wrap(nnkit.Variable, arrays))


def pool(pad):
    return lambda x: F.max_pooling_2d(x[None, None], 2, 2, pad, False)[0, 0]


def normalize(x):
    return F.batch_normalization(x[:, None], x.xp.ones(1, x.dtype), x.xp.zeros(1, x.dtype))[:, 0]


def mistake(x):
    return F.softmax_cross_entropy(x[None], x.xp.ones(1, np.int32))


@pytest.mark.parametrize(
    ("function", "x", "y", "gx"),
    [
        (pool(1), [[-1, -2], [-3, -4]], [[-1, -2], [-3, -4]], [[1, 1], [1, 1]]),
        (pool(0), [[1, np.nan], [7, 2]], [[np.nan]], [[0, 1], [0, 0]]),
        (pool(0), [[3, 3], [3, 3]], [[3]], [[1, 0], [0, 0]]),
        (normalize, [10000, 10001, 10002, 10003], [-1.3416, -0.4472, 0.4472, 1.3416], 0),
        (mistake, [0, -100], 100, [1, -1]),
        (F.logsumexp, [-np.inf, -np.inf], -np.inf, 0),
        (F.logsumexp, [1000, np.inf], np.inf, 0),
    ],
)
def test_numbers(cupy, function, x, y, gx):
    x = nnkit.Variable(cupy.array(x, np.float32))
    result = function(x)
    F.sum(result).backward()
    np.testing.assert_allclose(result.array.get(), y, atol=1e-4)
    np.testing.assert_allclose(x.grad.get(), gx, atol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_element_reaches_only_the_outputs_that_see_it(cupy, bad):
    x = np.ones((2, 2, 6, 6), np.float32)
    x[1, 1, 2, 4] = bad
    y = F.convolution_2d(to_gpu(x), cupy.ones((2, 2, 3, 3), np.float32), pad=1).array.get()
    sees = np.zeros(y.shape, bool)
    sees[1, :, 1:4, 3:6] = True
    np.testing.assert_array_equal(~np.isfinite(y), sees)
