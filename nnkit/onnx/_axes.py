"""Which axes of the inputs are free, and under what names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit.onnx._nodes import ExportError

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]
Labels = dict[str, dict[int, str]]  # by the input or output, and then by the axis

BATCH = "batch"
_FIX_BATCH = "name the inputs that have no batch axis in `unbatched`, or pass fixed_shapes=True"


def how_to_fix(axes: Sequence[str]) -> str:
    """Says how to keep these axes at the example's sizes."""
    named = " and ".join(repr(axis) for axis in axes if axis != BATCH)
    fixes = [f"leave {named} out of dynamic_axes"] * bool(named) + [_FIX_BATCH] * (BATCH in axes)
    return f"To keep the example's size, {', and '.join(fixes)}."


def size_of(axes: Sequence[str]) -> str:
    """Names the size of these axes, in a sentence."""
    return " and ".join("the batch size" if a == BATCH else f"the size of {a!r}" for a in axes)


def labelled(name: str, ndim: int, given: Any) -> dict[int, str]:
    """Checks one entry of ``dynamic_axes``, and names the axes that it only lists."""
    if not isinstance(given, Mapping | list | tuple | range):
        raise ExportError(
            f"dynamic_axes[{name!r}] must be a dict such as {{1: 'length'}}, or a list of axes, "
            f"got {given!r}."
        )
    labels = {}
    for axis in given:
        if not isinstance(axis, int | np.integer) or not -ndim <= axis < ndim:
            raise ExportError(f"dynamic_axes: {name!r} has {ndim} axes, and no axis {axis!r}.")
        place = int(axis) % ndim
        default = f"{name}_size_{place}" if place else BATCH
        labels[place] = label = given[axis] if isinstance(given, Mapping) else default
        if not (isinstance(label, str) and label):
            raise ExportError(f"dynamic_axes: the name of an axis must be a string, got {label!r}.")
    return labels


def free_axes(
    examples: dict[str, Array], given: DynamicAxes, unbatched: str | Sequence[str], fixed: bool
) -> Labels:
    """Returns the free axes of each input: those given, and by default the batch."""
    excluded = {unbatched} if isinstance(unbatched, str) else set(unbatched)
    if not excluded <= set(examples):
        raise ExportError(f"unbatched must be among {list(examples)}, got {unbatched!r}.")
    if not isinstance(given, Mapping):
        raise ExportError(
            f"dynamic_axes must be a dict such as {{{next(iter(examples))!r}: {{1: 'length'}}}}, "
            f"got {given!r}."
        )
    labels = {}
    for name, x in examples.items():
        is_batched = x.ndim and not fixed and name not in excluded
        labels[name] = {0: BATCH} if is_batched else {}
        labels[name] |= labelled(name, x.ndim, given.get(name, ()))
    return labels


def example_sizes(examples: dict[str, Array], labels: Labels) -> dict[str, int]:
    """Returns the size of each free axis in the example."""
    found: dict[str, dict[str, int]] = {}
    for name, x in examples.items():
        for axis, label in sorted(labels[name].items()):
            found.setdefault(label, {})[f"{name}[{axis}]" if axis else name] = x.shape[axis]
    for label, each in found.items():
        if len(set(each.values())) > 1 or 0 in each.values():
            if label == BATCH:
                raise ExportError(
                    f"The inputs need one batch size above 0, got {each}. {how_to_fix([BATCH])}"
                )
            raise ExportError(
                f"The axes named {label!r} need one size above 0, got {each}. Give axes that may "
                "differ names of their own."
            )
    return {label: max(each.values()) for label, each in found.items()}
