"""The seam: a kernel is declared by its reference, and devices register faster versions."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from nnkit._base.arrays import FLOATS, Array, is_gpu_array

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Kernel:
    """A reference implementation and its overrides, keyed by device name and dtype."""

    reference: Callable[..., Any]
    overrides: dict[tuple[str, np.dtype], Callable[..., Any]] = field(default_factory=dict)

    def implementation_for(self, array: Array) -> Callable[..., Any]:
        device = "gpu" if is_gpu_array(array) else "cpu"
        importlib.import_module(f"nnkit._kernels.{device}")  # registers its overrides
        return self.overrides.get((device, array.dtype), self.reference)


KERNELS: dict[str, Kernel] = {}


def kernel(reference: Function) -> Function:
    """Declares a kernel. The type and dtype of its first argument choose the implementation.

    Arguments are positional. The caller has checked them: arrays share a device, are in native
    byte order and have the shapes and dtypes that the reference documents, with any strides.
    """
    entry = KERNELS[reference.__name__] = Kernel(reference)
    chosen: dict[type, dict[np.dtype, Callable[..., Any]]] = {}

    @functools.wraps(reference)
    def dispatch(*arguments: Any) -> Any:
        first = arguments[0]
        try:
            implementation = chosen[type(first)][first.dtype]
        except KeyError:
            implementation = entry.implementation_for(first)
            chosen.setdefault(type(first), {})[first.dtype] = implementation
        return implementation(*arguments)

    return cast(Function, dispatch)


def override(device: str, dtypes: Sequence[np.dtype] = FLOATS) -> Callable[[Function], Function]:
    """Registers a function as the version, for ``device``, of the kernel with the same name."""

    def register(function: Function) -> Function:
        for dtype in dtypes:
            KERNELS[function.__name__].overrides[device, dtype] = function
        return function

    return register
