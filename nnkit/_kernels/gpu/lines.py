"""The general kernel: CUDA text that runs along the lines of arrays, with any strides.

The operands are broadcast against each other. The ``axes`` of a call run along a line, and the
others count the lines. A team of threads takes each line, in the arrays' memory order:

- ``FOR_EACH { ... }`` visits this thread's share of the line's elements.
- ``total(value)`` and ``largest(value)`` combine a value over the team, and give it to all.
- ``if (summed(a, b))`` does that for doubles, and is true in one thread. A text that has no other
  sums is free to be split between blocks, so a few long lines still fill the card.
- ``is_first`` is true in one thread of each line.

A word before a parameter's name gives its kind:

======= ===================================================================================
none    a value for each element, known inside ``FOR_EACH``
line    a value for each line. Its array may leave out the ``axes``
raw     a pointer to the element, for reaching others from there
index   a sum of the element's coordinates times some steps, which are passed as a tuple
======= ===================================================================================

An input may be a number in place of an array, and an output None. Floats are read as ``W``, which
is double if any array is, or else float. Outputs are references. ``I`` is the type of indices.
"""

import functools
import math
import re
import threading
from typing import Any, NamedTuple

import cupy
import numpy as np

from nnkit._base.arrays import Array
from nnkit._kernels.gpu import geometry
from nnkit._kernels.gpu.cuda_source import C_TYPES, Source, compiled, wide_type
from nnkit._kernels.gpu.geometry import BUSY, WARP, as_struct, merged, team_for
from nnkit._kernels.gpu.layout import outermost_first, stretched

_MOST_SUMS, _TICKETS = 8, BUSY // geometry.LARGEST_BLOCK

_TEAM = """
template <int RANK> struct Axes {
    I sizes[RANK], factors[RANK], shifts[RANK], steps[OPERANDS][RANK];

    __device__ I offset(int operand, I index) const {
        I sum = 0;
        #pragma unroll
        for (int axis = RANK - 1; axis > 0; --axis) {
            const I rest = sizeof(I) == 8 ? index / sizes[axis]
                : I(1ull * unsigned(index) * unsigned(factors[axis]) >> shifts[axis]);
            sum += (index - rest * sizes[axis]) * steps[operand][axis];
            index = rest;
        }
        return sum + index * steps[operand][0];
    }
};

struct Geometry {
    I lines, length, lanes, spacing, parts, line_blocks;
    Axes<LINES_RANK> across;
    Axes<LINE_RANK> along;
};

struct Team {
    int lanes, spacing, lane, place, places, parts, part, line_block;
    I line, length, start, step;
    bool is_first;

    __device__ Team(const Geometry& g) : lanes(g.lanes), spacing(g.spacing), parts(g.parts) {
        const int t = threadIdx.x, bits = __popc(lanes - 1), skipped = __popc(spacing - 1);
        places = blockDim.x >> bits;
        lane = (t >> skipped) & (lanes - 1);
        place = spacing > 1 ? t & (spacing - 1) : t >> bits;
        part = blockIdx.x / unsigned(g.line_blocks);
        line_block = blockIdx.x - part * g.line_blocks;
        line = I(line_block) * places + place;
        // A thread without a line has no elements, but must still meet the others at barriers.
        is_first = line < g.lines && lane == 0;
        length = line < g.lines ? g.length : 0;
        line = line < g.lines ? line : 0;
        start = I(part) * lanes + lane;
        step = I(parts) * lanes;
    }

    template <typename V, typename Combine> __device__ V combined(V value, Combine combine) const {
        const int mates = (lanes - 1) * spacing;  // the bits in which the team's threads differ
        #pragma unroll
        for (int bit = 1; bit < 32; bit *= 2)
            if (mates & bit) value = combine(value, __shfl_xor_sync(~0u, value, bit));
        if (const int warps = mates & ~31) {
            __shared__ V shown[1024];
            __syncthreads();
            shown[threadIdx.x] = value;
            __syncthreads();
            const int first = threadIdx.x & ~warps, apart = warps & -warps;
            value = shown[first];
            for (int k = apart; k <= warps; k += apart) value = combine(value, shown[first + k]);
        }
        return value;
    }

    template <typename V> __device__ V sum(V value) const {
        return combined(value, [](V a, V b) { return a + b; });
    }

    // Each block leaves its sums in memory. The last to finish adds them up, in a fixed order.
    template <typename... V> __device__ bool complete(double* scratch, V&... sums) const {
        ((sums = sum(sums)), ...);
        if (parts == 1) return is_first;
        const int row = sizeof...(V) * places;
        volatile double* stored = scratch + TICKETS + line_block * parts * row + place;
        int k = 0;
        if (lane == 0) ((stored[part * row + places * k++] = sums), ...);
        __shared__ bool is_last;
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0)  // the ticket wraps around to 0, ready for the next launch
            is_last = atomicInc((unsigned*)(scratch + line_block), parts - 1) == parts - 1;
        __syncthreads();
        if (!is_last) return false;
        ((sums = 0), ...);
        for (int p = lane; p < parts; p += lanes)
            k = 0, ((sums += stored[p * row + places * k++]), ...);
        ((sums = sum(sums)), ...);
        return is_first;
    }
};

#define total(value) team.sum(value)
#define largest(value) team.combined(value, [](W a, W b) { return maximum(a, b); })
#define summed(...) team.complete(scratch, __VA_ARGS__)
"""

