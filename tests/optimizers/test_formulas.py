"""Twenty steps of each optimizer against its formula in float64."""

import numpy as np
import pytest

import nnkit
from nnkit.optimizers import SGD, Adam, MomentumSGD


def sgd(p, g, state, t, lr=0.01):
    return p - lr * g


def momentum_sgd(p, g, state, t, lr=0.01, momentum=0.9):
    state["v"] = momentum * state.get("v", 0) - lr * g
    return p + state["v"]


def adam(p, g, state, t, alpha=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, eta=1, weight_decay_rate=0):
    m = state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
    v = state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g**2
    step = alpha * np.sqrt(1 - beta2**t) / (1 - beta1**t)
    return p - eta * (step * m / (np.sqrt(v) + eps) + weight_decay_rate * p)


CASES = [
    (SGD, sgd, {}),
    (SGD, sgd, dict(lr=np.float64(0.3))),
    (MomentumSGD, momentum_sgd, {}),
    (MomentumSGD, momentum_sgd, dict(lr=0.1, momentum=0.5)),
    (Adam, adam, {}),
    (Adam, adam, dict(alpha=0.1, beta1=0.5, beta2=0.8, eps=0.1, eta=0.7, weight_decay_rate=0.05)),
]


@pytest.mark.parametrize("shape", [(), (5, 7), (0, 2)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("optimizer_class, formula, options", CASES)
def test_twenty_steps(optimizer_class, formula, options, dtype, shape):
    rng = np.random.default_rng(0)
    link = nnkit.Link(p=(shape, dtype))
    array = link.p.array
    array[...] = rng.normal(size=shape)
    optimizer = optimizer_class(**options).setup(link)
    state, rounding = {}, 4 * np.finfo(dtype).eps
    for t in range(1, 21):
        link.p.grad = rng.normal(size=shape).astype(dtype)
        expected = formula(array.astype("d"), link.p.grad.astype("d"), state, t, **options)
        optimizer.update()
        np.testing.assert_allclose(array, expected, rtol=rounding, atol=rounding)

    rule = link.p.update_rule
    assert link.p.array is array and optimizer.t == rule.t == 20
    assert rule.state.keys() == state.keys()
    for name, expected in state.items():
        assert rule.state[name].dtype == np.promote_types(dtype, np.float32)
        np.testing.assert_allclose(rule.state[name], expected, rtol=1e-5, atol=1e-6)


def test_adam_on_float16_survives_tiny_and_zero_gradients():
    link = nnkit.Link(p=(2, np.float16))
    link.p.array[...] = 0
    link.p.grad = np.float16([1e-4, 0])
    Adam().setup(link).update()
    np.testing.assert_allclose(link.p.array, [-1e-3, 0], rtol=0.01)
