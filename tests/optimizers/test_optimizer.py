import copy
import io
import pickle
import weakref

import numpy as np
import pytest

import nnkit
from nnkit import serializers
from nnkit.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy, UpdateRule
from nnkit.optimizers import SGD, Adam, AdamW, MomentumSGD
from nnkit.optimizers.adam import AdamRule
from tests.optimizers.cases import OPTIONS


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
    optimizer.update(lambda: model.a() + model.b())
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


@pytest.mark.parametrize("clone", [None, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_each_optimizer_has_its_own_rules_state_and_hooks(clone):
    model = pair()
    whole = MomentumSGD(1, 0.5).setup(model)
    model.b.w.update_rule.add_hook(nnkit.optimizer_hooks.GradientHardClipping(0, 0.5))
    part = SGD(100).setup(model.b)
    whole.update(lambda: model.a() + model.b())
    assert values(model) == [-1, -0.5]
    part.update(model.b)
    assert values(model) == [-1, -100.5]
    if clone:
        model, whole, part = clone((model, whole, part))
    whole.update(lambda: model.a() + model.b())
    assert values(model) == [-2.5, -101.25]
    assert model.b.w.update_rule.hyperparam.parent is whole.hyperparam


def test_what_is_set_on_a_rule_stays_with_its_optimizer():
    model = pair()
    first = SGD(1).setup(model)
    model.a.w.update_rule, model.b.w.update_rule.enabled = AdamRule(alpha=0.25), False
    second = SGD(10).setup(model)
    model.a.w.update_rule.enabled = False
    for optimizer in first, second, first:
        optimizer.update(lambda: model.a() + model.b())
    assert values(model) == pytest.approx([-0.5, -10])


def test_freezing_holds_for_every_optimizer():
    model = Weight()
    optimizers = SGD(1).setup(model), SGD(10).setup(model)
    for switch, expected in (model.disable_update, 0), (model.enable_update, -11):
        switch()
        for optimizer in optimizers:
            optimizer.update(model)
        assert values(model) == [expected]


def test_a_link_added_after_setup_leaves_its_old_rule_behind():
    model, late = nnkit.ChainList(), Weight()
    optimizer, old = SGD(1).setup(model), SGD(10).setup(late)
    model.append(late)
    optimizer.update(late)
    old.update(late)
    assert values(model) == [-11]


def test_a_replaced_optimizers_state_is_freed():
    model = Weight()
    Adam().setup(model).update(model)
    state = weakref.ref(model.w.update_rule.state["m"])
    SGD().setup(model)
    assert state() is None


def saved(optimizer):
    serializers.save_npz(file := io.BytesIO(), optimizer)
    return file


def test_each_optimizer_saves_and_loads_its_own_state():
    def build():
        model = Weight()
        return model, MomentumSGD(1, 0.5).setup(model), Adam().setup(model)

    model, momentum, adam = build()
    momentum.update(model)
    adam.update(model, 5)
    twin, resumed, other = build()
    serializers.load_npz(saved(momentum), resumed)
    assert twin.w.update_rule.state is None and model.w.update_rule.state["m"] == 0.5
    serializers.load_npz(saved(adam), other)
    assert twin.w.update_rule.state["m"] == 0.5
    resumed.update(twin)
    assert values(twin) == [-1.5]


@pytest.mark.parametrize("kinds", [(SGD, Adam), (MomentumSGD, Adam), (Adam, SGD)])
def test_an_old_file_in_which_both_optimizers_hold_the_seconds_state_opens(kinds):
    model, twin = Weight(), Weight()
    only = kinds[1]().setup(model)
    only.update(model)
    run = {"first": kinds[0]().setup(twin), "second": kinds[1]().setup(twin)}
    serializers.load_npz(saved({"first": only, "second": only}), run)
    assert (twin.w.update_rule.t, twin.w.update_rule.state) == (1, model.w.update_rule.state)
    run["first"].update(twin)
    assert (run["first"].t, twin.w.update_rule.t) == (2, 1)


def unrecorded(model):
    with nnkit.no_backprop_mode():
        return model()


@pytest.mark.parametrize(
    "lossfun, error, message",
    [
        (unrecorded, ValueError, "no graph"),
        (lambda model: nnkit.Variable(model().array), ValueError, "no graph"),
        (lambda model: nnkit.functions.sum(model().array), ValueError, "no graph"),
        (lambda model: copy.deepcopy(model)(), ValueError, "no parameter of the link"),
        (lambda model: model().array, TypeError, "as a Variable, got"),
        (lambda model: None, TypeError, "NoneType"),
    ],
)
def test_a_loss_that_trains_nothing_is_refused(lossfun, error, message):
    model = Weight()
    optimizer = SGD().setup(model)
    with pytest.raises(error, match=message):
        optimizer.update(lossfun, model)
    assert optimizer.t == 0


@pytest.mark.parametrize("name", OPTIONS)
def test_every_hyperparameter_is_checked_wherever_it_is_set(name):
    kind, model = getattr(nnkit.optimizers, name), Weight()
    optimizer = copy.deepcopy(kind().setup(model))
    rule, defaults = optimizer.target.w.update_rule, optimizer.hyperparam.get_dict()
    for owner in optimizer, optimizer.hyperparam, rule, rule.hyperparam:
        for key in defaults:
            above = [1.5] if key in ("momentum", "rho", "beta1", "beta2") else []
            for value in -0.1, np.nan, np.float32("inf"), "0.1", *above:
                with pytest.raises((ValueError, TypeError), match=f"{key} must"):
                    setattr(owner, key, value)
        with pytest.raises(AttributeError, match="no hyperparameter 'learning_rate'"):
            owner.learning_rate = 0.1
    assert rule.hyperparam.get_dict() == defaults
    for key in OPTIONS[name]:
        with pytest.raises(ValueError, match=f"{name}: {key} must"):
            kind(**{key: -0.1})


@pytest.mark.parametrize("name, value", [("lr", -1), ("lr", np.inf), ("rate", np.nan)])
def test_a_users_hyperparameters_are_checked_too(name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        setattr(Hyperparameter(), name, value)


def test_a_subclass_may_have_hyperparameters_of_its_own():
    class Lookahead(Adam):
        pass

    optimizer = Lookahead().setup(model := Weight())
    optimizer.period, optimizer.hyperparam.share = 5, 0.5
    model.w.update_rule.hyperparam.share = 0.25
    optimizer.alpha = np.array(0.5)
    assert type(model.w.update_rule.hyperparam.alpha) is float


def test_one_parameters_lr_is_adams_alpha():
    model = pair()
    optimizer = Adam(0.25).setup(model)
    own = model.b.w.update_rule.hyperparam
    own.lr *= 10
    optimizer.update(lambda: model.a() + model.b())
    assert values(model) == pytest.approx([-0.25, -2.5], rel=1e-5)
    del own.lr
    assert own.alpha == 0.25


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
    assert (used.w.item(), model.frozen.w.grad) == (-2, None)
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


def test_alpha_t_is_the_corrected_step():
    model = Weight()
    optimizer = Adam().setup(model)
    optimizer.update(model)
    step = pytest.approx(0.001 * 0.001**0.5 / 0.1)
    assert optimizer.alpha_t == model.w.update_rule.alpha_t == step


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda: SGD().update(), RuntimeError, "setup"),
        (lambda: SGD().setup(Weight().params()), TypeError, "needs a Link"),
        (lambda: Adam(Weight().params()), TypeError, r"setup\(model\)"),
        (lambda: SGD(None), TypeError, "lr must be a number"),
        (lambda: Adam(beta2=1), ValueError, "beta2"),
        (lambda: Adam(adabound=True, gamma=0), ValueError, "gamma must be above 0"),
        (lambda: nnkit.optimizers.RMSprop(alpha=1.5), ValueError, "RMSprop: alpha"),
        (lambda: AdamRule(momentum=1), TypeError, "momentum"),
        (lambda: Adam().alpha_t, RuntimeError, "alpha"),
        (lambda: Adam(0.001, lr=0.1), TypeError, "both lr and alpha"),
        (lambda: AdamW(weight_decay=1, weight_decay_rate=1), TypeError, "only weight_decay"),
        (lambda: SGD(weight_decay=-1), ValueError, "weight_decay must"),
        (lambda: setattr(SGD(), "momentum", 0.9), AttributeError, "no hyperparameter 'momentum'"),
        (lambda: nnkit.optimizers.AdaDelta(eps=0), ValueError, "eps must be above 0"),
        (lambda: nnkit.optimizers.AdaBound(alpha=0), ValueError, "alpha > 0"),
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
