"""Converters, which turn a list of examples into arrays on a device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module, is_gpu_array
from nnkit._base.devices import get_device, on_device_of
from nnkit.core.serializer import converted_to
from nnkit.core.variable import holds_variable


class Converter:
    """The base of callables ``(batch, device)`` that turn a list of examples into arrays."""

    def __call__(self, batch: Sequence[Any], device: Any) -> Any:
        """Returns an array, or a tuple or dict of them. ``device`` is a ``Device`` or None."""
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")


class _FunctionConverter(Converter):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, batch: Sequence[Any], device: Any = None, *args: Any, **kwargs: Any) -> Any:
        device = None if device is None else get_device(device)
        return self._function(batch, device, *args, **kwargs)


def converter() -> Callable[[Callable[..., Any]], Converter]:
    """Returns a decorator that makes a ``Converter`` of a function ``(batch, device)``.

    The function gets a ``Device`` or None, however the caller named the device.

    >>> @nnkit.dataset.converter()
    ... def keep_lengths(batch, device):
    ...     return [nnkit.dataset.to_device(device, x) for x in batch]
    >>> keep_lengths([np.ones(1), np.ones(2)], -1)
    [array([1.]), array([1., 1.])]
    """
    return _FunctionConverter


def to_device(device: Any, x: Any) -> Any:
    """Returns an array, or a list or tuple of them, on ``device``. None leaves it where it is."""
    return x if device is None else get_device(device).send(x)


def concat_examples(batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
    """Stacks examples along a new first axis.

    N arrays of shape S give one of shape (N, *S). Tuples give a tuple of such arrays, and dicts
    a dict. A number or a list counts as an array. Strings stay on the host.

    Args:
        batch: The examples.
        device: Where the arrays go. None leaves them where they are.
        padding: The value that fills smaller arrays up to the largest, at the end of each axis.
            A tuple or dict gives one for each part of an example. With None, shapes must agree.

    >>> x, t = nnkit.dataset.concat_examples([([1, 2], 0), ([3], 1)], padding=-1)
    >>> x.tolist(), t.tolist()
    ([[1, 2], [3, -1]], [0, 1])
    """
    if len(batch) == 0:
        raise ValueError("concat_examples: the batch is empty.")
    first = batch[0]
    if isinstance(first, tuple):
        _check_parts(batch, tuple, len, "length")
        fills = padding if isinstance(padding, tuple | list) else [padding] * len(first)
        if len(fills) != len(first):
            raise ValueError(
                f"concat_examples: padding has {len(fills)} values, but an example has "
                f"{len(first)} parts. Give one value, or one for each part."
            )
        return tuple([stacked_field(part, device, fill) for part, fill in zip(zip(*batch), fills)])
    if isinstance(first, dict):
        _check_parts(batch, dict, set, "keys")
        by_key = padding if isinstance(padding, dict) else dict.fromkeys(first, padding)
        return {
            key: stacked_field([x[key] for x in batch], device, by_key.get(key)) for key in first
        }
    return stacked_field(batch, device, padding)


def _check_parts(batch: Sequence[Any], kind: type, measure: Callable[..., Any], what: str) -> None:
    expected = measure(batch[0])
    for example in batch:
        if not isinstance(example, kind) or measure(example) != expected:
            found = measure(example) if isinstance(example, kind) else type(example).__name__
            raise ValueError(
                f"concat_examples: every example must be a {kind.__name__} with the first one's "
                f"{what}, {expected}, got {found}."
            )


def stacked_field(arrays: Sequence[Any], device: Any, padding: Any) -> Array:
    first = arrays[0]
    if holds_variable(arrays):
        raise TypeError("concat_examples: an example holds a Variable. Give its .array instead.")
    if padding is not None and len({np.shape(array) for array in arrays}) > 1:
        stacked = _stack_padded(arrays, padding)
    elif is_gpu_array(first):
        _check_shapes(arrays)
        with first.device:
            stacked = array_module(first).stack(arrays)
    else:
        try:
            stacked = np.array(arrays)  # several times as fast as np.stack
        except ValueError:
            _check_shapes(arrays)
            raise
    if stacked.dtype.kind == "O":
        kinds = ", ".join(sorted({type(array).__name__ for array in arrays}))
        raise TypeError(
            f"concat_examples: cannot make an array of numbers from {kinds}. Return arrays or "
            f"numbers from the dataset, or write a converter."
        )
    if device is None or stacked.dtype.kind in "SU":
        return stacked
    return get_device(device)._send_batch(stacked)


def _check_shapes(arrays: Sequence[Any]) -> None:
    for i, array in enumerate(arrays):
        if np.shape(array) != np.shape(arrays[0]):
            raise ValueError(
                f"concat_examples: example 0 of the batch has shape {np.shape(arrays[0])}, but "
                f"example {i} has {np.shape(array)}. Give images one size with nnkit.transforms, "
                f"or pass padding= for sequences."
            ) from None


def _stack_padded(arrays: Sequence[Any], padding: Any) -> Array:
    xp = array_module(arrays[0])
    with on_device_of(arrays[0]):
        arrays = [xp.asarray(array) for array in arrays]
        if len(ranks := {array.ndim for array in arrays}) > 1:
            raise ValueError(
                f"concat_examples: padding needs arrays with the same number of axes, got "
                f"{sorted(ranks)}."
            )
        # An empty list is float64 to NumPy, which must not make floats of the others.
        dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
        shape = map(max, zip(*(array.shape for array in arrays)))
        dtype = np.result_type(*dtypes)
        if dtype.kind in "biu" and converted_to(dtype, np.asarray(padding)) is None:
            raise ValueError(
                f"concat_examples: arrays of {dtype} cannot hold the padding {padding!r}. Give "
                f"another value for this part of the example, or convert the arrays."
            )
        stacked = xp.full((len(arrays), *shape), padding, dtype)
        for i, array in enumerate(arrays):
            stacked[(i, *map(slice, array.shape))] = array
    return stacked
