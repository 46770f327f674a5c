"""Every public optimizer and hook, on the device against the CPU."""

import numpy as np
import pytest

import nnkit
from tests import hostcuda
from tests.cases.checks import LAYOUTS, TOLERANCE
from tests.gpu.arrays import to_cpu, to_gpu
from tests.optimizers.cases import CASES, HOOKS
from tests.optimizers.test_recorded import assert_as_recorded

PUBLIC = [getattr(nnkit.optimizers, name) for name in nnkit.optimizers.__all__]
OPTIMIZERS = [x for x in PUBLIC if isinstance(x, type) and issubclass(x, nnkit.Optimizer)]
SHAPES = {"matrix": (5, 7), "scalar": (), "empty": (0, 2)}


def twenty_steps(kind, dtype, on_gpu):
    """Returns the parameters and their rules' state, by name."""
    rng = np.random.default_rng(0)
    link = nnkit.Link(**{name: (shape, dtype) for name, shape in SHAPES.items()})
    for param in link.params():
        param.array[...] = 0  # so that the steps, which are small, are all there is to compare
    optimizer = kind().setup(link.to_device(0) if on_gpu else link)
    for step in range(20):
        for param in link.params():
            grad = rng.normal(1, 1, param.shape).astype(dtype)
            grad = LAYOUTS["transposed"](grad) if step % 2 else grad
            param.grad = to_gpu(grad) if on_gpu else grad
        optimizer.update()
    results = {}
    for name, param in link.namedparams():
        results[name] = param.array
        results |= {f"{name}/{key}": value for key, value in param.update_rule.state.items()}
    return results


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_twenty_steps(kind, dtype):
    results = to_cpu(twenty_steps(kind, dtype, on_gpu=True))
    expected = twenty_steps(kind, dtype, on_gpu=False)
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        bound = TOLERANCE[wanted.dtype.type] * np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(results[name], wanted, 0, bound, False, name, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("-defaults")])
def test_twenty_steps_as_recorded(name, dtype):
    assert_as_recorded(name, to_cpu(CASES[name].run(nnkit, dtype, to_device=0)), dtype)


def with_all_hooks(*devices):
    """Returns an optimizer, and a loss for it, with a float16 parameter on each device."""
    model = nnkit.ChainList(*(nnkit.Link(p=(9, np.float16)).to_device(d) for d in devices))
    for param in model.params():
        nnkit.backend.copyto(param.array, np.linspace(-1, 1, 9))
    optimizer = nnkit.optimizers.SGD(0.5).setup(model)
    optimizer.use_fp32_update()
    for name, arguments in (HOOKS | {"GradientNoise": (0.1,)}).items():
        optimizer.add_hook(getattr(nnkit.optimizer_hooks, name)(*arguments))
    F = nnkit.functions
    return optimizer, lambda: sum(F.copy(F.sum(p * p), devices[0]) for p in model.params())


def test_hooks_and_scaling_on_a_model_that_spans_devices(two_devices):
    def masters(*devices):
        np.random.seed(0)
        optimizer, loss = with_all_hooks(*devices)
        optimizer.set_loss_scale(64)
        optimizer.update(loss)
        optimizer.target.to_cpu()
        return [p.update_rule.state["fp32_param"] for p in optimizer.target.params()]

    np.testing.assert_allclose(masters(1, 0, -1), masters(-1, -1, -1), atol=1e-6)


@pytest.mark.parametrize("scaling", [False, True])
def test_hooks_transfer_nothing_and_loss_scaling_reads_one_flag(on_host, scaling):
    optimizer, loss = with_all_hooks(0, 0)
    if scaling:
        optimizer.loss_scaling()
    loss().backward(loss_scale=optimizer.loss_scale)
    before = hostcuda.stats.copy()
    optimizer.update()
    spent = hostcuda.stats - before
    assert spent["launched"] > 0
    assert (spent["h2d"], spent["d2h"]) == (0, int(scaling))


def test_a_waiting_rules_state_follows_the_model():
    link = nnkit.Link(p=(2, np.float16))
    link.p.array[...] = 0
    first, second = (nnkit.optimizers.MomentumSGD(1, 0.5).setup(link) for _ in range(2))
    for device in -1, 0, -1:
        link.to_device(device)
        for optimizer in first, second:
            optimizer.update(lambda: nnkit.functions.sum(link.p))
    assert link.p.array.tolist() == [-8.5, -8.5]
