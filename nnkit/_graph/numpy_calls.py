"""NumPy's functions as ops, for the masks and positions that a model builds to a free size.

The call itself still gives the model its array. The ops only stand for it in the trace, and only
if they come to the same result, so they need not check their arguments or know every option.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import nnkit.functions as F
from nnkit._base.arrays import Array
from nnkit._base.devices import HOST, device_of, is_array
from nnkit._graph.numpy_ops import Arithmetic, Assign, Count, Number
from nnkit._graph.sizes import UFUNCS
from nnkit._graph.trees import leaves
from nnkit.core import FunctionNode
from nnkit.core.variable import Variable, as_variable
from nnkit.functions.array import Cast
from nnkit.functions.logic import Predicate
from nnkit.functions.reduction import Cumsum

_UFUNCS = {name: ufunc for ufunc, name in UFUNCS.items()}
_LOGIC = {"and": "bitwise_and", "or": "bitwise_or", "not": "invert"}
_LOGIC |= {f"logical_{name}": ufunc for name, ufunc in _LOGIC.items()}
_LOGIC |= {ufunc: ufunc for ufunc in _LOGIC.values()}
_TESTS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
_ARITHMETIC = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "negative"),
    *("absolute", "minimum", "maximum", "sqrt", "exp", "log", "sin", "cos", "floor", "ceil"),
)
IN_PLACE = "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior"


def as_ops(name: str, args: tuple, kwargs: dict, like: Array) -> Any:
    """Applies ops in place of a call, if it can, and returns their result.

    ``like`` has the device and dtype of what the call gives, or of what it writes to.
    """
    name = name[1:] if name in IN_PLACE else name
    calls, name = _Calls(like), _UFUNCS.get(name, name)
    kwargs = {key: x for key, x in kwargs.items() if key not in ("dtype", "copy")}
    try:
        if name in _CALLS:
            y = _CALLS[name](calls, *args, **kwargs)
        elif kwargs:
            return None
        else:
            y = calls.ufunc(name, *args)
        return calls.array(y)._array
    except (TypeError, ValueError, IndexError, OverflowError, AttributeError):
        return None


def is_alike(a: Array, b: Array) -> bool:
    """Tells whether ops gave what a call did, but for rounding."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    a, b = HOST.send(a), HOST.send(b)
    return bool(np.allclose(a, b, 1e-6, 0, True) if a.dtype.kind == "f" else np.array_equal(a, b))


def _is_plain(x: Any) -> bool:
    return all(type(leaf) is leaf.__class__ for leaf in leaves(x))  # a proxy lies about its class


def _listed(x: Any) -> tuple:
    return tuple(x) if isinstance(x, tuple | list) else (x,)


