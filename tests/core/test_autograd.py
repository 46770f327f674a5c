import gc
import itertools
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import nnkit
from nnkit import FunctionNode, Parameter, Variable


class Custom(FunctionNode):
    """Copies its first input, and leaves ``backward`` to the test."""

    def __init__(self, backward):
        self.backward = backward

    def forward_cpu(self, inputs):
        return (inputs[0].copy(),)


def custom(backward, *inputs):
    return Custom(backward).apply(inputs)[0]


class Exp(FunctionNode):
    def forward(self, inputs):
        self.retain_outputs((0,))
        return (np.exp(inputs[0]),)

    def backward(self, targets, gys):
        return (self.get_retained_outputs()[0] * gys[0],)


class SinCos(FunctionNode):
    def forward(self, inputs):
        self.retain_outputs((0, 1))
        return np.sin(inputs[0]), np.cos(inputs[0])

    def backward(self, targets, gys):
        sin, cos = self.get_retained_outputs()
        return (sum(gy * slope for gy, slope in zip(gys, (cos, -sin)) if gy is not None),)


def scalar(value):
    return Variable(np.array(float(value)))


@pytest.fixture
def no_gc():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_function_runs_once_and_after_all_its_users():
    calls = []
    x = scalar(2)
    h = custom(lambda _, gys: calls.append(gys[0].item()) or gys, x)
    (h * h * h + h).backward()
    assert calls == [13] and x.grad == 13


def test_leaves_accumulate_and_other_variables_keep_nothing():
    x = scalar(1)
    h = x * 2
    y = h * 3
    y.backward()
    y.backward()
    assert (x.grad, h.grad, y.grad) == (12, None, None)


def test_retained_gradients_do_not_leak_into_the_next_pass():
    x = scalar(1)
    h = x * 2
    y = h * 3
    for _ in range(2):
        x.cleargrad()
        y.backward(retain_grad=True)
        assert (x.grad, h.grad, y.grad) == (6, 3, 1)


def test_several_values_need_a_starting_gradient():
    x = Variable(np.ones(2))
    y = x * 2
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        y.backward()
    y.grad = np.array([1.0, 2.0])
    y.backward()
    assert x.grad.tolist() == [2, 4]


def test_backward_from_several_outputs():
    x = scalar(1)
    h = x * 2
    y = h * 3
    nnkit.backward([h, y, y], [np.array(100.0), np.array(1.0), np.array(1.0)])
    assert x.grad == 212
    with pytest.raises(ValueError, match="grad_outputs"):
        nnkit.backward([y])
    x.cleargrad()
    h.grad, y.grad = np.array(1.0), np.array(1.0)
    nnkit.backward([h, y])
    assert x.grad == 8


def test_only_inputs_that_require_a_gradient_are_targets():
    asked = []
    x, frozen = scalar(1), Variable(np.array(1.0), requires_grad=False)
    inputs = np.array(1.0), frozen, Variable(np.array(1)), x, frozen * 2
    custom(lambda targets, gys: asked.append(targets) or [gys[0]], *inputs).backward()
    assert (asked, x.grad, frozen.grad) == ([(3,)], 1, None)


def test_graph_attributes():
    x = scalar(0)
    (y,) = Exp().apply([x * 1])
    function = y.creator
    assert (function.label, function.rank, y.rank) == ("Exp", 1, 2)
    assert function.outputs[0]() is y.node
    assert function.inputs[0].creator_node.inputs[0].get_variable_or_none() is x
    assert type(y.array) is np.ndarray  # np.exp made it a scalar


def test_check_type_forward():
    class Picky(Exp):
        def check_type_forward(self, in_types):
            raise ValueError(f"{in_types.size()} of {in_types[0].shape}")

    with pytest.raises(ValueError, match=r"1 of \(2,\)"):
        Picky().apply((np.ones(2),))


