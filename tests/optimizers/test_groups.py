"""``lr`` and ``weight_decay`` on every optimizer, and groups that have their own."""

import copy
import pickle

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import optimizers
from nnkit.optimizer_hooks import GradientClipping, WeightDecay
from nnkit.optimizers import SGD, AdamW, norms_and_biases
from tests.optimizers.cases import OPTIONS
from tests.optimizers.test_optimizer import Weight, pair, values


def after_steps(optimizer, prepare=lambda optimizer: None, dtype=np.float64):
    """Two weights after six steps, of which the last three are at half the rate."""
    model = nnkit.Link(a=(3, dtype), b=(3, dtype))
    model.a.array[...] = model.b.array[...] = [1, -2, 0.5]
    prepare(optimizer.setup(model))
    for step in range(6):
        if step == 3:
            optimizer.lr /= 2
        optimizer.update(lambda: F.sum(F.sin(model.a) + F.sin(model.b)))
    return model.a.array.tolist(), model.b.array.tolist()


@pytest.mark.parametrize("name", OPTIONS)
def test_a_groups_rate_follows_the_optimizers(name):
    kind = getattr(optimizers, name)

    def slowed(optimizer):  # a bound on AdaBound's rate has a scale of its own
        optimizer.lr /= 4

    a, b = after_steps(kind(lr=0.5), lambda o: o.add_group(o.target.b, lr_scale=0.25))
    assert a == after_steps(kind(lr=0.5))[0] != b == after_steps(kind(lr=0.5), slowed)[1]


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("name", sorted(set(OPTIONS) - {"AdamW"}))
def test_weight_decay_joins_the_gradient_after_the_hooks(name, dtype):
    def hooked(*hooks):
        return lambda optimizer: list(map(optimizer.add_hook, hooks))

    kind, clipping = getattr(optimizers, name), GradientClipping(0.5)
    got = after_steps(kind(lr=0.5, weight_decay=0.3), hooked(clipping), dtype)
    assert got == after_steps(kind(lr=0.5), hooked(clipping, WeightDecay(0.3)), dtype)


def test_one_parameter_may_have_the_only_decay():
    def prepare(optimizer):
        optimizer.target.b.update_rule.hyperparam.weight_decay = 0.3

    assert after_steps(SGD(), prepare) == (
        after_steps(SGD())[0],
        after_steps(SGD(weight_decay=0.3))[1],
    )


def test_adadeltas_lr_scales_the_step_but_not_the_state():
    models = Weight(), Weight()
    for model, lr in zip(models, (1, 0.5)):
        optimizer = optimizers.AdaDelta(lr=lr).setup(model)
        for slope in 1, 3, -2:
            optimizer.update(model, slope)
    assert models[1].w.item() == pytest.approx(models[0].w.item() / 2, rel=1e-5)


def test_adamw_takes_the_papers_steps():
    rng, model = np.random.default_rng(0), nnkit.Link(w=(4, np.float64))
    w, m, v = np.ones(4), 0, 0
    model.w.array[...] = w
    optimizer = AdamW(lr=0.01, weight_decay=0.1).setup(model)
    for t in range(1, 301):
        optimizer.lr = lr = 0.01 * 0.99**t
        model.w.grad = g = rng.normal(size=4) * [1, 1e-4, 1e-8, 0]  # down to where eps matters
        optimizer.update()
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w -= lr * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + 0.1 * w)
    np.testing.assert_allclose(model.w.array, w, rtol=1e-12)


def with_hook():
    (optimizer := SGD(0.1)).add_hook(WeightDecay(1))
    return optimizer


@pytest.mark.parametrize(
    "make",
    [
        lambda: AdamW(lr=0.1, weight_decay=1),
        lambda: AdamW(weight_decay_rate=0.1),
        lambda: SGD(0.1, weight_decay=1),
        with_hook,
    ],
)
def test_norms_and_biases_of_a_lazy_model_get_no_decay(make):
    model = nnkit.Sequential(L.Linear(2, initialW=1, initial_bias=1), L.LayerNormalization())
    optimizer = make().setup(model)
    optimizer.add_group(norms_and_biases, weight_decay=0)
    optimizer.update(lambda: 0 * F.sum(model(np.ones((1, 1), np.float32))))
    firsts = [param.array.flat[0] for param in (model[0].W, model[0].b, model[1].gamma)]
    assert firsts == pytest.approx([0.9, 1, 1])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_later_groups_and_own_values_win(clone):
    model = nnkit.ChainList(Weight(), Weight(), Weight())
    optimizer = SGD(1).setup(model)
    optimizer.add_group(model, lr_scale=2)
    optimizer.add_group([model[1], model[2].w], lr_scale=3)
    model[2].w.update_rule.hyperparam.lr = 7
    model, optimizer = clone((model, optimizer))
    model.append(Weight())
    optimizer.lr = 10
    optimizer.update(lambda: sum(link() for link in model))
    assert values(model) == [-20, -30, -7, -20]
    del model[2].w.update_rule.hyperparam.lr
    assert model[2].w.update_rule.hyperparam.lr == 30


@pytest.mark.parametrize(
    ("members", "settings", "error", "message"),
    [
        ("/a", {"lr_scale": 2}, TypeError, "got str"),
        (Weight(), {"lr_scale": 2}, ValueError, "not in the link"),
        (lambda path, _: path == "a", {"lr_scale": 2}, ValueError, "no parameter.*/a/w"),
        (norms_and_biases, {}, TypeError, "needs a setting"),
        (norms_and_biases, {"lr": 1}, ValueError, "Pass lr_scale"),
        (norms_and_biases, {"alpha": 1}, ValueError, "Pass lr_scale"),
        (norms_and_biases, {"lr_scale": -1}, ValueError, "lr_scale must"),
        (norms_and_biases, {"beta1": 1}, ValueError, "beta1 must"),
        (norms_and_biases, {"decay": 0}, TypeError, "no use for decay"),
    ],
)
def test_a_bad_group_is_refused(members, settings, error, message):
    with pytest.raises(error, match=message):
        AdamW().setup(pair()).add_group(members, **settings)
