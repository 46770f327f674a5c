"""Sums of products over named axes. Each pair of operands becomes one matrix product."""

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from nnkit._base.arrays import Shape
from nnkit._base.numbers import integer, integers, is_sequence
from nnkit.core.variable import Variable
from nnkit.functions._arguments import alike
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import widened
from nnkit.functions._shapes import axes_of
from nnkit.functions.array import cast, transpose, with_shape
from nnkit.functions.linear_algebra import matmul
from nnkit.functions.reduction import sum

__all__ = ["einsum", "tensordot"]

Labels: TypeAlias = list[Hashable]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_SUBSCRIPT = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """A Variable with a label for each axis."""

    x: Variable
    labels: Labels

    def sizes(self, labels: Labels) -> Shape:
        return tuple(self.x.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: Labels) -> Variable:
        if labels == self.labels:
            return self.x
        return transpose(self.x, [self.labels.index(label) for label in labels])

    def grouped(self, *groups: Labels) -> Variable:
        """Returns the Variable with one axis for each group of labels."""
        x = self.ordered([label for group in groups for label in group])
        return with_shape(x, [math.prod(self.sizes(group)) for group in groups])

    def summed(self, kept: Labels) -> "_Term":
        """Sums over the labels that are not in ``kept``."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return _Term(sum(self.x, axes), [label for label in self.labels if label in kept])

    def diagonal(self) -> "_Term":
        """Merges axes that share a label, by taking their diagonal."""
        for i, j in itertools.combinations(range(len(self.labels)), 2):
            if self.labels[i] == self.labels[j]:
                others = [axis for axis in range(len(self.labels)) if axis not in (i, j)]
                x, size = transpose(self.x, [*others, i, j]), self.x.shape[i]
                x = with_shape(x, (*x.shape[:-2], size * size))[..., :: size + 1]
                return _Term(x, [self.labels[axis] for axis in [*others, i]]).diagonal()
        return self


def _contract(a: _Term, b: _Term, kept: Labels) -> _Term:
    """Multiplies two terms, and sums over the labels that are not in ``kept``."""
    a, b = a.summed(kept + b.labels), b.summed(kept + a.labels)
    stack = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    leading = [[label] for label in stack]  # merging them could take a copy
    left, right = a.grouped(*leading, rows, inner), b.grouped(*leading, inner, columns)
    y = matmul(left, right) if inner else left * right
    return _Term(with_shape(y, a.sizes(stack + rows) + b.sizes(columns)), stack + rows + columns)


def tensordot(a: Operand, b: Operand, axes: int | Sequence[Any] = 2) -> Variable:
    """Sums the products of ``a`` and ``b`` over pairs of their axes.

    Args:
        axes: A number n pairs the last n axes of ``a`` with the first n of ``b``. Or give two
            sequences: axes of ``a``, and their partners in ``b``.

    Returns:
        The other axes of ``a``, then those of ``b``.

    >>> F.tensordot(np.ones((2, 3, 4)), np.ones((4, 5, 3)), ((1, 2), (2, 0))).shape
    (2, 5)
    """
    a, b = alike("tensordot", a=a, b=b)
    pair: Any = axes
    if not is_sequence(axes):
        count = integer("tensordot", "axes", axes, minimum=0)
        pair = tuple(range(-count, 0)), tuple(range(count))
    if len(pair) != 2:
        raise ValueError(f"tensordot: axes must be a number or (axes of a, axes of b), got {axes}.")
    of_a, of_b = (
        axes_of("tensordot", integers("tensordot", "axes", given), x.shape)
        for given, x in zip(pair, (a, b))
    )
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(
            f"tensordot: axes {of_a} of a, of shape {a.shape}, and axes {of_b} of b, of shape "
            f"{b.shape}, must have the same sizes, in that order."
        )
    partners = dict(zip(of_b, of_a))
    left = _Term(a, list(range(a.ndim)))
    right = _Term(b, [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    return _contract(left, right, [n for n in left.labels + right.labels if n not in of_a]).x


def einsum(*operands: Any) -> Variable:
    """Multiplies arrays and sums over their axes, as the subscripts say, by NumPy's rules.

    Call it as ``einsum("ij,jk->ik", a, b)`` or ``einsum(a, [0, 1], b, [1, 2], [0, 2])``. Axes
    with one letter have one size, and a letter that the result lacks is summed over. Without
    ``->`` the result has the letters that appear once, in alphabetical order. ``...`` stands for
    any axes, which are broadcast.

    >>> F.einsum("bij,bjk->bik", np.ones((5, 2, 3)), np.ones((5, 3, 4))).shape
    (5, 2, 4)
    >>> F.einsum("ii", np.eye(3)).array.tolist()
    3.0
    """
    subscripts, xs = _arguments(operands)
    terms, output = _parse(subscripts, xs)
    sizes = _sizes(subscripts, terms)
    terms = [_unstretched(term, sizes).diagonal() for term in terms]

    def needed_after(pair: Iterable[int]) -> Labels:
        return output + [n for i, term in enumerate(terms) if i not in pair for n in term.labels]

    def result_size(pair: tuple[int, int]) -> int:
        labels = {label for i in pair for label in terms[i].labels}
        return math.prod(sizes[label] for label in labels.intersection(needed_after(pair)))

    while len(terms) > 1:
        i, j = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _contract(terms[i], terms[j], needed_after(pair))
        del terms[j]
    return cast(terms[0].summed(output).ordered(output), xs[0].dtype)


def _arguments(operands: tuple[Any, ...]) -> tuple[str, list[Variable]]:
    """Returns the subscripts and the arrays of either form of call."""
    if len(operands) < 2:
        raise TypeError('einsum: needs subscripts and arrays, as in einsum("ij,jk->ik", a, b).')
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0].replace(" ", ""), operands[1:]
    else:
        subscripts, arrays = ",".join(map(_spelled, operands[1::2])), operands[:-1:2]
        if len(operands) % 2:
            subscripts += "->" + _spelled(operands[-1])
    return subscripts, list(alike("einsum", **{f"x{i}": x for i, x in enumerate(arrays)}))


def _spelled(numbers: Any) -> str:
    letters: dict[Any, str] = {...: "...", **dict(enumerate(_LETTERS))}
    try:
        return "".join(letters[number] for number in numbers)
    except (KeyError, TypeError):
        raise ValueError(
            f"einsum: put the subscripts first, or follow each array with a list of numbers from "
            f"0 to 51 or ..., got {numbers!r}."
        ) from None


def _labels(subscript: str, ndim: int) -> Labels:
    """Returns the letters, and for ``...`` as many negative numbers as make ``ndim`` labels."""
    match = _SUBSCRIPT.fullmatch(subscript)
    if not match:
        raise ValueError(
            f"einsum: subscript {subscript!r} must be letters, with at most one '...'."
        )
    head, dots, tail = match.groups()
    return [*head, *range(len(head + tail) - ndim if dots else 0, 0), *tail]


def _parse(subscripts: str, xs: list[Variable]) -> tuple[list[_Term], Labels]:
    """Returns the labelled inputs, and the labels of the result."""
    inputs, arrow, result = subscripts.partition("->")
    terms = [_Term(widened(x), _labels(text, x.ndim)) for text, x in zip(inputs.split(","), xs)]
    if inputs.count(",") + 1 != len(xs) or any(len(labels) != x.ndim for x, labels in terms):
        raise ValueError(
            f"einsum: {subscripts!r} does not suit shapes {[x.shape for x in xs]}. Give a "
            f"subscript for each array, with a letter for each axis that '...' leaves."
        )
    if not arrow:
        result = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    known = {label for term in terms for label in term.labels}
    unnamed = {label for label in known if isinstance(label, int)}
    output = _labels(result, len(result.replace("...", "")) + len(unnamed))
    if len(set(output)) != len(output) or not unnamed <= set(output) <= known:
        raise ValueError(
            f"einsum: the result of {subscripts!r} may have only the inputs' letters, each once, "
            f"and needs '...' if that stands for any of their axes."
        )
    return terms, output


def _sizes(subscripts: str, terms: list[_Term]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape):
            known = sizes.setdefault(label, size)
            if isinstance(label, int) and 1 in (known, size):
                sizes[label] = known * size
            elif known != size:
                name = "..." if isinstance(label, int) else label
                raise ValueError(
                    f"einsum: {name!r} in {subscripts!r} has sizes {known} and {size}, for shapes "
                    f"{[term.x.shape for term in terms]}. Check the order of the axes."
                )
    return sizes


def _unstretched(term: _Term, sizes: dict[Hashable, int]) -> _Term:
    """Drops the axes of size 1 that are broadcast: the term does not depend on those labels."""
    labels = [label for label, size in zip(term.labels, term.x.shape) if size == sizes[label]]
    return _Term(with_shape(term.x, [sizes[label] for label in labels]), labels)
