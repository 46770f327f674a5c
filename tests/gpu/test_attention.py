"""Attention on the device: in chunks, and with junk where the mask hides it."""

import importlib
import itertools

import numpy as np
import pytest

import nnkit
import nnkit.links as L
from nnkit._base.arrays import FLOAT32, FLOAT64
from tests.functions.test_attention import HIDING_THE_LAST, X, attend
from tests.gpu.test_convolution import scratch_bytes
from tests.gpu.test_kernels import CASES, check, small_calls
from tests.kernels.arrays import Arrays

KERNELS = pytest.mark.parametrize("name", ["attention", "attention_grad"])


@pytest.fixture
def module(cupy):
    return importlib.import_module("nnkit._kernels.gpu.attention")


@KERNELS
@pytest.mark.parametrize(("scores", "queries"), [(400, 256), (3000, 256), (10**6, 7)])
def test_chunks_give_the_same(monkeypatch, module, name, scores, queries):
    monkeypatch.setattr(module, "MOST_SCORES", scores)
    monkeypatch.setattr(module, "CAUSAL_QUERIES", queries)
    for call, label in itertools.islice(small_calls(name, FLOAT64), 14):
        check(name, call, label)


@KERNELS
def test_memory_is_linear_in_the_length(cupy, monkeypatch, module, name):
    monkeypatch.setattr(module, "MOST_SCORES", 4096)
    calls = [CASES[name].build(Arrays(FLOAT32), (1, 1, 1, n, n, 4, 4)) for n in (64, 256)]
    short, long = (scratch_bytes(cupy, name, call) for call in calls)
    assert long < 2 * short


@pytest.mark.parametrize("junk", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("hiding", HIDING_THE_LAST)
@pytest.mark.parametrize("places", [[1], [2], [0, 1, 2]])
@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_hidden_step_reaches_nothing(cupy, is_link, is_recorded, places, hiding, junk):
    layer = L.MultiHeadAttention(4, 2).to_gpu()
    hiding = {key: cupy.asarray(x) if key == "mask" else x for key, x in hiding.items()}

    def derivatives(padding):
        xs = [nnkit.Variable(cupy.asarray(X * factor)) for factor in (1, 2, 3)]
        for place in places:
            xs[place].array[:, -1] = padding
        y = (layer if is_link else attend)(*xs, **hiding)[:, :-1]
        xs += layer.params() if is_link else []
        gxs = nnkit.grad([y], xs, enable_double_backprop=is_recorded)
        return y, *gxs, *(nnkit.grad([gxs[0] * gxs[0]], xs[:3]) if is_recorded else ())

    for actual, expected in zip(derivatives(junk), derivatives(1)):
        np.testing.assert_allclose(actual.array.get(), expected.array.get(), 1e-4, 1e-4, False)


def test_a_value_that_is_seen_reaches_the_result(cupy):
    same, values = cupy.ones((4, 1)), cupy.array([[3], [-np.inf], [1], [np.inf]])
    y = attend(same, same, values, causal=True).array.get()
    np.testing.assert_array_equal(y.ravel(), [3, -np.inf, -np.inf, np.nan])
