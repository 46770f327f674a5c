"""The gradients that reach one variable, by any route, add up to the right value."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F


def scalar(value, dtype=np.float64):
    return nnkit.Variable(np.array(value, dtype))


def test_a_seed_flows_upstream():
    x = scalar(1)
    h = x * 2
    gx, gh = nnkit.grad([h * 3], [x, h], [np.array(1.0)], [np.array(0.0), np.array(100.0)])
    assert (gx.item(), gh.item()) == (206, 103)


def test_a_seed_flows_from_a_variable_that_no_output_needs():
    x = scalar(1)
    gx, gh = nnkit.grad([x * 3], [x, x * 2], grad_inputs=[None, np.array(10.0)])
    assert (gx.item(), gh.item()) == (23, 10)


class Triple(nnkit.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] * 3,)


class OnlyAccumulating(Triple):
    def backward_accumulate(self, indexes, gys, gxs):
        return (gys[0] * 3 if gxs[0] is None else gxs[0] + gys[0] * 3,)


class AroundBackward(Triple):
    def backward(self, indexes, gys):
        return (gys[0],)

    def backward_accumulate(self, indexes, gys, gxs):
        return super().backward_accumulate(indexes, (gys[0] * 3,), gxs)


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("node", [OnlyAccumulating, AroundBackward])
def test_backward_accumulate_is_used(node, debug):
    x = scalar(1)
    with nnkit.using_config("debug", debug):
        (node().apply((x,))[0] + x * 10).backward()
    assert x.grad == 13


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize("is_leaf", [False, True])
def test_many_float16_uses_add_up(is_leaf, record):
    x = scalar([1], np.float16)
    h = x if is_leaf else x * 1
    F.sum(F.concat([h * 1 for _ in range(5000)], 0)).backward(enable_double_backprop=record)
    assert x.grad.dtype == np.float16 and x.grad == 5000


def test_many_float16_passes_add_up_and_follow_writes():
    x = scalar([1, 1], np.float16)
    for _ in range(2500):
        F.sum(x).backward()
    assert x.grad.tolist() == [2500, 2500]
    x.grad[0] = 7
    F.sum(x).backward()
    F.sum(x).backward()
    assert x.grad.tolist() == [9, 2502]


def scaled_weight():
    link = nnkit.Link(w=())
    link.w.array[...] = 1
    optimizer = nnkit.optimizers.SGD(1.0).setup(link)
    (link.w * 3).backward(loss_scale=8)
    return link, link.w, optimizer


def assign(link, w, optimizer):
    w.grad = np.array(2, np.float32)


def assign_after_clearing(link, w, optimizer):
    assert w.grad == 24
    link.cleargrads()
    assign(link, w, optimizer)


def assign_after_a_step(link, w, optimizer):
    assert w.grad == 24
    optimizer.update()
    w.array[...] = 1
    assign(link, w, optimizer)


def add_to_zeros(link, w, optimizer):
    link.zerograds()
    w.grad += 2


def change_in_place(link, w, optimizer):
    w.grad *= 2 / 3


def seed(link, w, optimizer, scale=4):
    link.cleargrads()
    y = w * 1
    y.grad = np.array(2, np.float32)
    y.backward(loss_scale=scale)


def seed_without_a_scale(link, w, optimizer):
    seed(link, w, optimizer, None)


def seed_in_grad(link, w, optimizer):
    one = np.array(1, np.float32)
    nnkit.grad([w * 1], [w], [one], [one], set_grad=True, loss_scale=4)


def continue_from_a_retained_gradient(link, w, optimizer):
    link.cleargrads()
    h = w * 1
    (h * 2).backward(retain_grad=True, loss_scale=4)
    link.cleargrads()
    h.backward(loss_scale=4)


@pytest.mark.parametrize(
    "give_two",
    [
        assign,
        assign_after_clearing,
        assign_after_a_step,
        add_to_zeros,
        change_in_place,
        seed,
        seed_without_a_scale,
        seed_in_grad,
        continue_from_a_retained_gradient,
    ],
)
def test_a_loss_scale_divides_only_what_it_multiplied(give_two):
    link, w, optimizer = scaled_weight()
    give_two(link, w, optimizer)
    optimizer.update()
    assert w.array == pytest.approx(-1)


def test_a_gradient_that_may_come_from_a_scaled_one_is_refused():
    _, w, optimizer = scaled_weight()
    with pytest.raises(ValueError, match=r"loss scale 8.*in place.*cleargrad"):
        w.grad = np.asarray(w.grad / 2)
    optimizer.update()
    assert w.array == -2


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("compute", [np.sum, np.mean, np.prod, np.average, np.max, np.nansum])
def test_numpy_refuses_a_list_of_variables(compute, shape):
    w = nnkit.Variable(np.full(shape, 2.0))
    with pytest.raises(TypeError, match=r"would drop the gradient.*Python's sum"):
        compute([w * w, w * 3])


def test_numpy_still_converts_a_list_of_variables():
    w = scalar(2)
    losses = [w * w, w * 3]
    assert np.array(losses).tolist() == np.atleast_1d(losses).tolist() == [4, 6]
    assert np.argmax(losses) == 1
    assert np.sum([nnkit.as_variable(np.ones(2))]) == 2


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("record", [False, True])
def test_a_loop_over_time_spreads_its_gradients_together(dtype, record):
    steps = 3000
    x = nnkit.Variable(np.ones((steps, 2), dtype))
    parts = [x[t] * 2 for t in range(steps)] + [x[0] for _ in range(steps)] + [x[[1, 1], 0]]
    with nnkit.profile() as profile:
        (F.sum(F.stack(parts)) + F.sum(x)).backward(enable_double_backprop=record)
    expected = np.full((steps, 2), 3.0)
    expected[0] += steps
    expected[1, 0] += 2
    np.testing.assert_array_equal(x.grad, expected.astype(dtype))
    sums = [row.calls for row in profile.rows if row.op == "Sum of gradients"]
    assert sum(sums) < 5


def under_no_backprop(w):
    with nnkit.no_backprop_mode():
        return w * 2


@pytest.mark.parametrize(
    "loss_of",
    [under_no_backprop, lambda w: F.sum(w.array), lambda w: nnkit.Variable((w * 2).array)],
)
def test_backward_refuses_a_loss_without_a_graph(loss_of):
    with pytest.raises(ValueError, match="no graph"):
        loss_of(scalar(1)).backward()
