"""Nothing that a user can write to is read late, and no waiting result outstays its use."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.core import exposure
from tests.core.deferral.parts import (
    SHAPE,
    C,
    Clearing,
    Layers,
    assert_near,
    image,
    is_waiting,
    overwrite,
    result,
    unfused,
)

WRITES = {
    "array": lambda x: overwrite(x.array),
    "data": lambda x: overwrite(x.data),
    "as_array": lambda x: overwrite(nnkit.as_array(x)),
    "asarray": lambda x: overwrite(np.asarray(x)),
    "view": lambda x: overwrite(x[1:].array),
    "identity": lambda x: overwrite(F.identity(x).array),
    "shallow copy": lambda x: overwrite(copy.copy(x).array),
    "copydata": lambda x: x.copydata(nnkit.Variable(np.zeros(x.shape, x.dtype))),
    "user's op": lambda x: Clearing().apply((x,)),
    "assignment": lambda x: setattr(x, "array", np.zeros(x.shape, x.dtype)),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("record", [False, True])
def test_a_later_write_to_an_input_changes_nothing(write, record):
    x, expected = result(), np.tanh(image() + 1)
    with nnkit.using_config("enable_backprop", record):
        y = F.tanh(middle := x + 1)
    assert is_waiting(y)
    for each in x, middle:
        WRITES[write](each)
    assert_near(y.array, expected)


@pytest.mark.parametrize("take", [lambda x: x.array, lambda x: x[0].array, np.from_dlpack])
def test_an_array_that_a_user_holds_is_read_at_once(take):
    x = result()
    array, y = take(x), x * 2
    assert not is_waiting(y) and not is_waiting(F.relu(image()))
    del array


def step_by_optimizer(link):
    link.W.grad = np.ones_like(link.W._array)
    nnkit.optimizers.SGD(1).setup(link).update()


def step_by_rule(link):
    link.W.grad = np.ones_like(link.W._array)
    nnkit.optimizers.SGD(1).create_update_rule().update(link.W)


CHANGES = {
    **{name: lambda link, write=write: write(link.W) for name, write in WRITES.items()},
    "bias": lambda link: overwrite(link.b.array),
    "optimizer": step_by_optimizer,
    "rule": step_by_rule,
    "copyparams": lambda link: link.copyparams(L.Convolution2D(C, C, 3)),
    "load": lambda link: nnkit.serializers.NpzDeserializer(
        {"W": np.zeros((C, C, 3, 3), "f"), "b": np.zeros(C, "f")}
    ).load(link),
    "shared copy": lambda link: overwrite(link.copy("share").W.array),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("record", [False, True])
def test_a_later_change_of_the_weights_changes_nothing(change, record):
    conv = Layers().conv
    with nnkit.no_backprop_mode():
        expected = conv(result()).array
    with nnkit.using_config("enable_backprop", record):
        y = conv(result())
    assert is_waiting(y)
    CHANGES[change](conv)
    assert_near(y.array, expected)
    assert not exposure.weight_readers


KEPT = {
    "the graph": lambda y, W: y,
    "a graph with a view": lambda y, W: F.sum(F.square(W.T)),
    "the array": lambda y, W: W.array,
    "a view": lambda y, W: W.array[0],
}


@pytest.mark.parametrize("kept", KEPT)
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("logs_weights", [False, True])
def test_what_is_kept_from_the_last_step_changes_no_bit(logs_weights, is_frozen, kept):
    def last_output(keep):
        np.random.seed(0)
        net = nnkit.ChainList(L.Convolution2D(C, 66, 3, pad=1), L.Convolution2D(66, C, 1))
        optimizer, x, held = nnkit.optimizers.SGD(1e-4).setup(net), image(), []
        x[:, :, 5, 5] *= 300  # fused, Winograd's algorithm gives up whole tiles
        if is_frozen:
            net[0].disable_update()
        for _ in range(2):
            y = F.relu(net[0](nnkit.Variable(x) * 1))
            if logs_weights:
                net[0].W.array.sum()
            y = net[1](y)
            net.cleargrads()
            F.mean(y).backward()
            optimizer.update()
            output = y.array.copy()
            held[:] = [keep(y, net[0].W)]
            del y
        return output

    assert_array_equal(last_output(lambda y, W: None), last_output(KEPT[kept]))


def test_weights_that_only_graphs_hold_are_read_late():
    layer = L.Convolution2D(C, 200, 3, pad=1)
    earlier = [F.sum(layer(result())), F.sum(layer(result())) + F.sum(F.square(layer.W))]
    y = layer(result())
    assert y._form.operands[1] is layer.W._array
    expected = layer(result()).array
    earlier[0].creator.inputs[0].creator.get_retained_inputs()[1].array[...] = 0
    assert not is_waiting(y)
    assert_array_equal(y.array, expected)
    assert not layer.W.array.any()


@pytest.mark.parametrize("take", [lambda W: W.array, lambda W: W.array[0]])
def test_weights_that_a_user_holds_are_copied(take):
    conv = Layers().conv
    expected, held = conv(result()).array, take(conv.W)
    y = conv(result())
    held[...] = 0
    assert is_waiting(y)
    assert_array_equal(y.array, expected)


def test_a_layer_whose_weights_are_dear_to_copy_never_waits():
    with nnkit.no_backprop_mode():
        assert not is_waiting(L.Linear(64, 4096)(np.ones((16, 64), "f")))


def test_backward_sees_the_input_that_forward_saw():
    def gradient(context):
        model, x = Layers(), result()
        with context:
            loss = F.sum(model.conv(F.relu(model.norm(x))))
        overwrite(x.array)
        loss.backward()
        return model.conv.W.grad

    assert_array_equal(gradient(nullcontext()), gradient(unfused()))


def test_a_gradient_is_read_before_it_is_clipped():
    W = nnkit.Parameter(image())
    F.sum(F.tanh(W * 1)).backward()
    doubled, expected = W.grad_var * 2, 2 * (1 - np.tanh(image()) ** 2)
    optimizer = nnkit.optimizers.SGD().setup(link := nnkit.Link())
    with link.init_scope():
        link.W = W
    optimizer.add_hook(nnkit.optimizer_hooks.GradientClipping(1e-3))
    optimizer.update()
    assert_near(doubled.array, expected)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_have_the_values(clone):
    assert_array_equal(clone(result() * 2).array, image() * 2)


def test_few_results_wait_and_long_chains_end():
    with nnkit.no_backprop_mode():
        sums = [result(1) + result(2) for _ in range(30)]
        assert sum(map(is_waiting, sums)) == 12
        y = result()
        for _ in range(3000):
            y = y + 1
    assert_near(y.array, image() + 3000, 1e-4)


def test_nothing_is_left_for_the_garbage_collector():
    model = Layers()
    gc.collect()
    gc.disable()
    try:
        x = result()
        array = weakref.ref(x._array)
        F.sum(model.conv(F.relu(model.norm(x)))).backward()
        del x
        assert array() is None
    finally:
        gc.enable()


def test_threads_get_one_array():
    conv = Layers().conv
    with ThreadPoolExecutor(4) as pool, nnkit.no_backprop_mode():
        for _ in range(20):
            y = F.relu(conv(result()))
            first, *others = pool.map(lambda each: each.array, [y] * 4)
            assert all(other is first for other in others)


class Negating(nnkit.Function):
    def forward(self, inputs):
        return (-inputs[0],)

    def backward(self, inputs, grads):
        return (np.negative(grads[0]),)


class ReusingItsResult(nnkit.Function):
    def forward(self, inputs):
        self.y = np.exp(inputs[0])
        return (self.y,)

    def backward(self, inputs, grads):
        self.y *= grads[0]
        return (self.y,)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, w: Negating()(F.relu(x)) * w,
        lambda x, w: F.sin(F.cast(F.relu(x * w), np.float16)),
        lambda x, w: F.tanh(ReusingItsResult()(x) * w),
    ],
)
def test_gradients_beside_arrays_that_numpy_made(model):
    found = []
    for context in nullcontext(), unfused():
        x, w = (nnkit.Variable(image(seed).copy()) for seed in range(2))
        with context:
            F.sum(model(x, w)).backward()
        found.append((x.grad, w.grad))
    for ours, plain in zip(*found):
        assert_near(ours, plain)


def step_by_hand(W):
    W.grad = np.ones(W.shape, np.float32)
    nnkit.optimizers.SGD(1).create_update_rule().update_core(W)


def fill_pickled_buffer(W):
    pickle.dumps(W, 5, buffer_callback=lambda raw: np.asarray(raw).fill(0))


@pytest.mark.parametrize(
    "write",
    [
        lambda W: W.T.array.fill(0),
        lambda W: F.separate(W)[0].array.fill(0),
        lambda W: F.flip(W, 0).array.fill(0),
        step_by_hand,
        fill_pickled_buffer,
    ],
)
def test_rare_ways_to_write_to_weights(write):
    layer = L.Convolution2D(C, C, 1)
    expected = layer(result()).array
    y = layer(result())
    assert is_waiting(y)
    write(layer.W)
    assert_array_equal(y.array, expected)


def test_a_result_of_a_small_part_does_not_keep_the_whole():
    whole = F.max_pooling_2d(np.ones((8, *SHAPE[1:-1], 80), np.float32), 1)
    assert is_waiting(whole * 2) and not is_waiting(F.separate(whole)[0] * 2)
