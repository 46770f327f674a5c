"""A variable's place in the graph.

Strong references point only backwards, from a result to what it was made from::

    Variable -> VariableNode -> FunctionNode -> the VariableNodes of its inputs -> ...

References in the other direction are weak, so there are no cycles and a graph is freed with its
last result. A node holds no array: only those that a function retains outlive their Variable.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from nnkit._base.arrays import Array
from nnkit.core.retention import CALLER

if TYPE_CHECKING:
    from nnkit.core.function_node import FunctionNode
    from nnkit.core.variable import Variable


def nothing() -> None:
    """Stands in for a weak reference whose target is gone."""


class VariableNode:
    """What the graph remembers of a Variable.

    Attributes:
        shape: The shape of its array.
        dtype: The dtype of its array.
        creator_node: The function that made it, or None for a leaf.
        rank: The length of the longest path to it from a leaf.
        get_variable_or_none: Returns the Variable, if that is still alive.
        lender: Who may write to its array: ``CALLER``, a parameter's ``Loan``, or None.
        recipe: Its deferred result, if ops are to retain that in place of the array; or None.
    """

    __slots__ = (
        "__weakref__",
        "creator_node",
        "dtype",
        "get_variable_or_none",
        "lender",
        "rank",
        "recipe",
        "shape",
    )

    def __init__(
        self,
        array: Array,
        variable: Callable[[], Variable | None] = nothing,
        creator: FunctionNode | None = None,
        rank: int = 0,
    ) -> None:
        self.shape = array.shape
        self.dtype = array.dtype
        self.get_variable_or_none = variable
        self.creator_node = creator
        self.rank = rank
        self.recipe: Any = None
        self.lender: Any = CALLER if creator is None else None

    @property
    def creator(self) -> FunctionNode | None:
        return self.creator_node

    @property
    def name(self) -> str | None:
        variable = self.get_variable_or_none()
        return None if variable is None else variable.name

    @property
    def label(self) -> str:
        return f"{self.shape}, {self.dtype}" if self.shape else str(self.dtype)

    def unchain(self) -> None:
        """Makes this node a leaf."""
        creator, self.creator_node, self.recipe = self.creator_node, None, None
        if creator is not None:
            creator.outputs = tuple(nothing if ref() is self else ref for ref in creator.outputs)


def functions_behind(nodes: Iterable[VariableNode]) -> list[FunctionNode]:
    """Returns every function that ``nodes`` depend on, each after those that feed it."""
    found: dict[FunctionNode, None] = {}
    unvisited = list(nodes)
    while unvisited:
        function = unvisited.pop().creator_node
        if function is not None and function not in found:
            found[function] = None
            unvisited += function.inputs
    return sorted(found, key=lambda function: function.rank)
