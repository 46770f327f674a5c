"""What ``apply`` does for volatile and integer inputs, and for a program's own functions."""

import traceback
from contextlib import nullcontext
from typing import Any

import numpy as np

from nnkit._base.configuration import config
from nnkit.compat._core.graph import retained_at
from nnkit.compat._legacy.variables import ON
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import (
    Function,
    FunctionAdapter,
    FunctionNode,
    Variable,
    function_node,
    no_backprop_mode,
)
from nnkit.core.variable import wrap

_NO_ARRAY = np.empty(0, bool)  # stands for an output of None until ``apply`` has returned


@patches(FunctionNode, "apply")
def _seeing_to_unusual_cases(original: Any) -> Any:
    def apply(self: FunctionNode, inputs: Any) -> Any:
        if type(inputs) is not tuple:
            inputs = self._as_tuple(inputs)
        if self._runs_user_code:
            return _apply_users(original, self, inputs)
        for x in inputs:
            if getattr(x, "_is_unusual", False):
                return _apply_unusual(original, self, inputs)
        return original(self, inputs)

    return apply


def _apply_unusual(apply: Any, op: FunctionNode, inputs: tuple) -> Any:
    is_volatile = any(getattr(x, "_volatile", None) is ON for x in inputs)
    with no_backprop_mode() if is_volatile and config.enable_backprop else nullcontext():
        outputs = apply(op, inputs)

    # A built-in op has a gradient for integers only if it merely carries them to its result.
    carried = {y.dtype for y in outputs if y.dtype.kind in "iu"}
    op._targets = targets = tuple(
        i
        for i, x in enumerate(inputs)
        if isinstance(x, Variable)
        and x.requires_grad
        and (op._runs_user_code or x.dtype.kind == "f" or x.dtype in carried)
    )
    for y in outputs:
        if y.dtype.kind == "f":
            y.requires_grad = bool(targets)
        elif targets and (op._runs_user_code or y.dtype in carried):
            y.requires_grad = y._is_unusual = True
        if is_volatile:
            y.volatile = ON
    return outputs


def _apply_users(apply: Any, op: Any, inputs: tuple) -> Any:
    inputs = tuple(_absent() if getattr(x, "_form", x) is None else x for x in inputs)
    if "check_type_forward" in vars(op):
        op._checks_types = True
    if "backward_accumulate" in vars(op):
        op._accumulates = True
    if config.debug:
        op.stack = traceback.extract_stack()[:-2]
    if getattr(op.check_layout_forward, "__func__", None) is not check_layout_forward:
        op.check_layout_forward([x if isinstance(x, Variable) else wrap(x) for x in inputs])
    outputs = _apply_unusual(apply, op, inputs)
    for y in outputs:
        if y._form is _NO_ARRAY:
            y._form = None
            if y._node is not None:
                y._node.shape = y._node.dtype = None
    if op.outputs:
        kept = op._retained_outputs
        op._retained_outputs = [(i, None if y is _NO_ARRAY else y) for i, y in kept]
        retained_at.update((op.inputs[i], x) for i, x in op._retained_inputs)
        retained_at.update((op.outputs[i](), y) for i, y in op._retained_outputs)
    return outputs


def _absent() -> Variable:
    variable = Variable(requires_grad=False)
    variable.node.lender = None
    return variable


@patches(FunctionNode, "_array_of")
def _letting_none_in(original: Any) -> Any:
    def _array_of(self: FunctionNode, x: Any) -> Any:
        is_absent = self._runs_user_code and getattr(x, "_form", x) is None
        return None if is_absent else original(self, x)

    return _array_of


@patches(function_node, "plain_array")
def _letting_none_out(original: Any) -> Any:
    return lambda op, y: _NO_ARRAY if y is None and op.endswith(".forward") else original(op, y)


@patches(function_node, "check_same_device")
def _skipping_none(original: Any) -> Any:
    return lambda op, arrays: original(op, [x for x in arrays if x is not None] or [None])


@patches(function_node, "pass_on_to_views")
def _unless_constant_none(original: Any) -> Any:
    return lambda lender, x, outputs: None if x is None else original(lender, x, outputs)


@patches(FunctionNode, "get_retained_inputs")
def _with_none_inputs(original: Any) -> Any:
    def get_retained_inputs(self: FunctionNode) -> Any:
        if not self._runs_user_code:
            return original(self)
        return tuple(None if x._form is None else x for x in original(self))

    return get_retained_inputs


@patches(FunctionNode, "get_retained_outputs")
def _with_none_outputs(original: Any) -> Any:
    def get_retained_outputs(self: FunctionNode) -> Any:
        if not self._runs_user_code:
            return original(self)
        retained = self._retained_outputs
        self._retained_outputs = [each for each in retained if each[1] is not None]
        try:
            present = iter(original(self))
        finally:
            self._retained_outputs = retained
        return tuple(None if y is None else next(present) for _, y in retained)

    return get_retained_outputs


@patches(FunctionAdapter, "_gradient_arrays")
def _narrowed(original: Any) -> Any:
    """``gy * np.sqrt(2)`` kept the dtype of ``gy`` in NumPy 1, and is float64 in NumPy 2."""

    def narrow(gx: Any, x: Any) -> Any:
        is_widened = getattr(gx, "dtype", "?") == np.float64 and x.dtype in ("f", "e")
        return gx.astype(x.dtype) if is_widened else gx

    def _gradient_arrays(self: FunctionAdapter, grad_outputs: Any) -> Any:
        gxs = original(self, grad_outputs)
        is_valid = isinstance(gxs, tuple | list) and len(gxs) == len(self.inputs)
        return list(map(narrow, gxs, self.inputs)) if is_valid else gxs

    return _gradient_arrays


@method_of(FunctionNode)
def check_layout_forward(self: FunctionNode, inputs: Any) -> None:
    """Every op takes every layout."""


@method_of(FunctionNode)
def __call__(self: FunctionNode, *args: Any, **kwargs: Any) -> Any:
    raise RuntimeError(f"{self.label} is a FunctionNode. Write `y, = node.apply((x,))`.")


Fallback = provides("Fallback")(type("Fallback", (), {})())
add(
    FunctionNode,
    chainerx_device=None,
    forward_chainerx=lambda self, inputs: Fallback,
    input_layouts=property(lambda self: (None,) * len(self.inputs)),
    output_layouts=property(lambda self: (None,) * len(self.outputs)),
    is_elementwise=False,
    lazy_grad_sum=False,
    stack=None,
)
add(
    Function,
    local_function_hooks=property(lambda self: self._local_hooks),
    stack=property(lambda self: self.node.stack),
)
