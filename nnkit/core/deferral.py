"""Large results that are computed when they are first read, so that later ops can join their pass.

A ``Deferred`` stands in a Variable for its array. It is a formula, or a layer, of arrays and of
other deferred results. The graph of ops is the same as without it. ``exposure`` says which arrays
may be read late, and ``fusion`` how several results become one pass. ``fused_readers`` has the
other loops that take them in.
"""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Sequence
from itertools import count
from sys import getrefcount
from typing import Any, TypeAlias
from weakref import getweakrefcount, ref

import numpy as np
from numpy import ndarray

from nnkit import _kernels
from nnkit._base.arrays import BOOL, FLOAT32, FLOAT64, Shape
from nnkit._base.configuration import config
from nnkit._kernels import formula as formulas
from nnkit._kernels import fusion
from nnkit._kernels.formula import Call, Chain, Formula
from nnkit.core import exposure
from nnkit.core.observers import observers, watching

LEAST_TO_DEFER = 1 << 18  # elements; for fewer, a pass costs less than putting it off
_MOST_WAITING = 12  # results that keep more than one large array alive
_MOST_SOURCES = 4  # large arrays that one pass reads
_SMALL_SHARE = 4  # an array is small beside one of so many times its size
_LEAST_ROWS = 512  # of a layer, for a copy of its weights to cost little beside its product
_MOST_STEPS, _MOST_LIGHT_STEPS, _MOST_REDONE_STEPS = 20, 6, 2
# The usual last steps before a sum or a join. Their ops do not retain their results.
ARITHMETIC = {
    *(formulas.add, formulas.subtract, formulas.multiply, formulas.square, formulas.absolute),
    formulas.choose,
}
_CHEAP = ARITHMETIC | {formulas.divide, formulas.normalize, formulas.relu, formulas.clip}

_waiting: deque[ref[Deferred]] = deque()
_layer_numbers = count(1)
_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


class Postponed(functools.partial):
    """A call that gives a gradient. No formula can join it."""


class Deferred:
    """An array on the host that has not been computed yet.

    Attributes:
        formula: A formula of the operands, a ``fusion.Layer``, or a ``Postponed`` call.
        operands: Arrays, numbers and other deferred results. They are dropped once it is computed.
        steps: How many ops lead here from arrays, at most.
        sources: The ids of the large arrays that those read.
        layer: The number of the layer among those ops, or 0.
        weights: For a layer, the array whose exposure settles it. Its operand may be a copy.
        is_light: Whether it is a few cheap steps from one array. Each of its readers then
            computes it for itself, and the graph keeps that array in its place.
        is_redoable: Whether the graph has that array anyway. It then does not keep this one even
            after it has been read, and computes it again for the backward pass.
        terms: For the ReLU of a sum, weak references to what was added: see ``let_go``.
        is_gradient: Whether it may be computed over an operand that nothing else holds.
    """

    base = None
    layer, is_redoable, is_gradient = 0, False, False
    terms: Sequence[ref] = ()
    weights: ndarray | None = None
    _value: Any = None  # the array, or a weak reference to that of a redoable result

    def __init__(self, formula: Any, shape: Shape, dtype: np.dtype) -> None:
        self.formula, self.shape, self.dtype = formula, shape, dtype
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        self.operands: Sequence[Any] = ()
        self.steps, self.is_light = 1, formula in _CHEAP
        self.sources: set[int] = set()
        self.readers: list[ref[Deferred]] = []

    def __len__(self) -> int:
        return self.shape[0]  # never 0, so it is true

    def known(self) -> ndarray | None:
        """Returns the array, if it exists now."""
        return self._value() if type(self._value) is ref else self._value

    def array(self) -> ndarray:
        """Returns the array. Threads may compute it at once, and then agree on the first."""
        while (value := self.known()) is None:
            if type(outcome := self._computed()) is Deferred:
                outcome.settle()
            elif outcome is not None and self.known() is None:
                self._keep(outcome)
        return value

    def settle(self) -> None:
        """Computes the array if need be, and keeps it from now on."""
        self._value, self.is_redoable, self.operands = self.array(), False, ()

    def _keep(self, value: ndarray) -> None:
        if (block := _kernels.block_of(value)) is not None:  # a gradient may reuse any array
            block.readers = self.readers
        if self.is_redoable:
            self._value = ref(value)
            return
        if (weights := self.weights) is not None:
            exposure.remove_weight_reader(weights, self)
        self._value, self.operands, self.weights = value, (), None
        if isinstance(self.formula, Postponed):
            self.formula = None  # which lets go of its arguments

    def _computed(self) -> Any:
        """Returns the array, or a result to compute first, or None if another thread has it."""
        if isinstance(self.formula, Postponed):
            return self.formula()
        steps: Steps = {}
        if not collect(self, steps):
            return None
        if len(steps) == 1:
            run = fusion.one_call(self.formula, operands := steps[self])
        elif shared := read_elsewhere(steps):
            value = computed_with(self, shared, steps)
            return _first_to_compute(shared, steps) if value is None else value
        else:
            chain, operands = as_chain(steps)
            if (run := fusion.one_pass(chain, operands)) is None:
                return list(steps)[-2]
        return run(operands, _give_up_operand(self, steps, operands))


