"""Loss scaling and master weights."""

import copy
import io

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import serializers
from nnkit.optimizer_hooks import GradientClipping, WeightDecay
from nnkit.optimizers import SGD, Adam, MomentumSGD
from tests.optimizers.cases import HOOKS, OPTIONS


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


def halve(optimizer):
    optimizer.target.w.grad = optimizer.target.w.grad / 2


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "name, is_direct", [*((name, is_direct) for name in HOOKS for is_direct in (0, 1)), (None, 0)]
)
def test_a_hook_called_before_the_update_keeps_the_loss_scale(name, is_direct, dtype):
    def step(scale):
        link = weight(1, dtype)
        optimizer = SGD(1).setup(link)
        hook = getattr(nnkit.optimizer_hooks, name)(*HOOKS[name]) if name else halve
        loss_of(link, 3).backward(loss_scale=scale)
        if not is_direct:
            optimizer.call_hook(hook)
        elif name == "GradientClipping":
            hook(optimizer)
        else:
            hook(link.w.update_rule, link.w)
        optimizer.update()
        return link.w.item()

    assert step(128) == step(None) != -2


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


@pytest.mark.parametrize("off, expected", [("never", 0.99), ("before", 1), ("after", 1)])
@pytest.mark.parametrize("kind", [SGD, Adam])
def test_master_weights_add_up_small_steps(kind, off, expected):
    link, optimizer = weight(), kind(1e-4)
    array = link.w.array
    if off == "before":
        optimizer.use_fp32_update(False)
    optimizer.setup(link)
    if off == "after":
        optimizer.use_fp32_update(False)
    for _ in range(100):
        optimizer.update(loss_of, link, 1)
    assert link.w.array is array and array == np.float16(expected)


def test_two_optimizers_add_up_each_others_small_steps():
    link = weight()
    down, up = SGD(3e-5).setup(link), MomentumSGD(2e-5, 0).setup(link)
    for _ in range(500):
        down.update(loss_of, link, 1)
        up.update(loss_of, link, -1)
    assert link.w.array == np.float16(0.995)


@pytest.mark.parametrize("together", [False, True])
def test_parameters_that_share_an_array_both_step(together):
    first = weight()
    links = [first, first.copy("share")]
    targets = [nnkit.ChainList(*links)] if together else links
    optimizers = [SGD(0.125).setup(target) for target in targets]
    (loss_of(links[0], 1) + loss_of(links[1], 2)).backward()
    for optimizer in optimizers:
        optimizer.update()
    assert links[0].w.array is links[1].w.array and first.w.item() == 0.625


def write_in_place(link):
    link.w.array[...] = 5


def load_from_a_file(link):
    serializers.save_npz(file := io.BytesIO(), weight(5))
    serializers.load_npz(file, link)


@pytest.mark.parametrize(
    "change",
    [
        write_in_place,
        load_from_a_file,
        lambda link: link.copyparams(weight(5)),
        lambda link: setattr(link.w, "array", np.array(5, np.float16)),
        lambda link: setattr(link.w, "array", np.array([5, 5], np.float16)),
        lambda link: setattr(link.w, "array", np.array(5, np.float64)),
    ],
)
def test_master_weights_follow_any_change(change):
    link = weight()
    optimizer = SGD(0.25).setup(link)
    optimizer.update(loss_of, link, 1.001)
    change(link)
    optimizer.update(lambda: F.sum(link.w * 1))
    assert (link.w.array == 4.75).all()


class Summing(nnkit.GradientMethod):
    class Rule(nnkit.UpdateRule):
        def init_state(self, param):
            self.state["sum"] = np.zeros_like(param.array)

        def update_core(self, param):
            self.state["sum"] += param.grad
            param.array -= 1e-5 * self.state["sum"]

    def create_update_rule(self):
        return self.Rule()


KINDS = [*(getattr(nnkit.optimizers, name) for name in OPTIONS), Summing]


def half_run(*kinds, size=None):
    with nnkit.using_config("dtype", np.float16):
        model = nnkit.links.Linear(size, 3)
    return {f"optimizer{i}": kind().setup(model) for i, kind in enumerate(kinds)} | {"model": model}


def trained(run, turns):
    """Returns all that the run would save, after a step of the optimizer of each turn."""
    x = np.linspace(-1, 2, 8, dtype=np.float16).reshape(2, 4)
    for turn in turns:
        run[f"optimizer{turn}"].update(lambda: F.sum(F.sin(run["model"](x))))
    serializers.save_npz(file := io.BytesIO(), run)
    file.seek(0)
    with np.load(file) as saved:
        return {key: saved[key] for key in saved}


def loaded(run, arrays):
    np.savez(file := io.BytesIO(), **arrays)
    serializers.load_npz(file, run)
    return run


def assert_same(arrays, expected):
    assert arrays.keys() == expected.keys()
    for key, array in arrays.items():
        np.testing.assert_array_equal(array, expected[key], key, strict=True)


@pytest.mark.parametrize("size", [None, 4], ids=["lazy", "shaped"])
@pytest.mark.parametrize("kind", KINDS)
def test_master_weights_resume_bit_for_bit(kind, size):
    saved = trained(run := half_run(kind), [0] * 3)
    assert (saved["optimizer0/W/fp32_param"] != saved["model/W"]).any()
    resumed = loaded(half_run(kind, size=size), saved)
    assert_same(trained(resumed, [0] * 3), trained(run, [0] * 3))


@pytest.mark.parametrize("before", [[0], [1], [0, 1], [1, 0, 0]])
@pytest.mark.parametrize("after", [[0, 1], [1, 0]])
def test_two_optimizers_resume_bit_for_bit(before, after):
    saved = trained(run := half_run(MomentumSGD, Adam), before)
    resumed = loaded(half_run(MomentumSGD, Adam), saved)
    expected = trained(run, after)
    assert_same(trained(resumed, after), expected)
    assert_same(trained(loaded(run, saved), after), expected)


@pytest.mark.parametrize("size", [None, 4], ids=["lazy", "shaped"])
@pytest.mark.parametrize("kind", [SGD, Adam, Summing])
def test_a_file_without_master_weights_starts_them_from_the_weights(kind, size):
    saved = trained(half_run(kind), [0] * 3)
    without = {key: array for key, array in saved.items() if "fp32_param" not in key}
    rounded = {f"optimizer0/{p}/fp32_param": saved[f"model/{p}"].astype("f") for p in "Wb"}
    expected = trained(loaded(half_run(kind), without | rounded), [0])
    assert_same(trained(loaded(half_run(kind, size=size), without), [0]), expected)


def test_master_weights_load_into_a_float32_run():
    model = nnkit.links.Linear(4, 3)
    loaded({"optimizer0": Adam().setup(model), "model": model}, trained(half_run(Adam), [0]))
    assert list(model.W.update_rule.state) == ["m", "v"]


def test_master_weights_follow_writes_copies_and_the_switch():
    link = weight()
    optimizer = MomentumSGD(0.25, 0).setup(link)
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
    link.w.grad[...] = link.w.grad / 2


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


def test_debug_mode_lets_a_dynamic_scale_find_its_limit():
    with nnkit.using_config("dtype", np.float16):
        model = nnkit.links.Linear(4, 2)
    optimizer = nnkit.optimizers.SGD(1e-6).setup(model)
    optimizer.loss_scaling()
    with nnkit.using_config("debug", True):
        for _ in range(20):
            optimizer.update(lambda: F.sum(model(np.full((3, 4), 10, np.float16))))
    assert 1 < optimizer.loss_scale < 65504 / 29
