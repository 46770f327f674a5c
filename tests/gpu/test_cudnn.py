"""Convolutions by cuDNN, which needs a real GPU and ``nvidia-cudnn-frontend``."""

import importlib
import itertools

import numpy as np
import pytest

import nnkit
from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32
from nnkit._kernels.registry import KERNELS
from tests.gpu import ways
from tests.gpu.test_convolution import PASSES, call_of, over
from tests.gpu.test_kernels import check, on_gpu, small_calls
from tests.kernels.compare import expected_results
from tests.kernels.shapes import Layer

LAYERS = {
    "3×3": Layer(4, 32, 64, over((14, 14), 3, 1, 1)),
    "stem": Layer(2, 3, 16, over((30, 30), 7, 2, 3), bias=False),
    "1-d, dilated": Layer(3, 8, 16, over((50,), 2, 1, 0, 4)),
    "grouped": Layer(2, 16, 32, over((9, 8), 3, 2, 1), groups=2),
    "3-d": Layer(2, 8, 8, over((5, 6, 7), 3, 1, 1)),
}


@pytest.fixture(autouse=True)
def taken(own_kernels, monkeypatch):
    """Lists, for each pass that is offered to cuDNN, whether it took it."""
    cudnn = importlib.import_module("nnkit._kernels.gpu.cudnn")
    if ways.choose().name != "gpu" or cudnn.frontend() is None:
        pytest.skip("needs a real GPU and nvidia-cudnn-frontend")
    convolve, answers = cudnn.convolve, []
    monkeypatch.setattr(cudnn, "convolve", lambda *a: answers.append(convolve(*a)) or answers[-1])
    with nnkit.using_config("use_cudnn", "auto"):
        yield answers


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("name", PASSES)
def test_any_layer_matches_the_reference(name, dtype):
    for call, label in itertools.islice(small_calls(name, dtype), 12):
        check(name, call, label)


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("name", PASSES)
def test_tf32_keeps_three_digits_and_the_same_bits_in_every_run(name, layer, taken):
    call = call_of(name, layer)
    ((exact, _),) = expected_results(KERNELS[name].reference, call)
    with nnkit.using_config("use_tf32", "convolution"):
        (first,), (second,) = (on_gpu(getattr(_kernels, name))(*call.args) for _ in range(2))
    assert taken == [True, True]
    np.testing.assert_allclose(first, exact, rtol=0, atol=2e-3 * abs(exact).max())
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("key_heads", "steps", "width"), [(4, 64, 64), (2, 100, 32), (1, 37, 128)])
def test_float16_attention_follows_the_cpu(cupy, monkeypatch, key_heads, steps, width, causal):
    cudnn, answers = importlib.import_module("nnkit._kernels.gpu.cudnn"), []
    attend = cudnn.attend
    monkeypatch.setattr(cudnn, "attend", lambda *a: answers.append(attend(*a)) or answers[-1])
    arrays = [np.random.randn(2, steps, n, width).astype("e") for n in (4, key_heads, key_heads, 4)]

    def results(move):
        *xs, gy = [nnkit.Variable(move(x).swapaxes(1, 2)) for x in arrays]
        y = nnkit.functions.scaled_dot_product_attention(*xs, causal=causal)
        return [nnkit.cuda.to_cpu(x.array) for x in (y, *nnkit.grad([y], xs, [gy]))]

    with nnkit.using_config("use_cudnn", "always" if causal else "auto"):
        for actual, expected in zip(results(cupy.asarray), results(np.float64)):
            np.testing.assert_allclose(actual, expected, 0, 4e-3 * abs(expected).max())
    assert answers == [True, True]
