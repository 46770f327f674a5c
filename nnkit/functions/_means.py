"""Lets an evaluator average a loss over its labels, where a batch's size would be the wrong weight.

A batch whose labels are mostly ignored should count for little. So while a ledger is open, the
losses and accuracies note how many labels each mean was taken over, and arithmetic notes the sums
and multiples of those means.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from threading import get_ident
from typing import Any, NamedTuple

from nnkit._base.arrays import Array
from nnkit._base.devices import on_device_of
from nnkit.core.statistics import as_float64
from nnkit.core.variable import Variable, as_array


class Term(NamedTuple):
    """``factor * mean``, where the mean is over ``labels`` labels in ``rows`` rows."""

    factor: float
    mean: Array
    labels: Any
    rows: int


class Ledger:
    """The terms of the single numbers that one batch has given."""

    def __init__(self) -> None:
        # By array, which outlives ``report``. Holding it keeps its id taken.
        self.entries: dict[int, tuple[Array, list[Term]]] = {}

    def terms(self, value: Any) -> list[Term]:
        return self.entries.get(id(as_array(value)), (None, []))[1]

    def parts(self, key: str, value: Any, size: int) -> dict[Hashable, tuple[Any, Any]]:
        """Splits a value into pairs of a number and its weight, which ``joined`` puts together."""
        terms = self.terms(value)
        if len(terms) > 1 and any(term.rows != size for term in terms):
            return {(key, "whole"): (0, 1)}  # a loop over examples: no other batch has its terms
        parts: dict[Hashable, tuple[Any, Any]] = {}
        rest = as_float64(key, value)
        with on_device_of(rest):
            for i, term in enumerate(terms):
                parts[key, i, term.factor] = term.mean, term.labels
                rest = rest - term.factor * as_float64(key, term.mean)
        return parts | {(key, "rest"): (rest, size)}


def joined(means: Mapping[Any, Any]) -> dict[str, Any]:
    """Takes the means of the values and of their parts, and returns those of the values.

    A value that was not made the same way in every batch keeps its own mean.
    """
    results = {key: mean for key, mean in means.items() if not _is_part(key)}
    terms = defaultdict(list)
    for key, mean in means.items():
        if _is_part(key) and len(key) == 3:
            terms[key[0]].append((*key[1:], mean))
    for key, found in terms.items():
        is_alike = len({i for i, _, _ in found}) == len(found) and (key, "whole") not in means
        if is_alike and math.isfinite(results[key]):
            # A mean of no labels at all is NaN here, and 0 in a loss.
            total = sum(factor * float(mean) for _, factor, mean in found if not math.isnan(mean))
            with on_device_of(results[key]):
                results[key] = means[key, "rest"] + total
    return results


def _is_part(key: Any) -> bool:
    return isinstance(key, tuple)


# The open ledger of each thread. While there is none, a function pays only for seeing that.
ledgers: dict[int, Ledger] = {}


@contextmanager
def open_ledger() -> Iterator[Ledger]:
    thread = get_ident()
    outer, ledgers[thread] = ledgers.get(thread), Ledger()
    try:
        yield ledgers[thread]
    finally:
        if outer is None:
            del ledgers[thread]
        else:
            ledgers[thread] = outer


def note_mean(y: Variable, labels: Any, shape: tuple[int, ...]) -> Variable:
    """Notes that ``y`` is a mean over so many ``labels``, from an input of that ``shape``."""
    if ledgers and (ledger := ledgers.get(get_ident())):
        ledger.entries[id(y._array)] = y._array, [Term(1, y._array, labels, math.prod(shape[:1]))]
    return y


def note_sum(y: Variable, *multiples: tuple[float, Any]) -> Variable:
    """Notes that ``y`` is the sum of these pairs of a factor and an operand, and a constant."""
    if (ledger := ledgers.get(get_ident())) and not y._form.shape:
        terms = [
            term if factor == 1 else term._replace(factor=term.factor * factor)
            for factor, x in multiples
            for term in ledger.terms(x)
        ]
        ledger.entries[id(y._array)] = y._array, terms
    return y