class _Calls:
    """The functions, with NumPy's arguments. Their results are cast to ``dtype`` afterwards."""

    def __init__(self, like: Array) -> None:
        self.device, self.dtype = device_of(like), like.dtype

    def array(self, x: Any, dtype: Any = None) -> Variable:
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind not in "biuf":
            raise TypeError
        if isinstance(x, Variable) or is_array(x):
            x = as_variable(x)
            return x if x.dtype == dtype else Cast(dtype).apply((x,))[0]
        if _is_plain(x):
            return as_variable(self.device.send(np.array(x, dtype)))
        if isinstance(x, tuple | list):
            return F.stack([self.array(part, dtype) for part in x])
        return Number(x).apply((self.array(0, dtype),))[0]

    def ufunc(self, name: str, *operands: Any, dtype: Any = None) -> Variable:
        op: FunctionNode
        if name in _LOGIC and self.dtype.kind == "b":
            op, dtype = Predicate(_LOGIC[name]), bool
        elif name in _TESTS:
            kinds = [getattr(x, "dtype", None) or x.__class__() for x in operands]
            op, dtype = Predicate(name), np.result_type(*kinds)
        elif name in _ARITHMETIC and np.dtype(dtype or self.dtype).kind in "if":
            op = Arithmetic(name)
        else:
            raise TypeError
        return op.apply([self.array(x, dtype) for x in operands])[0]

    def count(self, stop: Any) -> Variable:
        return Count(stop).apply((self.array(0),))[0]

    def spaced(self, count: Any, start: Any, step: Any) -> Variable:
        wide = np.float64 if self.dtype.kind == "f" else np.int64
        steps = self.ufunc("multiply", self.count(count), step, dtype=wide)
        return self.ufunc("add", steps, start, dtype=wide)

    def arange(self, start: Any, stop: Any = None, step: Any = 1) -> Variable:
        if stop is None and isinstance(start, int | np.integer) and step == 1:
            return self.count(np.maximum(start, 0))
        start, stop = (0, start) if stop is None else (start, stop)
        return self.spaced(np.maximum(math.ceil((stop - start) / step), 0), start, step)

    def linspace(self, start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Variable:
        return self.spaced(num, start, (stop - start) / np.maximum(num - endpoint, 1))

    def full(self, shape: Any, fill_value: Any, dtype: Any = None) -> Variable:
        return F.broadcast_to(self.array(fill_value), _listed(shape))

    def diagonals(self, test: str, rows: Any, columns: Any, k: Any) -> Variable:
        """Compares each element's column with its row plus ``k``."""
        diagonal = self.ufunc("add", self.count(rows)[:, None], k, dtype=np.int64)
        return self.ufunc(test, self.count(rows if columns is None else columns), diagonal)

    def triangle(self, test: str, x: Any, k: Any) -> Variable:
        return self.where(self.diagonals(test, x.shape[-2], x.shape[-1], k), x, 0)

    def where(self, condition: Any, x: Any, y: Any) -> Variable:
        return F.where(self.array(condition, bool), self.array(x), self.array(y))

    def total(self, x: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Variable:
        return F.sum(self.array(x, np.float64), axis, **options)

    def cumsum(self, x: Any, axis: int = 0, dtype: Any = None) -> Variable:
        return Cumsum(axis % x.ndim, False).apply((self.array(x),))[0]

    def setitem(self, x: Any, index: Any, values: Any) -> Variable:
        if is_array(index) and index.dtype.kind == "b":
            if np.ndim(values):
                raise TypeError
            return self.where(index[(..., *[None] * (x.ndim - index.ndim))], values, x)
        places = self.count(x.size).reshape(x.shape)[index]
        values = F.broadcast_to(self.array(values), places.shape)
        (y,) = Assign().apply(list(map(F.flatten, (x, places, values))))
        return y.reshape(x.shape)


def _moving(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda c, x, *args, **kwargs: function(c.array(x), *args, **kwargs)


def _joining(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda c, xs, axis=0: function(list(map(c.array, _listed(xs))), axis)


_CALLS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["array", "asarray", "asanyarray", "ascontiguousarray"], lambda c, x, t=0: x),
    **dict.fromkeys(["astype", "copy"], lambda c, x, dtype=None: x),
    **dict.fromkeys(["zeros", "empty"], lambda c, shape, dtype=None: c.full(shape, 0)),
    "ones": lambda c, shape, dtype=None: c.full(shape, 1),
    "full": _Calls.full,
    **dict.fromkeys(["zeros_like", "empty_like"], lambda c, x, dtype=None: c.full(x.shape, 0)),
    "ones_like": lambda c, x, dtype=None: c.full(x.shape, 1),
    "full_like": lambda c, x, fill_value, dtype=None: c.full(x.shape, fill_value),
    "arange": lambda c, *args: c.arange(*args[:3]),
    "linspace": _Calls.linspace,
    "tri": lambda c, N, M=None, k=0, dtype=None: c.diagonals("less_equal", N, M, k),
    "eye": lambda c, N, M=None, k=0, dtype=None: c.diagonals("equal", N, M, k),
    "tril": lambda c, x, k=0: c.triangle("less_equal", x, k),
    "triu": lambda c, x, k=0: c.triangle("greater_equal", x, k),
    "where": _Calls.where,
    "clip": lambda c, x, low, high: c.ufunc("minimum", c.ufunc("maximum", x, low), high),
    "outer": lambda c, a, b: c.ufunc("multiply", c.array(a).reshape(-1, 1), F.flatten(c.array(b))),
    "matmul": lambda c, a, b: F.matmul(c.array(a), c.array(b)),
    "sum": _Calls.total,
    "cumsum": _Calls.cumsum,
    "setitem": _Calls.setitem,
    "getitem": lambda c, x, index: F.get_item(x, index),
    "concatenate": _joining(F.concat),
    "stack": _joining(F.stack),
    **{name: _moving(getattr(Variable, name)) for name in ("reshape", "transpose")},
    **{f.__name__: _moving(f) for f in (F.broadcast_to, F.expand_dims, F.swapaxes, F.tile)},
    **dict.fromkeys(["ravel", "flatten"], _moving(F.flatten)),
    "repeat": _moving(F.repeat),
    "T": _moving(F.transpose),
}
