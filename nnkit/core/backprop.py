"""The backward pass: the chain rule, applied from the results to the leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, Array
from nnkit._base.checks import check_alike, check_device
from nnkit._base.configuration import config, using_config
from nnkit._base.devices import HOST, on_device_of
from nnkit._base.numbers import real
from nnkit._base.threads import Lock
from nnkit.core.debug import check_finite
from nnkit.core.deferral import forced
from nnkit.core.function_node import FunctionNode
from nnkit.core.graph import VariableNode, functions_behind
from nnkit.core.observers import observed, watching
from nnkit.core.ownership import Gradients, Overwriting, pop_owned
from nnkit.core.parameter import Parameter, latest_pass
from nnkit.core.retention import Loan
from nnkit.core.summing import LowRankGradient, SparseGradient, Total, add, add_to_held
from nnkit.core.transfer import Copy
from nnkit.core.variable import Variable, as_array, as_variable, wrap

Targets: TypeAlias = dict[FunctionNode, tuple[int, ...]]

_SEQUENCES = (tuple, list)
_leaves = Lock()  # several threads may add to the gradient of one leaf


def _propagate(
    grads: Gradients,
    targets_of: Targets | None = None,
    on_complete: Callable[[VariableNode, Variable], None] | None = None,
) -> None:
    """Turns ``grads`` from the gradients of the results into those of the leaves.

    Functions are visited by falling rank, so each runs after all that used its outputs, when
    their gradients are complete. Those are dropped there and then, unless ``on_complete`` keeps
    them. ``targets_of`` narrows which inputs of each function get a gradient.
    """
    debug = config.debug
    queue: list[tuple[int, int, FunctionNode]] = []
    seen: set[FunctionNode] = set()  # its size breaks ties, which keeps the order reproducible
    totals: dict[VariableNode, Total] = {}  # sums that are under way, in place of ``grads``
    for node in grads:
        creator = node.creator_node
        if creator is not None and creator not in seen:
            seen.add(creator)
            heappush(queue, (-creator.rank, len(seen), creator))

    while queue:
        function = heappop(queue)[2]
        grad_outputs = []
        for reference in function.outputs:
            output: Any = reference()
            if totals and output in totals:
                grads[output] = totals.pop(output).result()
            if on_complete is not None and output in grads:
                on_complete(output, grads[output])
            grad_outputs.append(grads.pop(output, None))
        targets = function._targets if targets_of is None else targets_of[function]
        if not targets:
            continue

        inputs = function.inputs
        if function._loans:
            function._settle_loans()
        if function._runs_user_code or function._local_observers:
            _settle([*grads.values(), *grad_outputs], totals)
        if debug:
            grad_inputs = _checked_backward(function, targets, tuple(grad_outputs))
        elif not (function._gpu or watching or function._local_observers or function._accumulates):
            if isinstance(function, Overwriting):
                grad_inputs = function.backward_over(targets, grad_outputs)
            else:
                grad_inputs = function.backward(targets, tuple(grad_outputs))
        elif _needs_no_switch(function):
            grad_inputs = function.backward(targets, tuple(grad_outputs))
        else:
            grad_inputs = _backward_on_device(function, targets, tuple(grad_outputs))
        if type(grad_inputs) not in _SEQUENCES or len(grad_inputs) != len(inputs):
            grad_inputs = _one_per_input(function, targets, grad_inputs)

        for i in targets:
            node, gx = inputs[i], grad_inputs[i]
            if gx is None:
                continue
            if not isinstance(gx, Variable):
                if not isinstance(gx, SparseGradient):
                    raise _bad_gradient(function, i, gx)
                _total_at(node, totals, grads).add(gx)
            elif gx._form.shape != node.shape or gx._form.dtype != node.dtype:
                raise _bad_gradient(function, i, gx)
            elif (totals and node in totals) or (node in grads and node.dtype == FLOAT16):
                _total_at(node, totals, grads).add(gx)
            else:
                grads[node] = add(grads[node], gx) if node in grads else gx
            creator = node.creator_node
            if creator is not None and creator not in seen:
                seen.add(creator)
                heappush(queue, (-creator.rank, len(seen), creator))
        grad_inputs, grad_outputs, gx = (), [], None  # only ``grads`` may keep a gradient alive
    while totals:
        node = next(reversed(totals))
        grads[node] = totals.pop(node).result()


def _settle(gradients: list[Variable | None], totals: dict[VariableNode, Total]) -> None:
    """Computes the deferred gradients, before a user's code can write to what they are made of."""
    for gradient in gradients:
        if gradient is not None:
            forced(gradient._form)
    for total in totals.values():
        total.settle()


