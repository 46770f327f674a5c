"""The ops that passes make of several. They have no gradients."""

from typing import Any

from nnkit import _kernels
from nnkit._base.arrays import Array
from nnkit._kernels import Epilogue, Window
from nnkit._kernels.formula import Call, Chain
from nnkit._kernels.reference.matmul import as_convolution, as_image
from nnkit.core import FunctionNode


class Fusion(FunctionNode):
    """An op that stands for those with these labels."""

    labels: list[str]

    @property
    def label(self) -> str:
        return " + ".join(self.labels)


class Elementwise(Fusion):
    """A ``Chain`` of inputs that broadcast."""

    def __init__(self, formula: Any, labels: list[str]) -> None:
        self.formula, self.labels = formula, labels

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        first = next(x for x in inputs if x.dtype.kind == "f")
        places = tuple(range(1, len(inputs) + 1))
        # The first operand gives the result its dtype, so it must not be a mask.
        formula: Any = Chain(len(inputs) + 1, (Call(self.formula, places),))
        return (_kernels.evaluate(first, formula, *inputs),)


class GroupFactors(Fusion):
    """(x, gamma, beta) -> each sample's center, scale and shift by channel. It is only native."""

    def __init__(self, groups: int, eps: float) -> None:
        self.groups, self.eps, self.labels = groups, eps, ["Statistics of groups"]


class Layer(Fusion):
    """A convolution by fixed weights or, without a window, a linear layer on the last axis.

    Its input is ``x``. The weights and the arrays of the epilogue are settings, and so Values.
    """

    def __init__(self, W: Any, bias: Any, window: Window | None, groups: int, label: str) -> None:
        self.W, self.bias, self.window, self.groups = W, bias, window, groups
        self.epilogue, self.labels = Epilogue(), [label]
        self.shape: tuple[int, ...] = ()  # of a linear layer's result

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        (x,), epilogue, channels = inputs, self.epilogue, len(self.W)
        if self.window is not None:
            return (_kernels.conv_fused(x, self.W, self.bias, self.window, self.groups, epilogue),)
        epilogue = epilogue.with_arrays(
            lambda each: each if each.ndim == 1 else as_image(each.reshape(-1, channels))
        )
        x, W, window = as_convolution(x, self.W)
        return (_kernels.conv_fused(x, W, self.bias, window, 1, epilogue)[0].T.reshape(self.shape),)
