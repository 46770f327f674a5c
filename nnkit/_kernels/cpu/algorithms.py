"""Which algorithm a convolution gets: the one with the lowest estimate of its cycles.

The estimates do not depend on the threads, so their count never changes a result.
"""

import enum
import functools
import math

from nnkit._base.arrays import Shape
from nnkit._kernels.cpu import phases
from nnkit._kernels.window import Window

_LANES = 16
_BOX_SIDE = 8
_LONGEST_SUM = 1536  # only the direct path cuts longer ones, which would drift in float32


class Algorithm(enum.Enum):
    DIRECT = enum.auto()  # vectors along the channels of a group
    DEPTHWISE = enum.auto()  # along the groups, which have one channel each
    PLANAR = enum.auto()  # along the rows of the image
    WINOGRAD = enum.auto()
    AMX = enum.auto()  # the forward pass only


def lane_use(channels: int) -> float:
    """Returns the share of their vectors that these channels fill."""
    return channels / (_LANES * _vectors(channels))


def _vectors(elements: int) -> int:
    return math.ceil(elements / _LANES)


def _direct(window: Window, inputs: int, outputs: int) -> float:
    """Like the other estimates, this is for one sample and one group."""
    by_outputs, by_inputs = inputs * _vectors(outputs), outputs * _vectors(inputs)
    products = window.taps * (min(by_outputs, by_inputs) + max(by_outputs, by_inputs) / 4) / 1.25
    return math.prod(window.out_size) * (0.55 * products + 4)


def _depthwise(window: Window, groups: int) -> float:
    return math.prod(window.out_size) * (0.8 * window.taps + 4) * _vectors(groups) / groups


def _planar(window: Window, inputs: int, outputs: int) -> float:
    halos = [(k - 1) * d // s for k, s, d in zip(window.ksize, window.stride, window.dilate)]
    reach = max(*halos, *window.pad, *window.stride, *window.dilate)
    if max(inputs, outputs) * window.taps > _LONGEST_SUM or reach > 60:
        return math.inf
    *outer, width = window.out_size
    phases = math.prod(map(min, window.ksize, window.stride))
    # Each box has a halo of its own, and is at least this many elements along an outer axis.
    rows = math.prod(n + halo * math.ceil(n / _BOX_SIDE) for n, halo in zip(outer, halos))
    copies = (inputs * phases * rows + outputs * math.prod(outer)) * (1.2 * width + 12)
    products = window.taps * inputs * max(1.2, 0.6 * outputs)
    return 400 * phases + copies + products * math.prod(outer) * _vectors(width + halos[-1] // 2)


def _winograd(window: Window, batch: int, inputs: int, outputs: int) -> float:
    if window.ksize[-2:] not in ((2, 2), (3, 3), (5, 5)) or set(window.stride) != {1}:
        return math.inf
    step = 7 - window.ksize[-1]
    tiles = math.prod(window.out_size[:-2])
    for size, dilate in zip(window.out_size[-2:], window.dilate[-2:]):
        tiles *= math.ceil(size / (step * dilate)) * dilate
    products = (inputs * _vectors(outputs) + outputs * _vectors(inputs)) / 2
    # Per plane, transforming a vector of a tile or of the filters costs about as much as this.
    per_tile = 0.55 * products + 7 * (_vectors(inputs) + _vectors(outputs))
    return 36 * math.prod(window.ksize[:-2]) * (tiles * per_tile + 3 * products / batch)


def _amx(window: Window, batch: int, inputs: int, outputs: int) -> float:
    pixels, steps = batch * math.prod(window.out_size), window.taps * math.ceil(inputs / 32)
    if window.taps > 64 or not pixels:
        return math.inf
    per_pixel = steps * (7.7 * _vectors(outputs) + 14) + 5 * _vectors(outputs)
    return (_LANES * _vectors(pixels) * per_pixel + 170 * steps * _vectors(outputs)) / batch


@functools.lru_cache(maxsize=1024)
def choose(
    window: Window,
    batch: int,
    W_shape: Shape,
    groups: int,
    winograd: bool,
    planar: bool = True,
    amx: bool = False,
) -> Algorithm:
    """Returns the algorithm for a layer that has weights. The flags allow those of their names."""
    inputs, outputs = W_shape[1], W_shape[0] // groups
    cycles = {Algorithm.PLANAR: _planar(window, inputs, outputs)} if planar else {}
    if amx and groups == 1:
        cycles[Algorithm.AMX] = _amx(window, batch, inputs, outputs)
    if inputs == outputs == 1 and window.taps <= _LONGEST_SUM:
        cycles[Algorithm.DEPTHWISE] = _depthwise(window, groups)
    else:
        cycles[Algorithm.DIRECT] = _direct(window, inputs, outputs)
        if winograd and batch:
            cycles[Algorithm.WINOGRAD] = _winograd(window, batch, inputs, outputs)
    return min(cycles, key=cycles.__getitem__)


@functools.lru_cache(maxsize=1024)
def by_phases(window: Window, batch: int, W_shape: Shape) -> Window | None:
    """Returns the window of ``phases``, if Winograd's algorithm on that pays for the copies."""
    if not batch or W_shape[1] < _LANES or (over_squares := phases.window_of(window)) is None:
        return None
    outputs, inputs = W_shape[0], W_shape[1] * math.prod(window.stride)
    copies = 16 * math.prod(over_squares.in_size) * _vectors(inputs) + math.prod(W_shape) / batch
    cycles = _winograd(over_squares, batch, inputs, outputs) + copies + 50_000 / batch
    return over_squares if 1.25 * cycles < _direct(window, W_shape[1], outputs) else None