def test_a_missing_tuple_is_reported():
    class Bare(FunctionNode):
        def forward(self, inputs):
            return inputs[0]

    with pytest.raises(TypeError, match=r"Bare.*return \(y,\)"):
        Bare().apply((np.ones(1),))
    with pytest.raises(TypeError, match=r"apply\(\(x,\)\)"):
        Exp().apply(np.ones((1, 2)))


@pytest.mark.parametrize(
    "returned, error, message",
    [
        ((Variable(np.ones(3)),), ValueError, r"shape \(3,\).*shape \(\)"),
        ((Variable(np.float32(1)),), TypeError, "float32.*float64"),
        ((np.ones(()),), TypeError, "ndarray.*Variable"),
        (scalar(1), TypeError, r"return \(gx,\)"),
        ((None, None), ValueError, "2 gradients"),
    ],
)
def test_a_wrong_backward_is_reported(returned, error, message):
    with pytest.raises(error, match=f"Custom.*{message}"):
        custom(lambda *_: returned, scalar(1)).backward()
    assert "enable_backprop" not in vars(nnkit.config)


@pytest.mark.parametrize("record", [False, True])
def test_backward_can_tell_whether_it_is_recorded(record):
    seen = []
    x = scalar(1)
    y = custom(lambda _, gys: seen.append(nnkit.config.enable_backprop) or gys, x)
    with nnkit.using_config("enable_backprop", not record):
        y.backward(enable_double_backprop=record)
        nnkit.grad([y], [x], enable_double_backprop=record)
        assert nnkit.config.enable_backprop is not record
    assert seen == [record, record]


def test_backprop_modes_nest_and_belong_to_one_thread():
    x, recorded = scalar(1), []
    with nnkit.no_backprop_mode():
        assert (x * 2).creator is None
        with nnkit.force_backprop_mode():
            assert (x * 2).creator is not None
        thread = threading.Thread(target=lambda: recorded.append((x * 2).creator is not None))
        thread.start()
        thread.join()
    assert recorded == [True]


def test_double_backward():
    x = scalar(2)
    (x * x * x).backward(enable_double_backprop=True)
    slope = x.grad_var
    x.cleargrad()
    slope.backward()
    assert (slope.item(), x.grad) == (12, 12)


def test_a_gradient_that_passes_straight_through_stays_in_the_graph():
    x, gy = scalar(1), scalar(3)
    (gx,) = nnkit.grad([x + 1], [x], [gy], enable_double_backprop=True)
    assert nnkit.grad([gx * gx], [gy])[0].item() == 6


def test_an_unused_retained_output_rejoins_the_graph():
    x = scalar(0.3)
    y = SinCos().apply((x,))[0]
    for expected in (np.cos(0.3), -np.sin(0.3), -np.cos(0.3), np.sin(0.3)):
        (y,) = nnkit.grad([y], [x], enable_double_backprop=True)
        assert y.item() == pytest.approx(expected)


def test_grad_follows_only_the_paths_to_its_inputs():
    asked = []
    x, w, unused = scalar(2), scalar(3), scalar(0)
    h = custom(lambda *_: pytest.fail("went past the input"), x) * 5
    y = custom(lambda targets, gys: asked.append(targets) or gys, h * h, w)
    gh, nothing, lazy = nnkit.grad([y], [h, unused, Parameter()])
    assert (gh.item(), nothing, lazy, asked) == (20, None, None, [(0,)])
    assert x.grad is w.grad is h.grad is None


def test_grad_options():
    x = scalar(1)
    h = x * 2
    y = h * 3
    grads = nnkit.grad([y, h], [x, h, y], [scalar(10), None], [scalar(0.5), None, None])
    assert [g.item() for g in grads] == [62.5, 31, 10]
    nnkit.grad([y], [x], set_grad=True, retain_grad=True, loss_scale=2)
    assert (x.grad, h.grad) == (12, 6)


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda x, y: nnkit.grad(y, [x]), TypeError),
        (lambda x, y: nnkit.grad([y], [x.array]), TypeError),
        (lambda x, y: nnkit.grad([y], [x], []), ValueError),
        (lambda x, y: nnkit.grad([y], [x], [np.ones(2)]), ValueError),
        (lambda x, y: nnkit.grad([y], [x], None, [np.float32(1)]), TypeError),
    ],
)
def test_grad_checks_its_arguments(call, error):
    x = scalar(1)
    with pytest.raises(error, match=r"^grad: "):
        call(x, x * 2)