_KERNEL = """
typedef {index} I;
constexpr int OPERANDS = {operands}, LINES_RANK = {ranks[0]}, LINE_RANK = {ranks[1]};
constexpr int TICKETS = {tickets};
{team}
{helpers}
extern "C" __global__ void __launch_bounds__(1024) {name}(const Geometry geometry, {parameters}) {{
    const Team team(geometry);
    const bool is_first = team.is_first;
    {start}
    {code}
}}
"""

_FOR_EACH = """
    #pragma unroll 4
    for (I visit = team.start; visit < team.length; visit += team.step) {"""


class Parameter(NamedTuple):
    name: str
    kind: str
    is_output: bool

    def in_signature(self, given: Any) -> str:
        """Its part of a kernel's signature, if it is given an array's dtype or a number's type."""
        if isinstance(given, np.dtype):
            return (
                f"{'' if self.is_output else 'const '}{C_TYPES[given]}* __restrict__ {self.name}_"
            )
        return f"{'double' if given is float else 'long long'} {self.name}_"

    def from_number(self, given: Any) -> str:
        if self.is_output:
            return f"W {self.name} = 0;"
        return f"const {'W' if given is float else 'auto'} {self.name} = {self.name}_;"

    def from_array(self, dtype: Any, offset: str) -> str:
        if self.kind == "raw":
            return f"auto* {self.name} = {self.name}_ + ({offset});"
        own = "auto&" if self.is_output else "const W" if dtype.kind == "f" else "const auto"
        return f"{own} {self.name} = {self.name}_[{offset}];"


