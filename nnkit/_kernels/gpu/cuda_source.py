"""Turns the CUDA text of a kernel into a CuPy kernel, once for each variant that a call needs.

Every text may use three types:

- ``T``, the dtype of the data;
- ``W``, the wide type of the first argument, for sums and hyperparameters: float32 for float16;
- ``I``, for indices: 32 bits if those hold everything in the call, since a GPU's integer units
  have 32 bits, and otherwise 64.

A thread of an ``Indexed`` kernel finds its output element with ``COORDINATE(axis)``, and reads a
``raw`` array with ``at(array, coordinates)``, which follows the strides.

A kernel that is called with a window is written once for any rank. It gets the integers
``size$``, ``ksize$``, ``stride$``, ``pad$``, ``dilate$`` and ``positions$``, where ``$`` is the
number of a spatial axis. A run of lines with a ``$`` is repeated for each axis, and ``element...``
stands for ``element0, element1`` and so on.
"""

import functools
import re
from typing import Any

import cupy
import numpy as np

from nnkit._base.arrays import FLOAT32, FLOAT64, Array, wide_dtype
from nnkit._base.devices import import_cupy
from nnkit._kernels.window import Window

import_cupy()  # refuses an old one, which a program may have imported by itself

INT32_MAX = 2**31 - 1

# Every kernel that is written by hand, by name.
SOURCES: dict[str, "KernelSource"] = {}

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_C_TYPES = {FLOAT32: "float", FLOAT64: "double", _INT32: "int", _INT64: "long long"}

# The fields of ``Window``, in its order.
_WINDOW_FIELDS = ("size", "ksize", "stride", "pad", "dilate", "positions")

# Two loop heads, which nest one loop for each axis. Both leave out the padding.
LOOPS = {
    # From a position of the window to the elements that it sees, and the taps that see them.
    "FOR_EACH_ELEMENT_SEEN": """
    for (I tap$ = 0; tap$ < ksize$; ++tap$)
        if (const I element$ = position$ * stride$ + tap$ * dilate$ - pad$;
            0 <= element$ && element$ < size$)
    """,
    # The same equation solved for the position: from an element to the windows that see it.
    "FOR_EACH_POSITION_SEEING": """
    for (I tap$ = 0; tap$ < ksize$; ++tap$)
        if (const I start$ = element$ + pad$ - tap$ * dilate$; start$ >= 0 && start$ % stride$ == 0)
            if (const I position$ = start$ / stride$; position$ < positions$)
    """,
}

_INDEXING = """
#define COORDINATE(axis) I(_ind.get()[axis])

template <typename Array, typename... Coordinates>
__device__ auto at(const Array& array, Coordinates... coordinates) {
    const I index[] = {I(coordinates)...};
    return array[index];
}
"""

# Lets one pass over the data make two sums.
_PAIR = """
struct Pair {
    W first, second;
    __device__ Pair(W first = 0, W second = 0) : first(first), second(second) {}
    __device__ Pair operator+(const Pair& other) const {
        return Pair(first + other.first, second + other.second);
    }
};
"""


def for_rank(code: str, rank: int) -> str:
    """Writes out the loops, the ``$`` lines and the ``name...`` lists for ``rank`` axes."""
    axes = [str(axis) for axis in range(rank)]
    for name, head in LOOPS.items():
        code = code.replace(name, head)
    code = re.sub(r"(\w+)\.\.\.", lambda name: ", ".join(name[1] + a for a in axes), code)
    return re.sub(
        r"(?m)(^.*\$.*\n)+", lambda lines: "".join(lines[0].replace("$", a) for a in axes), code
    )


@functools.lru_cache(maxsize=1024)
def _integers(window: Window) -> tuple[tuple[int, ...], int]:
    """Returns a window's fields in a row, and a bound on what a kernel computes from them."""
    reach = max(size + abs(p) + count * s + k * d for size, k, s, p, d, count in zip(*window))
    return sum(window, ()), max(reach, window.taps)


def index_dtype(largest: int) -> np.dtype:
    return _INT32 if largest <= INT32_MAX else _INT64


