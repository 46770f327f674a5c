"""The general kernel: every way to share out lines, every operation, and batches of calls."""

import importlib
import itertools

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import _kernels
from nnkit._base.arrays import FLOAT32, FLOAT64
from nnkit._kernels import formula
from nnkit._kernels.registry import KERNELS
from tests.gpu.test_kernels import check, small_calls


def module(name):
    return importlib.import_module(f"nnkit._kernels.gpu.{name}")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 7), (70, 9), (33, 300), (5, 2100), (1, 40_000), (3, 20_000), (40, 700)]
)
def test_each_element_is_summed_once(cupy, shape, order):
    x = np.random.randint(-9, 9, shape).astype(FLOAT32, order=order)
    for _ in range(2):  # the second finds the scratch memory as the first left it
        sums = _kernels.scaled_sum(cupy.asarray(x), (1,), 1.0).get()
        np.testing.assert_array_equal(sums, x.sum(1, keepdims=True))


def test_a_multiplication_divides_any_narrow_index():
    geometry = module("geometry")
    for size in 1, 2, 3, 7, 641, 2**15 + 1, geometry.NARROW - 1:
        _, factor, shift = geometry.Axes([size], []).numbers(True)
        multiple = (geometry.NARROW - 1) // size * size
        for index in 0, size - 1, size, multiple - 1, multiple, geometry.NARROW - 1:
            assert factor < 2**31 and index * factor >> shift == index // size


@pytest.mark.parametrize("name", ["dropout", "channel_moments", "cross_entropy_grad"])
def test_64_bit_indices_give_the_same_results(monkeypatch, request, name):
    monkeypatch.setattr(module("geometry"), "NARROW", 0)
    module("lines")._launch_for.cache_clear()
    request.addfinalizer(module("lines")._launch_for.cache_clear)
    for call, label in itertools.islice(small_calls(name, FLOAT32), 6):
        check(name, call, label)


def test_arrays_of_more_than_2_to_the_32_elements(cupy, on_gpu):
    x = cupy.zeros((2**16 + 1, 2**16), np.float16)
    x[-1, -1] = 3
    y = _kernels.relu(x.T)
    assert _kernels.scaled_sum(y, (0, 1), 1.0).item() == y[-1, -1].item() == 3


def traced(name):
    own = getattr(formula, name, None)
    return own if hasattr(own, "__wrapped__") else lambda xp, *xs: getattr(xp, name)(*xs)


ARITY = {
    1: "copy negative absolute sign sqrt exp expm1 log log1p log2 log10 rint sinh cosh arctanh sin "
    "cos tan arcsin arccos arctan erf erfc relu sigmoid tanh silu gelu softplus hard_swish "
    "tanh_gelu",
    2: "add subtract multiply divide maximum minimum power fmod arctan2 less less_equal equal "
    "relu_grad sigmoid_grad tanh_grad silu_grad gelu_grad hard_swish_grad leaky_relu "
    "tanh_gelu_grad",
    3: "where clip leaky_relu_grad",
    4: "normalize clip_grad",
}
OPERATIONS = {name: count for count, names in ARITY.items() for name in names.split()}
SPECIAL = [0, 0.25, -0.5, 1, 2.5, -3, 3, -20, 50, -1e30, 1e30, np.inf, -np.inf, np.nan]


def test_every_operation_is_listed():
    names = {*formula.OPERATIONS, *module("map").OPERATIONS}
    assert names - OPERATIONS.keys() == {"elu", "elu_grad"}  # which the activations' rows have


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("count", ARITY)
def test_operations_at_special_values(cupy, count, dtype):
    values = SPECIAL if count < 3 else SPECIAL[::3] + SPECIAL[-1:]
    xs = np.array(list(itertools.product(values, repeat=count)), dtype).T.copy()
    for name in ARITY[count].split():
        chain = formula.Chain(count, (formula.Call(traced(name), tuple(range(count))),))
        expected = KERNELS["evaluate"].reference(xs[0], chain, *xs[1:])
        first, *others = cupy.asarray(xs)
        actual = _kernels.evaluate(first, chain, *others).get()
        np.testing.assert_allclose(actual, expected, 300 * np.finfo(dtype).eps, 1e-30, err_msg=name)


@pytest.mark.parametrize(
    ("dtype", "size"), [("f", 1e37), ("f", 1e-30), ("d", 1e300), ("d", 1e-300)]
)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, one: F.layer_normalization(x, one, one, eps=0),
        lambda x, one: F.rms_normalization(x, one, eps=0),
        lambda x, one: F.group_normalization(x, 1, one, one, eps=0),
        lambda x, one: F.normalize(x, eps=0) * one,
    ],
)
def test_norms_do_not_depend_on_the_scale(cupy, function, dtype, size):
    results = []
    for factor in 1, size:
        x = nnkit.Variable(cupy.array([[1, 2, 7], [-3, 0, 1]], dtype) * factor)
        one = nnkit.Variable(cupy.ones(3, dtype))
        y = function(x, one)
        gx, g_one = nnkit.grad([y[:, 0]], [x, one], [cupy.full(2, 1e4, dtype)])
        results.append([y.array.get(), gx.array.get() * factor / 1e4, g_one.array.get() / 1e4])
    for expected, actual in zip(*results):
        np.testing.assert_allclose(actual, expected, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("table", [100, 32000])
def test_a_batch_of_calls_reaches_every_element(cupy, monkeypatch, table):
    monkeypatch.setattr(module("batching"), "_SMALL_TABLE", 100)
    monkeypatch.setattr(module("batching"), "_table_bytes", lambda device: table)
    xs = [np.random.rand(size).astype("f") for size in (1, 2048, 0, 2049, 5, 7000, 3)]
    with _kernels.batching():
        ys = [_kernels.evaluate(cupy.asarray(x), formula.add, 1.0) for x in xs]
    np.testing.assert_equal([y.get() for y in ys], [x + 1 for x in xs])


def test_calls_that_write_to_the_same_memory_take_turns(cupy):
    whole = cupy.zeros(5000, "f")
    with _kernels.batching():
        for part in whole, whole[1:], whole:
            _kernels.sgd_update(part, cupy.ones_like(part), 1.0)
    assert whole.get().tolist() == [-2] + [-3] * 4999


def test_a_batch_for_the_trainer_arrives_whole(cupy):
    examples = list(np.random.rand(4, 100_000).astype("f"))
    batches = [nnkit.dataset.concat_examples(examples[i:], 0) for i in range(3)]
    for i, batch in enumerate(batches):
        np.testing.assert_array_equal(batch.get(), examples[i:])