Steps: TypeAlias = dict[Deferred, list]  # the results in one pass, each with its operands


def collect(y: Deferred, steps: Steps) -> bool:
    """Adds what leads to ``y``, each with its operands and after them. False if ``y`` is done."""
    if not (operands := list(y.operands)):
        return False
    for i, x in enumerate(operands):
        if type(x) is not Deferred or x in steps:
            continue
        if (value := x.known()) is not None or not collect(x, steps):
            operands[i] = x.array() if value is None else value
    steps[y] = operands
    return True


def _holders(items: list, index: int) -> int:
    return getrefcount(items[index])


_HELD_ONCE = _holders([object()], 0)


def read_elsewhere(steps: Steps) -> list[Deferred]:
    """Finds the dear results that something outside these steps may read too. One that
    is cheap to make from those becomes light instead."""
    results = list(steps)
    found: list[Deferred] = []
    for i in range(len(results) - 1):
        if not (results[i].is_light or results[i].is_redoable):
            uses = [id(x) for operands in steps.values() for x in operands].count(id(results[i]))
            # Each use is in two lists of operands, and the dict holds it once.
            if _holders(results, i) > _HELD_ONCE + 1 + 2 * uses:
                _recount(results[i], found)
                if not results[i].is_light:
                    found.append(results[i])
    return found


def _first_to_compute(shared: list[Deferred], steps: Steps) -> Deferred:
    """Of shared results that one pass cannot write, the one that leaves the longest passes."""
    if any([type(y.formula) is fusion.Layer for y in steps]):
        return shared[0]
    return shared[: fusion.MOST_RESULTS][-1]


def computed_with(
    y: Deferred,
    shared: list[Deferred],
    steps: Steps,
    total: fusion.Sum | None = None,
) -> ndarray | None:
    """Returns ``y`` or its sum, and keeps the shared results, if one pass can write them all."""
    chain, operands = as_chain(steps)
    ends = tuple([i + 1 for i, each in enumerate(steps) if each in shared])
    if (run := fusion.one_pass_for_several(chain, ends, total)) is None:
        return None
    is_written = total is None or y in shared
    value, *arrays = run(operands, _give_up_operand(y, steps, operands) if is_written else None)
    for each, array in zip(shared, arrays):
        if each.known() is None:
            each._keep(array)
    return value


def _give_up_operand(y: Deferred, steps: Steps, operands: list) -> int | None:
    """Drops a gradient's steps, and finds an operand that it may then be computed over."""
    if not y.is_gradient:
        return None
    steps.clear()
    y.operands = ()
    return _unshared(operands, y.shape)


def as_chain(steps: Steps) -> tuple[Chain, list]:
    """Returns the steps as one formula, and its operands."""
    inputs = {id(x): x for each in steps.values() for x in each if type(x) is not Deferred}
    place_of, calls = [*inputs, *map(id, steps)].index, []
    for y, each in steps.items():
        calls.append((y.formula, tuple(map(place_of, map(id, each)))))
    return _chain_of(len(inputs), *calls), list(inputs.values())


@functools.lru_cache(maxsize=1024)
def _chain_of(inputs: int, *calls: tuple) -> Chain:
    return Chain(inputs, tuple([Call(*call) for call in calls]))


def _unshared(operands: list, shape: Shape) -> int | None:
    """Finds an array of this shape that only the list holds.

    Of several it takes the lowest in memory, so that the heap's free end stays in one piece.
    """
    found = []
    for i in range(len(operands)):
        is_ours = _holders(operands, i) == _HELD_ONCE and fusion.is_whole(operands[i], shape)
        is_ours = is_ours and not getweakrefcount(operands[i])  # or a result may read it again
        if is_ours and _kernels.owns_memory(operands[i]) and operands[i].flags.writeable:
            found.append(i)
    if len(found) > 1:
        found.sort(key=lambda i: operands[i].__array_interface__["data"])
    return found[0] if found else None


