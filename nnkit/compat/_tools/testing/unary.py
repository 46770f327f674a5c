"""Writes the tests of an elementwise function of one argument."""

import warnings
from typing import Any

import numpy as np

from nnkit import get_device
from nnkit.compat._registry import provides
from nnkit.compat._tools.testing.cases import Decorator, for_each_case, parameterize, product
from nnkit.compat._tools.testing.conditions import gpu
from nnkit.compat._tools.testing.gradients import check_backward, check_double_backward
from nnkit.compat._tools.testing.helpers import assert_allclose
from nnkit.core import Function, FunctionNode, Variable

_CASES = {"shape": [(3, 2), ()], "dtype": [np.float16, np.float32, np.float64]}
_USUAL, _HALF = {"atol": 1e-4, "rtol": 1e-4}, {"atol": 0.000977, "rtol": 0.000977}
_HALF_GRADIENT = dict.fromkeys(["eps", "atol", "rtol"], 2**-4)
_DATA = {"forward": ["x"], "backward": ["x", "gy"], "double_backward": ["x", "gy", "ggx"]}


def _uniform(shape: tuple[int, ...], dtype: Any) -> tuple:
    return tuple(np.random.uniform(-1, 1, shape).astype(dtype) for _ in range(3))


def _test_of(kind: str, device: str) -> Any:
    def test(self: Any) -> None:
        data = (get_device(device).send(getattr(self, name)) for name in _DATA[kind])
        getattr(self, f"check_{kind}")(*data)

    return test


@provides("testing.unary_math_function_unittest")
def unary_math_function_unittest(
    func: Any,
    func_expected: Any = None,
    label_expected: str | None = None,
    make_data: Any = None,
    is_linear: bool | None = None,
    forward_options: dict | None = None,
    backward_options: dict | None = None,
    double_backward_options: dict | None = None,
) -> Decorator:
    """Gives a class tests of values and of two derivatives, on each shape, dtype and device."""
    kind = type(func) if isinstance(func, Function | FunctionNode) else None
    name = func.__name__ if kind is None else kind.__name__.lower()
    if is_linear is not None:
        warnings.warn("is_linear is no longer needed.", DeprecationWarning, stacklevel=2)
    if kind is None and label_expected is not None:
        raise ValueError("label_expected needs a Function object as func: only that has a label.")
    if func_expected is None and not hasattr(np, name):
        raise ValueError(f"NumPy has no {name!r} to compare with: give func_expected.")

    def call(x: Variable) -> Any:
        if kind is None:
            return func(x)
        return kind().apply((x,))[0] if issubclass(kind, FunctionNode) else kind()(x)

    def setUp(self: Any) -> None:
        self.x, self.gy, self.ggx = (make_data or _uniform)(self.shape, self.dtype)
        is_half = self.dtype == np.float16
        gradient = {"dtype": np.float64} | (_HALF_GRADIENT if is_half else _USUAL)
        self.forward_options = (_HALF if is_half else _USUAL) | (forward_options or {})
        self.backward_options = gradient | (backward_options or {})
        self.double_backward_options = gradient | (double_backward_options or {})

    def check_forward(self: Any, x: Any) -> None:
        y = call(Variable(x))
        self.assertEqual(y.dtype, x.dtype)
        expected = (func_expected or getattr(np, name))(self.x, dtype=self.dtype)
        assert_allclose(expected, y, **self.forward_options)

    members = {
        "setUp": setUp,
        "check_forward": check_forward,
        "check_backward": lambda self, *data: check_backward(call, *data, **self.backward_options),
        "check_double_backward": lambda self, *data: check_double_backward(
            call, *data, **self.double_backward_options
        ),
    }
    for each in _DATA:
        members[f"test_{each}_cpu"] = _test_of(each, "@numpy")
        members[f"test_{each}_gpu"] = gpu(_test_of(each, "@cupy:0"))
    if kind is not None:
        members["test_label"] = lambda self: self.assertEqual(kind().label, label_expected or name)

    def add_members(target: type) -> type:
        for key, member in members.items():
            setattr(target, key, member)
        return target

    return lambda target: parameterize(*product(_CASES))(for_each_case(add_members)(target))
