"""Weight gradients that are put off: to idle threads, or into one product for a loop's steps."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels
from nnkit._kernels import background
from nnkit._kernels.cpu.threads import simulating
from nnkit.core.deferral import Deferred, Postponed
from nnkit.core.observers import Observer, observing


@pytest.fixture(autouse=True)
def started(monkeypatch):
    """Lists the shapes of the gradients that go to the background, on five threads."""
    shapes, start, threads = [], background.Work.start, nnkit.get_num_threads()
    monkeypatch.setattr(background.Work, "start", lambda w: (shapes.append(w.shape), start(w)))
    monkeypatch.setattr(background, "LEAST_WORK", 1)
    nnkit.set_num_threads(5)
    yield shapes
    nnkit.set_num_threads(threads)


def numbers(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def convnet():
    np.random.seed(0)
    shared = L.Convolution2D(32, 32, 3, pad=1)
    return nnkit.Sequential(
        *(L.Convolution2D(3, 32, 3), shared, F.relu, shared, L.BatchNormalization(32), F.relu),
        *(L.Convolution2D(32, 32, 3, groups=32), L.Convolution2D(32, 64, 1), F.relu),
        *(L.Deconvolution2D(64, 16, 4, 2), lambda h: h.reshape(-1, 304), L.Linear(304, 64)),
    )


def gradients(model, x=None):
    model.cleargrads()
    y = model(numbers(4, 3, 22, 22) if x is None else x)
    F.sum(y * y).backward()
    return [param.grad for param in model.params()]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_array_equal(ours, theirs)


class Calling(nnkit.FunctionNode):
    def __init__(self, function):
        self.function = function

    def forward(self, inputs):
        return (inputs[0] * 1,)

    def backward(self, indexes, grads):
        self.function()
        return grads


@pytest.mark.parametrize("outlier", [1, 1e6])
@pytest.mark.parametrize("context", [nullcontext, lambda: simulating(16)], ids=["real", "imagined"])
def test_the_background_gives_the_bits_of_one_thread(started, context, outlier):
    x = numbers(4, 3, 22, 22)
    x[1, 1, 9, 9] *= outlier
    with context():
        found = gradients(convnet(), x)
    assert len(started) == 7
    nnkit.set_num_threads(1)
    assert_same(found, gradients(convnet(), x))
    assert len(started) == 7


def test_passes_of_several_threads_share_the_background():
    expected, models = gradients(convnet()), [convnet() for _ in range(12)]
    with ThreadPoolExecutor(3) as executor:
        for found in executor.map(gradients, models):
            assert_same(found, expected)


def started_product():
    a, b = numbers(600, 500).T, numbers(600, 400)
    work = background.matmul(a, b)
    work.start()
    return work, _kernels.matmul(a, b, None)


def test_work_may_be_given_up_or_outlast_a_change_of_threads():
    started_product()
    work, expected = started_product()
    nnkit.set_num_threads(9)
    assert_array_equal(started_product()[1], expected)
    assert_array_equal(work.finish(), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_finishes_the_work_by_itself():
    work, expected = started_product()
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(work.finish(), expected) else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(work.finish(), expected)


@pytest.mark.parametrize("rows", [8, 2000], ids=["low rank", "background"])
def test_a_users_backward_may_write_to_what_a_gradient_is_made_of(rows):
    layer, x = L.Linear(200, 300), nnkit.Variable(numbers(rows, 200))
    (h,) = Calling(lambda: h.array.fill(0)).apply((x,))
    F.sum(layer(h)).backward()
    assert_allclose(layer.W.grad, np.tile(x.array.sum(0), (300, 1)), atol=1e-3)


@pytest.mark.parametrize("steps", [1, 7, 150])
def test_a_loop_over_time_takes_few_products_for_its_weights(steps, monkeypatch):
    def gradient(context):
        W, h = nnkit.Parameter(numbers(160, 160) / 13), numbers(8, 160)
        with context:
            for step in range(steps):  # the weights are an embedding too
                h = F.tanh(F.linear(h + F.embed_id(np.arange(8) + step, W), W))
            F.sum(h).backward()
        return W.grad

    expected, shapes, matmul = gradient(observing(Observer())), [], _kernels.matmul
    monkeypatch.setattr(_kernels, "matmul", lambda *a: shapes.append(a[0].shape) or matmul(*a))
    assert_allclose(gradient(nullcontext()), expected, atol=1e-5 * abs(expected).max())
    depths = [depth for rows, depth in shapes if rows == 160]
    assert sum(depths) == 8 * steps and len(depths) <= 3


class Clearing(nnkit.FunctionHook):
    def backward_postprocess(self, function, in_data, out_grad):
        in_data[0].fill(0)


@pytest.mark.parametrize("rows", [8, 2000], ids=["low rank", "background"])
@pytest.mark.parametrize("writer", ["the weights' op", "a hook"])
def test_so_may_the_code_that_runs_next(rows, writer):
    W, h = nnkit.Parameter(numbers(300, 200)), nnkit.Variable(numbers(rows, 200)) * 1
    if writer == "a hook":
        (y := F.linear(h, W)).creator_node.add_hook(Clearing())
    else:
        y = F.linear(h, Calling(lambda array=h.array: array.fill(0)).apply((W,))[0])
    F.sum(y).backward()
    assert_allclose(W.grad, np.tile(numbers(rows, 200).sum(0), (300, 1)), atol=1e-3)


def test_a_pass_that_was_interrupted_does_not_hold_up_the_next(monkeypatch):
    def interrupt(self, value):
        if isinstance(self.formula, Postponed):
            raise KeyboardInterrupt
        keep(self, value)

    expected, keep = gradients(convnet()), Deferred._keep
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt) as kept:
        patched.setattr(Deferred, "_keep", interrupt)
        gradients(convnet())
    assert_same(gradients(convnet()), expected)
    del kept
