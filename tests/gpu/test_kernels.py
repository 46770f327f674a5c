"""Every kernel in the registry, on the device, against its reference in float64 on the host."""

import importlib
import itertools
from inspect import ismodule
from random import Random

import pytest

from nnkit import _kernels
from nnkit._base.arrays import FLOAT32, FLOATS
from nnkit._kernels.registry import KERNELS
from tests.gpu.arrays import Mirror, to_cpu
from tests.kernels.arrays import Arrays
from tests.kernels.cases import CASES
from tests.kernels.compare import arrays_in, assert_matches, expected_results, run, with_arrays

DRAWS = 25
MAX_ELEMENTS = 20_000  # of any argument, since on the host one core runs every thread


def on_gpu(kernel):
    """Returns the kernel as a function of host arrays."""

    def function(*args):
        mirrors = {id(array): Mirror(array) for array in arrays_in(args)}
        results = kernel(*with_arrays(args, lambda array: mirrors[id(array)].array))
        for mirror in mirrors.values():
            mirror.copy_back()
        if results is None:
            return None
        results = results if isinstance(results, tuple) else (results,)
        if kernel.__name__.startswith("attention"):  # whose flag is known on the host
            return *to_cpu(dict(enumerate(results[:-1]))).values(), results[-1]
        return tuple(to_cpu(dict(enumerate(results))).values())

    return function


def hand_written():
    """Returns the texts of the kernels, by name."""
    package = importlib.import_module("nnkit._kernels.gpu")
    values = [
        x for module in vars(package).values() if ismodule(module) for x in vars(module).values()
    ]
    values += [package.depthwise._grad_weight_kernel(1, 3), *package.update.RULES.values()]
    return {text.name: text for text in values if isinstance(text, package.cuda_source.Source)}


def check(name, call, label=""):
    call = call._replace(winograd=False)  # which only the CPU has, with a wider tolerance
    expected = expected_results(KERNELS[name].reference, call)
    assert_matches(run(on_gpu(getattr(_kernels, name)), call), expected, call, label or name)


def small_calls(name, dtype):
    """Yields calls without end, each with its description."""
    for seed in itertools.count():
        random = Random(f"{name} {dtype} {seed}")
        make, shape = Arrays.drawn(random, dtype), CASES[name].draw_shape(random)
        call = CASES[name].build(make, shape)
        if all(array.size <= MAX_ELEMENTS for array in arrays_in(call.args)):
            yield call, f"{name}({make}, {shape})"


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", KERNELS)
def test_matches_reference(name, dtype):
    for call, label in itertools.islice(small_calls(name, dtype), DRAWS):
        check(name, call, label)


@pytest.mark.parametrize("name", KERNELS)
def test_large_cases_match_reference(name):
    for index in range(len(CASES[name].large_shapes)):
        check(name, CASES[name].large_call(index, FLOAT32))
