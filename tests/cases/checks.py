"""Comparisons and odd arrays, for the tests that the table drives."""

import numpy as np

# Relative to the largest expected value, or to 1 if that is larger: a few roundings' worth.
TOLERANCE = {np.float16: 5e-3, np.float32: 5e-6, np.float64: 1e-12}


def assert_same_results(actual, expected, dtype=np.float64):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape, name
        bound = TOLERANCE[dtype] * np.abs(wanted).max(initial=1) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            actual[name], wanted, rtol=0, atol=bound, equal_nan=False, err_msg=name
        )


def assert_dtype_kept(results, dtype):
    floats = {name: array.dtype for name, array in results.items() if array.dtype.kind == "f"}
    assert floats == dict.fromkeys(floats, np.dtype(dtype))


def _reversed(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def _transposed(array):
    return array.T.copy().T


def _channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 1 else array


def _sliced(array):
    return np.stack([array, np.ones_like(array), np.ones_like(array)], axis=-1)[..., 0]


def _unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


def _big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def broadcast(array):
    """Repeats the first slice along axis 0, with stride 0. This one changes the values."""
    return np.broadcast_to(array[:1], array.shape) if array.ndim else array


# Each keeps an array's values and changes how they lie in memory.
LAYOUTS = {
    "reversed": _reversed,
    "transposed": _transposed,
    "channels-last": _channels_last,
    "sliced": _sliced,
    "unaligned": _unaligned,
    "big-endian": _big_endian,
}
