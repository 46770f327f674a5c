"""Describes the graph behind some Variables in Graphviz's language."""

import re
from collections.abc import Iterable
from typing import Any

from nnkit._base.numbers import choice
from nnkit.core import FunctionNode, Variable
from nnkit.core.graph import VariableNode, functions_behind

__all__ = ["ComputationalGraph", "build_computational_graph"]

_VARIABLE_STYLE = {"shape": "octagon", "fillcolor": "#E0E0E0", "style": "filled"}
_FUNCTION_STYLE = {"shape": "box", "fillcolor": "#6495ED", "style": "filled"}


class ComputationalGraph:
    """Variables and functions, and the edges between them.

    Args:
        nodes: Variables' nodes, and ``FunctionNode``s.
        edges: Pairs of nodes, in the direction of the forward pass.
        variable_style: A dict of Graphviz attributes, ``"default"`` or None.
        function_style: The same for functions.
        rankdir: The direction of the picture: ``"TB"``, ``"BT"``, ``"LR"`` or ``"RL"``.
        remove_variable: Whether to show only the functions.
        show_name: Whether a Variable's label starts with its name.
    """

    def __init__(
        self,
        nodes: Iterable[Any],
        edges: Iterable[tuple[Any, Any]],
        variable_style: Any = "default",
        function_style: Any = "default",
        rankdir: str = "TB",
        remove_variable: bool = False,
        show_name: bool = True,
    ) -> None:
        choice("ComputationalGraph", "rankdir", rankdir, ("TB", "BT", "LR", "RL"))
        self.nodes, self.edges = list(nodes), list(edges)
        self.variable_style = _VARIABLE_STYLE if variable_style == "default" else variable_style
        self.function_style = _FUNCTION_STYLE if function_style == "default" else function_style
        self.rankdir, self.remove_variable, self.show_name = rankdir, remove_variable, show_name

    def dump(self, format: str = "dot") -> str:
        """Returns the text for ``dot -Tpng``. The same graph always gives the same text."""
        if format != "dot":
            raise NotImplementedError(f"dump: the only format is 'dot', got {format!r}.")
        nodes, edges = self.nodes, self.edges
        if self.remove_variable:
            nodes = [node for node in nodes if isinstance(node, FunctionNode)]
            makers = {head: tail for tail, head in edges if isinstance(tail, FunctionNode)}
            edges = [(makers[tail], head) for tail, head in edges if tail in makers]
        numbers = {node: number for number, node in enumerate(nodes)}
        lines = [
            f"rankdir={self.rankdir};",
            *(f"{number} [{self._attributes(node)}];" for node, number in numbers.items()),
            *(f"{numbers[tail]} -> {numbers[head]};" for tail, head in dict.fromkeys(edges)),
        ]
        return "digraph graphname{\n" + "\n".join(lines) + "\n}\n"

    def _attributes(self, node: Any) -> str:
        label, style = node.label, self.function_style
        if not isinstance(node, FunctionNode):
            style = self.variable_style
            if self.show_name and node.name:
                label = f"{node.name}: {label}"
        attributes = {key: _quoted(value) for key, value in (style or {}).items()}
        label = _quoted(str(label).replace("&", "&amp;"))  # Graphviz reads HTML's entities
        if attributes.get("shape") in ('"record"', '"Mrecord"'):  # whose label has a syntax
            label = re.sub(r"[{}|<>]", r"\\\g<0>", label)
        return ",".join(f"{key}={text}" for key, text in {"label": label, **attributes}.items())


def _quoted(value: Any) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def build_computational_graph(
    outputs: Any,
    remove_split: bool = True,
    variable_style: Any = "default",
    function_style: Any = "default",
    rankdir: str = "TB",
    remove_variable: bool = False,
    show_name: bool = True,
) -> ComputationalGraph:
    """Returns the graph of all that ``outputs``, a Variable or several, were computed from.

    ``remove_split`` has no effect. ``ComputationalGraph`` describes the other arguments.

    >>> y = F.exp(nnkit.Variable(np.ones(3)))
    >>> len(nnkit.computational_graph.build_computational_graph([y]).nodes)
    3
    """
    roots = []
    for output in [outputs] if isinstance(outputs, Variable) else outputs:
        if not isinstance(output, Variable | VariableNode):
            raise TypeError(
                f"build_computational_graph: needs Variables, got {type(output).__name__}."
            )
        roots.append(output.node if isinstance(output, Variable) else output)
    functions = functions_behind(roots)
    inputs = [(node, function) for function in functions for node in function.inputs]
    variables = list(dict.fromkeys([*(node for node, _ in inputs), *roots]))
    results = [(node.creator_node, node) for node in variables if node.creator_node is not None]
    return ComputationalGraph(
        [*variables, *functions],
        dict.fromkeys([*inputs, *results]),
        variable_style,
        function_style,
        rankdir,
        remove_variable,
        show_name,
    )