def _total_at(node: VariableNode, totals: dict[VariableNode, Total], grads: Gradients) -> Total:
    if node not in totals:
        totals[node] = Total(node)
        if node in grads:
            totals[node].add(grads.pop(node))
    return totals[node]


def _needs_no_switch(function: FunctionNode) -> bool:
    """Tells whether this is a built-in op on the current GPU, which nobody watches."""
    is_plain = not (watching or function._local_observers or function._runs_user_code)
    return is_plain and not function._accumulates and function._gpu._is_current()


def _settled_gradients(function: FunctionNode, targets: tuple, gys: tuple) -> Sequence:
    """Leaves nothing to be computed after a hook has run, which may write to the op's inputs."""
    returned = function._gradients(targets, gys)
    if not (function._local_observers and isinstance(returned, _SEQUENCES)):
        return returned
    gradients = [gx.product([gx]) if type(gx) is LowRankGradient else gx for gx in returned]
    _settle([gx for gx in gradients if isinstance(gx, Variable)], {})
    return gradients


def _backward_on_device(function: FunctionNode, targets: tuple, gys: tuple) -> Sequence:
    gpu, backward = function._gpu or HOST, _settled_gradients
    with gpu.create_context():
        returned = observed("backward", backward, function._local_observers)(function, targets, gys)
    grad_inputs = _one_per_input(function, targets, returned)
    for i in targets:
        if isinstance(gx := grad_inputs[i], Variable):
            check_device(f"{function.label}.backward", "its gradient", gx._array, f"input {i}", gpu)
    return grad_inputs


def _checked_backward(function: FunctionNode, targets: tuple, gys: tuple) -> Sequence:
    # The ops that make up this backward go unchecked: the user knows only the one that they wrote.
    with using_config("debug", False):
        grad_inputs = _backward_on_device(function, targets, gys)
    values = [gx.values if isinstance(gx, SparseGradient) else gx for gx in grad_inputs]
    results = [as_array(gx) if i in targets else None for i, gx in enumerate(values)]
    check_finite(f"{function.label}.backward", results, map(as_array, gys), function)
    return grad_inputs


def _one_per_input(function: FunctionNode, targets: tuple[int, ...], returned: Any) -> Sequence:
    count = len(function.inputs)
    if not isinstance(returned, _SEQUENCES):
        raise TypeError(
            f"{function.label}: backward must return a tuple of Variables, got "
            f"{type(returned).__name__}. For one input, write `return (gx,)`."
        )
    if len(returned) == count:
        return returned
    if len(returned) != len(targets):
        raise ValueError(
            f"{function.label}: backward returned {len(returned)} gradients, but needs one for "
            f"each of the {count} inputs or for each of the targets {targets}."
        )
    spread = [None] * count
    for i, gx in zip(targets, returned):
        spread[i] = gx
    return spread


def _bad_gradient(function: FunctionNode, i: int, gx: Any) -> Exception:
    node, got = function.inputs[i], f"{function.label}: for input {i}, backward returned"
    if not isinstance(gx, Variable):
        return TypeError(f"{got} {type(gx).__name__}, but needs to return a Variable or None.")
    if gx.shape != node.shape:
        return ValueError(f"{got} shape {gx.shape}, but the input has shape {node.shape}.")
    return TypeError(f"{got} {gx.dtype}, but the input is {node.dtype}.")


def _retain(node: VariableNode, gradient: Variable, scale: float | None) -> None:
    variable = node.get_variable_or_none()
    if variable is not None:
        array = gradient._array
        if type(array) is ndarray and not (array.flags.writeable or config.enable_backprop):
            gradient = wrap(_kernels.copy(array))  # that of a sum is a broadcast
        variable._grad = gradient if variable._anchor is None else _sent_to(variable, gradient)
        variable._loss_scale = scale


def _sent_to(variable: Variable, gradient: Variable) -> Variable:
    """A variable that has moved since the forward pass gets its gradient where it is now."""
    device = variable.device
    return gradient if gradient.device == device else Copy(device).apply((gradient,))[0]


