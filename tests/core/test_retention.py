"""Backward differentiates what forward computed, whatever has been overwritten since."""

import tracemalloc

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels

AS_INPUT = {
    "array": lambda buffer: buffer,
    "variable": nnkit.Variable,
    "view": lambda buffer: F.reshape(F.transpose(buffer), (1, 1)),
    "slice": lambda buffer: nnkit.Variable(buffer)[:1],
    "read-only view": lambda buffer: np.broadcast_to(buffer, (1, 1)),
}


class Times(nnkit.Function):
    def forward(self, inputs):
        return (inputs[0] * inputs[1],)

    def backward(self, inputs, gys):
        return inputs[1] * gys[0], inputs[0] * gys[0]


PRODUCTS = {
    "times": lambda x, w: w * x,
    "linear": F.linear,
    "matmul": F.matmul,
    "transposed": lambda x, w: F.matmul(x, w.T),
    "convolution": lambda x, w: F.convolution_2d(x[None, None], w[None, None]),
    "function": lambda x, w: Times()(x, w),
    "forget": lambda x, w: F.forget(F.linear, x, w),
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
@pytest.mark.parametrize("as_input", AS_INPUT.values(), ids=AS_INPUT)
def test_a_buffer_may_be_refilled(as_input, product):
    w, buffer, loss = nnkit.Parameter(1, (1, 1)), np.empty((1, 1), np.float32), 0
    for value in (1, 2, 3):
        buffer[...] = value
        loss += F.sum(product(as_input(buffer), w))
    loss.backward()
    assert w.grad == 6


LARGE_CALLS = {
    "gelu": lambda x, y: F.gelu(x) + F.silu(y),
    "sin": lambda x, y: F.sin(x) + F.softplus(y, 2),
    "product": lambda x, y: x * y,
    "broadcast product": lambda x, y: x * y[:1] + x[:, :1] * y,
    "three inputs": lambda x, y: F.linear_interpolate(x, y, x),
}


@pytest.mark.parametrize("call", LARGE_CALLS.values(), ids=LARGE_CALLS)
def test_a_large_buffer_may_be_refilled(call):
    """The forward pass of these writes the copies itself, and their gradients take one pass."""
    arrays = np.random.default_rng(0).normal(size=(2, 300, 400))
    results = []
    for is_refilled in False, True:
        buffer = arrays.copy()
        xs = [(nnkit.Variable if is_refilled else nnkit.Parameter)(each) for each in buffer]
        loss = F.sum(call(*xs))
        if is_refilled:
            buffer[...] = np.nan
        loss.backward(enable_double_backprop=not is_refilled)
        results.append([x.grad for x in xs])
    np.testing.assert_allclose(*results, 1e-10, 1e-10, equal_nan=False)


def allocated_by(call):
    tracemalloc.start()
    try:
        kept = call()  # noqa: F841
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_read_only_or_broadcast_constant_takes_no_memory():
    w, frozen = nnkit.Parameter(1, (1, 1000)), np.ones((1000, 1000), np.float32)
    frozen.flags.writeable = False
    for x in frozen, np.broadcast_to(np.ones(1000, np.float32), (1000, 1000)):
        ((_, retained),) = F.linear(nnkit.as_variable(x), w).creator._retained_inputs
        assert retained is x or retained.strides[0] == 0


def two_layers():
    model = nnkit.Sequential(*(L.Linear(1, 1, nobias=True, initialW=w) for w in (2, 3)))
    return model, nnkit.optimizers.SGD(1.0).setup(model)


def step(model, optimizer):
    for param in model.params():
        param.grad = np.ones_like(param.array)
    optimizer.update()


def load(model, optimizer):
    saver = nnkit.serializers.DictionarySerializer()
    saver.save(model.copy("init").copy("copy"))
    changed = {key: x * 5 if key.endswith("W") else x for key, x in saver.target.items()}
    nnkit.serializers.NpzDeserializer(changed).load(model)


def copy_other(model, optimizer):
    model[1].copyparams(L.Linear(1, 1, nobias=True, initialW=9))


def assign(model, optimizer):
    model[1].W.array = np.full((1, 1), 9, np.float32)


def step_a_twin(model, optimizer):
    twin = model.copy()
    step(twin, nnkit.optimizers.SGD(1.0).setup(twin))


ONE = np.ones((1, 1), np.float32)


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
@pytest.mark.parametrize("change", [step, load, copy_other, assign, step_a_twin])
def test_weights_may_change_between_forward_and_backward(change, product):
    model, optimizer = two_layers()
    loss = F.sum(product(model[0](ONE), model[1].W))
    change(model, optimizer)
    change(model, optimizer)
    assert model[1].W.array != 3
    model.cleargrads()
    loss.backward()
    assert [param.grad.item() for param in model.params()] == [3, 2]


def test_two_optimizers_may_take_turns_on_one_graph():
    (generator, critic), _ = two_layers()
    first, second = (nnkit.optimizers.SGD(1.0).setup(link) for link in (critic, generator))
    score = critic(generator(ONE))
    first.update(lambda: F.sum(score))
    second.update(lambda: -F.sum(score))
    assert (critic.W.item(), generator.W.item()) == (3 - 2, 2 + 3)


def test_a_used_graph_is_refused_after_its_update():
    model, optimizer = two_layers()
    loss = F.sum(model(ONE))
    optimizer.update(lambda: loss)
    with pytest.raises(RuntimeError, match=r"parameter W has changed.*before the update"):
        loss.backward()


def test_a_graph_is_refused_after_a_step_by_hand():
    model, _ = two_layers()
    loss = F.sum(model(ONE))
    model[1].W.array -= 1
    with pytest.raises(RuntimeError, match="parameter W has changed"):
        loss.backward()


def test_an_ordinary_step_copies_no_weights(monkeypatch):
    model = L.Classifier(nnkit.Sequential(L.Linear(2, 500), L.Linear(500, 500)))
    optimizer = nnkit.optimizers.SGD().setup(model)
    batch = np.ones((1, 2), np.float32), np.zeros(1, np.int32)
    optimizer.update(model, *batch)
    model(*batch)  # a graph that is dropped without a backward
    model(*batch).backward()
    copied, copy = [], _kernels.copy  # it takes nnkit's own heap, which tracemalloc does not see
    monkeypatch.setattr(_kernels, "copy", lambda array: copied.append(array.shape) or copy(array))
    assert allocated_by(optimizer.update) < 100_000
    assert not copied
    model(*batch)  # the classifier holds this graph, which is still waiting
    optimizer.update()
    assert (500, 500) in copied


class Reversal(nnkit.Function):
    def forward(self, inputs):
        return inputs

    def backward(self, inputs, gys):
        return (-gys[0],)


@pytest.mark.parametrize("passing", [Reversal(), lambda x: F.forget(F.flatten, x)])
def test_a_buffer_may_be_refilled_behind_user_code_that_returns_it(passing):
    w, buffer, loss = nnkit.Parameter(1, 1), np.empty(1, np.float32), 0
    for value in (1, 2, 3):
        buffer[...] = value
        loss += w * passing(buffer)
    loss.backward()
    assert w.grad == 6


def test_a_view_of_a_parameter_serves_in_later_steps():
    link = L.Linear(1, 1, initialW=2)
    optimizer, view = nnkit.optimizers.SGD(0.5).setup(link), link.W.T
    for expected in (2, 1.5, 1):
        x = nnkit.Variable(np.ones((1, 1), np.float32))
        optimizer.update(F.matmul, x, view)
        assert x.grad == expected


@pytest.mark.parametrize("through", [lambda link: link, nnkit.Link.copy], ids=["itself", "twin"])
def test_a_rule_may_be_called_between_forward_and_backward(through):
    link, x = L.Linear(1, 1, initialW=2), nnkit.Variable(np.ones((1, 1), np.float32))
    nnkit.optimizers.SGD(1).setup(link)
    used = through(link)
    y = used(x)
    link.W.grad = np.ones((1, 1), np.float32)
    link.W.update_rule.update(link.W)
    y.backward()
    assert (link.W.array, x.grad) == (1, 2)


def test_a_seed_does_not_hide_that_there_is_no_graph():
    with nnkit.no_backprop_mode():
        y = nnkit.Variable(np.ones(2)) * 2
    y.grad = np.ones(2)
    with pytest.raises(ValueError, match="no graph"):
        y.backward()
    with pytest.raises(ValueError, match="no graph"):
        nnkit.backward([y], [np.ones(2)])


def test_grad_copies_only_a_gradient_that_something_else_holds():
    made = []

    class Doubling(nnkit.FunctionNode):
        def forward(self, inputs):
            return (2 * inputs[0],)

        def backward(self, indexes, grads):
            gx = 2 * grads[0].array
            made.append(gx.ctypes.data)
            return (nnkit.Variable(gx),)

    a, b, gy = nnkit.Variable(np.ones(3)), nnkit.Variable(np.ones(3)), np.ones(3)
    assert [nnkit.grad(Doubling().apply((a,)), [a])[0].array.ctypes.data] == made
    arrays = gy, *(gx.array for gx in nnkit.grad([a + b], [a, b], [gy]))
    assert len({array.ctypes.data for array in arrays}) == 3
