"""What Chainer programs rely on in optimizers, and plain nnkit refuses or does otherwise."""

import numpy as np
import pytest


@pytest.fixture
def layer(chainer):
    layer = chainer.links.Linear(1, 1, initialW=0)
    layer.W.grad[...] = layer.b.grad[...] = 1
    return layer


def test_a_second_setup_sets_the_rule_of_a_part(chainer, layer):
    first = chainer.optimizers.SGD(1).setup(chainer.ChainList(layer))
    chainer.optimizers.SGD(10).setup(layer)
    first.update()
    assert layer.W.item() == -10


def test_a_constant_loss_passes(chainer, layer):
    optimizer = chainer.optimizers.SGD().setup(layer)
    optimizer.update(lambda: chainer.Variable(np.zeros((), np.float32)))
    assert (optimizer.t, layer.W.item()) == (1, 0)


def test_negative_rates_and_other_names_pass(chainer, layer):
    optimizer = chainer.optimizers.Adam(-0.5).setup(layer)
    optimizer.best = optimizer.hyperparam.decay = chainer.optimizer.WeightDecay(1).period = 3
    layer.W.update_rule.hyperparam.lr = 7
    optimizer.update()
    assert layer.W.item() == pytest.approx(0.5, rel=1e-5)


def test_the_old_methods_see_through_a_loss_scale(chainer, layer):
    optimizer = chainer.optimizers.SGD(1).setup(layer)
    layer.cleargrads()
    (4 * chainer.functions.sum(layer(np.float32([[0.75]])))).backward(loss_scale=128)
    assert optimizer.compute_grads_norm() == 5
    optimizer.clip_grads(2.5)
    optimizer.update()
    assert (layer.W.item(), layer.b.item()) == (-1.5, -2)


def test_a_link_may_hold_what_it_does_not_train(chainer):
    model = chainer.Chain(first=chainer.links.Linear(2, 2))
    model.teacher = chainer.links.Linear(2, 2)
    with model.init_scope():
        model.table = chainer.Variable(np.ones(2, np.float32))
    chainer.optimizers.SGD().setup(model)
    assert model.count_params() == 6


def test_a_frozen_parameter_gets_a_gradient(chainer, layer):
    layer.disable_update()
    layer.cleargrads()
    layer(np.float32([[3]])).backward()
    assert (layer.W.grad.item(), layer.count_params(trainable=True)) == (3, 0)
    assert chainer.functions.exp(np.ones(1)).creator is not None


def test_adams_lr_is_the_corrected_step_and_weight_decay_a_method(chainer, layer):
    optimizer = chainer.optimizers.AdamW().setup(layer)
    layer.W.array[...] = 2
    optimizer.weight_decay(0.5)
    assert layer.W.grad.item() == 2
    optimizer.update()
    assert optimizer.lr == layer.W.update_rule.lr == pytest.approx(0.001 * 0.001**0.5 / 0.1)
