"""``chainer.functions`` beyond ``nnkit.functions``, against Chainer's recorded results."""

import builtins
import json
import pickle
import pkgutil
import sys
import traceback

import numpy as np
import pytest

import nnkit
from tests.compat import function_cases as cases

RECORDED = json.loads(cases.RECORDED.read_text())
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def assert_as_recorded(chainer, call, xp):
    found = cases.results(chainer, call, cases.ORDERS[call], xp)
    tolerance = 4e-3 if "'e'" in call else 1e-5 if "'f'" in call or "L." in call else 1e-7
    for array, (dtype, shape, values) in zip(found, RECORDED[call], strict=True):
        assert (array.dtype, array.shape) == (dtype, tuple(shape))
        np.testing.assert_allclose(array.ravel(), values, tolerance, tolerance)


@pytest.mark.parametrize("call", cases.ORDERS)
def test_results_and_gradients(chainer, call):
    assert_as_recorded(chainer, call, np)


@pytest.mark.parametrize("call", cases.REFUSED)
def test_chainers_type_catches_the_error(chainer, call):
    invalid, name = chainer.utils.type_check.InvalidType, RECORDED[call]
    with pytest.raises(getattr(builtins, name, invalid)) as caught:
        cases.results(chainer, call)
    assert name != "InvalidType" or isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    "call",
    [
        "F.dropout(x(2), 1.0)",
        "F.softmax_cross_entropy(x(2, 3), i(3, 2), reduce='sum')",
        "F.relu(x(2), slope=1)",
        "F.forget(lambda: int('one'))",
        "chainer.Sequential(lambda x: int('one'))(x(2))",
    ],
)
def test_other_errors_are_no_invalid_type(chainer, call):
    with pytest.raises((TypeError, ValueError)) as caught:
        cases.results(chainer, call)
    assert not isinstance(caught.value, chainer.utils.type_check.InvalidType)


def test_an_error_keeps_its_words_and_origin_and_can_be_pickled(chainer):
    with pytest.raises(ValueError) as plain:
        nnkit.functions.reshape(X, (5,))
    assert type(plain.value) is ValueError
    with pytest.raises(AssertionError) as caught:
        chainer.functions.reshape(X, (5,))
    assert traceback.extract_tb(caught.tb)[-1] == traceback.extract_tb(plain.tb)[-1]
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (str(error), type(error)) == (str(plain.value), caught.type)
    with pytest.raises(ValueError) as caught:
        chainer.functions.cholesky(X)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_plain_nnkit_still_refuses_mixed_dtypes():
    with pytest.raises(TypeError, match="float64"):
        nnkit.links.Linear(4, 2, nobias=True)(X.astype(float))


def test_two_meanings_of_a_switch_warn(chainer):
    x, W = np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2))
    with pytest.warns(UserWarning, match="use_cudnn=True in Chainer 1, but cover_all=True"):
        assert chainer.functions.convolution_2d(x, W, None, 2, 0, True).shape == (1, 1, 2, 2)


def test_dropouts_mask(chainer):
    for x in X, np.linspace(-1, 1, 200, dtype=np.float16):
        y = chainer.functions.dropout(chainer.Variable(x), 0.3)
        np.testing.assert_array_equal(y.array, x * y.creator.mask)
    op = chainer.functions.noise.dropout.Dropout(0.5)
    (first,), (second,) = op.apply((X,)), op.apply((X * 2,))
    assert set(op.mask.ravel()) == {0, 2}
    np.testing.assert_array_equal([first.array, second.array], [X * op.mask, X * 2 * op.mask])


def test_what_changes_nothing_gives_the_variable_itself(chainer):
    F, x = chainer.functions, chainer.Variable(X)
    assert all(f(x, (3, 4)) is x for f in (F.reshape, F.broadcast_to, F.sum_to))
    assert F.cast(x, "f") is not x
    with chainer.no_backprop_mode():
        assert F.cast(x, "f") is x


def test_batch_matmul_is_deprecated_at_the_callers_line(chainer):
    with pytest.warns(DeprecationWarning, match="matmul") as caught:
        chainer.functions.batch_matmul(X, X, transa=True)
    assert caught[0].filename == __file__


def test_labels(chainer):
    math = chainer.functions.math
    ops = math.basic_math.Mul(), math.basic_math.SubFromConstant(-2), math.basic_math.AddConstant(X)
    assert [op.label for op in ops] == ["_ * _", "(-2) - _", "_ + constant array"]
    assert math.erfinv.ErfInv().label == "erfinv"


def test_functions_and_classes_can_be_pickled(chainer):
    for path in "functions:sum", "functions:mean", "functions:zoneout", "functions.math.clip:Clip":
        value = pkgutil.resolve_name(f"chainer.{path}")
        assert pickle.loads(pickle.dumps(value)) is value


def test_whitening_refuses_a_second_derivative(chainer):
    x = chainer.Variable(X.T.copy())
    y = chainer.functions.decorrelated_batch_normalization(x, groups=3)
    (gx,) = chainer.grad([y[0, 0]], [x], enable_double_backprop=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gx[0, 0].backward()


def test_without_scipy(chainer, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    assert chainer.functions.ndtr(np.zeros(())).array == 0.5
    with pytest.raises(ImportError, match="pip install scipy"):
        chainer.functions.lgamma(X)