class KernelSource:
    """A kernel's parameters, in CuPy's syntax, and its code."""

    def __init__(self, name: str, inputs: str, outputs: str, code: str, helpers: str = "") -> None:
        self.name, self.inputs, self.outputs = name, inputs, outputs
        self.code, self.helpers = code, helpers
        self.variants: dict[tuple[np.dtype, np.dtype, int], Any] = {}
        SOURCES[name] = self

    def variant(self, dtype: np.dtype, index: np.dtype = _INT64, rank: int = 0) -> Any:
        """Returns the CuPy kernel, which is compiled at its first call."""
        wide = wide_dtype(dtype)
        kernel = self.variants.get((wide, index, rank))
        if kernel is None:
            fields = [f"I {field}{axis}, " for field in _WINDOW_FIELDS for axis in range(rank)]
            # CuPy takes a placeholder's type from arrays only, so scalars need W and I spelt out.
            inputs, outputs = (
                re.sub(r"\bI\b", index.name, re.sub(r"\bW\b", wide.name, parameters))
                for parameters in ("".join(fields) + self.inputs, self.outputs)
            )
            types = f"typedef {_C_TYPES[wide]} W;\ntypedef {_C_TYPES[index]} I;\n"
            kernel = self._build(inputs, outputs, for_rank(self.code, rank), types + self.helpers)
            self.variants[wide, index, rank] = kernel
        return kernel

    def _build(self, inputs: str, outputs: str, code: str, preamble: str) -> Any:
        raise NotImplementedError


class Elementwise(KernelSource):
    """Runs ``code`` for each element of its arguments, which are broadcast against each other."""

    def _build(self, inputs: str, outputs: str, code: str, preamble: str) -> Any:
        return cupy.ElementwiseKernel(
            inputs, outputs, code, f"nnkit_{self.name}", preamble=preamble
        )

    def __call__(self, *arguments: Any) -> Any:
        return self.variant(arguments[0].dtype)(*arguments)


class Indexed(KernelSource):
    """Runs ``code`` for each element of its outputs, which the caller passes after the inputs."""

    def _build(self, inputs: str, outputs: str, code: str, preamble: str) -> Any:
        # Left to itself CuPy would merge the output's axes, and with them its coordinates.
        name, preamble = f"nnkit_{self.name}", preamble + _INDEXING
        return cupy.ElementwiseKernel(
            inputs, outputs, code, name, reduce_dims=False, preamble=preamble
        )

    def __call__(self, *arguments: Any, window: Window | None = None) -> Any:
        integers, reach = _integers(window) if window else ((), 0)
        index = index_dtype(max(reach, *[getattr(array, "size", 0) for array in arguments]))
        kernel = self.variant(arguments[0].dtype, index, window.rank if window else 0)
        return kernel(*integers, *arguments)


class Sum(KernelSource):
    """Adds up the expression ``code`` over some axes: a ``W``, or a ``Pair`` for two outputs."""

    def _build(self, inputs: str, outputs: str, code: str, preamble: str) -> Any:
        names = [output.split()[-1] for output in outputs.split(",")]
        if len(names) == 1:
            total, store = "W", f"{names[0]} = a"
        else:
            total, store = "Pair", f"{names[0]} = a.first, {names[1]} = a.second"
        return cupy.ReductionKernel(
            inputs,
            outputs,
            map_expr=code,
            reduce_expr="a + b",
            post_map_expr=store,
            identity="0",
            name=f"nnkit_{self.name}",
            reduce_type=total,
            preamble=preamble + _PAIR,
        )

    def __call__(self, *arrays: Array, axis: tuple[int, ...]) -> Any:
        shape = np.broadcast_shapes(*[array.shape for array in arrays])
        kept = [length for number, length in enumerate(shape) if number not in axis]
        kernel, wide = self.variant(arrays[0].dtype), wide_dtype(arrays[0].dtype)
        # A ReductionKernel returns only its first output.
        sums = tuple(cupy.empty(kept, wide) for _ in range(kernel.nout))
        kernel(*arrays, *sums, axis=axis)
        return sums if len(sums) > 1 else sums[0]
