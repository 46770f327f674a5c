"""The graph as programs walk and rewire it."""

from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, ref

from nnkit._base.arrays import Array
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches
from nnkit.core import Function, FunctionAdapter, FunctionNode, Variable
from nnkit.core.deferral import forced
from nnkit.core.exposure import expose
from nnkit.core.graph import VariableNode, nothing
from nnkit.core.variable import wrap

# What outlives a variable. A node has no room for it.
retained_at: WeakKeyDictionary[VariableNode, Array] = WeakKeyDictionary()
_name_at: WeakKeyDictionary[VariableNode, str | None] = WeakKeyDictionary()

add(FunctionNode, inputs=None, outputs=None, _first_outputs=())


@patches(FunctionNode, "unchain")
def _leaving_none(original: Any) -> Any:
    def unchain(self: Any) -> None:
        if self.outputs is not None:
            original(self)
        self.inputs = self.outputs = None

    return unchain


@patches(VariableNode, "unchain")
def _remembering_the_place(original: Any) -> Any:
    def unchain(self: Any) -> None:
        creator = self.creator_node
        if creator is not None and creator.outputs is None:  # one that the program assigned
            self.creator_node = None
        elif creator is not None:
            creator._first_outputs = creator._first_outputs or creator.outputs
        original(self)

    return unchain


@patches(Variable, "_new_node")
def _even_without_an_array(original: Any) -> Any:
    def _new_node(self: Variable) -> VariableNode:
        if self._form is None:
            node = VariableNode(SimpleNamespace(shape=None, dtype=None), ref(self))
        else:
            node = original(self)
        if (name := self.name) is not None:
            _name_at[node] = name
        return node

    return _new_node


def _rename(self: Variable, name: str | None) -> None:
    vars(self)["name"] = name
    if (node := getattr(self, "_node", None)) is not None:
        _name_at[node] = name


add(Variable, name=property(lambda self: vars(self).get("name"), _rename))


def _node_of(function: Any) -> FunctionAdapter:
    if (node := function._node()) is None:
        function._node = ref(node := FunctionAdapter(function))
    return node


add(Function, node=property(_node_of))


def _creator(self: Any) -> Any:
    node = self.creator_node
    return node.function if isinstance(node, FunctionAdapter) else node


@method_of(Variable, VariableNode)
def set_creator(self: Any, creator: Any) -> None:
    """Makes a ``Function`` or a ``FunctionNode`` the creator. None makes this a leaf."""
    node = self.node if isinstance(self, Variable) else self
    op: Any = creator.node if isinstance(creator, Function) else creator
    node.unchain()
    if op is not None:
        node.creator_node, node.rank = op, op.rank + 1
        if op.outputs and op._first_outputs:
            pairs = zip(op._first_outputs, op.outputs)
            op.outputs = tuple(first if first() is node else now for first, now in pairs)


for _class in Variable, VariableNode:
    add(_class, creator=property(_creator, set_creator), set_creator_node=set_creator)
add(Variable, creator_node=vars(Variable)["creator_node"].setter(set_creator))


@method_of(Variable)
def retain_data(self: Variable) -> None:
    """Lets the node keep the array after the variable has gone."""
    retained_at[self.node] = self._array


@method_of(VariableNode)
def get_variable(self: Any) -> Variable:
    """Returns the variable, or if that has gone, a new one with the array that was retained."""
    if (variable := self.get_variable_or_none()) is not None:
        return variable
    creator, is_constant = self.creator_node, self.get_variable_or_none is nothing
    needs_gradient = not is_constant if creator is None else bool(creator._targets)
    array = retained_at.get(self)
    if array is None and creator is not None:  # a built-in op notes nothing, to stay quick
        kept = (y for i, y in creator._retained_outputs if creator.outputs[i]() is self)
        array = next(kept, None)
    variable = wrap(expose(forced(array)), self, needs_gradient)
    variable.name = _name_at.get(self)
    return variable


def _of_the_variable(name: str) -> property:
    return property(
        lambda node: getattr(get_variable(node), name),
        lambda node, value: setattr(get_variable(node), name, value),
    )


for _name in "data", "grad", "grad_var", "name", "requires_grad":
    add(VariableNode, **{_name: _of_the_variable(_name)})
add(VariableNode, retain_data=lambda node: get_variable(node).retain_data())
