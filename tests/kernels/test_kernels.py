"""Every kernel in the registry, on each instruction set and at several thread counts."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nnkit import _kernels
from nnkit._arrays import FLOAT16, FLOAT32, FLOAT64, FLOATS
from nnkit._kernels.cpu import runtime
from nnkit._kernels.registry import KERNELS
from tests.kernels.arrays import Arrays
from tests.kernels.cases import CASES, LARGE_LAYERS
from tests.kernels.compare import assert_matches, expected_results, run

EXAMPLES = 25
THREAD_COUNTS = (1, 2, 5)
CONVOLUTIONS = ("conv_forward", "conv_grad_input", "conv_grad_weight")
C_CONTIGUOUS = ("conv_grad_weight", "matmul")


def check(name, call):
    kernel = getattr(_kernels, name)
    expected = expected_results(KERNELS[name].reference, call)
    inputs = [arg for arg in call.args if isinstance(arg, np.ndarray)]
    for isa in runtime.available_isas():
        runtime.set_isa(isa)
        bits = set()
        for threads in THREAD_COUNTS:
            runtime.set_num_threads(threads)
            results = run(kernel, call)
            bits.add(tuple(result.tobytes() for result in results))
        assert_matches(results, expected, call, f"{name} on {isa}")
        assert len(bits) == 1, f"{name} on {isa}: the thread count changes the bits"
        if name in C_CONTIGUOUS:
            assert results[0].flags.c_contiguous
        if name != "reshape":
            assert not any(np.may_share_memory(y, x) for y in results for x in inputs)


def test_every_kernel_has_cases():
    assert sorted(CASES) == sorted(KERNELS)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", KERNELS)
def test_matches_reference(name, dtype):
    # Convolutions have the most paths, and float32 has the most tuning.
    weight = (3 if name in CONVOLUTIONS else 1) * (2 if dtype == FLOAT32 else 1)

    @settings(max_examples=weight * EXAMPLES, phases=[Phase.generate])  # seeds do not shrink
    @given(st.data())
    def holds(data):
        check(name, data.draw(CASES[name].calls(dtype)))

    holds()


def _large_cases():
    for name, cases in CASES.items():
        for index in range(len(cases.large_shapes)):
            yield name, index, FLOAT32
        yield name, 0, FLOAT64
        yield name, len(cases.large_shapes) - 1, FLOAT16


@pytest.mark.parametrize(("name", "index", "dtype"), list(_large_cases()), ids=str)
def test_large_case_matches_reference(name, index, dtype):
    check(name, CASES[name].large_call(index, dtype))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_winograd_keeps_a_non_finite_value_in_the_outputs_that_see_it(name, value):
    layer = LARGE_LAYERS[0]._replace(in_channels=48, out_channels=40)
    call = CASES[name].build(Arrays(FLOAT32), layer)
    assert call.winograd
    call.args[0][-1, -1, 9, 14] = value
    check(name, call)
