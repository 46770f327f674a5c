"""Every public optimizer, on the device against the CPU."""

import numpy as np
import pytest

import nnkit
from tests.cases.checks import LAYOUTS, TOLERANCE
from tests.gpu.arrays import to_cpu, to_gpu

PUBLIC = [getattr(nnkit.optimizers, name) for name in nnkit.optimizers.__all__]
OPTIMIZERS = [kind for kind in PUBLIC if issubclass(kind, nnkit.Optimizer)]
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
