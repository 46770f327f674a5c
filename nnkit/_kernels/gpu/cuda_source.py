"""Turns the CUDA text of a kernel into a CuPy kernel, once for each variant that a call needs.

This module has the ``ElementwiseKernel``s, and ``lines`` the general kernel for maps and sums.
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
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from nnkit._base.arrays import FLOAT64, Array, wide_dtype
from nnkit._base.devices import import_cupy
from nnkit._kernels.gpu.layout import order_of
from nnkit._kernels.window import Window

import_cupy()  # refuses an old one, which a program may have imported by itself

INT32_MAX = 2**31 - 1

# From this many outputs, a window's size and steps are compiled in. Its loops are then unrolled,
# and divide by constants.
LEAST_TO_UNROLL = 1 << 16

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
C_TYPES = {
    np.dtype(code): name
    for code, name in {
        **{"e": "float16", "f": "float", "d": "double", "?": "bool"},
        **{"i1": "signed char", "i2": "short", "i4": "int", "i8": "long long"},
        **{"u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned"},
        "u8": "unsigned long long",
    }.items()
}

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
#define COORDINATE(axis) I(_ind.get()[PLACE(axis)])

template <typename Array, typename... Coordinates>
__device__ auto at(const Array& array, Coordinates... coordinates) {
    const I index[] = {I(coordinates)...};
    return array[index];
}
"""

_PRELUDE = """
typedef {wide} W;
#define INFINITE W(__int_as_float(0x7f800000))
// Unlike CUDA's max and min, these keep a NaN.
__device__ W maximum(W a, W b) {{ return a > b || a != a ? a : b; }}
__device__ W minimum(W a, W b) {{ return a < b || a != a ? a : b; }}
__device__ W sigmoid(W x) {{ return 1 / (1 + exp(-x)); }}
"""
_FLOAT16_HEADERS = '#include <cupy/carray.cuh>\n#include "cupy/float16.cuh"\n'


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


def wide_type(given: Sequence[Any]) -> str:
    """Returns ``W`` for a kernel whose operands have these dtypes, or types of numbers."""
    floats = [each for each in given if isinstance(each, np.dtype) and each.kind == "f"]
    return "double" if FLOAT64 in floats else "float"


def compiled(name: str, wide: str, text: str) -> Any:
    """Returns a kernel that is written out in full. It is compiled at its first call."""
    headers = _FLOAT16_HEADERS if "float16" in text else ""
    return cupy.RawKernel(headers + _PRELUDE.format(wide=wide) + text, name, ("--std=c++17",))


class Source:
    """The text of a kernel, and the variants that have been made of it."""

    def __init__(self, name: str, code: str, helpers: str) -> None:
        self.name, self.code, self.helpers = name, code, helpers
        self.variants: dict[tuple, Any] = {}


class Indexed(Source):
    """Runs ``code`` for each element of its outputs, which the caller passes after the inputs.

    The parameters are in CuPy's syntax. The threads go in the memory order of the last output.
    """

    def __init__(self, name: str, inputs: str, outputs: str, code: str, helpers: str = "") -> None:
        super().__init__(name, code, helpers)
        self.inputs, self.outputs = inputs, outputs
        self.are_raw = ["raw" in each for each in f"{inputs}, {outputs}".split(",")]

    def __call__(self, *arguments: Any, window: Window | None = None) -> None:
        integers, reach = _integers(window) if window else ((), 0)
        index = index_dtype(max(reach, *[getattr(array, "size", 0) for array in arguments]))
        last, order, steps = arguments[-1], None, None
        if not (self.are_raw[-1] or last.flags.c_contiguous):
            order = order_of(last.shape, last.strides)
            arguments = tuple(
                x if is_raw or type(x) is not cupy.ndarray else _turned(x, order)
                for x, is_raw in zip(arguments, self.are_raw)
            )
        if window and last.size >= LEAST_TO_UNROLL:
            steps = window[1:5]
        key = wide_dtype(arguments[0].dtype), index, window.rank if window else 0, order, steps
        if key not in self.variants:
            self.variants[key] = self._built(*key)
        self.variants[key](*integers, *arguments)

    def _built(
        self, wide: np.dtype, index: np.dtype, rank: int, order: tuple | None, steps: tuple | None
    ) -> Any:
        fields = [f"I {field}{axis}, " for field in _WINDOW_FIELDS for axis in range(rank)]
        # CuPy takes a placeholder's type from arrays only, so scalars need W and I spelt out.
        inputs, outputs = (
            re.sub(r"\bI\b", index.name, re.sub(r"\bW\b", wide.name, parameters))
            for parameters in ("".join(fields) + self.inputs, self.outputs)
        )
        code = for_rank(self.code, rank)
        for field, values in zip(_WINDOW_FIELDS[1:], steps or ()):
            for axis, value in enumerate(values):
                code = re.sub(rf"\b{field}{axis}\b", f"I({value})", code)
        places = [f"(axis) == {axis} ? {place} : " for place, axis in enumerate(order or ())]
        preamble = f"typedef {C_TYPES[wide]} W;\ntypedef {C_TYPES[index]} I;\n"
        preamble += f"#define PLACE(axis) ({''.join(places)}(axis))\n{_INDEXING}{self.helpers}"
        # Left to itself CuPy would merge the output's axes, and with them its coordinates.
        name = f"nnkit_{self.name}"
        return cupy.ElementwiseKernel(
            inputs, outputs, code, name, reduce_dims=False, preamble=preamble
        )


def _turned(x: Array, order: tuple[int, ...]) -> Array:
    return x[(None,) * (len(order) - x.ndim)].transpose(order)