def forced(x: Any) -> Any:
    """Returns the array of a deferred result, and anything else as it is."""
    return x.array() if type(x) is Deferred else x


def may_defer() -> bool:
    """Tells whether nothing watches or checks the ops of this thread."""
    return not (config.debug or (watching and observers()))


def large_shape(*shapes: Shape) -> Shape | None:
    """Returns the shape that these broadcast to, if a result of it is worth putting off."""
    shape = _broadcast_shapes(*shapes)
    return shape if math.prod(shape) >= LEAST_TO_DEFER else None


def _result_of(formula: Formula, operands: Sequence[Any]) -> Deferred | None:
    """Returns a result without operands yet, if they suit: all but the first may be masks.
    float16 is rounded after each op."""
    dtype, shapes = operands[0].dtype, set()
    for x in operands:
        if type(x) is ndarray or type(x) is Deferred:
            if x.dtype != dtype and x.dtype != BOOL:
                return None
            shapes.add(x.shape)
        elif type(x) not in (float, int):
            return None
    shape = large_shape(*shapes)
    return Deferred(formula, shape, dtype) if shape and dtype in (FLOAT32, FLOAT64) else None


def _is_large_part(x: ndarray) -> bool:
    """Waiting on a small part of an array would keep all of that alive."""
    return (block := _kernels.block_of(x)) is None or block.size <= _SMALL_SHARE * x.nbytes


def _is_small(x: Any, y: Deferred) -> bool:
    """Tells whether an operand has few bytes beside a result, as any mask has."""
    return _SMALL_SHARE * x.size * x.itemsize <= y.size * y.itemsize


def _protected(y: Deferred, operands: Sequence[Any]) -> list | None:
    """Returns operands that cannot change before ``y`` is computed, or None if that is dear."""
    protected = []
    for x in operands:
        if type(x) is Deferred and (value := x.known()) is not None:
            x = value
        if type(x) is ndarray:
            if x.size < exposure.LEAST_TO_SEAL:
                x = x.copy("K")
            elif not (_is_large_part(x) and exposure.add_reader(x, y)):
                if not _is_small(x, y):
                    return None
                x = _kernels.copy(x)
        protected.append(x)
    return protected


def _is_source(x: Any, y: Deferred) -> bool:
    """Tells whether reading this operand, unlike a broadcast one, is a trip through memory."""
    if type(x) is ndarray and 0 in x.strides:
        distinct = math.prod([n for n, stride in zip(x.shape, x.strides) if stride])
        return _SMALL_SHARE * distinct * x.itemsize > y.size * y.itemsize
    return type(x) in (ndarray, Deferred) and not _is_small(x, y)


def _count(y: Deferred, x: Any, joins: bool) -> None:
    """Adds an operand to a result's counts. It ``joins`` if it is computed in the same pass."""
    if joins:
        y.steps, y.sources = y.steps + x.steps, y.sources | x.sources
        y.is_light &= x.is_light
    elif _is_source(x, y):
        y.sources.add(id(x))
        if not y.is_gradient and (block := _kernels.block_of(x)) is not None:
            y.is_light &= 2 * block.size < 3 * y.size * y.itemsize  # a slice keeps all of it alive
    y.is_light &= len(y.sources) <= 1 and y.steps <= _MOST_LIGHT_STEPS


def _recount(y: Deferred, written: Sequence[Deferred] = ()) -> None:
    """Counts a formula's steps and sources again, without what is computed or to be ``written``."""
    if type(y.formula) is fusion.Layer or not (operands := y.operands):
        return
    y.steps, y.sources, y.is_light = 1, set(), y.formula in _CHEAP
    for x in operands:
        if joins := type(x) is Deferred and x.known() is None and x not in written:
            _recount(x, written)
        _count(y, x, joins)


def _may_join(x: Deferred, y: Deferred) -> bool:
    is_small = x.steps + y.steps <= _MOST_STEPS and len(x.sources | y.sources) <= _MOST_SOURCES
    has_one_layer = not (x.layer and y.layer) or x.layer == y.layer
    return bool(x.operands) and x.shape == y.shape and is_small and has_one_layer


