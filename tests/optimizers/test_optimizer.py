import numpy as np
import pytest

import nnkit
from nnkit.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy, UpdateRule
from nnkit.optimizers import SGD, Adam, MomentumSGD
from nnkit.optimizers.adam import AdamRule


class Weight(nnkit.Link):
    def __init__(self, shape=()):
        super().__init__()
        with self.init_scope():
            self.w = nnkit.Parameter(0.0, shape)

    def forward(self, slope=1):
        if not self.w.is_initialized:
            self.w.initialize(())
        return self.w * slope


def pair():
    return nnkit.Chain(a=Weight(), b=Weight())


def values(model):
    return [param.item() for param in model.params()]


def test_update_computes_fresh_gradients():
    model = Weight(None)
    optimizer = SGD(1).setup(model)
    optimizer.update()
    assert not model.w.is_initialized
    optimizer.update(model, 2)
    optimizer.update(model, slope=3)
    optimizer.new_epoch()
    assert (values(model), optimizer.t, optimizer.epoch) == ([-5], 3, 1)


def test_an_unused_parameter_is_skipped_with_its_state():
    model = pair()
    optimizer = MomentumSGD(1, 0.5).setup(model)
    optimizer.update(lambda: model.a() + model.b())
    optimizer.update(model.a)
    assert (values(model), model.b.w.update_rule.t) == ([-2.5, -1], 1)


@pytest.mark.parametrize("before_setup", [False, True])
def test_a_frozen_parameter_is_skipped(before_setup):
    model, optimizer = pair(), SGD(1)
    if before_setup:
        model.b.disable_update()
    optimizer.setup(model)
    if not before_setup:
        model.b.disable_update()
    optimizer.update(lambda: model.a() + model.b())
    assert (values(model), model.update_enabled, model.b.update_enabled) == ([-1, 0], True, False)
    model.enable_update()
    optimizer.update()
    assert values(model) == [-2, -1]


def test_a_shared_parameter_is_updated_once():
    model = pair()
    model.b.w = model.a.w
    SGD(1).setup(model).update(lambda: model.a(1) + model.b(2))
    assert values(model) == [-3, -3]


def test_a_parameter_added_after_setup_is_trained():
    model = nnkit.ChainList()
    optimizer = SGD(1).setup(model)
    model.append(Weight())
    optimizer.update(model[0])
    assert values(model) == [-1]


def test_hyperparameters_per_parameter():
    model = pair()
    optimizer = SGD(1).setup(model)
    own = model.b.w.update_rule.hyperparam
    own.lr *= 10
    optimizer.lr = 2
    optimizer.update(lambda: model.a() + model.b())
    assert values(model) == [-2, -10]
    del own.lr
    assert own.get_dict() == {"lr": 2} and own.parent is optimizer.hyperparam


def test_hyperparameters_are_inherited_at_any_depth():
    root = Hyperparameter()
    leaf = Hyperparameter(Hyperparameter(root))
    root.lr = np.float64(0.5)
    assert repr(leaf) == "Hyperparameter(lr=0.5)"
    with pytest.raises(AttributeError):
        del leaf.lr
    del root.lr
    assert not hasattr(leaf, "lr")


def test_a_parameter_can_have_another_rule():
    model = pair()
    optimizer = SGD(1).setup(model)
    model.b.w.update_rule = AdamRule(alpha=0.25)
    optimizer.update(lambda: model.a(3) + model.b(3))
    assert values(model) == pytest.approx([-3, -0.25])


def test_amsgrad_can_be_switched_on_for_one_parameter():
    model = pair()
    optimizer = Adam().setup(model)
    optimizer.update(lambda: model.a() + model.b())
    model.b.w.update_rule.hyperparam.amsgrad = np.True_
    optimizer.update()
    assert [list(p.update_rule.state) for p in model.params()] == [["m", "v"], ["m", "v", "vhat"]]


def test_a_subclass_may_have_arguments_of_its_own():
    class Doubled(SGD):
        def __init__(self, target):
            super().__init__(lr=2)
            self.setup(target)

    model = Weight()
    optimizer = Doubled(model)
    optimizer.update(model)
    assert (values(model), optimizer.hyperparam.get_dict()) == ([-2], {"lr": 2})


