"""How the threads of a launch share out the lines of some arrays. See ``lines``.

It depends on the arrays alone, so every card adds a sum's terms in the same order.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkit._base.arrays import Shape

WARP, USUAL_BLOCK, LARGEST_BLOCK = 32, 256, 1024
BUSY = 1 << 18  # threads that fill a large card
_SHARE = 8  # elements for each thread, so that several loads are under way at once
NARROW = 1 << 30  # indices below this fit 32 bits, even after one more step


class Axes(NamedTuple):
    """Some axes, the outermost first, with each operand's steps along them."""

    sizes: list[int]
    steps: list[list[int]]

    def numbers(self, is_narrow: bool) -> list[int]:
        """The fields of the device's ``Axes``, which divides 32-bit indices by multiplying."""
        divisors = [max(size, 1) if is_narrow else 1 for size in self.sizes]
        shifts = [30 + (size - 1).bit_length() for size in divisors]
        factors = [-(-(1 << shift) // size) for shift, size in zip(shifts, divisors)]
        return [*self.sizes, *factors, *shifts, *[step for each in self.steps for step in each]]


def merged(axes: Sequence[int], shape: Shape, all_steps: Sequence[Shape]) -> Axes:
    """Joins neighbouring axes where every operand allows it. At least one is left."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis in axes:
        size, column = shape[axis], [steps[axis] for steps in all_steps]
        if size == 0:
            return Axes([0], [[0] for _ in all_steps])
        if sizes and columns[-1] == [step * size for step in column]:
            sizes[-1], columns[-1] = sizes[-1] * size, column
        elif size > 1:
            sizes.append(size)
            columns.append(column)
    if not sizes:
        return Axes([1], [[0] for _ in all_steps])
    return Axes(sizes, list(map(list, zip(*columns))))


class Team(NamedTuple):
    """The threads of one line: ``lanes`` in each of ``parts`` blocks of ``threads``.

    Neighbouring threads must read neighbouring elements. So if the lines themselves lie side by
    side, the lanes of one line are ``spacing`` threads apart.
    """

    threads: int
    lanes: int
    spacing: int
    parts: int

    def line_blocks(self, lines: int) -> int:
        return -(-lines * self.lanes // self.threads)


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def team_for(lines: int, length: int, side_by_side: bool, has_sums: bool, may_split: bool) -> Team:
    width = min(_power_of_two(lines), WARP) if side_by_side else 1
    useful = _power_of_two(length / _SHARE)
    if not side_by_side:
        useful = max(useful, min(_power_of_two(length), 8))  # a whole sector of memory
    # A sum is the dearer the more lanes it has, so it takes only as many as fill the card.
    wanted = max(_power_of_two(BUSY / lines) if has_sums else 1, USUAL_BLOCK // width)
    lanes = min(useful, wanted, LARGEST_BLOCK // width)
    threads = max(WARP, lanes * width, min(USUAL_BLOCK, lanes * _power_of_two(lines)))
    parts = -(-length // (lanes * _SHARE)) if may_split else 1
    if has_sums:
        is_full = lanes * width == LARGEST_BLOCK
        parts = min(parts, BUSY // (-(-lines // width) * threads)) if is_full else 1
    return Team(threads, lanes, threads // lanes if side_by_side else 1, max(parts, 1))


def as_struct(numbers: Sequence[int], dtype: type) -> np.ndarray:
    """CuPy passes an array of one element to a kernel by value."""
    fields: np.ndarray = np.array(numbers, dtype)
    return fields.view(f"V{fields.nbytes}")