def _link(y: Deferred, operands: list) -> Deferred:
    """Gives a result its operands. Those that cannot join its pass are computed now."""
    is_redoable = None
    for i, x in enumerate(operands):
        if type(x) is Deferred:
            if not (joins := _may_join(x, y)) and x.steps > 1:
                _recount(x)
                joins = _may_join(x, y)
            if not joins:
                operands[i] = x.array()
            else:
                _count(y, x, True)
                y.layer = y.layer or x.layer
                is_redoable = x.is_redoable and is_redoable is not False
            x.readers.append(ref(y))
        if type(operands[i]) is ndarray:
            _count(y, operands[i], False)
    y.operands = operands
    if is_redoable and y.is_light and y.steps <= _MOST_REDONE_STEPS:
        make_redoable(y)
    elif y.formula is formulas.relu and _is_sum(total := operands[0]):
        y.terms = tuple(map(ref, total.operands))
    if not (y.is_light or y.is_gradient):
        _waiting.append(ref(y))
        oldest = _waiting.popleft()() if len(_waiting) > _MOST_WAITING else None
        if oldest is not None and not (oldest.is_redoable or oldest.is_light):
            oldest.array()
    return y


def _is_sum(y: Any) -> bool:
    """Tells whether this is a sum of two arrays of one shape."""
    if type(y) is not Deferred or y.formula is not formulas.add:
        return False
    return [getattr(x, "shape", None) for x in y.operands] == [y.shape, y.shape]


def _is_as_made(x: Any) -> bool:
    if type(x) is Deferred:
        return x.is_light and x.is_redoable
    return x is not None and exposure.is_sealed(x)


def let_go(y: Deferred, value: ndarray) -> None:
    """Makes a residual block's result redoable, if its terms are alive anyway and unchanged.

    A backward pass that has used ``value`` calls this, so only a second pass has to redo it. The
    block before is then read by this one's recipe, and stays.
    """
    terms, y.terms = [each() for each in y.terms], ()
    if any([each() is not None for each in y.readers]):
        return
    if all(map(_is_as_made, [value, *terms])) and (total := defer(formulas.add, *terms)):
        make_redoable(total)
        make_redoable(y)
        y.operands, y._value = [total], ref(value)


def make_redoable(y: Deferred) -> None:
    """Notes that the graph keeps the large array that ``y`` is made from."""
    y.is_redoable = True
    y.readers.append(ref(y))  # once its array is exposed, backward must see what is written there


def defer(formula: Formula, *operands: Any) -> Deferred | None:
    """Returns a formula's value, or None if it has to be computed now."""
    if (y := _result_of(formula, operands)) is None:
        return None
    protected = _protected(y, operands)
    return None if protected is None else _link(y, protected)


def compute_now(formula: Formula, *operands: Any) -> ndarray | None:
    """For operands that ``defer`` cannot wait on: the value, in the pass of a deferred one."""
    if Deferred not in map(type, operands) or (y := _result_of(formula, operands)) is None:
        return None
    _link(y, list(operands)).settle()
    return y.array()


def defer_gradient(formula: Formula, *operands: Any) -> Deferred | None:
    """``defer`` in a backward pass that is not recorded, whose operands nobody writes to."""
    if not may_defer() or (y := _result_of(formula, operands)) is None:
        return None
    y.is_gradient = True
    return _link(y, list(operands))


def defer_layer(layer: fusion.Layer, inputs: list) -> Deferred | None:
    """Returns a layer's result for (x, W[, b]), or None if it has to be computed now."""
    if math.prod(layer.shape) < LEAST_TO_DEFER or not (inputs[0].size and layer.takes_epilogue()):
        return None
    y = Deferred(layer, layer.shape, inputs[0].dtype)
    if y.dtype not in (FLOAT32, FLOAT64) or not all([type(x) is ndarray for x in inputs]):
        return None
    is_dear = y.size < _LEAST_ROWS * len(inputs[1]) and _SMALL_SHARE * inputs[1].size > y.size
    if is_dear and not _kernels.is_frozen(inputs[1]):
        return None
    if (protected := _protected(y, [inputs[0], *inputs[2:]])) is None:
        return None
    # Fusion can change the rounding, so it must not depend on who else holds the weights.
    may_wait = exposure.add_reader(inputs[1], y) or exposure.add_weight_reader(inputs, 1, y)
    x, *bias = protected
    y.layer, y.weights = next(_layer_numbers), inputs[1]
    _link(y, [x, inputs[1] if may_wait else _kernels.copy(inputs[1]), *bias])
    y.sources = {id(y)}
    return y
