"""Loss scaling and master weights."""

import copy

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit.optimizer_hooks import GradientClipping, WeightDecay
from nnkit.optimizers import SGD, Adam, MomentumSGD


def weight(value=1, dtype=np.float16):
    link = nnkit.Link(w=((), dtype))
    link.w.array[...] = value
    return link


def loss_of(link, slope):
    return F.cast(link.w, np.float32) * slope


def error_after_training(scaling):
    """Fits a float16 net, with a loss so small that no gradient can be held in float16."""
    np.random.seed(0)
    with nnkit.using_config("dtype", np.float16):
        net = nnkit.Sequential(nnkit.links.Linear(2, 8), F.relu, nnkit.links.Linear(8, 1))
    x = np.random.normal(size=(32, 2)).astype(np.float16)
    target = abs(x[:, :1].astype(np.float32))

    def error():
        return F.mean((F.cast(net(x), np.float32) - target) ** 2)

    optimizer, before = SGD(0.1 * 2**28).setup(net), error().item()
    if scaling is not None:
        optimizer.loss_scaling(**scaling)
    for _ in range(150):
        optimizer.update(lambda: error() * 2.0**-28)
    return error().item() / before


def test_tiny_gradients_train_a_net_only_with_loss_scaling():
    assert error_after_training(None) == 1
    assert error_after_training(dict(scale=2**24)) < 0.02
    assert error_after_training(dict()) < 0.1


@pytest.mark.parametrize("through_optimizer", [False, True])
def test_unscaling_keeps_what_scaling_saved(through_optimizer):
    link = weight()
    optimizer = SGD(2.0**28).setup(link)
    loss_of(link, 2.0**-30).backward(loss_scale=2**15)
    (optimizer if through_optimizer else link.w).update()
    assert link.w.item() == 0.75
    assert link.w.dtype == link.w.grad.dtype == link.w.node.dtype == np.float16


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_hooks_see_true_gradients(dtype):
    link, seen = weight(1, dtype), []
    optimizer = SGD(2.0**28).setup(link)
    optimizer.set_loss_scale(2**15)
    optimizer.add_hook(WeightDecay(2.0**-30))
    optimizer.add_hook(lambda _: seen.append(link.w.grad.item()), "pre")
    optimizer.add_hook(GradientClipping(2.0**-30))
    optimizer.add_hook(lambda _: seen.append(link.w.dtype), "post", "post")
    optimizer.update(loss_of, link, 2.0**-30)
    assert (seen, link.w.item()) == ([2.0**-29, dtype], 0.75)


def test_the_dynamic_scale_follows_overflows():
    link, scales = weight(), []
    optimizer = SGD(2**-4).setup(link)
    optimizer.loss_scaling(interval=2)
    for slope in 1, 1, 1, 1, 1e4, 1, 1:
        optimizer.update(loss_of, link, slope)
        scales.append(optimizer.loss_scale)
    assert scales == pytest.approx([2, 4, 8, 16, 8, 8 * 2**0.5, 16])
    assert (optimizer.t, link.w.update_rule.t) == (7, 6)
    assert link.w.item() == pytest.approx(1 - 6 / 16, rel=1e-3)


def test_the_dynamic_scale_stays_within_float16():
    link = weight()
    optimizer = SGD().setup(link)
    optimizer.loss_scaling()
    for _ in range(20):
        optimizer.update(lambda: link.w * 0.5)
    assert (optimizer.loss_scale, link.w.update_rule.t) == (65504, 20)


@pytest.mark.parametrize("scale", [None, 128])
@pytest.mark.parametrize("slope", [np.nan, np.inf])
def test_a_bad_step_changes_no_parameter_and_warns_if_the_scale_cannot_fall(slope, scale):
    model = nnkit.ChainList(weight(), weight())
    optimizer = Adam().setup(model)
    optimizer.loss_scaling(scale=scale)
    with pytest.warns(RuntimeWarning, match="skipped a step"):
        optimizer.update(lambda: loss_of(model[0], 1) + loss_of(model[1], slope))
    assert [(p.item(), p.update_rule.state) for p in model.params()] == [(1, None)] * 2
    assert optimizer.loss_scale == (scale or 1)


