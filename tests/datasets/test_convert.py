"""Converters, and the base classes of datasets and iterators."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit
from nnkit.dataset import Converter, DatasetMixin, Iterator, concat_examples, converter, to_device

X = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
T = np.array([4, 5], np.int32)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("device", [None, -1, "@numpy"])
def test_arrays_tuples_and_dicts_keep_their_form_and_dtype(device):
    same(concat_examples(list(X), device), X)
    x, t = concat_examples(list(zip(X, T)), device)
    batch = concat_examples([{"x": X[0], "t": T[0]}, {"t": T[1], "x": X[1]}], device)
    for actual, expected in (x, X), (t, T), (batch["x"], X), (batch["t"], T):
        same(actual, expected)
        assert not np.shares_memory(actual, expected)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=4))
def test_padding_fills_the_end_of_each_axis(shapes):
    arrays = [np.ones(shape, np.int16) for shape in shapes]
    h, w = np.max(shapes, axis=0)
    padded = [np.pad(a, [(0, h - len(a)), (0, w - a.shape[1])], constant_values=-1) for a in arrays]
    same(concat_examples(arrays, padding=-1), np.stack(padded))


def test_each_part_has_its_own_padding():
    x, t = concat_examples([([1, 2], []), ([3], [4])], padding=(0, -1))
    same(x, np.array([[1, 2], [3, 0]]))
    same(t, np.array([[-1], [4]]))
    batch = concat_examples([{"x": [1], "name": "a"}, {"x": [], "name": "bc"}], padding={"x": 9})
    assert batch["x"].tolist() == [[1], [9]] and batch["name"].tolist() == ["a", "bc"]


@pytest.mark.parametrize(
    ("batch", "padding", "message"),
    [
        ([], None, "empty"),
        ([X[0], X[0], X[1].T], None, r"\(2, 3\), but example 2 has \(3, 2\).*padding="),
        ([X, X[0]], 0, "number of axes"),
        ([(1, 2), (1, 2, 3)], None, "length, 2, got 3"),
        ([(1, 2), None], None, "got NoneType"),
        ([{"a": 1}, {"b": 1}], None, "keys"),
        ([(1, 2)], (0,), "padding has 1 values"),
        ([1, None], None, "NoneType, int"),
        ([nnkit.Variable(X)], None, r"\.array"),
    ],
)
def test_a_bad_batch_is_explained(batch, padding, message):
    with pytest.raises((ValueError, TypeError), match=message):
        concat_examples(batch, padding=padding)


def test_a_converter_gets_a_device_or_none():
    @converter()
    def echo(batch, device, extra=None):
        return device, extra

    assert isinstance(echo, Converter) and echo.__name__ == "echo"
    assert echo([], -1, extra=2) == (nnkit.get_device("@numpy"), 2)
    assert echo([], device=None) == (None, None)
    assert to_device(None, X) is X and to_device(-1, X) is X


class Broken(DatasetMixin):
    def __len__(self):
        return 4

    def get_example(self, i):
        return [10, 11, 12][i]


def test_the_mixin_takes_slices_lists_and_masks():
    data = Broken()
    assert data[np.int64(1)] == data[np.array(1)] == 11
    assert data[2::-2] == data[[2, 0]] == data[np.array([2, 0])] == [12, 10]
    assert data[np.array([False, True, True, False])] == [11, 12]


def test_an_index_error_in_an_example_does_not_end_a_loop_quietly():
    with pytest.raises(IndexError):
        list(Broken())


def test_an_iterator_is_finalized_after_its_block():
    class Ones(Iterator):
        is_open = True

        def __next__(self):
            return [1]

        def finalize(self):
            self.is_open = False

    with Ones() as batches:
        assert batches.next() == next(iter(batches)) == [1] and batches.is_open
    assert not batches.is_open


@pytest.mark.parametrize(
    ("dtype", "padding"), [("i4", 0.5), ("i8", np.nan), ("u1", -1), (bool, -1)]
)
def test_padding_must_fit_the_dtype(dtype, padding):
    with pytest.raises(ValueError, match="cannot hold the padding"):
        nnkit.dataset.concat_examples([np.ones(1, dtype), np.ones(2, dtype)], padding=padding)