def test_users_own_optimizer():
    class SumRule(UpdateRule):
        def init_state(self, param):
            self.state["sum"] = np.zeros_like(param.data)

        def update_core_cpu(self, param):
            self.state["sum"] += param.grad
            param.data -= self.hyperparam.rate * self.state["sum"]

    class Summing(GradientMethod):
        rate = HyperparameterProxy("rate")

        def create_update_rule(self):
            return SumRule(self.hyperparam)

    model, optimizer = Weight(), Summing()
    optimizer.setup(model).rate = 2
    optimizer.update(model)
    optimizer.update(model)
    assert values(model) == [-6]


def test_hooks_run_in_order_around_the_update():
    model, log = Weight(), []
    optimizer = SGD(1).setup(model)

    def hook(label):
        return lambda *_: log.append((label, model.w.item()))

    optimizer.add_hook(hook("post"), "post", timing="post")
    optimizer.add_hook(lambda optimizer: optimizer.remove_hook("once"), "once")
    optimizer.add_hook(hook("pre"), "pre")
    model.w.update_rule.add_hook(hook("rule pre"))
    model.w.update_rule.add_hook(hook("rule post"), "post", "post")
    optimizer.update(model)
    assert log == [("pre", 0), ("rule pre", 0), ("rule post", -1), ("post", -1)]
    optimizer.remove_hook("pre")
    optimizer.update(model)
    assert len(log) == 7


def test_a_hook_for_each_parameter_sees_those_that_are_updated():
    class Double:
        name, timing, call_for_each_param = "double", "pre", True

        def __call__(self, rule, param):
            assert rule is param.update_rule
            param.grad *= 2

    used = Weight()
    model = nnkit.Chain(a=used, again=used, frozen=Weight(), lazy=Weight(None), unused=Weight())
    optimizer = SGD(1).setup(model)
    optimizer.add_hook(Double())
    model.frozen.disable_update()
    optimizer.update(lambda: used() + model.frozen())
    assert (used.w.item(), model.frozen.w.grad) == (-2, 1)
    with pytest.raises(KeyError, match="double"):
        optimizer.add_hook(Double())


def test_the_loss_scale_is_divided_out_once():
    model, seen = Weight(), []
    optimizer = SGD(1).setup(model)
    optimizer.add_hook(lambda _: seen.append(model.w.grad.item()))
    model(3).backward(loss_scale=128)
    assert model.w.grad == 384
    optimizer.update()
    optimizer.update()
    assert (seen, values(model)) == ([3, 3], [-6])


def test_adams_lr_is_the_corrected_step():
    model = Weight()
    optimizer = Adam().setup(model)
    optimizer.update(model)
    assert optimizer.lr == model.w.update_rule.lr == pytest.approx(0.001 * 0.001**0.5 / 0.1)


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda: SGD().update(), RuntimeError, "setup"),
        (lambda: SGD().setup(Weight().params()), TypeError, "needs a Link"),
        (lambda: Adam(Weight().params()), TypeError, r"setup\(model\)"),
        (lambda: SGD(None), TypeError, "lr must be a number"),
        (lambda: Adam(beta2=1), ValueError, "beta2"),
        (lambda: Adam(adabound=True, gamma=0), ValueError, "gamma > 0"),
        (lambda: nnkit.optimizers.RMSprop(alpha=1.5), ValueError, "RMSprop: alpha"),
        (lambda: AdamRule(lr=1), TypeError, "lr"),
        (lambda: Adam().lr, RuntimeError, "alpha"),
        (lambda: SGD().add_hook(3), TypeError, "callable"),
        (lambda: SGD().add_hook(print, timing="after"), ValueError, "'after'"),
        (lambda: SGD().remove_hook("decay"), KeyError, "decay"),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_state_for_another_shape_is_refused_by_name():
    layer = nnkit.links.Linear(2, 2)
    optimizer = nnkit.optimizers.Adam().setup(layer)
    layer.zerograds()
    optimizer.update()
    layer.W.array = np.ones((2, 3), np.float32)
    layer.zerograds()
    with pytest.raises(ValueError, match=r"parameter W .* setup"):
        optimizer.update()
