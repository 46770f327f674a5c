"""Twenty steps of each optimizer and hook against Chainer's, which were taken in float64."""

import inspect
import json

import numpy as np
import pytest

import nnkit
from tests.optimizers.cases import CASES, HOOKS, OPTIONS, RECORDING

with np.load(RECORDING) as file:
    RECORDED = dict(file)


def assert_as_recorded(name, results, dtype):
    """A float16 run keeps master weights, so only their last rounding is float16's."""
    expected = {k.split(":")[1]: a for k, a in RECORDED.items() if k.startswith(f"{name}:")}
    if dtype == np.float16:
        expected |= {f"{k}/fp32_param": a for k, a in expected.items() if k.count("/") == 1}
    assert results.keys() == expected.keys()
    for key, wanted in expected.items():
        array = results[key]
        assert array.dtype == (dtype if key.count("/") == 1 else np.promote_types(dtype, "f"))
        assert array.shape == wanted.shape
        precision = {2: 1e-3, 4: 1e-5, 8: 1e-13}[array.itemsize]
        np.testing.assert_allclose(array, wanted, 0, precision * abs(wanted).max(), False, key)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_twenty_steps(name, dtype):
    assert_as_recorded(name, CASES[name].run(nnkit, dtype), dtype)


def test_every_optimizer_and_hook_has_a_case():
    assert set(nnkit.optimizers.__all__) == {*OPTIONS, "norms_and_biases"}
    assert set(nnkit.optimizer_hooks.__all__) == set(HOOKS)


@pytest.mark.parametrize("name", OPTIONS)
def test_the_arguments_are_chainers_and_are_attributes(name):
    kind, expected = getattr(nnkit.optimizers, name), json.loads(RECORDED["signatures"].item())
    arguments = inspect.signature(kind).parameters.values()
    assert [[p.name, p.default] for p in arguments if p.kind != p.KEYWORD_ONLY] == expected[name]
    assert [[key, getattr(kind(), key)] for key, _ in expected[name]] == expected[name]


@pytest.mark.parametrize("shape", [(), (5, 7), (0, 2)])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_plain_float16_step_is_a_float32_step_rounded(name, shape):
    half, full = (nnkit.Link(p=(shape, dtype)) for dtype in (np.float16, np.float32))
    optimizers = [getattr(nnkit.optimizers, name)().setup(link) for link in (half, full)]
    optimizers[0].use_fp32_update(False)
    array = half.p.array
    array[...] = np.random.normal(0, 0.01, shape)
    for size in 0, 1e-4, 1, 1000:  # whose squares, like eps, are beyond float16
        full.p.array[...] = array
        half.p.grad = np.asarray(np.random.normal(0, size, shape), np.float16)
        full.p.grad = half.p.grad.astype(np.float32)
        for optimizer in optimizers:
            optimizer.update()
        np.testing.assert_array_equal(array, full.p.array.astype(np.float16), strict=True)
    assert np.isfinite(array).all()
    for key, state in full.p.update_rule.state.items():
        np.testing.assert_array_equal(half.p.update_rule.state[key], state, strict=True)
