"""Cutting a convolution into pieces whose scratch memory fits ``config.max_workspace_size``."""

import functools
import itertools
import math
from typing import NamedTuple

from nnkit._base.configuration import config
from nnkit._kernels.gpu.cuda_source import INT32_MAX
from nnkit._kernels.window import Window


class Chunk(NamedTuple):
    """A box of samples and output positions, which is a small convolution of its own."""

    inputs: tuple[slice, ...]  # indexes x
    outputs: tuple[slice, ...]  # indexes y
    window: Window  # between those two views


def _chunk(window: Window, samples: slice, positions: list[slice]) -> Chunk:
    elements, axes = [], []
    for span, size, k, s, p, d, _ in zip(positions, *window):
        # The first element that the box sees, and the one after its last. Either may be padding.
        first, end = span.start * s - p, (span.stop - 1) * s - p + (k - 1) * d + 1
        start, stop = (min(max(element, 0), size) for element in (first, end))
        elements.append(slice(start, stop))
        axes.append((stop - start, k, s, start - first, d, span.stop - span.start))
    channels = slice(None)
    return Chunk(
        (samples, channels, *elements), (samples, channels, *positions), Window(*zip(*axes))
    )


def chunks(batch: int, window: Window, bytes_per_position: int) -> list[Chunk]:
    """Returns runs of whole samples if one fits, else runs of rows, and so on to one position."""
    # cuBLAS counts a matrix's columns in 32 bits.
    room = max(1, int(min(config.max_workspace_size / max(bytes_per_position, 1), INT32_MAX)))
    return _chunks(batch, window, room)


@functools.lru_cache(maxsize=256)
def _chunks(batch: int, window: Window, room: int) -> list[Chunk]:
    shape = (batch, *window.out_size)
    spans = []
    for axis, length in enumerate(shape):
        step = max(1, room // math.prod(shape[axis + 1 :]))
        spans.append([slice(at, min(at + step, length)) for at in range(0, length, step)])
    return [_chunk(window, samples, rest) for samples, *rest in itertools.product(*spans)]
