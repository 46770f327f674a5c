"""Optimizer steps, each one pass over its arrays."""

import numpy as np

from nnkit._arrays import FLOAT16, widen
from nnkit._ext.pointwise import Formula
from nnkit._kernels.cpu.layout import contiguous
from nnkit._kernels.registry import override

_SGD, _MOMENTUM, _ADAM = map(Formula, ("sgd_update", "momentum_update", "adam_update"))


def _update(formula: Formula, arrays: tuple[np.ndarray, ...], scalars: tuple[float, ...]) -> None:
    """``arrays`` are the parameter, its gradient and then the state."""
    if arrays[0].dtype != FLOAT16 and formula.run(arrays, scalars):
        return
    copies = tuple(contiguous(widen(array)) for array in arrays)
    formula.run(copies, scalars)
    for position, (array, copy) in enumerate(zip(arrays, copies)):
        if copy is not array and position != 1:
            array[...] = copy


@override("cpu")
def sgd_update(param: np.ndarray, grad: np.ndarray, lr: float) -> None:
    _update(_SGD, (param, grad), (lr,))


@override("cpu")
def momentum_update(
    param: np.ndarray, grad: np.ndarray, v: np.ndarray, lr: float, momentum: float
) -> None:
    _update(_MOMENTUM, (param, grad, v), (lr, momentum))


@override("cpu")
def adam_update(
    param: np.ndarray,
    grad: np.ndarray,
    m: np.ndarray,
    v: np.ndarray,
    step: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
) -> None:
    _update(_ADAM, (param, grad, m, v), (step, 1 - beta1, 1 - beta2, eps, decay))