def _accumulate(grads: Gradients, retain_grad: bool, record: bool, scale: float | None) -> None:
    """Runs the pass, and adds what reaches each leaf to its ``grad``."""
    settings = config.__dict__  # using_config would cost as much as a small op
    previous = settings.get("enable_backprop")
    settings["enable_backprop"] = record
    try:
        _propagate(grads, None, partial(_retain, scale=scale) if retain_grad else None)
        with _leaves.held:
            _add_to_leaves(grads, scale)
    finally:
        if previous is None:
            del settings["enable_backprop"]
        else:
            settings["enable_backprop"] = previous


def _add_to_leaves(grads: Gradients, scale: float | None) -> None:
    parameters = 0
    for node in list(grads):
        leaf = node.get_variable_or_none()
        if leaf is None:
            continue
        if type(node.lender) is Loan:
            parameters += 1
            if not leaf.requires_grad:  # frozen since the forward pass
                continue
        if leaf._anchor is not None:
            grads[node] = _sent_to(leaf, grads[node])
        if leaf._grad is None:
            leaf._grad = pop_owned(grads, node)
        else:
            grads[node], unrounded = add_to_held(leaf._grad_at_scale(scale), grads[node])
            leaf._grad = pop_owned(grads, node)
            if unrounded is not None:
                leaf._grad._unrounded = unrounded
        leaf._loss_scale = scale
    latest_pass.parameters = parameters


def _filled_like(y: Variable, value: float | None) -> Variable:
    array = y._initialized_array()
    value = 1 if value is None else value
    if type(array) is ndarray:
        filled = np.empty(array.shape, array.dtype)
        filled.fill(value)
    else:
        with on_device_of(array):
            filled = y.xp.full(array.shape, value, array.dtype)
    return wrap(filled, None, False)


def _seed_of(y: Variable, scale: float | None) -> Variable:
    """Returns the ``grad`` that a pass starts from, with the pass's loss scale."""
    return y._grad_at_scale(scale)


def _scaled(given: Variable, scale: float | None) -> Variable:
    """The same for a gradient that is passed as an argument."""
    return given if scale is None else given * scale


def has_graph(y: Variable) -> bool:
    """Tells whether ``y`` was computed, on record, from something that needs a gradient."""
    return y.requires_grad and y.creator_node is not None


def left_out_while_frozen(y: Variable) -> set[Variable]:
    """Returns the parameters that need a gradient now, but did not when ``y`` was computed."""
    return {
        leaf
        for function in functions_behind([y.node])
        for i, node in enumerate(function.inputs)
        if i not in function._targets
        and isinstance(leaf := node.get_variable_or_none(), Parameter)
        and leaf.requires_grad
    }


def _refuse_constant() -> None:
    raise ValueError(
        "backward: this variable has no graph, so nothing would get a gradient. Compute it from "
        "Variables or parameters that are not frozen, outside no_backprop_mode, and without "
        "taking .array on the way."
    )


def backward_from(y: Variable, retain_grad: bool, record: bool, scale: float | None) -> None:
    """``Variable.backward``."""
    node, seed = y._node, y._grad
    if node is None or node.creator_node is None or not y.requires_grad:
        if seed is None or not y._is_handmade:  # a leaf's own gradient is all that there is to find
            _refuse_constant()
        return
    if scale is not None:
        scale = real("backward", "loss_scale", scale, above=0, finite=True)
    if seed is None:
        if y._array.size != 1:
            raise ValueError(
                f"backward: needs a single value to start from, got shape {y.shape}. Reduce it "
                f"with F.sum or F.mean, or set its .grad first."
            )
        seed = _filled_like(y, scale)
    else:
        seed = _seed_of(y, scale)
    _accumulate({node: seed}, retain_grad, record, scale)
    if not retain_grad:
        y._grad = None


def _check_variables(op: str, name: str, values: Any) -> None:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{op}: {name} must be a list of Variables, got {type(values).__name__}.")
    for value in values:
        if not isinstance(value, Variable):
            raise TypeError(f"{op}: {name} must hold Variables, got {type(value).__name__}.")


def _add_given(
    op: str,
    name: str,
    grads: Gradients,
    variables: Sequence[Variable],
    given: Any,
    scale: float | None = None,
) -> None:
    """Adds the gradients that the user gave for ``variables`` to ``grads``."""
    if not isinstance(given, tuple | list):
        raise TypeError(f"{op}: {name} must be a list, got {type(given).__name__}.")
    if len(given) != len(variables):
        raise ValueError(f"{op}: {name} has {len(given)} items, but needs {len(variables)}.")
    for i, (variable, gradient) in enumerate(zip(variables, given)):
        if gradient is not None:
            node, gradient = variable.node, as_variable(gradient)
            check_alike(op, f"{name}[{i}]", gradient._initialized_array(), variable._array)
            gradient = _scaled(gradient, scale)
            grads[node] = add(grads[node], gradient) if node in grads else gradient


