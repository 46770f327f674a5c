"""Users' own functions: on arrays, with type checks, and under ``config.debug``."""

import gc
import pickle
import re
import weakref

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import Variable
from nnkit.gradient_check import check_backward
from nnkit.utils import type_check


class MulAndAdd(nnkit.Function):
    def forward_cpu(self, inputs):
        a, b = inputs
        return a * b, a + b

    def backward_cpu(self, inputs, grad_outputs):
        (a, b), (g_mul, g_add) = inputs, [0 if g is None else g for g in grad_outputs]
        return g_mul * b + g_add, g_mul * a + g_add


class Exp(nnkit.Function):
    def forward(self, inputs):
        self.retain_inputs(())
        self.retain_outputs((0,))
        return (np.exp(inputs[0]),)

    def backward(self, inputs, grad_outputs):
        assert inputs == (None,)
        return (self.output_data[0] * grad_outputs[0],)


def test_gradients_with_several_outputs_and_with_an_unused_one():
    a, b, g, h = np.random.standard_normal((4, 3))
    check_backward(MulAndAdd(), (a, b), (g, h))
    check_backward(lambda *xs: MulAndAdd()(*xs)[0], (a, b), g)


def test_one_instance_called_twice_keeps_each_calls_arrays():
    exp = Exp()
    check_backward(lambda x: exp(exp(x)), np.array([0.5, -1]), np.ones(2))
    y = exp(nnkit.Variable(np.zeros(1)))
    assert y.creator is exp.node and y.creator.function is exp and y.creator.label == "Exp"
    assert pickle.loads(pickle.dumps(exp))(np.zeros(1)).item() == 1


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        y = Exp()(Variable(np.ones(2)))
        function = weakref.ref(y.creator.function)
        del y
        assert function() is None
    finally:
        gc.enable()


def test_a_second_derivative_is_refused_not_dropped():
    x = Variable(np.array(1.0))
    (gx,) = nnkit.grad([Exp()(x) + x * x], [x], enable_double_backprop=True)
    assert gx.item() == pytest.approx(np.e + 2)
    with pytest.raises(RuntimeError, match="Exp has no second derivative"):
        nnkit.grad([gx], [x])


@pytest.mark.parametrize(
    ("method", "returned", "error", "message"),
    [
        ("backward", np.ones(1), TypeError, r"write `return \(gx,\)`"),
        ("backward", (None, None), ValueError, "returned 2 gradients"),
        ("backward", (np.ones(2),), ValueError, r"gradient 0 has shape \(2,\), but needs \(1,\)"),
        ("backward", (np.ones(1, "f"),), TypeError, "is float32, but needs to be float64"),
        ("backward_gpu", (None,), NotImplementedError, "not backward_cpu"),
    ],
)
def test_a_faulty_backward_is_named(method, returned, error, message):
    methods = {"forward": lambda self, xs: xs, method: lambda *_: returned}
    y = type("Faulty", (nnkit.Function,), methods)()(Variable(np.ones(1)))
    with pytest.raises(error, match=f"Faulty.*{message}"):
        y.backward()


def apply_checked(kind, conditions):
    class Picky(kind):
        def check_type_forward(self, in_types):
            type_check._argname(in_types, ("x", "w"))
            type_check.expect(*conditions(in_types, *in_types))

        def forward(self, inputs):
            return inputs[:1]

    op = Picky() if kind is nnkit.FunctionNode else nnkit.FunctionAdapter(Picky())
    return op.apply((np.ones((2, 3, 4), np.float32), np.ones((5, 12), np.float32)))[0]


kinds = pytest.mark.parametrize("kind", [nnkit.Function, nnkit.FunctionNode])


@kinds
@pytest.mark.parametrize("extra", [lambda x: True, lambda x: x.ndim.eval() == 3])
def test_conditions_that_hold(kind, extra):
    def conditions(types, x, w):
        yield from (types.size() == 2, x.dtype.kind == "f", np.dtype("f") == x.dtype, extra(x))
        yield type_check.prod(x.shape[1:]) == w.shape[1]
        yield from (x.shape[i] > 1 for i in range(x.ndim))
        type_check.expect_broadcast_shapes(x.shape, (3, 1))

    assert apply_checked(kind, conditions).shape == (2, 3, 4)