class _Scratch(threading.local):
    """The memory for sums that are split between blocks. Streams must not share it."""

    def __init__(self) -> None:
        self.buffers: dict[tuple[int, int], Array] = {}

    def current(self) -> Array:
        key = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
        if key not in self.buffers:
            self.buffers[key] = cupy.zeros(_TICKETS + _MOST_SUMS * BUSY // WARP)
        return self.buffers[key]


_scratch = _Scratch()


class _Launch(NamedTuple):
    kernel: Any
    grid: tuple[int]
    block: tuple[int]
    geometry: np.ndarray


class Lines(Source):
    """Runs ``code`` for each line. A call passes the inputs and then the outputs."""

    def __init__(self, name: str, inputs: str, outputs: str, code: str, helpers: str = "") -> None:
        super().__init__(name, code, helpers)
        self.parameters = [
            Parameter(words[-1], "".join(words[:-1]), is_output)
            for is_output, names in ((False, inputs), (True, outputs))
            for words in map(str.split, names.split(","))
            if words
        ]
        self.splits_sums = "summed(" in code

    def __call__(self, *operands: Any, axes: tuple[int, ...] | None = None) -> None:
        """Without ``axes``, all elements are one line."""
        forms: list[tuple] = []
        values, ndarray = [], cupy.ndarray
        for x in operands:
            if type(x) is ndarray:
                forms.append((x.dtype, x.shape, x.strides))
            elif type(x) is tuple:
                forms.append((tuple, x))
                x = 0
            else:
                x = x if isinstance(x, int) else 0 if x is None else float(x)
                forms.append((type(x),))
                x = int(x) if type(x) is bool else x
            values.append(x)
        if (launch := _launch_for(self, axes, *forms)) is not None:
            if self.splits_sums:
                values.append(_scratch.current())
            launch.kernel(launch.grid, launch.block, (launch.geometry, *values))

    def variant(self, given: tuple, ranks: tuple[int, int], is_narrow: bool) -> Any:
        """Returns the kernel for these dtypes, types of numbers, and numbers of axes."""
        if (key := (given, ranks, is_narrow)) not in self.variants:
            signature, start, each = [], [], [_FOR_EACH]
            placed = 0  # operands that have steps
            for parameter, own in zip(self.parameters, given, strict=True):
                signature.append(parameter.in_signature(own))
                name = parameter.name
                if own is not tuple and not isinstance(own, np.dtype):
                    start.append(parameter.from_number(own))
                    continue
                start.append(f"const I {name}_line = geometry.across.offset({placed}, team.line);")
                offset = f"{name}_line + geometry.along.offset({placed}, visit)"
                placed += 1
                if own is tuple:
                    each.append(f"const I {name} = {offset};")
                elif parameter.kind == "line":
                    start.append(parameter.from_array(own, f"{name}_line"))
                else:
                    each.append(parameter.from_array(own, offset))
            text = _KERNEL.format(
                index="int" if is_narrow else "long long",
                operands=placed,
                ranks=ranks,
                tickets=_TICKETS,
                team=_TEAM,
                helpers=self.helpers,
                name=f"nnkit_{self.name}",
                parameters=", ".join(signature + ["double* scratch"] * self.splits_sums),
                start="\n    ".join(start),
                code=self.code.replace("FOR_EACH {", "\n        ".join(each)),
            )
            self.variants[key] = compiled(f"nnkit_{self.name}", wide_type(given), text)
        return self.variants[key]


def _with_line_axes(values: tuple[int, ...], axes: tuple[int, ...], filler: int) -> tuple[int, ...]:
    given = iter(values)
    return tuple([filler if a in axes else next(given) for a in range(len(values) + len(axes))])


@functools.lru_cache(maxsize=8192)
def _launch_for(text: Lines, axes: tuple[int, ...] | None, *forms: tuple) -> _Launch | None:
    pairs = [(p, form) for p, form in zip(text.parameters, forms, strict=True) if len(form) > 1]
    ndim = max([len(form[1]) for _, form in pairs])
    axes = tuple(range(ndim)) if axes is None else axes
    arrays = {}
    for parameter, (dtype, shape, *strides) in pairs:
        if dtype is not tuple:
            steps = tuple([stride // dtype.itemsize for stride in strides[0]])
            if parameter.kind == "line" and len(shape) == ndim - len(axes):
                shape, steps = _with_line_axes(shape, axes, 1), _with_line_axes(steps, axes, 0)
            arrays[parameter] = shape, steps
    shape = np.broadcast_shapes(*[own for own, _ in arrays.values()])
    all_steps = [stretched(arrays[p], shape) if p in arrays else form[1] for p, form in pairs]

    leaders = sorted(arrays, key=lambda parameter: not parameter.is_output)
    order = outermost_first(shape, [stretched(arrays[p], shape) for p in leaders])
    across = merged([axis for axis in order if axis not in axes], shape, all_steps)
    along = merged([axis for axis in order if axis in axes], shape, all_steps)
    lines, length = math.prod(across.sizes), math.prod(along.sizes)
    if not lines or not (length or text.splits_sums):
        return None

    innermost = [axis for axis in order if shape[axis] > 1][-1:]
    keeps_lines_whole = bool(re.search(r"\b(total|largest)\(", text.code))
    team = team_for(
        lines,
        length,
        side_by_side=not set(innermost) <= set(axes),
        has_sums=keeps_lines_whole or text.splits_sums,
        may_split=not keeps_lines_whole,
    )
    reach = [sum([abs(step) * size for step, size in zip(steps, shape)]) for steps in all_steps]
    is_narrow = max(lines, length, *reach) < geometry.NARROW
    blocks = team.line_blocks(lines)
    numbers = [lines, length, team.lanes, team.spacing, team.parts, blocks]
    numbers += across.numbers(is_narrow) + along.numbers(is_narrow)
    ranks = len(across.sizes), len(along.sizes)
    kernel = text.variant(tuple([form[0] for form in forms]), ranks, is_narrow)
    struct = as_struct(numbers, np.int32 if is_narrow else np.int64)
    return _Launch(kernel, (blocks * team.parts,), (team.threads,), struct)


def c_steps(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The steps of an ``index`` that counts the elements in C order."""
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def along(axis: int, ndim: int) -> tuple[int, ...]:
    """The steps of an ``index`` that is the coordinate on one axis."""
    return (0,) * axis + (1,) + (0,) * (ndim - 1 - axis)
