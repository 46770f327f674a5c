"""Which algorithm a convolution gets: the one with the lowest estimate of its cycles.

The estimates are for one sample and one group, unless they say otherwise. They do not depend on the
threads, so their count never changes a result. They count vectors of the width that the process
starts with, which is taken to be at least AVX2's.
"""

import enum
import functools
import math

from nnkit._base.arrays import Shape
from nnkit._ext.grouped import MEMBERS
from nnkit._ext.planes import layer_size
from nnkit._ext.sparse_conv import run_taps
from nnkit._kernels.cpu.isa import get_isa
from nnkit._kernels.window import Window, input_length

_LANES = 16 if get_isa() in ("avx512", "amx") else 8
_MANY_CHANNELS = 16  # from so many on, a layer is neither deepened nor scattered
_BOX_SIDE = 8
# Winograd cuts no long window over fewer: a picture's dark pixels would be drowned (outliers.pyx).
_LEAST_CUT_CHANNELS = 8
_MOST_TRANSFORMED = 16 * 36 * 64 * 64  # elements in a block of its filters, which each thread holds
_LONGEST_SUM = 1536  # only the direct path cuts longer ones, which would drift in float32
_MOST_BOX, _MOST_TERMS, _MOST_WEIGHTS = 1 << 21, 1 << 18, 1 << 23  # elements, in sparse gradients
_DENSITIES = [0.5 / 1.2**i for i in range(22)]  # down to 1%, which a sample hardly tells from 0


class Algorithm(enum.Enum):
    DIRECT = enum.auto()  # vectors along the channels of a group
    DEPTHWISE = enum.auto()  # along the groups, which have one channel each
    GROUPED = enum.auto()  # along several small groups at once
    PLANAR = enum.auto()  # along the rows of the image
    WINOGRAD = enum.auto()
    DEEPENED = enum.auto()  # Winograd, with a stride's phases as channels; not the input gradient
    SCATTER = enum.auto()  # along a window's taps and channels; not for the weight gradient
    AMX = enum.auto()  # the forward pass only


def lane_use(channels: int) -> float:
    """Returns the share of their vectors that these channels fill."""
    return channels / (_LANES * _vectors(channels))


def _vectors(elements: int) -> int:
    return math.ceil(elements / _LANES)


