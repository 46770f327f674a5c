"""The tests that every row of the case table gets."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit.gradient_check import check_backward, check_double_backward
from tests import edges
from tests.cases import FUNCTION_CASES, ROWS, recorded
from tests.cases.checks import LAYOUTS, assert_dtype_kept, assert_same_results, broadcast, read_only
from tests.cases.table import float_variables


def rows(condition=lambda case: True):
    chosen = [case for case in FUNCTION_CASES if condition(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.id)


def has_state(case):
    return any(spec.role == "state" for spec in case.inputs)


def test_every_public_function_has_a_row():
    assert set(F.__all__) - {case.name for case in FUNCTION_CASES} == set()


def test_rows_are_distinct():
    assert len({row.seed for row in ROWS}) == len(ROWS)


@rows(lambda case: case.oracle)
def test_matches_the_oracle(case):
    expected = recorded(case)
    assert expected, "Not recorded yet: see tests/cases/record.py."
    results = case.run(nnkit)
    assert_same_results(results, expected)
    assert_dtype_kept(results, np.float64)


@rows()
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_dtypes(case, dtype):
    results = case.run(nnkit, dtype)
    assert_dtype_kept(results, dtype)
    assert_same_results(results, case.run(nnkit), dtype)


def as_function(case):
    """Returns the row as a function of its differentiated inputs, those, and output gradients."""
    arrays = case.arrays()
    positions = [i for i, spec in enumerate(case.inputs) if spec.role == "variable"]

    def function(*variables):
        values = dict(enumerate(arrays)) | dict(zip(positions, variables))
        with nnkit.using_config("train", case.train):
            outputs = case.call(F, values.values())
        return tuple(float_variables(nnkit, outputs))

    xs = tuple(arrays[i] for i in positions)
    gys = tuple(
        case.output_gradient(i, y.shape) for i, y in enumerate(function(*map(nnkit.Variable, xs)))
    )
    return function, xs, gys


PRECISE = {"eps": 1e-6, "atol": 1e-7, "rtol": 1e-6}


@rows(lambda case: case.differentiable)
def test_first_derivatives(case):
    check_backward(*as_function(case), **PRECISE)


@rows(lambda case: case.differentiable)
def test_second_derivatives(case):
    function, xs, gys = as_function(case)
    ggxs = tuple(np.asarray(np.random.standard_normal(x.shape)) for x in xs)
    check_double_backward(function, xs, gys, ggxs, **PRECISE)


@rows(lambda case: case.differentiable)
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_recorded_and_partial_passes_give_the_same_gradients(case, dtype):
    expected = case.run(nnkit)
    positions = [i for i, spec in enumerate(case.inputs) if spec.role == "variable"]
    for wanted in positions:
        for is_recorded in (False, True):
            values = case.wrap(nnkit.Variable, case.arrays(dtype))
            for i in positions:
                values[i].requires_grad = i == wanted
            with nnkit.using_config("train", case.train):
                ys = float_variables(nnkit, case.call(F, values))
            gys = [
                nnkit.Variable(case.output_gradient(i, y.shape, dtype)) for i, y in enumerate(ys)
            ]
            (gx,) = nnkit.grad(ys, [values[wanted]], gys, enable_double_backprop=is_recorded)
            name = f"grad_x{wanted}"
            assert gx.dtype == dtype
            assert_same_results({name: gx.array}, {name: expected[name]}, dtype)


@rows()
def test_odd_arrays(case):
    expected = case.run(nnkit, np.float32)
    for layout in LAYOUTS.values():
        assert_same_results(case.run(nnkit, np.float32, layout), expected, np.float32)


@rows(lambda case: not has_state(case))
def test_read_only_and_broadcast_arrays(case):
    assert_same_results(case.run(nnkit, prepare=read_only), case.run(nnkit))
    expected = case.run(nnkit, prepare=lambda array: broadcast(array).copy())
    assert_same_results(case.run(nnkit, prepare=broadcast), expected)


@rows(lambda case: not has_state(case))
def test_inputs_and_gradients_are_left_unchanged(case):
    seen = []

    def remember(array):
        seen.append((array, array.copy()))
        return array

    case.run(nnkit, np.float32, remember)
    for array, original in seen:
        np.testing.assert_array_equal(array, original)


@rows(lambda case: case.differentiable)
def test_inputs_refilled_before_backward_do_not_reach_it(case):
    arrays, call = edges.arrays_of(case), edges.Caller(case)
    outputs = call(arrays)
    expected = call.results(*outputs)
    for array in arrays:
        array[...] = 1
    gradients = {key: g for key, g in call.results(*outputs).items() if key.startswith("g")}
    assert_same_results(gradients, {key: expected[key] for key in gradients})


@rows(lambda case: case.body is None)
def test_bare_arrays_give_the_same_values_and_need_no_gradient(case):
    with nnkit.using_config("train", case.train):
        y = case.call(F, case.arrays())[0]
    assert not y.requires_grad
    assert_same_results({"y0": y.array}, {"y0": case.run(nnkit)["y0"]})
