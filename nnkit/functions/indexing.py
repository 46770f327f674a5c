"""Picking elements by index, and adding to them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT32, FLOAT64, Array, Shape, array_module, widen
from nnkit._base.checks import check_device
from nnkit._base.configuration import config
from nnkit._base.devices import copy_of, is_array
from nnkit._base.faults import Complaint
from nnkit._base.numbers import integer, number_dtype
from nnkit._kernels.reference.bounds import check_indices
from nnkit.core.deferral import Deferred, may_defer
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import sum_into
from nnkit.core.summing import SparseGradient, add, as_dtype
from nnkit.core.variable import Variable
from nnkit.functions._arguments import integral, like, variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables, gradient_by
from nnkit.functions._shapes import new_axis
from nnkit.functions.array import Reshape, with_shape

__all__ = ["get_item", "one_hot", "scatter_add", "select_item"]

Allocator: TypeAlias = Callable[[], Array] | None

_VIEWING = frozenset([slice, int, type(None), type(...)])  # the indices that give a view
MOST_PARTS = 8  # of a gradient that is made in one pass; each is compared with all the others


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Returns what applies ``index`` to one axis. It never turns an array into a scalar."""
    return (*[slice(None)] * axis, index, ...)


class Cutting(FunctionNode):
    """An op whose results are parts of its input. A large gradient lies in memory as that input
    did, so the transposes and reshapes that led there are undone without a copy."""

    allocate: Allocator = None

    def _record(self, inputs: Sequence[Any], arrays: Sequence[Array], outputs: Any) -> None:
        self.allocate = _kernels.allocator_like(arrays[0])
        FunctionNode._record(self, inputs, arrays, outputs)