def test_unchain_cuts_one_output():
    x = scalar(0)
    sin, cos = SinCos().apply((x,))
    y = sin + cos
    sin.unchain()
    y.backward()
    assert (sin.grad, x.grad) == (1, 0)


def test_unchain_backward_cuts_everything_behind():
    x = scalar(1)
    early = x * 2
    state = early * 3
    y = state * 4
    state.unchain_backward()
    y.backward()
    assert (state.grad, x.grad, state.creator, early.creator) == (4, None, None, None)


def test_a_node_applied_twice_keeps_each_calls_arrays():
    exp, a, b = Exp(), scalar(1), scalar(2)
    y = exp.apply((a,))[0] + exp.apply((b,))[0]
    with nnkit.no_backprop_mode():
        exp.apply((np.array(9.0),))
    y.backward()
    assert (a.grad, b.grad) == (np.exp(1), np.exp(2))


@pytest.mark.parametrize("use", ["drop", "backward", "grad", "unchain"])
def test_a_chain_of_200000_additions(use, no_gc):
    x, one = scalar(0), np.array(1.0)
    y = x + one
    first = weakref.ref(y.creator)
    for _ in range(200_000 if use in ("drop", "backward") else 5_000):
        y = y + one
    if use == "backward":
        y.backward()
        assert x.grad == 1
    elif use == "grad":
        assert nnkit.grad([y], [x])[0].item() == 1
    elif use == "unchain":
        y.unchain_backward()
        assert first() is None
    del y
    assert first() is None


@pytest.mark.parametrize("second_order", [False, True])
def test_memory_is_flat_without_the_garbage_collector(second_order, no_gc):
    W = Parameter(np.full(1000, 0.1))

    def step():
        x = Variable(np.ones(1000))
        y = SinCos().apply(Exp().apply((x * x * W,)))[0]
        y.grad = np.ones(1000)
        W.cleargrad()
        y.backward(retain_grad=True, enable_double_backprop=second_order)
        if second_order:
            nnkit.backward([x.grad_var], [np.ones(1000)])

    step()
    tracemalloc.start()
    try:
        for _ in range(100):
            step()
        assert tracemalloc.get_traced_memory()[0] < 10 * W.array.nbytes
    finally:
        tracemalloc.stop()
    assert gc.collect() == 0


def test_only_retained_arrays_outlive_their_variables(no_gc):
    h = scalar(1) + 1
    (kept,) = Exp().apply((h,))
    y = kept + 1
    arrays = weakref.ref(h.array), weakref.ref(kept.array)
    del h, kept
    assert arrays[0]() is None and arrays[1]() is not None
    del y
    assert arrays[1]() is None


def test_a_gradient_is_freed_once_it_is_consumed(no_gc):
    made, alive = [], []

    def backward(_, gys):
        alive.append(sum(reference() is not None for reference in made))
        gx = gys[0] * 2
        made.append(weakref.ref(gx.array))
        return (gx,)

    y = scalar(1)
    for _ in range(4):
        y = custom(backward, y)
    y.backward()
    assert alive == [0, 1, 1, 1]


@pytest.mark.parametrize("record", [False, True])
def test_branches_do_not_share_a_gradient(record):
    a, b = Parameter(np.ones(2)), Parameter(np.ones(2))
    given = np.ones(2)
    for passes in (1, 2):
        y = a + b
        y.grad = given
        y.backward(enable_double_backprop=record)
        assert a.grad.tolist() == b.grad.tolist() == [passes] * 2
        assert not any(np.shares_memory(*pair) for pair in [(a.grad, b.grad), (a.grad, given)])
        assert not np.shares_memory(b.grad, given)
    assert given.tolist() == [1, 1]


