"""What the case table cannot say of losses, reports and users' functions on the device."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests import hostcuda
from tests.gpu.arrays import to_gpu

X, T = np.eye(3, dtype=np.float32), np.array([0, 1, 1], np.int32)


def test_a_classifier_and_its_statistics_do_not_read_the_device():
    model, x, t = L.Classifier(L.Linear(3, 3, initialW=X)).to_device(0), to_gpu(X), to_gpu(T)
    summary, before = nnkit.DictSummary(), hostcuda.stats.copy()
    model(x, t)
    summary.add({"accuracy": model.accuracy})
    assert (hostcuda.stats - before)["d2h"] == 0
    statistics = [float(value) for value in summary.make_statistics().values()]
    assert statistics == pytest.approx([2 / 3, 0], abs=1e-6)


def test_a_function_on_arrays_uses_its_gpu_methods():
    class Double(nnkit.Function):
        def forward_gpu(self, inputs):
            return (inputs[0] * 2,)

        def backward_gpu(self, inputs, grad_outputs):
            return (grad_outputs[0] * 2,)

    x = nnkit.Variable(to_gpu(X))
    assert (nnkit.grad([Double()(x)], [x])[0].array.get() == 2).all()


def test_debug_finds_a_nan():
    with nnkit.using_config("debug", True), pytest.raises(RuntimeError, match=r"Log\.forward made"):
        F.log(to_gpu(-X))


def test_an_evaluator_weighs_a_loss_by_its_labels():
    model, t = L.Classifier(F.identity), np.array([0, -1, 1], np.int32)
    model(X, t)
    expected = {"main/loss": model.loss.item(), "main/accuracy": 0.5}
    batches = [[(X[0], t[0])], [(X[1], t[1])], [(X[1], t[1]), (X[2], t[2])]]
    means = nnkit.training.extensions.Evaluator(batches, model, device=0)()
    assert {key: float(mean) for key, mean in means.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.scaled_dot_product_attention(x, x, x * 1e19, causal=True)[:2],
        lambda x: F.layer_normalization(x, *x.xp.ones((2, 3), x.dtype)),
        lambda x: F.local_response_normalization(x, beta=0.5),
        F.normalize,
    ],
)
def test_huge_values_give_what_they_do_on_the_cpu(function):
    results = []
    for move in np.asarray, to_gpu:
        x = nnkit.Variable(move(np.float32([[1, 2, 0], [0, 1, 1], [3e30, 4e30, 0]])))
        with np.errstate(over="ignore"):
            y = function(x)
        results.append([nnkit.cuda.to_cpu(v.array) for v in (y, *nnkit.grad([y[:, 0]], [x]))])
    for expected, actual in zip(*results):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-6, equal_nan=False)


def test_decoding_with_a_cache_gives_what_it_does_on_the_cpu():
    layer, cache = nnkit.links.MultiHeadAttention(8, 4, n_key_heads=2), nnkit.links.KeyValueCache()
    x = np.random.default_rng(0).standard_normal((2, 5, 8), "f")
    expected = layer(x, causal=True).array[::-1, 4:]
    layer.to_gpu()
    for part in x[:, :3], x[:, 3:4]:
        layer(to_gpu(part), causal=True, cache=cache)
    cache.select([1, 0])
    actual = layer(to_gpu(x[::-1, 4:]), causal=True, cache=cache)
    np.testing.assert_allclose(actual.array.get(), expected, atol=1e-5)


def test_batch_normalization_of_huge_values_is_nan_and_not_beta():
    x, ones = to_gpu(np.float32([[1, 1e30], [3, 3e30]])), to_gpu(np.ones(2, np.float32))
    assert np.isnan(F.batch_normalization(x, ones, ones).array.get()[0]).tolist() == [False, True]
