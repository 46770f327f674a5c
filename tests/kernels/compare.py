"""Running a call, and judging its results against the reference in float64."""

import math

import numpy as np

from nnkit._base.arrays import FLOAT16, FLOAT64
from nnkit._kernels import Epilogue
from nnkit.configuration import using_config

# Errors allowed as a share of a result's scale.
FLOAT32_TOLERANCE = 2e-6
WINOGRAD_TOLERANCE = 2e-5
FLOAT64_TOLERANCE = 1e-12


def _memory(array):
    """The bytes of the whole buffer that an array is a view of."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.tobytes(order="A")


def with_arrays(args, change):
    """Returns arguments with ``change`` applied to each array, those of an epilogue included."""

    def changed(arg):
        if isinstance(arg, Epilogue):
            return arg.with_arrays(change)
        return change(arg) if isinstance(arg, np.ndarray) else arg

    return tuple(map(changed, args))


def arrays_in(args):
    arrays = []
    with_arrays(args, arrays.append)
    return arrays


def run(function, call):
    """Returns a call's results as a tuple, and fails if it wrote anywhere else.

    Arguments that are updated in place get their values back, so a call can be run again.
    """
    inputs = arrays_in(call.args)
    before = [_memory(array) for array in inputs]
    targets = [call.args[position] for position in call.written]
    saved = [target.copy() for target in targets]
    with using_config("winograd", call.winograd), np.errstate(invalid="ignore"):
        results = function(*call.args)
    if targets:
        assert results is None
        results = tuple(target.copy() for target in targets)
        for target, values in zip(targets, saved):
            target[...] = values
    unchanged = [_memory(array) == memory for array, memory in zip(inputs, before)]
    assert all(unchanged), f"wrote to its inputs; unchanged: {unchanged}"
    return results if isinstance(results, tuple) else (results,)


def in_float64(call):
    """The same call on clean float64 copies of its floating-point arrays."""

    def widened(arg):
        return arg.astype(FLOAT64 if arg.dtype.kind == "f" else arg.dtype, order="C")

    return call._replace(args=with_arrays(call.args, widened))


def expected_results(reference, call):
    """Returns each result's value in float64, and the dtype that the reference gives it."""
    exact = run(reference, in_float64(call))
    native = exact if call.args[0].dtype == FLOAT64 else run(reference, call)
    return [(value, result.dtype) for value, result in zip(exact, native, strict=True)]


def assert_matches(results, expected, call, label=""):
    for result, (value, dtype) in zip(results, expected, strict=True):
        assert isinstance(result, np.ndarray), label
        assert (result.shape, result.dtype) == (value.shape, dtype), label
        if call.terms == 0 or dtype.kind != "f":
            np.testing.assert_array_equal(result, value.astype(dtype), label)
        else:
            _assert_close(result, value, call, label)


def _assert_close(result, value, call, label):
    finite = np.isfinite(value)
    if not finite.all():
        np.testing.assert_array_equal(result[~finite], value[~finite], label)
        result, value = result[finite], value[finite]
    # A sum of n unit-scale terms has the scale sqrt(n), even if it happens to cancel.
    scale = max(np.abs(value).max(initial=0), math.sqrt(call.terms))
    if result.dtype == FLOAT64:
        tolerance = FLOAT64_TOLERANCE
    else:
        tolerance = WINOGRAD_TOLERANCE if call.winograd else FLOAT32_TOLERANCE
    error = np.abs(result - value, dtype=FLOAT64)
    if result.dtype == FLOAT16:
        error = error - np.abs(value) * 2.0**-11  # computed in float32, then rounded once
    worst = error.max(initial=0) / scale
    assert worst <= tolerance, f"{label}: off by {worst:.2e} of the result's scale"
