"""What one run of a model did."""

import copy
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from nnkit._graph.sizes import Size, axes_in
from nnkit._graph.trees import leaves
from nnkit.core import FunctionNode
from nnkit.core.function import FunctionAdapter


class Read(NamedTuple):
    """A use of an input outside any op, so one that a replay of the ops would miss."""

    kind: Literal["values", "size", "pinned", "write"]
    place: str  # the layer, and the model's file and line
    axes: tuple[str, ...] = ()  # the free ones whose sizes it used


class Doubt(NamedTuple):
    """A free number that one of nnkit's functions tested, or took as a plain number.

    Most often that is a check of its arguments. A run in which the number differs tells.
    """

    size: Size
    place: str
    is_test: bool


@dataclass(eq=False)
class Value:
    """An array that ops take or give.

    Attributes:
        shape: It holds a ``Size`` for each axis that depends on a free one.
        data: A copy of its elements on the host, unless they depend on the inputs.
        name: The name of an input or a parameter.
        read: Set on a constant that only seems one: the model computed it by this read.
    """

    role: Literal["input", "parameter", "constant", "result"]
    shape: tuple[Any, ...]
    dtype: np.dtype
    data: np.ndarray | None = None
    name: str | None = None
    read: Read | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True


@dataclass(eq=False)
class Op:
    """One application of an op.

    Attributes:
        function: A copy of the op, whose attributes are its settings. Arrays there are Values.
        origin: The op, the public function that applied it, and the place, for messages.
        must_run: Whether it is needed even if its results are not, since it may raise an error,
            or since the model may have read shapes that its values decide.
    """

    function: FunctionNode
    inputs: list[Value]
    outputs: list[Value]
    origin: str
    must_run: bool = False

    @property
    def operands(self) -> list[Value]:
        """The inputs, and the Values among the settings."""
        return self.inputs + self._settings

    @property
    def axes(self) -> tuple[str, ...]:
        """The free axes that its operands' shapes and its settings depend on."""
        return axes_in(leaves([vars(self.function), [x.shape for x in self.operands]]))

    @cached_property
    def _settings(self) -> list[Value]:
        return [value for value in leaves(vars(self.function)) if isinstance(value, Value)]


@dataclass
class Trace:
    """The ops of one run, in order.

    Attributes:
        sizes: What each free axis was in this run, by its name.
        reads: Those whose results cannot be followed, such as the test of an ``if``. Any of them
            may have decided which ops ran.
        doubts: By the text of each one's number.
    """

    sizes: dict[str, int] = field(default_factory=dict)
    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    doubts: dict[str, Doubt] = field(default_factory=dict)

    def needed_ops(self) -> list[Op]:
        """Returns the ops that the outputs depend on."""
        needed, kept = set(self.outputs.values()), []
        for op in reversed(self.ops):
            if op.must_run or needed.intersection(op.outputs):
                needed.update(op.operands)
                kept.append(op)
        return kept[::-1]


def unshared(op: FunctionNode) -> FunctionNode:
    """Returns a copy of an op, whose ``forward`` may leave anything on itself."""
    op = copy.copy(op)
    if isinstance(op, FunctionAdapter):
        op.function = copy.copy(op.function)
        for name, x in vars(op.function).items():
            if type(x) is np.ndarray and x.flags.writeable:  # perhaps a buffer
                vars(op.function)[name] = x.copy("K")
    return op


def same(a: np.ndarray, b: np.ndarray) -> bool:
    """Tells whether two constants are equal, NaNs included."""
    if a is b:
        return True
    return a.dtype == b.dtype and (np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True))
