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
    assert set(L.__all__) - {case.name for case in LINK_CASES} == set()


@rows(lambda case: case.oracle)
def test_matches_chainer_from_the_same_seed(case):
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
    layer, xs = case.build(nnkit), tuple(case.arrays())

    def function(*inputs):
        return layer(*inputs, **case.call_kwargs)

    gy = case.output_gradient(0, function(*xs).shape)
    check_backward(function, xs, gy, tuple(layer.params()), eps=1e-6, atol=1e-7, rtol=1e-6)


@rows()
def test_odd_arrays(case):
    expected = case.run(nnkit, np.float32)
    for layout in LAYOUTS.values():
        assert_same_results(case.run(nnkit, np.float32, layout), expected, np.float32)


@rows()
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda link: pickle.loads(pickle.dumps(link))])
def test_a_copy_behaves_the_same(case, clone):
    assert_same_results(case.run(nnkit, prepare_link=clone), case.run(nnkit))


@rows()
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_an_input_of_another_dtype_is_refused_and_leaves_no_trace(case, dtype):
    layer = case.build(nnkit, np.float32)
    was_shaped = [param.is_initialized for param in layer.params()]
    with pytest.raises(TypeError, match=rf"x is {dtype} but .* float32.*x.astype\(np.float32\)"):
        layer(*[np.ones(x.shape, dtype) for x in case.arrays()], **case.call_kwargs)
    assert [param.is_initialized for param in layer.params()] == was_shaped


@rows()
@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("train", [False, True])
def test_empty_batch(case, train, is_recorded):
    layer, (x,) = case.build(nnkit), case.arrays()
    shape = layer(x, **case.call_kwargs).shape
    state = copy.deepcopy({name: getattr(layer, name) for name in layer._persistent})
    x = nnkit.Variable(x[:0])
    with nnkit.using_config("train", train):
        y = layer(x, **case.call_kwargs)
    assert y.shape == (0, *shape[1:])
    nnkit.functions.sum(y).backward(enable_double_backprop=is_recorded)
    assert x.grad.shape == x.shape
    for param in layer.params():
        np.testing.assert_array_equal(param.grad, np.zeros(param.shape))
    np.testing.assert_equal({name: getattr(layer, name) for name in state}, state)
