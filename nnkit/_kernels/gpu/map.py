"""Elementwise formulas. Each of their operations is one of CuPy's kernels."""

import functools
from typing import Any

import cupy

from nnkit._base.arrays import FLOAT16, Array
from nnkit._kernels.formula import OPERATIONS, Formula, steps_of
from nnkit._kernels.registry import KERNELS, override


@functools.lru_cache(maxsize=1024)
def _rounds_once(formula: Formula) -> bool:
    _, constants, (step, *later), _ = steps_of(formula)
    return step.operation in OPERATIONS and not later and not any(constants)


@override("gpu", [FLOAT16])
def evaluate(x: Array, formula: Formula, *others: Any) -> Array:
    """Saves the conversions to float32 and back where they would change nothing."""
    if _rounds_once(formula) and not any(isinstance(each, int | float) for each in others):
        return formula(cupy, x, *others).astype(FLOAT16, copy=False)
    return KERNELS["evaluate"].reference(x, formula, *others)