@kinds
@pytest.mark.parametrize(
    ("conditions", "expect", "actual"),
    [
        (lambda t, x, w: [t.size() == 1], "in_types.size() == 1", "2 != 1"),
        (lambda t, x, w: [x.dtype.kind == "i"], "x.dtype.kind == 'i'", "'f' != 'i'"),
        (lambda t, x, w: [x.dtype == np.int32], "x.dtype == int32", "float32 != int32"),
        (lambda t, x, w: [x.shape[1] == w.shape[1]], "x.shape[1] == w.shape[1]", "3 != 12"),
        (lambda t, x, w: [w.ndim > 2, w.shape[2] == 1], "w.ndim > 2", "2 <= 2"),
        (lambda t, x, w: [w.shape[2] == 1], "w.shape[2] == 1", "tuple index out of range"),
        (lambda t, x, w: [2 * (x.ndim - 1) < 4], "2 * (x.ndim - 1) < 4", "4 >= 4"),
        (lambda t, x, w: [type_check.prod(x.shape[:2]) != 6], "prod(x.shape[:2]) != 6", "6 == 6"),
        (lambda t, x, w: [w.shape == (x.ndim, 1)], "w.shape == (x.ndim, 1)", "(5, 12) != (3, 1)"),
        (lambda t, x, w: [True, x.ndim in (1, 2)], "condition 1 of expect", "False"),
        (lambda t, x, w: type_check._argname(t, ("x",)), "1 inputs (x)", "2 inputs"),
    ],
)
def test_a_failed_condition_gives_expected_and_actual(kind, conditions, expect, actual):
    with pytest.raises(type_check.InvalidType) as caught:
        apply_checked(kind, conditions)
    first, *rest = str(caught.value).splitlines()
    assert first.startswith("Picky") and rest == [f"Expect: {expect}", f"Actual: {actual}"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with nnkit.using_config("type_check", False):
        apply_checked(kind, conditions)


@pytest.mark.parametrize(
    ("value", "function", "message"),
    [
        (-1, lambda x: F.exp(F.log(x)), "Log.forward made a NaN"),
        (np.nan, lambda x: F.log(F.exp(x)), "Exp.forward was given a NaN"),
        (0, lambda x: F.sqrt(F.exp(x) - 1) * 0, "Sqrt.backward made a NaN"),
        (0, lambda x: F.forget(lambda a: F.sqrt(a) * 0, x), "Sqrt.backward made a NaN"),
        (np.inf, F.sin, "Sin.forward made a NaN in result 0, from an infinity in array 0"),
        (1000, lambda x: 1 / Exp()(x), "Exp.forward made an infinity"),
        (0, lambda x: F.sqrt(x) - F.sqrt(x), "Sqrt.backward made an infinity"),
        (0, lambda x: x * 1e308 + x * 1e308, "Adding two gradients made an infinity"),
    ],
)
def test_debug_names_the_first_nan_or_infinity(value, function, message):
    x = Variable(np.array(value, float))
    with np.errstate(all="ignore"):
        function(x).backward()
        assert not np.isfinite([x.grad, function(x).array]).all()
        x.cleargrad()
        with (
            nnkit.using_config("debug", True),
            pytest.raises(RuntimeError, match=message) as caught,
        ):
            function(x).backward()
    assert "Adding" in message or re.search(r"applied at .*test_function.py:\d+", str(caught.value))


@pytest.mark.parametrize(
    "masked",
    [
        lambda x: F.where(x > 1, x, -np.inf),
        lambda x: x + np.array([[-np.inf, 0]]),
        lambda x: F.pad(x, [(0, 0), (0, 1)], "constant", constant_values=-np.inf),
        lambda x: F.concat([x, x - np.inf]),
    ],
)
def test_debug_lets_the_infinities_of_a_mask_pass(masked):
    x = Variable(np.array([[1.0, 2.0]]))
    with nnkit.using_config("debug", True):
        scores = masked(x)
        assert np.isinf(scores.array).any()
        F.softmax(scores)[0, 1].backward()
    assert np.isfinite(x.grad).all()


def test_set_debug_and_get_dtype():
    with nnkit.using_config("debug", False), nnkit.using_config("dtype", "float16"):
        nnkit.set_debug(True)
        assert nnkit.is_debug() and nnkit.config.debug
        assert (nnkit.get_dtype(), nnkit.get_dtype("d")) == (np.float16, np.float64)
    assert not nnkit.is_debug()
