"""The nodes that compute free numbers, in int64 and float64, from the shapes of the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._graph import Undecided, is_free, sizes

if TYPE_CHECKING:
    from nnkit.onnx._nodes import Builder, Tensor

_KINDS = {"add": "Add", "mul": "Mul", "truediv": "Div", "pow": "Pow", "sqrt": "Sqrt", "log": "Log"}
_KINDS |= {"floor": "Floor", "ceil": "Ceil", "rint": "Round", "float": "Identity"}
_KINDS |= {"minimum": "Min", "maximum": "Max", "less": "Less", "equal": "Equal"}


def scalar(g: Builder, x: Any) -> Tensor:
    """Returns a number as a tensor of no axes."""
    if not is_free(x):
        return g.operand(np.array(x, np.int64 if sizes.is_integer(x) else np.float64))
    if x not in g.graph.numbers:
        terms = []
        for atoms, factor in x.terms.items():
            factors = [_atom(g, atom, x) for atom in atoms]
            terms.append(reduce(g.Mul, factors + [scalar(g, factor)] * (factor != 1 or not atoms)))
        g.graph.numbers[x] = reduce(g.Add, terms)
    return g.graph.numbers[x]


def vector(g: Builder, numbers: Sequence[Any]) -> Tensor:
    """Returns whole numbers, of which some are free, as a tensor of one axis."""
    if (key := tuple(numbers)) not in g.graph.numbers:
        if len(key) == 1:
            g.graph.numbers[key] = g.Unsqueeze(scalar(g, *key), [0])
        else:
            g.graph.numbers[key] = g.Concat(*([n] for n in key), axis=0)
    return g.graph.numbers[key]


def _atom(g: Builder, atom: sizes.Atom, whole: sizes.Size) -> Tensor:
    if atom not in g.graph.numbers:
        if atom.function != "extent":
            g.graph.numbers[atom] = _applied(g, atom.function, atom.operands, atom.is_integer)
        elif atom.operands[0] in g.graph.tensors:
            value, axis = atom.operands
            g.graph.numbers[atom] = g.take(g.Shape(g.tensor(value)), axis, 0)
        else:  # of a result that no output needs
            raise Undecided(whole)
    return g.graph.numbers[atom]


def _applied(g: Builder, function: str, operands: tuple, is_integer: bool) -> Tensor:
    xs = [scalar(g, x) for x in operands]
    if function in ("floordiv", "mod"):
        a, b = xs
        if sizes.bounds(operands[1])[0] < 1:  # ONNX Runtime traps on 0
            b = g.Add(b, g.cast(g.Equal(b, scalar(g, 0)), np.int64))
        if function == "mod":
            return g.Mod(a, b)
        # Div rounds towards zero, and Mod has the divisor's sign.
        is_positive = min(sizes.bounds(x)[0] for x in operands) >= 0
        return g.Div(a if is_positive else g.Sub(a, g.Mod(a, b)), b)
    are_integers = is_integer and all(map(sizes.is_integer, operands))
    if not are_integers:
        xs = [g.cast(x, np.float64) for x in xs]
    y = g.node(_KINDS[function], *xs)
    return g.cast(y, np.int64) if is_integer and function not in ("minimum", "maximum") else y