def backward(
    outputs: Sequence[Variable],
    grad_outputs: Sequence[Variable | Array] | None = None,
    *,
    enable_double_backprop: bool = False,
) -> None:
    """Like ``Variable.backward``, from several variables in one pass.

    Args:
        outputs: The variables to start from.
        grad_outputs: Their gradients. The default is each one's ``grad``.
        enable_double_backprop: Record the pass.
    """
    _check_variables("backward", "outputs", outputs)
    if grad_outputs is None:
        if all(y._grad is None for y in outputs):
            raise ValueError("backward: no output has a .grad to start from. Pass grad_outputs.")
        grad_outputs = [
            None if y.creator is None or y._grad is None else _seed_of(y, None) for y in outputs
        ]
    grads: Gradients = {}
    with using_config("enable_backprop", enable_double_backprop):
        _add_given("backward", "grad_outputs", grads, outputs, grad_outputs)
    if outputs and not any(has_graph(y) or y._is_handmade for y in outputs):
        _refuse_constant()
    _accumulate(grads, False, enable_double_backprop, None)


def _targets_leading_to(wanted: set[VariableNode], results: Gradients) -> Targets:
    """Returns, for each function behind ``results``, its inputs that depend on ``wanted``."""
    targets_of: dict[Any, tuple[int, ...]] = {}
    for function in functions_behind(results):
        inputs = function.inputs
        targets_of[function] = tuple(
            i
            for i in function._targets
            if inputs[i] in wanted or targets_of.get(inputs[i].creator_node)
        )
    return targets_of


def grad(
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    grad_outputs: Sequence[Variable | Array | None] | None = None,
    grad_inputs: Sequence[Variable | Array | None] | None = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
    loss_scale: float | None = None,
) -> list[Any]:
    """Returns the gradient of ``outputs`` for each of ``inputs``: a Variable, or None if unused.

    Only the paths that lead to ``inputs`` are followed.

    Args:
        outputs: The variables to differentiate.
        inputs: The variables to differentiate by. They need not be leaves.
        grad_outputs: The gradient of each output; None stands for ones.
        grad_inputs: Gradients that the inputs start with. They flow on to earlier inputs.
        set_grad: Also set ``grad`` of each input.
        retain_grad: Also set ``grad`` of the variables on the way.
        enable_double_backprop: Record the pass, so that the results can be differentiated.
        loss_scale: A factor for all that the pass starts from, and so for the results.

    >>> x = nnkit.Variable(np.array(2.0))
    >>> (slope,) = nnkit.grad([x * x * x], [x], enable_double_backprop=True)
    >>> slope, nnkit.grad([slope], [x])
    (variable(12.), [variable(12.)])
    """
    _check_variables("grad", "outputs", outputs)
    _check_variables("grad", "inputs", inputs)
    if grad_outputs is None:
        grad_outputs = [None] * len(outputs)
    if loss_scale is not None:
        loss_scale = real("grad", "loss_scale", loss_scale, above=0, finite=True)
    wanted = {x.node for x in inputs if x._array is not None}
    grads: Gradients = {}
    found: Gradients = {}

    def on_complete(node: VariableNode, gradient: Variable) -> None:
        if node in wanted:
            found[node] = gradient
        elif retain_grad:
            _retain(node, gradient, loss_scale)

    with using_config("enable_backprop", enable_double_backprop):
        _add_given("grad", "grad_outputs", grads, outputs, grad_outputs, loss_scale)
        ones = [
            _filled_like(y, loss_scale) if given is None else None
            for y, given in zip(outputs, grad_outputs)
        ]
        _add_given("grad", "grad_outputs", grads, outputs, ones)
        if grad_inputs is not None:
            _add_given("grad", "grad_inputs", grads, inputs, grad_inputs, loss_scale)
        _propagate(grads, _targets_leading_to(wanted, grads), on_complete)
        found.update(grads)
        grads.clear()  # or every leaf's gradient would look shared, and be copied
        owned = {node: pop_owned(found, node) for node in wanted if node in found}

    results = [None if x._node is None else owned.get(x._node) for x in inputs]
    if set_grad:
        for x, gradient in zip(inputs, results):
            x._grad = None if gradient is None else _sent_to(x, gradient)
            x._loss_scale = loss_scale
    return results