def _with_borders(window: Window, batch: int, backward: bool) -> float:
    """Returns a sample's output pixels, and so many more as the direct path's borders cost.

    A long window has a patch for each distance from the borders, with few pixels to share a tile.
    """
    pixels, patches = math.prod(window.out_size), 1
    for size, k, s, p, d, n in zip(*window):
        n, p = (math.ceil(size / s), max((k - 1) * d - p, 0)) if backward else (n, p)
        patches *= min(n, 2 * p // (s * d) + 1)
    together = max(min(batch, 256 / pixels), 1)
    return pixels + 7 * max(patches - 12, 0) / together


def _inside(window: Window) -> float:
    """Returns the share of the terms that are no padding, which the direct path skips."""
    share = 1.0
    for size, k, s, p, d, n in zip(*window):
        starts = range(-p, k * d - p, d)
        seen = sum(max(min(n, -((t - size) // s)) - max(-(t // s), 0), 0) for t in starts)
        share *= max(seen, 1) / (k * n)
    return share


def _direct(window: Window, inputs: int, outputs: int) -> float:
    """Returns the cycles for one output pixel of one group."""
    by_outputs, by_inputs = inputs * _vectors(outputs), outputs * _vectors(inputs)
    products = window.taps * (min(by_outputs, by_inputs) + max(by_outputs, by_inputs) / 4) / 1.25
    return 0.55 * products + 4


def _depthwise(window: Window, groups: int) -> float:
    return math.prod(window.out_size) * (0.8 * window.taps + 4) * _vectors(groups) / groups


def _grouped(window: Window, batch: int, groups: int, members: int) -> float:
    per_vector = members * (0.45 * window.taps + 0.2) + 4
    packing = 2 * window.taps * members**2 / max(batch, 1)
    return math.prod(window.out_size) * per_vector * _vectors(groups * members) / groups + packing


def _planar(window: Window, batch: int, inputs: int, outputs: int) -> float:
    halos = [(k - 1) * d // s for k, s, d in zip(window.ksize, window.stride, window.dilate)]
    # A box is much longer along the rows.
    reaches = [max(each) for each in zip(halos, window.pad)]
    reach = max(
        *reaches[:-1], reaches[-1] / 4 * min(window.stride[-1], 4), *window.stride, *window.dilate
    )
    if max(inputs, outputs) * window.taps > _LONGEST_SUM or reach > 60:
        return math.inf
    *outer, width = window.out_size
    phases = math.prod(map(min, window.ksize, window.stride))
    # Each box has a halo of its own, and is at least this many elements along an outer axis.
    rows = math.prod(n + halo * math.ceil(n / _BOX_SIDE) for n, halo in zip(outer, halos))
    written = outputs * (1 + outputs / 100) * math.prod(outer)  # with ever longer strides
    copies = (inputs * phases * rows + written) * (1.2 * width + 12)
    products = window.taps * inputs * max(1.2, 0.6 * outputs)
    setup = 400 * phases + 60 * window.taps * inputs * outputs / max(batch, 1)
    return setup + copies + products * math.prod(outer) * _vectors(width + halos[-1] // 2)


@functools.lru_cache(maxsize=1024)
def tiled(window: Window) -> Window | None:
    """Returns the window as Winograd's drivers take it, if they do.

    Their tiles span the last two axes. Where those differ, an axis of one pixel is added.
    """
    if any(s > 1 and (d > 1 or k <= s) for k, s, d in zip(*window[1:3], window.dilate)):
        return None
    sizes = [1, *map(layer_size, window.ksize, window.stride)]
    if sizes[-1] != 1 and sizes[-1] != sizes[-2] and window.rank < 3:
        window = Window(*[(*field, unit) for field, unit in zip(window, (1, 1, 1, 0, 1, 1))])
        sizes.append(1)
    suits = sizes[-2] in (2, 3, 5) and sizes[-1] in (1, sizes[-2])
    return window if suits and set(window.stride[:-2]) <= {1} else None


def layers_along(ksize: int, stride: int) -> tuple[int, int]:
    """Returns how many layers a tiled axis is cut into, and how many of them lack no tap."""
    size = layer_size(ksize, stride)
    complete = sum(len(range(phase, ksize, stride)) // size for phase in range(stride))
    return math.ceil(ksize / (stride * size)) * stride, complete


def _winograd(window: Window, batch: int, inputs: int, outputs: int, backward: bool) -> float:
    if (form := tiled(window)) is None:
        return math.inf
    tiles, layers = math.prod(form.out_size[:-2]), math.prod(form.ksize[:-2])
    points, planes = float(tiles * layers), 1
    for extent, ksize, stride, _, dilate, size in list(zip(*form))[-2:]:
        step, side = (7 - layer_size(ksize, stride), 6) if ksize > 1 else (1, 1)
        cuts, complete = layers_along(ksize, stride)
        if cuts > stride and min(inputs, outputs) < _LEAST_CUT_CHANNELS:
            return math.inf
        if backward and cuts > stride:  # a long window's input may have many more tiles
            size = math.ceil(extent / stride)
        count = math.ceil(size / (step * dilate)) * dilate
        # Only whole tiles have their last plane, and only in the layers that have the last tap.
        whole = count if dilate > 1 else max(size - count * (step - 1), 0)
        points *= (side - 1) * count * cuts + whole * complete
        tiles, layers, planes = tiles * count, layers * cuts, planes * side
    if layers * planes * min(max(inputs, 32), 64) * min(max(outputs, 32), 64) > _MOST_TRANSFORMED:
        return math.inf
    products = (inputs * _vectors(outputs) + outputs * _vectors(inputs)) / 2
    # Per plane, transforming a vector of a tile or of the filters costs about as much as this.
    transforms = tiles * (7 * (_vectors(inputs) + _vectors(outputs)) + (10 if planes == 6 else 0))
    return 0.55 * products * points + planes * layers * (transforms + 3 * products / batch)


def may_deepen(window: Window) -> bool:
    """Tells whether a window is strided along two axes, and Winograd's drivers take it deepened."""
    if window.rank != 2 or max(window.dilate) > 1 or min(window.stride) == 1:
        return False
    rows, columns = map(layer_size, deepened(window).ksize, (1, 1))
    return rows == columns > 1


@functools.lru_cache(maxsize=1024)
def deepened(window: Window) -> Window:
    """Returns the window of stride 1 that has the same results: see ``deepening``."""
    ksize = tuple([math.ceil(k / s) for k, s in zip(window.ksize, window.stride)])
    in_size = tuple([n + k - 1 for n, k in zip(window.out_size, ksize)])
    return Window(in_size, ksize, (1, 1), (0, 0), (1, 1), window.out_size)


def _deepened(window: Window, batch: int, inputs: int, outputs: int) -> float:
    if inputs >= _MANY_CHANNELS or not may_deepen(window):
        return math.inf
    form, channels = deepened(window), inputs * math.prod(window.stride)
    copies = channels * (math.prod(form.in_size) + 10 * form.taps * outputs / batch)
    cycles = _winograd(form, batch, channels, outputs, False) + copies + 40_000 / batch
    return 1.63 * cycles  # by as much, ``_direct`` overestimates few channels


@functools.lru_cache(maxsize=1024)
def mirrored(window: Window) -> Window:
    """Returns the window whose input gradient is the forward pass of this one, of stride 1."""
    pad = tuple([k - 1 - p for k, p in zip(window.ksize, window.pad)])
    return window._replace(in_size=window.out_size, pad=pad, out_size=window.in_size)


def may_scatter(window: Window, backward: bool) -> bool:
    """Tells whether a pass is, or mirrors, the input gradient of an undilated window."""
    if max(window.dilate) > 1:
        return False
    return backward or (max(window.stride) == 1 and min(mirrored(window).pad) >= 0)


def _scatter(window: Window, batch: int, sources: int, targets: int, backward: bool) -> float:
    if targets >= _MANY_CHANNELS or not may_scatter(window, backward):
        return math.inf
    ksize, stride = window.ksize, window.stride
    overlap = math.prod(math.ceil(k / s) for k, s in zip(ksize, stride))
    if max(sources, overlap, window.taps * targets // 8) > _LONGEST_SUM:
        return math.inf
    products = 0.55 * sources * max(1.7, _vectors(window.taps * targets))
    adds = 3.5 * math.prod(ksize[:-1]) * _vectors(ksize[-1] * targets)
    pixels: float = math.prod(window.out_size if backward else window.in_size)
    pixels *= 1.5 if window.rank == 3 else 1  # a volume is cut into boxes, which have halos
    # A window's first load waits for the stores of the one before.
    return pixels * (products + max(adds, 35) + 10) + window.taps * sources * targets / batch


def _direct_to_few(window: Window, sources: int, targets: int, backward: bool) -> float:
    """``_direct`` for one direction, in which the target's channels fill no vector."""
    phases = math.prod(window.stride) if backward else 1
    by_dots = 0.85 * targets * (window.taps * (1.3 * _vectors(sources) + 1) + 8 * phases)
    return min(by_dots, 0.55 * window.taps * sources * _vectors(targets))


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
    backward: bool | None = None,
) -> Algorithm:
    """Returns the algorithm for a layer that has weights. The flags allow those of their names.

    ``backward`` tells the input gradient from the forward pass, and is None for the weights'.
    """
    return _quickest(window, batch, W_shape, groups, winograd, planar, amx, backward)[0]


def _quickest(
    window: Window,
    batch: int,
    W_shape: Shape,
    groups: int,
    winograd: bool,
    planar: bool,
    amx: bool,
    backward: bool | None,
) -> tuple[Algorithm, float]:
    inputs, outputs = W_shape[1], W_shape[0] // groups
    cycles = {Algorithm.PLANAR: _planar(window, batch, inputs, outputs)} if planar else {}
    if amx and groups == 1:
        cycles[Algorithm.AMX] = _amx(window, batch, inputs, outputs)
    if inputs == outputs == 1 and window.taps <= _LONGEST_SUM:
        cycles[Algorithm.DEPTHWISE] = _depthwise(window, groups)
    else:
        pixels = _with_borders(window, batch, bool(backward)) * _inside(window)
        cycles[Algorithm.DIRECT] = pixels * _direct(window, inputs, outputs)
        has_small_groups = groups > 1 and inputs == outputs <= _LANES and inputs in MEMBERS
        if has_small_groups and window.taps <= _LONGEST_SUM:
            cycles[Algorithm.GROUPED] = _grouped(window, batch, groups, inputs)
        if winograd and batch:
            # With narrow vectors, a long window's direct weight gradient is slower than forward.
            scale = 0.8 if backward is None and max(window.ksize) > 3 and _LANES == 8 else 1
            tiles = _winograd(window, batch, inputs, outputs, bool(backward))
            cycles[Algorithm.WINOGRAD] = scale * tiles
            if groups == 1 and not backward:
                cycles[Algorithm.DEEPENED] = scale * _deepened(window, batch, inputs, outputs)
    best = min(cycles, key=cycles.__getitem__)
    if backward is None or groups > 1 or not batch:
        return best, cycles[best]
    sources, targets = (outputs, inputs) if backward else (inputs, outputs)
    if best is Algorithm.DIRECT:
        cycles[best] = pixels * _direct_to_few(window, sources, targets, backward)
    cycles[Algorithm.SCATTER] = _scatter(window, batch, sources, targets, backward)
    best = min(best, Algorithm.SCATTER, key=cycles.__getitem__)
    return best, cycles[best]


def _by_nonzeros(window: Window, batch: int, W_shape: Shape, density: float) -> float:
    """Returns the cycles of either gradient in ``sparse_gradients``."""
    (outputs, inputs), pixels = W_shape[:2], math.prod(window.out_size)
    width = run_taps(window)
    runs, run = window.taps // width, _vectors(width * inputs)
    # The rows that its sums pick from stay in the first cache, or else come from the second.
    per_vector = 0.8 if outputs * min(run, 12) * _LANES <= 8192 else 1.5
    terms = density * pixels * outputs
    sums = terms * (6 + per_vector * runs * run) + min(terms, pixels) * runs * (28 + run)
    padded = math.prod(input_length(n, k, s, 0, d=d) for _, k, s, _, d, n in zip(*window))
    copies = 0.6 * inputs * max(padded, math.prod(window.in_size)) + pixels * (20 + outputs / 4)
    return sums + copies + (8 * math.prod(W_shape) + 200_000) / batch


@functools.lru_cache(maxsize=1024)
def most_density(
    window: Window, batch: int, W_shape: Shape, winograd: bool, backward: bool | None
) -> float:
    """Returns the share of nonzeros in ``gy`` up to which it pays to visit only them, or 0.

    A plain product has a way of its own.
    """
    # For a single row of gy, a task holds the image that it sees and a list of its terms.
    widths = [(n - 1) * s + k * d for _, k, s, _, d, n in zip(*window)][1:]
    box = W_shape[1] * window.ksize[0] * window.dilate[0] * math.prod(widths)
    terms = W_shape[0] * math.prod(window.out_size[1:])
    fits = box <= _MOST_BOX and terms <= _MOST_TERMS and math.prod(W_shape) <= _MOST_WEIGHTS
    if window.taps == 1 or not (fits and batch and W_shape[1]):
        return 0
    dense = _quickest(window, batch, W_shape, 1, winograd, True, False, backward)[1]
    pays = (d for d in _DENSITIES if _by_nonzeros(window, batch, W_shape, d) < 0.95 * dense)
    return next(pays, 0)