@pytest.mark.parametrize("when, expected", [("never", 1), ("before", 0.99), ("after", 0.99)])
def test_master_weights_add_up_small_steps(when, expected):
    link, optimizer = weight(), SGD(1e-4)
    array = link.w.array
    optimizer.use_fp32_update(when == "before")
    optimizer.setup(link)
    if when == "after":
        optimizer.use_fp32_update()
    for _ in range(100):
        optimizer.update(loss_of, link, 1)
    assert link.w.array is array and array == np.float16(expected)


def test_master_weights_follow_writes_copies_and_the_switch():
    link = weight()
    optimizer = MomentumSGD(0.25, 0).setup(link)
    optimizer.use_fp32_update()
    optimizer.update(loss_of, link, 1)
    link.w.array[...] = 5
    optimizer = copy.deepcopy(optimizer)
    link = optimizer.target
    optimizer.update(loss_of, link, 1)
    assert link.w.item() == link.w.update_rule.state["fp32_param"] == 4.75
    optimizer.use_fp32_update(False)
    optimizer.update(loss_of, link, 1)
    assert (link.w.item(), list(link.w.update_rule.state)) == (4.5, ["v"])


def test_a_users_rule_gets_master_weights():
    class Rule(nnkit.UpdateRule):
        def update_core(self, param):
            param.array = param.array - np.float32(1e-4) * param.grad

    link = weight()
    link.w.update_rule = Rule()
    link.w.update_rule.use_fp32_update()
    for _ in range(100):
        link.cleargrads()
        loss_of(link, 1).backward()
        link.w.update()
    assert link.w.array == np.float16(0.99)


def test_a_failing_hook_leaves_the_parameter_as_it_was():
    link = weight()
    array, optimizer = link.w.array, SGD().setup(link)
    optimizer.set_loss_scale(8)
    optimizer.add_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        optimizer.update(loss_of, link, 3)
    assert link.w.array is array and (link.w.item(), link.w.grad) == (1, 3)


@pytest.mark.parametrize(
    "options, error",
    [(dict(scale=0), ValueError), (dict(interval=0.5), ValueError), (dict(scale="8"), TypeError)],
)
def test_a_bad_scale_is_refused(options, error):
    with pytest.raises(error, match=next(iter(options))):
        SGD().loss_scaling(**options)


def two_scales(link):
    loss_of(link, 1).backward(loss_scale=128)
    loss_of(link, 1).backward()


def two_scales_by_addgrads(link):
    other = weight(0, np.float32)
    loss_of(link, 1).backward(loss_scale=4)
    loss_of(other, 1).backward(loss_scale=128)
    link.addgrads(other)


def set_after_clearing(link):
    loss_of(link, 2).backward(loss_scale=128)
    kept = link.w.grad
    link.cleargrads()
    link.w.grad = kept


def changed_by_hand(link):
    loss_of(link, 4).backward(loss_scale=128)
    link.w.grad = link.w.grad / 2


def from_a_given_gradient(link):
    first_half = loss_of(link, 1)
    cut = nnkit.Variable(first_half.array)
    (cut * 2).backward(loss_scale=128)
    first_half.grad = cut.grad
    first_half.backward(loss_scale=128)


def twice_with_retained_gradients(link):
    loss = loss_of(link, 1)
    for _ in range(2):
        loss.backward(retain_grad=True, loss_scale=128)


def by_grad(link):
    nnkit.grad([loss_of(link, 2)], [link.w], set_grad=True, loss_scale=128)


@pytest.mark.parametrize(
    "make_gradient",
    [
        two_scales,
        two_scales_by_addgrads,
        set_after_clearing,
        changed_by_hand,
        from_a_given_gradient,
        twice_with_retained_gradients,
        by_grad,
    ],
)
def test_a_loss_scale_never_changes_the_step(make_gradient):
    link = weight(0, np.float32)
    make_gradient(link)
    SGD(1).setup(link).update()
    assert link.w.item() == -2


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
def test_backward_refuses_a_scale_that_cannot_be_divided_out(scale):
    with pytest.raises(ValueError, match="loss_scale must be finite and above 0"):
        loss_of(weight(), 1).backward(loss_scale=scale)
