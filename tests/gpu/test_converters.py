"""Batches on their way to a GPU."""

import numpy as np
import pytest

from nnkit.dataset import concat_examples, to_device

X = np.arange(6, dtype=np.float32).reshape(2, 3)
T = np.array([4, 5], np.int32)


def test_a_batch_goes_to_the_gpu_but_its_strings_stay(cupy):
    x, t, names = concat_examples(list(zip(X, T, "ab")), 0)
    np.testing.assert_array_equal(x.get(), X, strict=True)
    np.testing.assert_array_equal(t.get(), T, strict=True)
    assert isinstance(x, cupy.ndarray) and isinstance(names, np.ndarray)


def test_examples_on_a_gpu_stay_there_unless_a_device_is_named():
    rows = to_device(0, list(X))
    np.testing.assert_array_equal(concat_examples(rows).get(), X, strict=True)
    np.testing.assert_array_equal(concat_examples(rows, -1), X, strict=True)


def test_examples_are_padded_on_their_own_gpu(two_devices):
    rows = to_device(1, [X[0], X[1, :1]])
    padded = concat_examples(rows, padding=-1)
    assert padded.device.id == 1 and padded.dtype == np.float32
    assert padded.get().tolist() == [[0, 1, 2], [3, -1, -1]]
    with pytest.raises(ValueError, match="padding="):
        concat_examples(rows)
