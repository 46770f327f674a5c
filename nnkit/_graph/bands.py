"""Runs a depthwise convolution and the 1×1 layers around it band by band.

Such a block expands an image to many channels, and shrinks it again. Each thread takes a few rows
through all of it, in buffers of its own, so the large images never leave its cache.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._graph.fused import Layer
from nnkit._graph.lowering import Lowering, channels_last, has_even_pixels
from nnkit._graph.rules import convolution_of
from nnkit._graph.trace import Op, Value
from nnkit._kernels import Window
from nnkit._kernels.cpu import planned
from nnkit._kernels.cpu.convolution import algorithm_for

_MOST_REPEATED = 0.08  # the share of the rows that two bands may both expand


def _window_of(op: Op) -> Window | None:
    return op.function.window if type(op.function) is Layer else None


def _is_pointwise(op: Op) -> bool:
    window = _window_of(op)
    return bool(
        window
        and window.in_size == window.out_size
        and window.taps == max(window.stride) == 1
        and not any(window.pad)
    )


def _is_depthwise(op: Op) -> bool:
    f: Any = op.function
    return bool(_window_of(op) and f.groups == len(f.W) > 1 and f.W.shape[1] == 1)


def block_at(ops: Sequence[Op], start: int, users: dict[Value, list]) -> Sequence[Op]:
    """Returns the ops from ``start`` on that are worth running in bands, if any."""

    def follows(i: int) -> bool:
        y = ops[i - 1].outputs[0]
        return (
            i < len(ops)
            and users[y] == [ops[i]]
            and ops[i].operands.count(y) == 1
            and ops[i].inputs == [y]
        )

    middle = start + (_is_pointwise(ops[start]) and follows(start + 1))
    if not _is_depthwise(ops[middle]):
        return ()
    block = ops[start : middle + 1 + (follows(middle + 1) and _is_pointwise(ops[middle + 1]))]
    weights = sum(_bytes_of(vars(op.function)["W"]) for op in block)
    is_large = _inner_bytes(block) > 2 * _kernels.get_num_threads() * planned.cache_bytes()
    return block if is_large and weights < planned.cache_bytes() / 4 else ()


def _bytes_of(x: Value) -> int:
    return x.size * x.dtype.itemsize


def _inner_bytes(block: Sequence[Op]) -> int:
    return sum(_bytes_of(op.outputs[0]) for op in block[:-1])


def _bands(block: Sequence[Op], threads: int) -> Iterator[tuple[slice, slice]]:
    """Yields the samples and rows of each band of the result. Their number suits the threads."""
    batch, _, height = block[-1].outputs[0].shape[:3]
    count = threads * math.ceil(_inner_bytes(block) / planned.cache_bytes() / threads)
    groups, cuts = min(count, batch), min(math.ceil(count / batch), height)
    if _is_pointwise(block[0]):  # which is computed twice where the bands' windows overlap
        size, ksize, stride, _, dilate, _ = next(zip(*vars(block[1].function)["window"]))
        overlap = max((ksize - 1) * dilate + 1 - stride, 1)
        cuts = min(cuts, max(int(_MOST_REPEATED * size / overlap), 1))
    while groups * cuts % threads and groups < 4 * threads and cuts < height:
        cuts += 1
    for i in range(groups):
        for j in range(cuts):
            yield _share(batch, groups, i), _share(height, cuts, j)


def _share(total: int, parts: int, part: int) -> slice:
    return slice(total * part // parts, total * (part + 1) // parts)


def _narrowed(window: Window, rows: slice) -> tuple[Window, slice]:
    """Returns the window that gives only these rows, and the rows of the input that it reads."""
    size, ksize, stride, pad, dilate, _ = next(zip(*window))
    top = rows.start * stride - pad
    first = min(max(top, 0), size - 1)
    stop = max(min((rows.stop - 1) * stride - pad + dilate * (ksize - 1) + 1, size), first + 1)
    if first < top:  # the rows see only padding, which cannot be negative
        return window._replace(
            in_size=(1, *window.in_size[1:]),
            pad=(ksize * dilate + stride * (rows.stop - rows.start), *window.pad[1:]),
            out_size=(rows.stop - rows.start, *window.out_size[1:]),
        ), slice(0, 1)
    fields = {"in_size": stop - first, "pad": first - top, "out_size": rows.stop - rows.start}
    changes = {name: (value, *getattr(window, name)[1:]) for name, value in fields.items()}
    return window._replace(**changes), slice(first, stop)


def lower_block(plan: Lowering, block: Sequence[Op]) -> None:
    """Adds the lanes of a block to the latest step."""
    x, (y,), threads = (
        plan.pixels(plan[block[0].inputs[0]]),
        block[-1].outputs,
        _kernels.get_num_threads(),
    )
    order = channels_last(y.ndim)
    target = plan.result(y, order, has_even_pixels)
    layers = [convolution_of(plan, op) for op in block]
    bands = []
    for samples, rows in _bands(block, threads):
        parts = []
        for layer in reversed(layers):
            window, wanted = _narrowed(layer[2], rows)
            parts.append((window, rows))
            rows = wanted
        bands.append((samples, rows, parts[::-1]))

    def inner_shape(i: int, band: tuple) -> tuple[int, ...]:
        return (band[0].stop - band[0].start, len(layers[i][0]), *band[2][i][0].out_size)

    for lane in range(min(threads, len(bands))):
        own = bands[_share(len(bands), min(threads, len(bands)), lane)]
        sizes = [
            max(math.prod(inner_shape(i, band)) for band in own) for i in range(len(block) - 1)
        ]
        buffers, actions = [plan.new((size,), y.dtype) for size in sizes], []
        for band in own:
            samples, rows, parts = band
            source = x[samples, :, rows]
            for i, ((W, bias, _, groups, _, _, epilogue), (window, rows)) in enumerate(
                zip(layers, parts)
            ):
                if i < len(buffers):
                    shape = [inner_shape(i, band)[axis] for axis in order]
                    result = np.moveaxis(buffers[i][: math.prod(shape)].reshape(shape), -1, 1)
                else:
                    result = target[samples, :, rows]
                if epilogue is not None:
                    index = samples, slice(None), rows
                    epilogue = epilogue.with_arrays(lambda a, i=index: a[i] if a.ndim > 1 else a)
                settings = window, groups, algorithm_for(len(source), W, window, groups), False
                actions.append(
                    plan.action(planned.convolve, result, source, W, bias, *settings, epilogue)
                )
                source = result
        plan.steps[-1].lanes.append(actions)
