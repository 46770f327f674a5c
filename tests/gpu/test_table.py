"""Every row of the case table, function or link, on the device against the CPU in float64."""

import numpy as np
import pytest

import nnkit
from tests.cases import ROWS, LinkCase
from tests.cases.checks import LAYOUTS, assert_dtype_kept, assert_same_results, broadcast
from tests.cases.table import float_variables
from tests.gpu.arrays import to_cpu, to_gpu

dtypes = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
STRIDED = [LAYOUTS[name] for name in ("reversed", "transposed", "channels-last", "sliced")]


def rows(condition=lambda row: True):
    chosen = [row for row in ROWS if condition(row)]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.id)


def unchanged(value):
    return value


def link_to_gpu(link):
    return link.to_device(0)


def run_on_gpu(row, dtype, layout=unchanged):
    options = {"prepare_link": link_to_gpu} if isinstance(row, LinkCase) else {}
    return to_cpu(row.run(nnkit, dtype, lambda array: to_gpu(layout(array)), **options))


@dtypes
@rows()
def test_values_and_gradients(row, dtype):
    results = run_on_gpu(row, dtype)
    assert_dtype_kept(results, dtype)
    assert_same_results(results, row.run(nnkit), dtype)


@rows()
def test_strided_arrays(row):
    expected = row.run(nnkit)
    for layout in STRIDED:
        assert_same_results(run_on_gpu(row, np.float32, layout), expected, np.float32)


@rows(lambda row: all(spec.role != "state" for spec in row.inputs))
def test_broadcast_arrays(row):
    expected = row.run(nnkit, prepare=lambda array: broadcast(array).copy())
    # In float64, since equal rows leave batch norm no variance, which magnifies every rounding.
    assert_same_results(run_on_gpu(row, np.float64, broadcast), expected)


def second_derivatives(row, dtype, move=unchanged, move_link=unchanged):
    """Returns, by name, the gradients of a recorded backward pass and the gradients of those."""
    values = row.wrap(nnkit.Variable, map(move, row.arrays(dtype)))
    xs = [value for value in values if isinstance(value, nnkit.Variable)]
    with nnkit.using_config("train", row.train), nnkit.using_config("dtype", np.dtype(dtype)):
        if isinstance(row, LinkCase):
            link = move_link(row.build(nnkit, dtype))
            outputs = row.call(link, values)
            xs += [param for _, param in sorted(link.namedparams())]
        else:
            outputs = row.call(nnkit.functions, values)

    def gradients_for(ys, first_index):
        arrays = [row.output_gradient(i, y.shape, y.dtype) for i, y in enumerate(ys, first_index)]
        return [nnkit.Variable(move(array)) for array in arrays]

    ys = float_variables(nnkit, outputs)
    gys = gradients_for(ys, 0)
    first = [g for g in nnkit.grad(ys, xs, gys, enable_double_backprop=True) if g is not None]
    second = nnkit.grad(first, xs + gys, gradients_for(first, len(ys)))
    results = {f"first{i}": g.array for i, g in enumerate(first)}
    return results | {f"second{i}": g.array for i, g in enumerate(second) if g is not None}


@dtypes
@rows(lambda row: isinstance(row, LinkCase) or row.differentiable)
def test_second_derivatives(row, dtype):
    results = to_cpu(second_derivatives(row, dtype, to_gpu, link_to_gpu))
    assert_dtype_kept(results, dtype)
    assert_same_results(results, second_derivatives(row, np.float64), dtype)
