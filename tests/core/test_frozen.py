"""A frozen parameter gets no gradient, and costs nothing in the backward pass."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels
from nnkit.optimizers import SGD

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def layers():
    np.random.seed(0)
    return nnkit.Sequential(L.Linear(3), F.tanh, L.Linear(3), F.tanh, L.Linear(1))


def gradients(model):
    model.cleargrads()
    F.sum(model(X)).backward()
    return {path: p.grad.tolist() for path, p in model.namedparams() if p.grad is not None}


def before_setup(model):
    model[2].disable_update()
    SGD().setup(model)


def after_setup(model):
    SGD().setup(model)
    model[2].disable_update()


def by_rule(model):
    SGD().setup(model)  # which is gone, and so needs no gradients
    SGD().setup(model)
    for param in model[2].params():
        param.update_rule.enabled = False


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize(
    "freeze", [lambda m: m[2].disable_update(), before_setup, after_setup, by_rule]
)
def test_gradients_pass_through_a_frozen_layer(freeze, clone):
    expected, model = gradients(layers()), layers()
    freeze(model)
    model = clone(model)
    assert gradients(model) == {k: v for k, v in expected.items() if not k.startswith("/1")}
    assert [model.count_params(flag) for flag in (None, True, False)] == [28, 16, 12]
    model.enable_update()
    assert gradients(model) == expected


@pytest.mark.parametrize("switch", ["requires_grad", "enabled"])
def test_one_parameter_of_a_frozen_model_can_be_trained(switch):
    SGD().setup(model := layers())
    model.disable_update()
    setattr(model[2].b if switch == "requires_grad" else model[2].b.update_rule, switch, True)
    assert list(gradients(model)) == ["/1/b"]


def test_a_frozen_stretch_records_no_graph():
    model = layers()
    model.disable_update()
    y = F.sum(model(X))
    assert y.creator is None and not y.requires_grad
    with pytest.raises(ValueError, match="not frozen"):
        y.backward()


@pytest.mark.parametrize(
    "make",
    [lambda: L.Linear(2), lambda: L.Convolution2D(None, 2, 1), lambda: L.BatchNormalization(3)],
)
def test_a_frozen_layer_lets_its_input_go(make):
    link, x = make().eval(), nnkit.Variable(X.reshape(4, 3, 1, 1))
    link.disable_update()
    h = x + 1
    y, held = F.sum(link(h)), weakref.ref(h.array)
    del h
    assert held() is None
    y.backward()
    assert x.grad.any()


def test_constant_results_and_views_of_frozen_weights_are_not_copied(monkeypatch):
    frozen, trained = L.Linear(3, 3), L.Linear(3, 3)
    frozen.disable_update()
    monkeypatch.setattr(_kernels, "copy", None)
    assert F.matmul(trained(frozen(X)), frozen.W.T).requires_grad


def test_a_constant_view_of_the_callers_array_may_be_refilled():
    layer, x = L.Linear(3, 1), X.copy()
    y = F.sum(layer(F.reshape(x, (4, 3))))
    x[...] = 0
    y.backward()
    np.testing.assert_allclose(layer.W.grad[0], X.sum(axis=0), atol=1e-6)


@pytest.mark.parametrize("call", [lambda f, x: f(x), F.forget])
def test_freezing_between_forward_and_backward(call):
    expected, model = gradients(layers()), layers()
    y = F.sum(call(model, X))
    model[4].disable_update()
    y.backward()
    assert model[4].W.grad is None and model[0].W.grad.tolist() == expected["/0/W"]
    model[4].enable_update()
    y.backward()
    assert model[4].W.grad.tolist() == expected["/2/W"]


def test_a_loss_from_before_the_unfreezing_is_noticed():
    maker, critic = L.Linear(3, 3), L.Linear(3, 1)
    critic.disable_update()
    fake = F.sum(critic(maker(X)))
    critic.enable_update()
    SGD().setup(maker).update(lambda: fake)
    with pytest.warns(RuntimeWarning, match="while the model was frozen"):
        SGD().setup(critic).update(lambda: fake - F.sum(critic(X)))


def test_a_loss_of_only_the_frozen_part_is_an_error():
    model = layers()
    model[0].disable_update()
    with pytest.raises(ValueError, match="but frozen ones"):
        SGD().setup(model).update(lambda: F.sum(model[0](X)))


def test_summary_counts_what_is_trainable(capsys):
    model = layers()
    model[0].disable_update()
    nnkit.summary(model, X)
    header, whole, first, *_, total = capsys.readouterr().out.splitlines()
    assert [line.split()[-2:] for line in (header, whole, first)] == [
        ["Parameters", "Trainable"],
        ["28", "16"],
        ["12", "0"],
    ]
    assert total == "Total: 28 parameters (16 trainable), 112 bytes"
