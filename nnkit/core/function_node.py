"""One differentiable operation, and how applying it extends the graph."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from weakref import ref

from numpy import ndarray

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.checks import check_same_device, plain_array
from nnkit._base.configuration import config, using_config
from nnkit._base.devices import HOST, Device, current_gpu_of
from nnkit.core.debug import calling_line, check_finite
from nnkit.core.deferral import LEAST_TO_DEFER, Deferred, forced, large_shape, may_defer
from nnkit.core.exposure import LEAST_TO_SEAL, expose, retained_weights, seal
from nnkit.core.graph import VariableNode
from nnkit.core.hooks import FunctionHook, Hookable
from nnkit.core.observers import observed, observers, watching
from nnkit.core.retention import CALLER, Loan, pass_on_to_views, private_copy
from nnkit.core.type_check import InputTypes, run_check
from nnkit.core.variable import Variable, wrap


class FunctionNode(Hookable):
    """One application of a differentiable function.

    A subclass writes ``forward`` on arrays and ``backward`` on Variables. Since ``backward`` is
    made of differentiable functions too, higher derivatives need no more code.

    Attributes:
        inputs: The graph nodes of the inputs, with their ``shape`` and ``dtype``.
        outputs: Weak references to the graph nodes of the outputs.
        rank: The highest rank among the inputs.

    >>> class Cube(nnkit.FunctionNode):
    ...     def forward(self, inputs):
    ...         self.retain_inputs((0,))
    ...         return (inputs[0] ** 3,)
    ...
    ...     def backward(self, target_input_indexes, grad_outputs):
    ...         (x,) = self.get_retained_inputs()
    ...         return (3 * x * x * grad_outputs[0],)
    >>> x = nnkit.Variable(np.array(2.0))
    >>> (y,) = Cube().apply((x,))
    >>> nnkit.grad([y], [x])
    [variable(12.)]
    """

    # Defaults live on the class, so that a subclass need not call __init__.
    inputs: tuple[VariableNode, ...] = ()
    outputs: tuple[Callable[[], VariableNode | None], ...] = ()
    rank = 0
    _targets: tuple[int, ...] = ()  # the inputs that need a gradient
    _copies: dict[int, Array] = {}  # private copies of inputs that forward has made, by index
    _input_indexes: Sequence[int] = ()
    _output_indexes: Sequence[int] = ()
    _retained_inputs: Sequence[tuple[int, Array]] = ()
    _retained_outputs: Sequence[tuple[int, Array]] = ()
    _gpu: Any = None  # where the recorded inputs are, unless that is the host
    _applied_at: str | None = None  # the user's line, under config.debug
    _layer: Any = None  # the link that applied it, under nnkit.profile
    _loans: tuple[tuple[int, Loan], ...] = ()  # by position among the retained inputs
    _tickets: tuple[object, ...] = ()  # of those loans, until the first backward
    _defer: Any = None  # a method: (inputs) -> the only output, perhaps deferred, or None
    _takes_deferred = False  # whether that method's inputs may be deferred too
    _broadcasts = False  # whether small inputs may give it a large output
    _returns_views = True  # whether an output may share an input's memory
    _hook_type = FunctionHook
    _checks_types = False
    _accumulates = False
    _records_constants = False  # whether it joins the graph even if no input needs a gradient
    _runs_user_code = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._checks_types = cls.check_type_forward is not FunctionNode.check_type_forward
        cls._accumulates = cls.backward_accumulate is not FunctionNode.backward_accumulate
        if "_runs_user_code" not in vars(cls):
            cls._runs_user_code = not cls.__module__.startswith("nnkit.")

    @property
    def label(self) -> str:
        """The name of the function, for messages and pictures of the graph."""
        return type(self).__name__

    def apply(self, inputs: Sequence[Variable | Array]) -> tuple[Variable, ...]:
        """Computes the outputs and, if ``config.enable_backprop``, records how.

        An input given as an array is a constant, and nothing is recorded if no input needs a
        gradient. All inputs must be on one device, which is the current one during ``forward``
        and ``backward``.
        """
        # This runs for every op, so it keeps to plain loops and leaves rare cases to helpers.
        if type(inputs) is not tuple:
            inputs = self._as_tuple(inputs)
        if self.outputs:
            self._move_record_to_copy()

        arrays: list[Array] = []
        targets = []
        all_on_host, has_deferred = True, False
        for x in inputs:
            if isinstance(x, Variable):
                array = x._form
                if x.requires_grad:
                    targets.append(len(arrays))
            elif type(x) is ndarray and x.dtype.isnative:
                array = x
            else:
                array = plain_array(self.label, x)
            if type(array) is Deferred:
                has_deferred = True
            elif type(array) is not ndarray:
                all_on_host = False
                if array is None:
                    self._array_of(x)  # which raises
            arrays.append(array)
        array = result = None  # a name would count as a holder of the weights
        if has_deferred and not (all_on_host and self._takes_deferred):
            arrays = list(map(self._array_of, inputs))
        if self._defer and all_on_host:
            first, last = arrays[0].size, arrays[-1].size
            is_large = first >= LEAST_TO_SEAL or last >= LEAST_TO_SEAL
            if first * last >= LEAST_TO_DEFER and self._broadcasts and not is_large:
                shape, other = arrays[0].shape, arrays[-1].shape
                is_large = shape != other and large_shape(shape, other)
            result = self._deferred(arrays) if is_large or has_deferred else None
            if result is None and has_deferred:
                arrays = list(map(self._array_of, inputs))
        if self._checks_types and config.type_check:
            run_check(self.label, self.check_type_forward, arrays)

        is_observed = watching or self._local_observers
        is_open = is_observed or self._runs_user_code
        if is_open:
            arrays = list(map(expose, arrays))
        if result is not None:
            results = (result,)
        elif all_on_host and not is_observed:
            results = self.forward(tuple(arrays))
        elif not is_open and (gpu := current_gpu_of(arrays)):
            results, self._gpu = self.forward(tuple(arrays)), gpu
        else:
            gpu = None if all_on_host else check_same_device(self.label, arrays)
            results = self._forward_on(gpu, tuple(arrays))
        if type(results) is not tuple:
            raise TypeError(
                f"{self.label}: forward must return a tuple of arrays, got "
                f"{type(results).__name__}. For one output, write `return (y,)`."
            )
        outputs = []
        for y in results:
            if type(y) is not ndarray:
                y = y if result is not None else plain_array(f"{self.label}.forward", y)
            elif y.size >= LEAST_TO_SEAL and not is_open:
                seal(y, arrays if self._returns_views else ())
            outputs.append(wrap(y, None, y.dtype.kind == "f" if targets else False))
        if is_observed:
            for observer in observers():
                observer.applied(outputs)
        if config.debug:
            self._applied_at = calling_line()
            check_finite(f"{self.label}.forward", [y._array for y in outputs], arrays, self)

        if config.enable_backprop:
            self._targets = tuple(targets)
            if targets or self._records_constants:
                self._record(inputs, arrays, outputs)
            else:
                _mark_constant(inputs if self._returns_views else (), arrays, outputs)
        return tuple(outputs)

    def _deferred(self, arrays: list) -> Deferred | None:
        is_plain = not (self._local_observers or self._runs_user_code)
        return self._defer(arrays) if is_plain and may_defer() else None

    def _forward_on(self, gpu: Device | None, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        with (gpu or HOST).create_context():
            results = observed("forward", _forward, self._local_observers)(self, arrays)
        if config.enable_backprop:
            self._gpu = gpu
        return results

    def _record(
        self, inputs: Sequence[Any], arrays: Sequence[Array], outputs: Sequence[Variable]
    ) -> None:
        """Links this function into the graph, and keeps the arrays that it asked to retain."""
        nodes: list[VariableNode] = []
        rank = 0
        for x in inputs:
            if isinstance(x, Variable):
                node = x._node or x.node
                if node.rank > rank:
                    rank = node.rank
            else:
                node = VariableNode(arrays[len(nodes)])
            nodes.append(node)
        references = []
        for y in outputs:
            y._node = node = VariableNode(y._form, ref(y), self, rank + 1)
            if type(y._form) is Deferred and (y._form.is_redoable or y._form.terms):
                node.recipe = y._form
            references.append(ref(node))
        self.inputs, self.outputs, self.rank = tuple(nodes), tuple(references), rank

        # Arrays, not Variables: a Variable's gradient may lead back here and close a cycle.
        if self._input_indexes:
            retained: list[tuple[int, Array]] = []
            self._retained_inputs = retained
            for i in self._input_indexes:
                array, lender = arrays[i], nodes[i].lender
                if lender is None:
                    if (recipe := nodes[i].recipe) is not None and recipe.known() is array:
                        array = recipe
                elif lender is CALLER or lender.saved is not None:  # or a view from before a step
                    array = (
                        self._copies.pop(i) if i in self._copies else private_copy(forced(array))
                    )
                else:
                    self._loans += ((len(retained), lender),)
                    self._tickets += (lender.ticket,)
                    if array.size >= LEAST_TO_SEAL:  # a layer would rather copy fewer
                        retained.append(retained_weights(i, array))
                        continue
                retained.append((i, array))
        # A built-in op that retains an input returns no view.
        if self._runs_user_code or (self._returns_views and not self._input_indexes):
            for node, array in zip(nodes, arrays):
                if node.lender is not None:
                    pass_on_to_views(node.lender, array, outputs)
        if self._output_indexes:
            self._retained_outputs = retained = []
            for i in self._output_indexes:
                retained.append((i, outputs[i]._form))

    def _settle_loans(self) -> None:
        """Before backward: takes the old values of parameters that have changed since forward."""
        for position, loan in self._loans:
            if loan.saved is not None:
                retained = list(self._retained_inputs)
                i, array = retained[position]
                retained[position] = i, loan.as_lent(array, f"{self.label}.backward")
                self._retained_inputs = retained
                self._loans = tuple(other for other in self._loans if other[0] != position)
        self._tickets = ()

    def _as_tuple(self, inputs: Any) -> tuple:
        if hasattr(inputs, "shape"):
            raise TypeError(
                f"{self.label}: apply needs a tuple of inputs, got {type(inputs).__name__}. "
                f"For one input, write `apply((x,))`."
            )
        return tuple(inputs)

    def _array_of(self, x: Variable | Array) -> Array:
        return x._initialized_array() if isinstance(x, Variable) else plain_array(self.label, x)

    def _move_record_to_copy(self) -> None:
        """Lets a node be applied again: a copy takes its place in the earlier graph."""
        earlier = copy.copy(self)
        for reference in self.outputs:
            if (node := reference()) is not None:
                node.creator_node = earlier
        self.outputs = self._loans = self._tickets = ()
        self._gpu = None

    def check_type_forward(self, in_types: InputTypes) -> None:
        """Override this to reject inputs by their number, shape or dtype.

        ``nnkit.utils.type_check.expect`` turns a condition on them into a message.
        """

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Returns the output arrays. Override this, or ``forward_cpu`` and ``forward_gpu``."""
        if any(map(is_gpu_array, inputs)):
            return self.forward_gpu(inputs)
        return self.forward_cpu(inputs)

    def forward_cpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """``forward`` for NumPy arrays."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu.")

    def forward_gpu(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """``forward`` for CuPy arrays."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu.")

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Any]:
        """Returns a gradient, or None, for each input or else for each target.

        ``config.enable_backprop`` tells whether this pass is itself recorded.

        Args:
            target_input_indexes: The inputs whose gradients are needed, in rising order.
            grad_outputs: A Variable for each output, or None for one that was not used. Their
                arrays may be shared, so never write to them.
        """
        return (None,) * len(target_input_indexes)

    def backward_accumulate(
        self,
        target_input_indexes: tuple[int, ...],
        grad_outputs: tuple[Any, ...],
        grad_inputs: tuple[Variable | None, ...],
    ) -> Sequence[Variable | None]:
        """Returns the gradient of each target plus its item of ``grad_inputs``, which may be None.

        A subclass may override this in place of ``backward``.
        """
        gradients = self.backward(target_input_indexes, grad_outputs)
        if len(gradients) == len(self.inputs):
            gradients = [gradients[i] for i in target_input_indexes]
        return tuple(
            held if gx is None else gx if held is None else gx + held
            for gx, held in zip(gradients, grad_inputs, strict=True)
        )

    def _gradients(self, targets: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Sequence:
        """Runs whichever of the two backward methods the subclass wrote."""
        if self._accumulates:
            return self.backward_accumulate(targets, grad_outputs, (None,) * len(targets))
        return self.backward(targets, grad_outputs)

    def retain_inputs(self, indexes: Sequence[int]) -> None:
        """Call this in ``forward`` to keep these inputs, as they are now, for ``backward``."""
        self._input_indexes = indexes

    def retain_outputs(self, indexes: Sequence[int]) -> None:
        """Call this in ``forward`` to keep these outputs for ``backward``."""
        self._output_indexes = indexes

    def get_retained_inputs(self) -> tuple[Variable, ...]:
        """Returns the retained inputs, each at its place in the graph."""
        variables, inputs, targets = [], self.inputs, self._targets
        for i, array in self._retained_inputs:
            variables.append(wrap(array, inputs[i], i % len(inputs) in targets))
        return tuple(variables)

    def get_retained_outputs(self) -> tuple[Variable, ...]:
        """Returns the retained outputs, each at its place in the graph."""
        variables = []
        for i, array in self._retained_outputs:
            node = self.outputs[i]()
            if node is None:  # nobody used this output, so it has to rejoin the graph
                node = VariableNode(array, creator=self, rank=self.rank + 1)
                references = list(self.outputs)
                references[i] = ref(node)
                self.outputs = tuple(references)
            variables.append(wrap(array, node, array.dtype.kind == "f"))
        return tuple(variables)

    def _input_data(self) -> tuple[Array | None, ...]:
        return _by_position(self._retained_inputs, len(self.inputs))

    @property
    def output_data(self) -> tuple[Array | None, ...] | None:
        """The output arrays, with None for those not retained; or None if none is."""
        retained = self._retained_outputs
        return _by_position(retained, len(self.outputs)) if retained else None

    def unchain(self) -> None:
        """Takes this function out of the graph: its outputs become leaves."""
        for reference in self.outputs:
            if (node := reference()) is not None:
                node.creator_node = node.recipe = None
        self.inputs = self.outputs = self._retained_inputs = self._retained_outputs = ()
        self._loans = self._tickets = ()
        self._gpu = None


def _mark_constant(
    inputs: Sequence[Any], arrays: Sequence[Array], outputs: Sequence[Variable]
) -> None:
    """Makes the outputs leaves that no caller refills, so later ops retain them without a copy."""
    for y in outputs:
        y._node = node = VariableNode(y._form, ref(y))
        node.lender = None
    for x, array in zip(inputs, arrays):
        lender = x.node.lender if isinstance(x, Variable) else CALLER
        if lender is not None:
            pass_on_to_views(lender, array, outputs)


def _forward(op: FunctionNode, arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    return op.forward(arrays)


def _by_position(retained: Sequence[tuple[int, Array]], count: int) -> tuple[Array | None, ...]:
    """Returns retained arrays at their indexes, and None at the others."""
    arrays: list[Array | None] = [None] * count
    for i, array in retained:
        arrays[i] = expose(forced(array))
    return tuple(arrays)


def no_backprop_mode() -> AbstractContextManager[None]:
    """Returns a context in which no graph is recorded, which saves time and memory.

    >>> with nnkit.no_backprop_mode():
    ...     y = nnkit.Variable(np.ones(2)) * 2
    >>> y.creator is None
    True
    """
    return using_config("enable_backprop", False)


def force_backprop_mode() -> AbstractContextManager[None]:
    """Returns a context in which the graph is recorded, even inside ``no_backprop_mode``."""
    return using_config("enable_backprop", True)