class GetItem(Cutting):
    def __init__(self, slices: tuple[Any, ...]) -> None:
        self.slices = slices

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if any(map(_can_repeat, self.slices)):
            return (_kernels.take(x, self.slices),)
        return (array_module(x).asarray(x[self.slices]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        shape = self.inputs[0].shape
        if all(map(_only_reshapes, self.slices)):
            return (gradient_by(Reshape(shape), grads[0]),)
        if all(map(_only_reverses, self.slices)):
            return (gradient_by(GetItem(self.slices), grads[0]),)
        return (Scattered(self.slices, grads[0], self.allocate),)


def _only_reverses(index: Any) -> bool:
    """Tells whether this is ``...``, ``:`` or ``::-1``, each of which undoes itself."""
    if type(index) is slice:
        return index.start is index.stop is None and index.step in (None, -1)
    return index is ...


def _only_reshapes(index: Any) -> bool:
    """Tells whether this is None, ``...`` or ``:``."""
    if type(index) is slice:
        return index.start is index.stop is index.step is None
    return index is None or index is ...


class Scattered(SparseGradient):
    """A gradient that is ``values`` at ``slices``, and zero elsewhere."""

    def __init__(
        self, slices: tuple[Any, ...], values: Variable, allocate: Allocator = None
    ) -> None:
        self.slices, self.values, self.allocate = slices, values, allocate
        self.reads_retained = type(values._form) is Deferred

    def absorbs(self, other: SparseGradient) -> bool:
        if type(other) is not Scattered or not _is_view(self.slices + other.slices):
            return False
        if is_same := self.slices == other.slices:
            self.values = add(self.values, other.values)
        return is_same

    def spread(self, parts: Sequence[Any], shape: Shape, dtype: np.dtype) -> Variable:
        op = ScatterItems([part.slices for part in parts], shape, dtype, self.allocate)
        return op.apply([part.values for part in parts])[0]


class ScatterItems(FunctionNode):
    """The adjoint of ``GetItem``: adds each input to its place in one array of zeros."""

    _takes_deferred = True

    def __init__(
        self, places: list[tuple[Any, ...]], shape: Shape, dtype: np.dtype, allocate: Allocator
    ) -> None:
        self.places, self.shape, self.dtype, self.allocate = places, shape, dtype, allocate

    def _defer(self, inputs: list) -> Array | None:
        are_views = all(map(_is_view, self.places)) and all([x.ndim for x in inputs])
        if self.allocate is None or len(inputs) > MOST_PARTS or not are_views:
            return None
        total = self.allocate()
        sum_into(total, [total[slices] for slices in self.places], inputs)
        return total

    def forward(self, inputs: Arrays) -> Arrays:
        first, repeats = inputs[0], [any(map(_can_repeat, slices)) for slices in self.places]
        if any(repeats) and len(self.shape) < 3:  # a table's rows stay whole
            first = first[None, None]  # another rank gives C order
        total = _kernels.zeros_like(first, self.shape, self.dtype)
        for i, (slices, values) in enumerate(zip(self.places, inputs)):
            if repeats[i]:
                _kernels.scatter_add(total, slices, widen(values))
            elif values.ndim and _is_view(slices):
                (_kernels.accumulate if i else _kernels.assign)(total[slices], values)
            elif i == 0:
                total[slices] = values
            else:
                total[slices] += values
        return (total,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        picked = [GetItem(self.places[i]).apply(grads)[0] for i in indexes]
        return [as_dtype(gx, self.inputs[i].dtype) for i, gx in zip(indexes, picked)]


class ScatterAdd(FunctionNode):
    def __init__(self, slices: tuple[Any, ...]) -> None:
        self.slices = slices

    def forward(self, inputs: Arrays) -> Arrays:
        a, b = inputs
        # In C order. A kernel's copy starts on a cache line, so threads share none between rows.
        total = _kernels.copy(_kernels.reshape(widen(a), (a.size,))).reshape(a.shape)
        if any(map(_can_repeat, self.slices)):
            _kernels.scatter_add(total, self.slices, widen(b))
        else:
            total[self.slices] += b
        return (total.astype(a.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return [GetItem(self.slices).apply(grads)[0] if i else grads[0] for i in indexes]


def _is_view(indices: tuple[Any, ...]) -> bool:
    return _VIEWING.issuperset(map(type, indices))


def _can_repeat(index: Any) -> bool:
    """Only an array of integers can name an element twice."""
    return getattr(index, "ndim", 0) > 0 and index.dtype.kind != "b"


def _plain_index(index: Any) -> Any:
    if isinstance(index, Variable):
        return index.array
    if isinstance(index, list | tuple | range):
        array = np.array(index)
        return array if array.size else array.astype(np.intp)
    return index


def _plain_indices(slices: Any) -> tuple[Any, ...]:
    indices = tuple(slices) if isinstance(slices, tuple) else (slices,)
    return indices if _is_view(indices) else tuple(map(_plain_index, indices))


def _own_indices(indices: tuple[Any, ...], *inputs: Variable) -> tuple[Any, ...]:
    """Copies index arrays if backward will read them: by then the caller may have refilled them."""
    if not (config.enable_backprop and any(x.requires_grad for x in inputs)):
        return indices
    return tuple([copy_of(index) if is_array(index) else index for index in indices])


def _picked(op: str, x: Operand, indices: tuple[Any, ...]) -> Variable:
    x = variable(op, "x", x)
    check_indices(op, x._array, indices)
    try:
        if not _is_view(indices):
            indices = _own_indices(indices, x)
        return GetItem(indices).apply((x,))[0]
    except IndexError as error:
        raise IndexError(f"{op}: cannot index x of shape {x.shape}: {error}") from None


def _picked_shape(op: str, x: Array, indices: tuple[Any, ...]) -> Shape:
    """Checks ``x[indices]``. Where that is whole rows, it reads only one element of each."""
    if len(indices) < x.ndim and x.size and all(map(_can_repeat, indices)):
        corner = x[(..., *[0] * (x.ndim - len(indices)))]
        with suppress(IndexError):  # raised again below, with the whole shape
            return _picked(op, corner, indices).shape + x.shape[len(indices) :]
    return _picked(op, x, indices).shape


def get_item(x: Operand, slices: Any) -> Variable:
    """Returns ``x[slices]``, by NumPy's rules. An element picked twice gets both gradients.

    >>> F.get_item(np.array([1.0, 2.0, 3.0]), [2, 0, 2]).array.tolist()
    [3.0, 1.0, 3.0]
    """
    x, indices = variable("get_item", "x", x), _plain_indices(slices)
    may_be_mask = len(indices) == 1 and type(mask := indices[0]) is np.ndarray and may_defer()
    if may_be_mask and (ids := _kernels.ids_of_mask(x._array, mask)) is not None:
        rows = with_shape(x, (mask.size, *x.shape[mask.ndim :]))
        return GetItem((ids,)).apply((rows,))[0]
    return _picked("get_item", x, indices)


def scatter_add(a: Operand, slices: Any, b: Operand) -> Variable:
    """Returns a copy of ``a`` with ``b`` added to ``a[slices]``, which must have its shape.

    An element named twice gets both values.

    >>> F.scatter_add(np.zeros(3), [2, 0, 2], np.array([1.0, 2.0, 3.0])).array.tolist()
    [2.0, 0.0, 4.0]
    """
    a = variable("scatter_add", "a", a)
    b = like("scatter_add", "b", b, "a", a)
    indices = _plain_indices(slices)
    shape = _picked_shape("scatter_add", a._array, indices)
    if b.shape != shape:
        raise ValueError(
            f"scatter_add: b has shape {b.shape}, but a[slices] has shape {shape}. Give one "
            f"value for each picked element; F.broadcast_to repeats them."
        )
    return ScatterAdd(_own_indices(indices, a, b)).apply((a, b))[0]


def checked_ids(
    op: str, name: str, ids: Array, count: int, ignore_label: int | None = None
) -> tuple[Array, Array | None]:
    """Returns an int64 copy of ``ids``, with 0 for ignored ones, and which are not ignored.

    Any other outside ``range(count)`` is an error.
    """
    advice = (
        f", but must be from 0 to {count - 1}, since there are {count} to choose from. "
        f"Renumber {name}, or allow for more."
    )
    complaint = Complaint(ValueError, f"{op}: {name} holds ", advice)
    checked, counted = _kernels.scan_ids(ids, 0, count, ignore_label, complaint)
    if counted is not None:
        checked *= counted
    return checked, counted


def ignored_label(op: str, ignore_label: Any) -> int | None:
    """Returns the argument ``ignore_label`` as None or an integer that compares with int64."""
    if ignore_label is None:
        return None
    return integer(op, "ignore_label", ignore_label, -(2**63), 2**63 - 1, "It must fit in 64 bits.")


class SelectItem(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        x, t = inputs
        columns, _ = checked_ids("select_item", "t", t, x.shape[1])
        self.elements = array_module(x).arange(len(x)), columns
        return (_kernels.take(x, self.elements),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (Scattered(self.elements, grads[0]),)


def select_item(x: Operand, t: Operand) -> Variable:
    """Picks one element from each row, ``y[i] = x[i, t[i]]``: (N, C) and (N,) -> (N,).

    >>> F.select_item(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 0])).array.tolist()
    [2.0, 3.0]
    """
    x, t = variable("select_item", "x", x), integral("select_item", "t", t)
    if x.ndim != 2 or t.shape != x.shape[:1]:
        raise ValueError(
            f"select_item: needs x of shape (N, C) and t of shape (N,), got {x.shape} and "
            f"{t.shape}. Give one column number for each row."
        )
    check_device("select_item", "t", t._array, "x", x.device)
    return SelectItem().apply((x, t))[0]


def _are_equal(xp: Any, a: Any, b: Any) -> Any:
    return a == b


class OneHot(FunctionNode):
    def __init__(self, classes: int, axis: int, dtype: np.dtype, ignore_label: int | None) -> None:
        self.classes, self.axis, self.dtype, self.ignore_label = classes, axis, dtype, ignore_label

    def forward(self, inputs: Arrays) -> Arrays:
        xp = array_module(inputs[0])
        t, counted = checked_ids("one_hot", "t", inputs[0], self.classes, self.ignore_label)
        t = t if counted is None else xp.where(counted, t, -1)
        if self.dtype in (FLOAT32, FLOAT64) and self.classes <= 2**24:  # which float32 tells apart
            classes = xp.arange(self.classes, dtype=self.dtype)
            hot = _kernels.evaluate(t.astype(self.dtype)[..., None], _are_equal, classes)
        else:
            hot = (t[..., None] == xp.arange(self.classes)).astype(self.dtype)
        return (xp.moveaxis(hot, -1, self.axis),)


def one_hot(
    t: Operand,
    n_classes: int,
    axis: int = -1,
    dtype: Any = None,
    ignore_label: int | None = None,
) -> Variable:
    """Turns each label into ``n_classes`` numbers: 1 at the label's place, and 0 elsewhere.

    Args:
        t: Integers from 0 to ``n_classes - 1``, in any shape.
        n_classes: The size of the new axis.
        axis: Where the new axis goes. With 1, label maps (N, H, W) become images (N, C, H, W).
        dtype: That of the result. The default is ``config.dtype``.
        ignore_label: A label that gives only zeros.

    >>> F.one_hot(np.array([2, 0]), 3).array.tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    t, classes = integral("one_hot", "t", t), integer("one_hot", "n_classes", n_classes, minimum=1)
    axis = new_axis("one_hot", axis, t.shape)
    dtype = number_dtype("one_hot", "dtype", config.dtype if dtype is None else dtype)
    return OneHot(classes, axis, dtype, ignored_label("one_hot", ignore_label)).apply((t,))[0]
