"""Optimizer steps, each one pass over its arrays. ``_ext/simd/updates.h`` has the formulas."""

from typing import Any

import numpy as np

from nnkit._base.arrays import FLOAT16
from nnkit._ext.pointwise import Formula
from nnkit._kernels.cpu.layout import NATIVE_FLOATS, as_native, contiguous, convert
from nnkit._kernels.registry import KERNELS, override


def _register(name: str) -> None:
    formula = Formula(name)
    count = formula.arrays  # the parameter, its gradient and then the state
    run, arrays_in, numbers_in = formula.run, slice(count), slice(count, None)

    def update(*arguments: Any) -> None:
        if not run(arguments[arrays_in], arguments[numbers_in]):
            update_copies(*arguments)

    def update_copies(*arguments: Any) -> None:
        arrays: tuple[np.ndarray, ...] = arguments[:count]
        copies = tuple(contiguous(as_native(array)) for array in arrays)
        formula.run(copies, arguments[count:])
        for position, (array, copy) in enumerate(zip(arrays, copies)):
            if copy is not array and position != 1:
                array[...] = copy if copy.dtype == array.dtype else convert(copy, array.dtype)

    update.__name__ = update_copies.__name__ = name
    override("cpu", NATIVE_FLOATS)(update)
    override("cpu", [FLOAT16])(update_copies)


for _name in KERNELS:
    if _name.endswith("_update"):
        _register(_name)
