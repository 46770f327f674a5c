"""The tests that every link's row of the case table gets."""

import copy
import pickle

import numpy as np
import pytest

import nnkit
import nnkit.links as L
from nnkit.gradient_check import check_backward
from tests.cases import LINK_CASES, recorded
from tests.cases.checks import LAYOUTS, assert_dtype_kept, assert_same_results


def rows(condition=lambda case: True):
    chosen = [case for case in LINK_CASES if condition(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.id)


def test_every_public_link_has_a_row():
    assert set(L.__all__) - {case.name for case in LINK_CASES} == {"KeyValueCache"}  # not a link


@rows(lambda case: case.oracle)
def test_matches_the_oracle_from_the_same_seed(case):
    expected = recorded(case)
    assert expected, "Not recorded yet: see tests/cases/record.py."
    assert_same_results(case.run(nnkit), expected)


@rows()
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_dtypes(case, dtype):
    results = case.run(nnkit, dtype)
    assert_dtype_kept(results, dtype)
    assert_same_results(results, case.run(nnkit), dtype)


@rows()
def test_derivatives(case):
    layer, arrays = case.build(nnkit), case.arrays()
    positions = [i for i, spec in enumerate(case.inputs) if spec.role == "variable"]

    def function(*variables):
        if hasattr(layer, "reset_state"):
            layer.reset_state()
        np.random.seed(case.seed)
        return case.call(
            layer, (dict(enumerate(arrays)) | dict(zip(positions, variables))).values()
        )

    xs = tuple(arrays[i] for i in positions)
    gys = tuple(case.output_gradient(i, y.shape) for i, y in enumerate(function(*xs)))
    check_backward(function, xs, gys, tuple(layer.params()), eps=1e-6, atol=1e-7, rtol=1e-6)


@rows()
def test_odd_arrays(case):
    expected = case.run(nnkit, np.float32)
    for layout in LAYOUTS.values():
        assert_same_results(case.run(nnkit, np.float32, layout), expected, np.float32)


@rows()
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda link: pickle.loads(pickle.dumps(link))])
def test_a_copy_behaves_the_same(case, clone):
    assert_same_results(case.run(nnkit, prepare_link=clone), case.run(nnkit))


@rows(lambda case: any(spec.role == "variable" for spec in case.inputs))
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_an_input_of_another_dtype_is_refused_and_leaves_no_trace(case, dtype):
    layer = case.build(nnkit, np.float32)
    was_shaped = [param.is_initialized for param in layer.params()]
    inputs = [np.ones(x.shape, dtype) if x.dtype.kind == "f" else x for x in case.arrays()]
    with pytest.raises(TypeError, match=rf" is {dtype} but .* float32.*\.astype\(np.float32\)"):
        case.call(layer, inputs)
    assert [param.is_initialized for param in layer.params()] == was_shaped


@rows(lambda case: case.batched)
@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("train", [False, True])
def test_empty_batch(case, train, is_recorded):
    layer = case.build(nnkit)
    shapes = [y.shape for y in case.call(layer, case.arrays())]
    if hasattr(layer, "reset_state"):
        layer.reset_state()
    state = copy.deepcopy({name: getattr(layer, name) for name in layer._persistent})
    values = case.wrap(nnkit.Variable, [x[:0] for x in case.arrays()])
    with nnkit.using_config("train", train):
        ys = case.call(layer, values)
    assert [y.shape for y in ys] == [(0, *shape[1:]) for shape in shapes]
    sum(map(nnkit.functions.sum, ys)).backward(enable_double_backprop=is_recorded)
    for x in values:
        assert not isinstance(x, nnkit.Variable) or x.grad.shape == x.shape
    for param in layer.params():
        np.testing.assert_array_equal(param.grad, np.zeros(param.shape))
    np.testing.assert_equal({name: getattr(layer, name) for name in state}, state)
