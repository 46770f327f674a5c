"""Python's and NumPy's protocols: conversion, DLPack, deep copies and pickles."""

import copy
import operator
import pickle

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests.cases import LINK_CASES

each_clone = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def variable():
    return nnkit.Variable(np.array([1, 2], np.float32))


def test_asarray():
    v = variable()
    assert np.asarray(v) is v.array and v.__array__(np.float32, copy=False) is v.array
    assert np.array(v).tolist() == [1, 2] and not np.shares_memory(np.array(v), v.array)
    assert np.asarray(v, np.float64).dtype == np.float64
    with pytest.raises(ValueError, match="without a copy"):
        v.__array__(np.float64, copy=False)


def test_numbers():
    for shape in (), (1, 1):
        v = nnkit.Variable(np.full(shape, 2.5))
        assert (float(v), int(v)) == (2.5, 2)
    with pytest.raises(TypeError, match=r"one element, got shape \(2,\)"):
        float(variable())


@pytest.mark.parametrize("convert", [np.asarray, float, int, np.from_dlpack])
def test_no_array_yet(convert):
    with pytest.raises(ValueError, match="no array yet"):
        convert(nnkit.Parameter())


def test_dlpack_shares_memory_and_strides():
    channels_last = np.arange(24.0).reshape(1, 2, 3, 4).transpose(0, 3, 1, 2)
    found = np.from_dlpack(nnkit.Variable(channels_last))
    assert np.shares_memory(found, channels_last) and found.strides[1:] == (8, 96, 32)
    np.testing.assert_array_equal(found, channels_last)


def test_dlpack_copies_a_reversed_array():
    v = nnkit.Variable(np.arange(3.0)[::-1])
    assert np.from_dlpack(v).strides == (8,) and np.from_dlpack(v).tolist() == [2, 1, 0]
    with pytest.raises(BufferError, match="without a copy"):
        v.__dlpack__(copy=False)


@pytest.mark.parametrize("left", [np.full(2, 2, np.float32), np.float32(2), np.array(2, "f")])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
@pytest.mark.parametrize("prefix", ["", "i"])
def test_an_array_on_the_left_keeps_the_gradient(left, name, prefix):
    v, w = variable(), variable()
    F.sum(getattr(operator, prefix + name)(left, v)).backward()
    F.sum(getattr(operator, name)(2, w)).backward()
    np.testing.assert_allclose(v.grad, w.grad, rtol=1e-6)
    assert (left == 2).all()


@pytest.mark.parametrize(
    "call",
    [
        np.exp,
        np.median,
        lambda v: np.sum([v, v]),
        lambda v: np.where(v > 0, v, 0),
        lambda v: np.maximum(v > 0, v),
        np.add.reduce,
        np.linalg.norm,
        lambda v: np.maximum(np.ones(2), v),
        lambda v: np.stack([v, v]),
        lambda v: np.dot(v, v),
    ],
)
def test_numpy_does_not_drop_a_gradient(call):
    with pytest.raises(TypeError, match="would drop the gradient"):
        call(variable())


def test_numpy_functions_that_lose_nothing():
    v = variable()
    assert (np.shape(v), np.ndim(v), np.size(v), np.argmax(v)) == ((2,), 1, 2, 1)
    assert np.zeros_like(v).tolist() == [0, 0]
    y = np.transpose(v.reshape(1, 2))
    assert y.shape == np.transpose(y, axes=(0, 1)).shape == (2, 1) and y.creator is not None


@each_clone
@pytest.mark.parametrize("case", LINK_CASES, ids=lambda case: case.id)
def test_twin_of_a_link_after_backward(case, clone):
    def run(link):
        np.random.seed(0)
        ys = case.call(link, case.wrap(nnkit.Variable, case.arrays()))
        sum(map(F.sum, ys)).backward()
        return [y.array for y in ys]

    run(link := case.build(nnkit))
    twin = clone(link)
    for mine, theirs in zip(link.params(), twin.params(), strict=True):
        np.testing.assert_array_equal(theirs.grad, mine.grad)
        assert not np.shares_memory(mine.array, theirs.array)
    grads = copy.deepcopy([param.grad for param in link.params()])
    outputs = run(twin)
    np.testing.assert_equal([param.grad for param in link.params()], grads)
    np.testing.assert_equal(run(link), outputs)


@each_clone
@pytest.mark.parametrize("name", ["SGD", "MomentumSGD", "Adam", "RMSprop"])
@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("with_optimizer", [False, True])
def test_twin_of_a_model_in_training(clone, name, steps, with_optimizer):
    np.random.seed(0)
    x, twice = np.random.rand(4, 3).astype(np.float32), L.Linear(3, 3)
    model = nnkit.Sequential(twice, F.tanh, twice, L.BatchNormalization(3), L.Linear(3, 3))
    model[4].W = twice.W
    optimizer = getattr(nnkit.optimizers, name)().setup(model)
    optimizer.add_hook(nnkit.optimizer_hooks.WeightDecay(0.1))

    def step(optimizer):
        optimizer.update(lambda: F.mean_squared_error(optimizer.target(x), x))

    for _ in range(steps):
        step(optimizer)
    twin, other = clone((model, optimizer if with_optimizer else None))
    assert twin[0] is twin[2] and twin[0].W is twin[4].W
    np.testing.assert_array_equal(twin(x).array, model(x).array)
    before = twice.W.array.copy()
    step(optimizer)
    assert (twice.W.array != before).any() and (twin[0].W.array == before).all()
    assert twin[0].W.update_rule.t == steps
    if with_optimizer:
        step(other)
        np.testing.assert_array_equal(twin(x).array, model(x).array)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, v: F.clip(x, v, 1),
        lambda x, v: F.leaky_relu(x, v),
        lambda x, v: F.pad(x, 1, "constant", constant_values=(v, v)),
        lambda x, v: F.pad_sequence([x], padding=v),
        lambda x, v: nnkit.dataset.concat_examples([v.array, v]),
        lambda x, v: nnkit.dataset.concat_examples([[v], [v]]),
    ],
)
def test_a_variable_is_not_taken_for_a_constant(call):
    with pytest.raises(TypeError, match=r"number|holds a Variable"):
        call(np.ones(2), nnkit.Variable(np.array(0.5)))
