import numpy as np
import pytest

import nnkit
from nnkit.optimizer_hooks import (
    GradientClipping,
    GradientHardClipping,
    GradientNoise,
    Lasso,
    WeightDecay,
)
from nnkit.optimizers import SGD
from tests.optimizers.cases import HOOKS


def hooked(hook, *grads):
    """Returns the gradients after a step with ``hook``, on parameters of ones."""
    link = nnkit.Link(**{f"p{i}": (g.shape, g.dtype) for i, g in enumerate(grads)})
    for param, grad in zip(link.params(), grads):
        param.array[...], param.grad = 1, grad
    optimizer = SGD(0).setup(link)
    optimizer.add_hook(hook)
    optimizer.update()
    return [param.grad for param in link.params()]


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_keeps_dtypes_and_leaves_the_callers_array(name):
    hook = getattr(nnkit.optimizer, name)(np.float64(0.5), *HOOKS[name][1:])
    grads = [np.broadcast_to(np.array(3, t), shape) for t in "efd" for shape in [(), (2,), (0,)]]
    for before, after in zip(grads, hooked(hook, *grads)):
        assert (after.dtype, after.shape) == (before.dtype, before.shape) and (after != 3).all()


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_skips_what_is_not_updated_and_sees_a_shared_parameter_once(name):
    hook = getattr(nnkit.optimizer_hooks, name)(*HOOKS[name])
    used, frozen, unused = (nnkit.links.Linear(1, 1, True, 1.0) for _ in range(3))
    model = nnkit.ChainList(used, used, frozen, unused, nnkit.links.Linear(1))
    optimizer = SGD().setup(model)
    optimizer.add_hook(hook)
    optimizer.update()
    frozen.disable_update()
    used.W.grad, frozen.W.grad = np.float32([[3]]), np.float32([[3]])
    used.W.update_rule.t = 0
    optimizer.update()
    assert used.W.grad == hooked(hook, np.float32([[3]]))[0]
    assert frozen.W.grad == 3 and unused.W.grad is None


def test_a_hook_on_one_rule():
    layer = nnkit.links.Linear(1, 1, initialW=1.0, initial_bias=1.0)
    optimizer = SGD(1).setup(layer)
    layer.W.update_rule.add_hook(WeightDecay(0.25))
    layer.zerograds()
    optimizer.update()
    assert (layer.W.item(), layer.b.item()) == (0.75, 1)
    layer.W.update_rule.add_hook(GradientClipping(1))
    with pytest.raises(TypeError, match="Add it to the optimizer"):
        optimizer.update()


@pytest.mark.parametrize("dtype, size", [(np.float16, 1e4), (np.float32, 1e30)])
def test_clipping_gradients_whose_squares_overflow(dtype, size):
    clipped = hooked(GradientClipping(5), np.array([3 * size], dtype), np.array(4 * size, dtype))
    np.testing.assert_allclose(np.hstack(clipped), [3, 4], rtol=1e-3)


@pytest.mark.parametrize("size", [0, 0.1])
def test_clipping_leaves_small_gradients_alone(size):
    grad = np.full(3, size, np.float32)
    np.testing.assert_array_equal(hooked(GradientClipping(1), grad)[0], grad)


def test_noise_is_normal_independent_and_fades():
    link = nnkit.Link(p=40_000)
    optimizer = SGD(0).setup(link)
    optimizer.add_hook(GradientNoise(0.3))
    draws = []
    for t in range(3):
        link.zerograds()
        optimizer.update()
        draws.append(link.p.grad / np.sqrt(0.3 / (1 + t) ** 0.55))
    rows = [*draws, np.roll(draws[0], 1)]
    np.testing.assert_allclose(np.cov(rows), np.eye(4), atol=0.03)
    quantiles = np.quantile(draws, [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.03)


def test_the_seed_fixes_the_noise():
    def noise(seed):
        np.random.seed(seed)
        return hooked(GradientNoise(1), np.zeros(3))[0].tolist()

    assert noise(1) == noise(1) != noise(2)


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda: WeightDecay("0.1"), TypeError, "WeightDecay: rate must be a number"),
        (lambda: Lasso(np.nan), ValueError, "Lasso: rate"),
        (lambda: GradientClipping(0), ValueError, "above 0"),
        (lambda: GradientHardClipping(1, -1), ValueError, "upper_bound must be at least 1"),
        (lambda: GradientNoise(-1), ValueError, "eta must be finite and at least 0"),
        (lambda: GradientNoise(1, 0.55), TypeError, "noise_func"),
        (lambda: WeightDecay(-0.1), ValueError, "WeightDecay: rate must be finite and at least 0"),
        (lambda: Lasso(np.inf), ValueError, "Lasso: rate must be finite"),
        (lambda: setattr(WeightDecay(1), "rate", -1), ValueError, "rate"),
        (lambda: setattr(WeightDecay(1), "decay", 0.1), AttributeError, "Set rate"),
        (lambda: setattr(GradientClipping(1), "threshold", np.nan), ValueError, "above 0"),
        (lambda: setattr(GradientHardClipping(0, 1), "lower_bound", 2), ValueError, "at most 1"),
        (lambda: setattr(GradientHardClipping(0, 1), "upper_bound", np.nan), ValueError, "least 0"),
        (lambda: setattr(GradientNoise(1), "eta", np.inf), ValueError, "eta"),
        (lambda: setattr(GradientNoise(1), "noise_func", None), TypeError, "noise_func"),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