CACHE = np.arange(4.0).reshape(2, 2).copy()
CACHED_VARIABLE = Variable(CACHE.copy())
BUFFER = bytearray(CACHE.tobytes())


def read_only_copy():
    array = CACHE.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "make, is_kept",
    [
        (lambda: Variable(CACHE.copy()), True),
        (lambda: Variable(np.arange(4.0).reshape(2, 2)), True),
        (lambda: Variable(CACHE), False),
        (lambda: Variable(CACHE[:]), False),
        (lambda: CACHED_VARIABLE, False),
        (lambda: Variable(np.frombuffer(BUFFER).reshape(2, 2)), False),
        (lambda: Variable(np.asfortranarray(CACHE)), False),
        (lambda: Variable(read_only_copy()), False),
    ],
    ids=["fresh", "fresh view", "held", "held base", "held variable", "buffer", "order", "frozen"],
)
def test_a_gradient_is_copied_only_if_it_has_to_be(make, is_kept):
    addresses = []

    def backward(*_):
        gx = make()
        addresses.append(gx.array.ctypes.data)
        return None, gx

    W = Parameter(np.zeros((2, 2)))
    custom(backward, np.zeros(()), W).backward()
    assert (W.grad.ctypes.data == addresses[0]) == is_kept
    assert W.grad.flags.carray
    np.testing.assert_array_equal(W.grad, CACHE)


def test_views_of_one_fresh_array_do_not_become_two_gradients():
    def backward(*_):
        fresh = np.ones(1)
        return Variable(fresh[:]), Variable(fresh[:])

    a, b = Parameter(np.ones(1)), Parameter(np.ones(1))
    custom(backward, a, b).backward()
    assert not np.shares_memory(a.grad, b.grad)


def test_an_image_keeps_its_gradient_in_the_order_that_the_layer_gave_it():
    x = nnkit.Variable(np.ones((2, 5, 6, 6), np.float32))
    W = nnkit.Parameter(np.ones((3, 5, 1, 1), np.float32))
    nnkit.functions.sum(nnkit.functions.convolution_2d(x, W)).backward()
    assert x.grad.transpose(0, 2, 3, 1).flags.c_contiguous and (x.grad == 3).all()
    assert W.grad.flags.c_contiguous


@pytest.mark.parametrize("stack", [(), (3, 2)], ids=str)
@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)), ids=str)
def test_the_gradients_of_a_product_lie_as_its_operands_do(flags, stack):
    transa, transb, *turned = flags
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((*stack, *shape)) for shape in ((9, 10), (10, 11)))
    gy = rng.standard_normal((*stack, 9, 11))
    gradients = gy @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ gy

    def flipped(x, flag):
        return x.swapaxes(-1, -2) if flag else x

    stored = [
        nnkit.Variable(flipped(x, trans != turn).copy()) * 1
        for x, trans, turn in zip((left, right), (transa, transb), turned)
    ]
    operands = list(map(flipped, stored, turned))
    found = nnkit.grad([nnkit.functions.matmul(*operands, transa, transb)], operands, [gy])
    for g, expected, trans, turn in zip(found, gradients, (transa, transb), turned):
        np.testing.assert_allclose(flipped(g.array, trans), expected, 1e-12, 1e-12)
        assert flipped(g.array, turn).flags.c_contiguous


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_permuted_parameter_gets_a_gradient_in_c_order(dtype):
    W = nnkit.Parameter(np.zeros((30, 20, 40), dtype))
    scale = np.random.default_rng(0).random((40, 30, 20)).astype(dtype)
    (W.transpose(2, 0, 1) * scale).sum().backward()
    assert W.grad.flags.carray
    np.testing.assert_array_equal(W.grad, scale.transpose(1, 2, 0))
