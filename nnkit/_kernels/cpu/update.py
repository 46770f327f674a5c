"""Optimizer steps, each one pass over its arrays. ``_ext/simd/updates.h`` has the formulas."""

from typing import Any

import numpy as np

from nnkit._arrays import FLOAT16, widen
from nnkit._ext.pointwise import Formula
from nnkit._kernels.cpu.layout import contiguous
from nnkit._kernels.registry import KERNELS, override


def _register(name: str) -> None:
    formula = Formula(name)
    count = formula.arrays  # the parameter, its gradient and then the state

    def update(*arguments: Any) -> None:
        arrays: tuple[np.ndarray, ...] = arguments[:count]
        if arrays[0].dtype != FLOAT16 and formula.run(arrays, arguments[count:]):
            return
        copies = tuple(contiguous(widen(array)) for array in arrays)
        formula.run(copies, arguments[count:])
        for position, (array, copy) in enumerate(zip(arrays, copies)):
            if copy is not array and position != 1:
                array[...] = copy

    update.__name__ = name
    override("cpu")(update)


for _name in KERNELS:
    if _name.endswith("_update"):
        _register(_name)
