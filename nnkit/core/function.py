"""Functions whose backward pass is array code, and the op that puts one in the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.checks import check_alike_in_form, plain_array
from nnkit._base.configuration import config
from nnkit.core.function_node import FunctionNode
from nnkit.core.graph import VariableNode, nothing
from nnkit.core.hooks import FunctionHook, Hookable
from nnkit.core.type_check import InputTypes
from nnkit.core.variable import Variable, as_array, wrap

Arrays = tuple[Array, ...]


class Function(Hookable):
    """A differentiable function whose ``forward`` and ``backward`` both work on arrays.

    It is called like a plain function, and gives a Variable or a tuple of them. It has no second
    derivative; a ``FunctionNode`` has. If it keeps arrays on ``self``, make one for each call.

    >>> class Cube(nnkit.Function):
    ...     def forward(self, inputs):
    ...         return (inputs[0] ** 3,)
    ...
    ...     def backward(self, inputs, grad_outputs):
    ...         return (3 * inputs[0] ** 2 * grad_outputs[0],)
    >>> x = nnkit.Variable(np.array(2.0))
    >>> nnkit.grad([Cube()(x)], [x])
    [variable(12.)]
    """

    _hook_type = FunctionHook
    # Weak, since the adapter holds the function.
    _node: Callable[[], FunctionAdapter | None] = staticmethod(nothing)

    def __call__(self, *inputs: Variable | Array) -> Any:
        outputs = FunctionAdapter(self).apply(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_node"}

    @property
    def node(self) -> FunctionAdapter:
        """The op of the call that is running, or that ran last."""
        return self._node() or FunctionAdapter(self)

    @property
    def label(self) -> str:
        """The name of the function, for messages and pictures of the graph."""
        return type(self).__name__

    @property
    def inputs(self) -> tuple[VariableNode, ...]:
        """The graph nodes of the inputs."""
        return self.node.inputs

    @property
    def outputs(self) -> tuple[Callable[[], VariableNode | None], ...]:
        """Weak references to the graph nodes of the outputs."""
        return self.node.outputs

    @property
    def rank(self) -> int:
        """The highest rank among the inputs."""
        return self.node.rank

    @property
    def output_data(self) -> tuple[Array | None, ...] | None:
        """The output arrays, with None for those that ``retain_outputs`` did not name."""
        return self.node.output_data

    def check_type_forward(self, in_types: InputTypes) -> None:
        """Override this to reject inputs, with ``nnkit.utils.type_check``."""

    def forward(self, inputs: Arrays) -> Arrays:
        """Returns the output arrays. Override this, or ``forward_cpu`` and ``forward_gpu``."""
        if any(map(is_gpu_array, inputs)):
            return self.forward_gpu(inputs)
        return self.forward_cpu(inputs)

    def forward_cpu(self, inputs: Arrays) -> Arrays:
        """``forward`` for NumPy arrays."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_cpu.")

    def forward_gpu(self, inputs: Arrays) -> Arrays:
        """``forward`` for CuPy arrays."""
        raise NotImplementedError(f"{self.label} defines neither forward nor forward_gpu.")

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Arrays:
        """Returns an array, or None, for each input. Override this, or the two below.

        Args:
            inputs: The input arrays, with None for those that ``retain_inputs`` left out.
            grad_outputs: An array for each output, or None for one that was not used. They may be
                shared, so never write to them.
        """
        if any(map(is_gpu_array, (*inputs, *grad_outputs))):
            return self.backward_gpu(inputs, grad_outputs)
        return self.backward_cpu(inputs, grad_outputs)

    def backward_cpu(self, inputs: Arrays, grad_outputs: Arrays) -> Arrays:
        """``backward`` for NumPy arrays. A function with no backward at all passes no gradient."""
        return self._no_gradients(len(inputs), "backward_cpu", other="backward_gpu")

    def backward_gpu(self, inputs: Arrays, grad_outputs: Arrays) -> Arrays:
        """``backward`` for CuPy arrays."""
        return self._no_gradients(len(inputs), "backward_gpu", other="backward_cpu")

    def _no_gradients(self, count: int, missing: str, other: str) -> Arrays:
        if getattr(type(self), other) is not getattr(Function, other):
            raise NotImplementedError(f"{self.label} defines {other}, but not {missing}.")
        return (None,) * count

    def retain_inputs(self, indexes: Sequence[int]) -> None:
        """Call this in ``forward`` to keep only these inputs for ``backward``, instead of all."""
        self.node.retain_inputs(indexes)

    def retain_outputs(self, indexes: Sequence[int], retain_after_backward: bool = False) -> None:
        """Call this in ``forward`` to keep these outputs in ``output_data``.

        They last as long as the graph, whatever ``retain_after_backward`` says.
        """
        self.node.retain_outputs(indexes)

    def unchain(self) -> None:
        """Takes the last call out of the graph: its outputs become leaves."""
        self.node.unchain()


class FunctionAdapter(FunctionNode):
    """One call of a ``Function``, as an op of the graph.

    Attributes:
        function: The function.
    """

    _runs_user_code = True

    def __init__(self, function: Function) -> None:
        self.function = function
        if function._local_hooks:
            self._local_hooks = function._local_hooks
            self._local_observers = function._local_observers

    @property
    def label(self) -> str:
        return self.function.label

    def check_type_forward(self, in_types: InputTypes) -> None:
        self.function.check_type_forward(in_types)

    def forward(self, inputs: Arrays) -> Arrays:
        self.function._node = ref(self)
        self.retain_inputs(range(len(inputs)))
        return self.function.forward(inputs)

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        count = len(self.inputs)
        if all(gy is None for gy in grad_outputs):
            return (None,) * count
        self.function._node = ref(self)
        arrays = self._gradient_arrays(tuple(map(as_array, grad_outputs)))
        if not isinstance(arrays, tuple | list):
            raise TypeError(
                f"{self.label}: backward must return a tuple of arrays, got "
                f"{type(arrays).__name__}. For one input, write `return (gx,)`."
            )
        if len(arrays) != count:
            raise ValueError(
                f"{self.label}: backward returned {len(arrays)} gradients, but needs an array or "
                f"None for each of the {count} inputs."
            )
        op, gradients = f"{self.label}.backward", {}
        for i in target_input_indexes:
            if arrays[i] is not None:
                gradients[i] = wrap(plain_array(op, arrays[i]))
                check_alike_in_form(op, f"gradient {i}", gradients[i].array, self.inputs[i])
        if config.enable_backprop and gradients:
            # Each gradient stands at its input's node, so that a second pass finds its way here.
            sources = [wrap(gx.array, self.inputs[i]) for i, gx in gradients.items()]
            sources += [gy for gy in grad_outputs if gy is not None]
            outputs = ArrayGradients(self.label, len(gradients)).apply(sources)
            gradients = dict(zip(gradients, outputs))
        return [gradients.get(i) for i in range(count)]

    def _gradient_arrays(self, grad_outputs: Arrays) -> Any:
        return self.function.backward(self._input_data(), grad_outputs)


class ArrayGradients(FunctionNode):
    """Passes on its first ``count`` inputs, and refuses a derivative that would be wrong."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.count = name, count

    def forward(self, inputs: Arrays) -> Arrays:
        return inputs[: self.count]

    def backward(self, indexes: tuple[int, ...], grads: tuple[Any, ...]) -> Sequence[Variable]:
        raise RuntimeError(
            f"{self.name} has no second derivative, because its backward works on arrays. Write "
            f"it as a FunctionNode."
        )
