"""Comparing a compiled model with the plain one."""

import numpy as np

import nnkit
from nnkit._graph import leaves

TOLERANCES = {2: 1e-2, 4: 2e-5, 8: 1e-11}  # of the largest value, by the size of an element


def normal(*shape, dtype=np.float32):
    return np.asarray(np.random.standard_normal(shape), dtype)


def evaluated(model, *args, **kwargs):
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        return model(*args, **kwargs)


def assert_close(result, expected):
    ours, theirs = list(leaves(result)), list(map(nnkit.as_array, leaves(expected)))
    assert len(ours) == len(theirs)
    for y, wanted in zip(ours, theirs):
        if not hasattr(wanted, "shape"):
            assert (type(y), y) == (type(wanted), wanted)
            continue
        assert (type(y), y.shape, y.dtype) == (type(wanted), wanted.shape, wanted.dtype)
        y, wanted = map(nnkit.get_device(-1).send, (y, wanted))
        if y.dtype.kind == "f":
            largest = float(np.abs(wanted).max(initial=0, where=np.isfinite(wanted)))
            np.testing.assert_allclose(y, wanted, 0, TOLERANCES[y.itemsize] * largest)
        else:
            np.testing.assert_array_equal(y, wanted)


def assert_agrees(predict, model, *args, **kwargs):
    assert_close(predict(*args, **kwargs), evaluated(model, *args, **kwargs))


def plans_of(predict):
    return sum(entry.plan is not None for entry in predict._entries.values())


def assert_planned(predict, count=1):
    assert plans_of(predict) == count and "without a plan" not in str(predict), str(predict)
