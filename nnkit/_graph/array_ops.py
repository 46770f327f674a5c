"""The array expressions that are recorded as ops, such as ``(ids.array != 0)[:, None]``."""

from typing import Any

import numpy as np

from nnkit._base.arrays import array_module
from nnkit._base.devices import is_array, on_device_of
from nnkit.core import FunctionNode
from nnkit.functions.arithmetic import Absolute, Add, Div, Mul, Sub
from nnkit.functions.array import Cast, Where
from nnkit.functions.indexing import GetItem
from nnkit.functions.logic import Predicate

_UFUNCS = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "gt": "greater"}
_UFUNCS |= {"ge": "greater_equal", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_UFUNCS |= {"abs": "absolute", "and": "bitwise_and", "or": "bitwise_or"}
_TESTS = "less", "less_equal", "equal", "not_equal", "greater", "greater_equal"

# Each with the kinds of dtype on which the op is the same as the ufunc.
_PREDICATES = dict.fromkeys(_TESTS, "biuf") | {"isnan": "f", "isfinite": "f"}
_PREDICATES |= dict.fromkeys(["bitwise_and", "bitwise_or", "invert"], "b")
_ARITHMETIC = {"add": Add, "subtract": Sub, "multiply": Mul, "divide": Div, "absolute": Absolute}


def as_op(name: str, args: tuple, actuals: tuple) -> tuple[FunctionNode, tuple] | None:
    """Returns the op and inputs that compute a function of proxies and ``actuals``, if any do."""
    name = _UFUNCS.get(name, name)
    if name == "astype" and len(args) == 2 and np.dtype(args[1]).kind in "biuf":
        return Cast(np.dtype(args[1])), args[:1]
    if name == "getitem":
        parts = args[1] if type(args[1]) is tuple else args[1:]
        is_view = all(part is None or part is ... or type(part) is slice for part in parts)
        return (GetItem(parts), args[:1]) if is_view else None
    like = next(filter(is_array, actuals), None)
    if name == "where" and len(args) == 3 and getattr(actuals[0], "dtype", None) == np.dtype(bool):
        choices = _alike(args[1:], actuals[1:], "biuf", like)
        return choices and (Where(), (args[0], *choices))
    if name in _PREDICATES:
        inputs = _alike(args, actuals, _PREDICATES[name], like)
        return inputs and (Predicate(name), inputs)
    inputs = _alike(args, actuals, "f", like) if name in _ARITHMETIC else None
    return (_ARITHMETIC[name](), inputs) if inputs else None


def _alike(args: tuple, actuals: tuple, kinds: str, like: Any) -> Any:
    """Returns operands as arrays beside ``like``, unless NumPy would promote any of them."""
    numbers = [x for x in actuals if type(x) in (bool, int, float)]
    dtypes = [x.dtype for x in actuals if is_array(x) or isinstance(x, np.generic)]
    if len(numbers) + len(dtypes) < len(args) or len(set(dtypes)) != 1:
        return None
    dtype = dtypes[0]
    if dtype.kind not in kinds or not all(_fits(number, dtype) for number in numbers):
        return None
    with on_device_of(like):
        asarray = array_module(like).asarray
        return tuple(arg if is_array(x) else asarray(arg, dtype) for arg, x in zip(args, actuals))


def _fits(number: float, dtype: np.dtype) -> bool:
    if dtype.kind == "f" or type(number) is bool:
        return True
    is_integer = type(number) is int and dtype.kind != "b"
    return is_integer and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
