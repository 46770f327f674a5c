"""What the case table cannot say about the layers."""

import functools
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
import nnkit.links as L


def f(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def test_default_weight_scale():
    layer = L.Convolution2D(3, 2000, 3)
    assert layer.W.array.std() == pytest.approx(0.192, abs=0.002)
    assert layer.W.dtype == np.float32 and not layer.b.array.any()


def test_initial_arrays_are_copied_into_the_layers_dtype():
    W = np.arange(6.0).reshape(2, 3)
    layer = L.Linear(3, 2, initialW=W, initial_bias=np.ones(2))
    W[...] = 0
    assert layer(np.float32([[1, 1, 1]])).array.tolist() == [[4, 13]]


@pytest.mark.parametrize(
    "make",
    [lambda: L.Linear(2), lambda: L.Convolution1D(2, 2), lambda: L.BatchNormalization(axis=0)],
)
def test_a_lazy_layer_keeps_the_dtype_it_was_built_with(make):
    with nnkit.using_config("dtype", np.float64):
        layer = make()
    assert layer(np.ones((2, 3, 4))).dtype == np.float64


def test_the_ranked_layers_show_their_arguments():
    assert list(inspect.signature(L.Deconvolution2D).parameters)[:7] == [
        "in_channels", "out_channels", "ksize", "stride", "pad", "nobias", "outsize",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: L.Linear(3, 2.0), TypeError, "Linear: out_size must be an integer"),
        (lambda: L.Linear(-1, 2), ValueError, "Linear: in_size must be at least 0"),
        (lambda: L.Linear(2)(f(3)), ValueError, r"Linear: .*x\[None\]"),
        (lambda: L.Convolution2D(3, 4, 3, groups=2), ValueError, "in_channels is 3.*groups=2"),
        (lambda: L.Deconvolution1D(4, 3, 3, groups=2), ValueError, "out_channels is 3.*groups=2"),
        (lambda: L.Convolution2D(3, 4, 3, stride=0), ValueError, "Convolution2D: stride"),
        (lambda: L.Convolution3D(3, 4, (3, 3)), ValueError, "Convolution3D: ksize has 2 values"),
        (lambda: L.Convolution2D(4, 3)(f(3, 8, 8)), ValueError, r"Convolution2D: .*x\[None\]"),
        (lambda: L.Convolution2D(3, 4, 3)(f(1, 8, 8, 3)), ValueError, "Convolution2D: .*NHWC"),
        (lambda: L.Convolution1D(4, 3, groups=2)(f(1, 3, 8)), ValueError, r"\(1, 3, 8\).*groups"),
        (lambda: L.BatchNormalization(), ValueError, "needs size or axis"),
        (lambda: L.BatchNormalization(0), ValueError, "size must be at least 1"),
        (lambda: L.BatchNormalization(3, dtype=int), TypeError, "dtype must be float16"),
        (lambda: L.BatchNormalization(axis=(0, 2, 3))(f(2, 3)), ValueError, r"axis .*\(2, 3\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_finetuning_averages_the_batches_since_it_started():
    layer, batches = L.BatchNormalization(3), f(4, 5, 3)
    layer(f(5, 3) + 100, finetune=True)
    layer.start_finetuning()
    for batch in batches:
        layer(batch, finetune=True)
    assert layer.N == 4
    assert_allclose(layer.avg_mean, batches.mean(axis=(0, 1)), atol=1e-6)
    assert_allclose(layer.avg_var, batches.var(axis=1, ddof=1).mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("train", [False, True])
def test_each_call_keeps_its_own_statistics(train):
    layer, array, weights = L.BatchNormalization(3), f(5, 3), f(5, 3)

    def gradient(is_called_again):
        twin, x = layer.copy("copy"), nnkit.Variable(array)
        with nnkit.using_config("train", train):
            y = twin(x)
        if is_called_again:
            twin(10 * f(5, 3))
        F.sum(y * weights).backward()
        return x.grad

    assert_array_equal(gradient(True), gradient(False))


def test_a_float16_layer_keeps_its_statistics_in_float32():
    layer = L.BatchNormalization(1, dtype=np.float16)
    layer(np.float16([[-1000], [1000]]))
    assert (layer.gamma.dtype, layer.avg_var.dtype) == (np.float16, np.float32)
    assert_allclose(layer.avg_var, [200000.9])


@pytest.mark.parametrize("queries", [5, 2])
def test_attention_turns_queries_and_keys_by_their_steps(queries):
    layer = L.MultiHeadAttention(8, 2, n_key_heads=1, rotary_base=50)
    x = np.random.default_rng(0).standard_normal((3, 5, 8), np.float32)
    q, k, v = (
        link(x, n_batch_axes=2).reshape(3, 5, -1, 4).transpose(0, 2, 1, 3)
        for link in (layer.query, layer.key, layer.value)
    )
    q, k = F.rotary_embedding(q, base=50), F.rotary_embedding(k, base=50)
    heads = F.scaled_dot_product_attention(q, k, v, causal=True).transpose(0, 2, 1, 3)
    expected = layer.output(heads, n_batch_axes=2).array[:, -queries:]
    np.testing.assert_allclose(layer(x[:, -queries:], x, causal=True).array, expected, atol=1e-5)
    layer(x[:, :1], causal=True, cache=(cache := L.KeyValueCache()))
    cached = layer(x[:, 1:], causal=True, cache=cache).array
    np.testing.assert_allclose(cached[:, -2:], expected[:, -2:], atol=1e-5)
    with pytest.raises(ValueError, match="even"):
        L.MultiHeadAttention(6, 2, rotary_base=50)


def test_a_retained_gradient_of_a_sum_can_be_written_to():
    h = nnkit.Variable(np.ones((2, 3, 4, 4), np.float32)) * 2
    F.sum(h).backward(retain_grad=True)
    h.grad[0] = 0
    assert h.grad.sum() == 48


@pytest.mark.parametrize("make", [L.Linear, functools.partial(L.Convolution2D, ksize=1)])
def test_weights_are_drawn_before_the_bias(make):
    draw = nnkit.initializers.Normal(1, rng=np.random.RandomState(0))
    layer = make(1, 1, initialW=draw, initial_bias=draw)
    expected = np.random.RandomState(0).normal(size=2)
    np.testing.assert_allclose([layer.W.item(), layer.b.item()], expected, rtol=1e-6)
