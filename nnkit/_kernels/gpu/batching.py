"""Elementwise kernels, whose calls on many small arrays can share a launch."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from nnkit._kernels.batching import queue
from nnkit._kernels.gpu.cuda_source import compiled, wide_type
from nnkit._kernels.gpu.geometry import USUAL_BLOCK, as_struct
from nnkit._kernels.gpu.lines import Lines

_PER_BLOCK = 8 * USUAL_BLOCK  # elements
# The table of arrays is an argument of the kernel, so it needs no transfer. These are its sizes.
_SMALL_TABLE, _LARGE_TABLE = 3800, 32000

_KERNEL = """
struct Call {{ long long first_block, size, pointers[{arrays}]; }};
struct Table {{ Call calls[{capacity}]; }};
{helpers}
extern "C" __global__ void {name}(const Table table, {numbers}) {{
    int low = 0;
    for (int high = count; high - low > 1;) {{
        const int middle = (low + high) / 2;
        if (table.calls[middle].first_block <= blockIdx.x) low = middle;
        else high = middle;
    }}
    const long long first = (blockIdx.x - table.calls[low].first_block) * {per_block};
    const int length = min(table.calls[low].size - first, (long long){per_block});
    {start}
    #pragma unroll 4
    for (int visit = threadIdx.x; visit < length; visit += {threads}) {{
        {each}
        {code}
    }}
}}
"""


class Map(Lines):
    """Runs ``code`` for each element. Inside ``batching()``, calls on dense arrays wait."""

    def __init__(self, name: str, inputs: str, outputs: str, code: str, helpers: str = "") -> None:
        super().__init__(name, inputs, outputs, "FOR_EACH {\n" + code + "\n}", helpers)

    def __call__(self, *operands: Any, axes: tuple[int, ...] | None = None) -> None:
        if queue.calls is None or (form := _form_of(operands)) is None:
            super().__call__(*operands, axes=axes)
        elif operands[-1].size:
            queue.calls.append((self, form, operands))
            queue.run = _run

    def for_table(self, given: tuple, capacity: int) -> Any:
        """Returns the kernel for operands that are (dtype, step), or else a number's type."""
        if (key := (given, capacity)) not in self.variants:
            numbers, start = [], []
            each: list[str] = []
            for parameter, own in zip(self.parameters, given, strict=True):
                if type(own) is not tuple:
                    numbers.append(parameter.in_signature(own))
                    start.append(parameter.from_number(own))
                    continue
                dtype, step = own
                pointer, address = parameter.in_signature(dtype), f"pointers[{len(each)}]"
                cast = pointer.partition("__restrict__")[0]
                start.append(f"{pointer} = ({cast})table.calls[low].{address} + first * {step};")
                each.append(parameter.from_array(dtype, f"visit * {step}"))
            name = f"nnkit_{self.name}_batch"
            text = _KERNEL.format(
                arrays=len(each),
                capacity=capacity,
                helpers=self.helpers,
                name=name,
                numbers=", ".join(["long long count", *numbers]),
                per_block=_PER_BLOCK,
                threads=USUAL_BLOCK,
                start="\n    ".join(start),
                each="\n        ".join(each),
                code=self.code.removeprefix("FOR_EACH "),
            )
            dtypes = [own[0] for own in given if type(own) is tuple]
            self.variants[key] = compiled(name, wide_type(dtypes), text)
        return self.variants[key]


def _form_of(operands: Sequence[Any]) -> tuple | None:
    """Returns what the calls of one launch have in common, or None if this one must go alone."""
    last = operands[-1]
    shape, form = last.shape, [last.data.device_id]
    for x in operands:
        if type(x) is not cupy.ndarray:
            if x is None or type(x) is tuple:
                return None
            form.append((int, int(x)) if isinstance(x, int) else (float, float(x)))
        elif not x.ndim:
            form.append((x.dtype, 0))
        elif x.shape == shape and x.flags.c_contiguous:
            form.append((x.dtype, 1))
        else:
            return None
    return tuple(form)


@functools.cache
def _table_bytes(device: int) -> int:
    is_recent = int(cupy.cuda.Device(device).compute_capability) >= 70
    return (
        _LARGE_TABLE
        if is_recent and cupy.cuda.runtime.driverGetVersion() >= 12010
        else _SMALL_TABLE
    )


def _overlapping(calls: Sequence[tuple]) -> set[int]:
    """Finds the calls that write to the memory of another, as those on tied weights do."""
    spans = sorted([(x[-1].data.ptr, x[-1].nbytes, i) for i, (_, _, x) in enumerate(calls)])
    found, end, last = set(), 0, 0
    for start, size, i in spans:
        if start < end:
            found |= {i, last}
        if start + size > end:
            end, last = start + size, i
    return found


def _run(calls: Sequence[tuple]) -> None:
    groups, alone = defaultdict(list), _overlapping(calls)
    for i, (text, form, operands) in enumerate(calls):
        groups[text, form, i if i in alone else None].append(operands)
    for (text, (device, *form), _), group in groups.items():
        with cupy.cuda.Device(device):
            _launch(text, form, group, _table_bytes(device))


def _launch(text: Map, form: list[tuple], group: list[tuple], room: int) -> None:
    places = [i for i, (own, _) in enumerate(form) if isinstance(own, np.dtype)]
    given = tuple([pair if i in places else pair[0] for i, pair in enumerate(form)])
    numbers = [value for i, (_, value) in enumerate(form) if i not in places]
    width = 2 + len(places)
    capacity = (_SMALL_TABLE if 8 * width * len(group) <= _SMALL_TABLE else room) // (8 * width)
    kernel = text.for_table(given, capacity)
    for start in range(0, len(group), capacity):
        table, blocks, some = [], 0, group[start : start + capacity]
        for operands in some:
            size = operands[-1].size
            table += [blocks, size, *[operands[i].data.ptr for i in places]]
            blocks += -(-size // _PER_BLOCK)
        struct = as_struct(table + [0] * (capacity * width - len(table)), np.int64)
        kernel((blocks,), (USUAL_BLOCK,), (struct, len(some), *numbers))
