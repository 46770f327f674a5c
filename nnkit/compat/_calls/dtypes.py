"""Lets functions mix float dtypes where Chainer does.

A call is first tried as it is, so one with a single dtype pays nothing more. If that is refused,
it runs in the widest of its dtypes. The casts give each input a gradient of its own dtype.
"""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from nnkit.compat._calls._revising import Call, revise
from nnkit.compat._registry import patches
from nnkit.core import Variable, as_array
from nnkit.functions.array import with_dtype
from nnkit.links import convolution, linear, normalization, sample_normalization
from nnkit.utils import CooMatrix


class Rule(NamedTuple):
    order: str  # the leading arguments
    result: str = "x"  # the one whose dtype the result has, or "" for the widest
    alike: str = ""  # those that must still agree


_LAYER, _FREE_LAYER = Rule("x W b", alike="x b"), Rule("x W b")
_NORM = Rule("x gamma beta mean var", alike="gamma beta mean var")
_GROUP_NORM = Rule("x groups gamma beta", alike="gamma beta")
_PRODUCT = Rule("a b", "")

_RULES = {
    **{
        f"{name}_{rank}d": _FREE_LAYER
        for name in ("convolution", "deconvolution")
        for rank in "13n"
    },
    "arctan2": Rule("x1 x2", ""),
    "batch_normalization": _NORM,
    "black_out": Rule("x t W", ""),
    "convolution_2d": _LAYER,
    "deconvolution_2d": _LAYER,
    "depthwise_convolution_2d": _LAYER,
    "dilated_convolution_2d": _LAYER,
    "einsum": Rule("", ""),
    "fixed_batch_normalization": _NORM,
    "gaussian": Rule("mean ln_var", "", "mean ln_var"),
    "group_normalization": _GROUP_NORM,
    "linear": _LAYER,
    "local_convolution_2d": _LAYER,
    "matmul": _PRODUCT,
    "scatter_add": Rule("a slices b", "a"),
    "softmax_cross_entropy": Rule("x t", ""),
    "sparse_matmul": _PRODUCT,
    "tensordot": _PRODUCT,
}
_UPDATED = ("running_mean", "running_var")


def _float_dtype(value: Any) -> np.dtype | None:
    value = value.data if isinstance(value, CooMatrix) else value
    is_array = getattr(as_array(value), "shape", None) is not None
    return value.dtype if is_array and value.dtype.kind == "f" else None


def _cast(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, CooMatrix):
        value = copy.copy(value)
        value.data = _cast(value.data, dtype)
        return value
    return with_dtype(value, dtype) if isinstance(value, Variable) else value.astype(dtype)


def _run_widened(rule: Rule, function: Call, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Returns None unless the call mixes dtypes in a way that ``rule`` allows."""
    names = [*rule.order.split(), *range(len(args))][: len(args)]
    given = dict(zip(names, args)) | kwargs
    dtypes = {name: d for name, value in given.items() if (d := _float_dtype(value)) is not None}
    tied = {dtypes[name] for name in rule.alike.split() if name in dtypes}
    if (
        len(set(dtypes.values())) < 2
        or len(tied) > 1
        or (rule.result and rule.result not in dtypes)
    ):
        return None
    widest = np.result_type(*dtypes.values())
    wide = given | {name: _cast(given[name], widest) for name in dtypes}
    y = function(*[wide[name] for name in names], **{name: wide[name] for name in kwargs})
    for name in dtypes.keys() & _UPDATED:
        as_array(given[name])[...] = as_array(wide[name])
    dtype = dtypes.get(rule.result, widest)
    return (with_dtype(y[0], dtype), *y[1:]) if isinstance(y, tuple) else with_dtype(y, dtype)


def _mixing(rule: Rule, function: Call) -> Call:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            if (y := _run_widened(rule, function, args, kwargs)) is None:
                raise
            return y

    return call


def _mixing_by_layer(function: Call) -> Call:
    """For the convolution links' function, whose first argument is the name of the link."""
    general = _mixing(Rule("op ndim x W b"), function)
    planar = _mixing(Rule("op ndim x W b", alike="x b"), function)
    return lambda op, *args: (planar if op.endswith("2D") else general)(op, *args)


for _name, _rule in _RULES.items():
    revise(_name, functools.partial(_mixing, _rule))

# The links, and the operator, call nnkit's own functions.
for _owner, _name, _rule in (
    (linear, "linear", _LAYER),
    (normalization, "batch_normalization", _NORM),
    (normalization, "fixed_batch_normalization", Rule("x gamma beta mean var")),
    (sample_normalization, "group_normalization", _GROUP_NORM),
    (Variable, "__matmul__", _PRODUCT),
):
    patches(_owner, _name)(functools.partial(_mixing, _rule))
patches(convolution, "convolve")(_mixing_by_layer)
patches(convolution, "deconvolve")(_mixing_by_layer)


@patches(normalization.BatchNormalization, "_infer_shape")
def _from_any_floats(infer: Call) -> Call:
    def infer_shape(self: Any, x: Any) -> None:
        infer(self, x if _float_dtype(x) is None else as_array(x).astype(self._dtype))

    return infer_shape
