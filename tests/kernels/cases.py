"""The arguments on which each kernel is tested, whatever the device.

``CASES`` has a row for each kernel: a function that builds a call from an ``Arrays`` and a shape,
one that draws that shape, and a few shapes large enough for many tasks and cache blocks.
"""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np

from nnkit._base.faults import Complaint
from nnkit._kernels import Epilogue, formula, freeze
from nnkit._kernels.formula import erf
from nnkit._kernels.reference.attention import Weighing
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.reference.recurrent import CELLS
from nnkit._kernels.registry import KERNELS
from nnkit._kernels.window import Window
from tests.kernels import shapes
from tests.kernels.arrays import Arrays
from tests.kernels.shapes import Image, Layer, Product, Sequences


class Call(NamedTuple):
    """The arguments of a kernel, and what may be expected of its results."""

    args: tuple
    terms: int = 1  # how many unit-scale terms a result adds up; 0 if it must be exact
    written: tuple[int, ...] = ()  # the arguments that receive the results
    winograd: bool = False  # whether Winograd's algorithm is allowed


class Cases(NamedTuple):
    build: Callable[..., Call]
    draw_shape: Callable[[Random], object]
    large_shapes: list

    def calls(self, dtype):
        """The strategy for calls in ``dtype``.

        Hypothesis draws one seed for the whole call. Given each choice, it would spend a short
        run on variations of a few calls, and leave whole ranks and layouts out.
        """

        from hypothesis import note  # here, because the GPU's check must run without it
        from hypothesis import strategies as st

        def call(seed):
            random = Random(f"{self.build.__name__} {dtype} {seed}")
            make, shape = Arrays.drawn(random, dtype), self.draw_shape(random)
            note(f"{self.build.__name__}({make}, {shape})")
            return self.build(make, shape)

        return st.integers(0, 2**32).map(call)

    def large_call(self, index, dtype):
        layouts = ("C",) if index % 3 == 1 else ("channels-last", "C")
        return self.build(Arrays(dtype, index, layouts), self.large_shapes[index])


CASES: dict[str, Cases] = {}


def cases(draw_shape, large_shapes):
    """Enters a builder in ``CASES`` for the kernel of the same name."""

    def register(build):
        CASES[build.__name__] = Cases(build, draw_shape, large_shapes)
        return build

    return register


def _over(size, ksize, stride=1, pad=0, dilate=1, cover_all=False):
    return Window.over("test", size, ksize, stride, pad, dilate, cover_all)


LARGE_LAYERS = [
    Layer(3, 130, 70, _over((26, 23), 3, 1, 1)),
    Layer(2, 130, 70, _over((26, 23), 3, 1, 1), winograd=False),
    Layer(6, 3, 40, _over((61, 50), 7, 2, 3)),
    Layer(2, 48, 136, _over((37, 30), (5, 4), (2, 3), (2, 0), (1, 2), cover_all=True), bias=False),
    Layer(2, 1100, 70, _over((24, 21), 1)),
    Layer(3, 100, 141, _over((19, 20), 1)),
    Layer(4, 72, 72, _over((41, 37), 3, (2, 1), 1), groups=72),
    Layer(1, 36, 51, _over((11, 13, 15), (2, 3, 3), (1, 1, 2), 1), groups=3),
    Layer(1, 20, 300, _over((3001,), 5, 1, 4, 2)),
    Layer(9, 272, 200, _over((7, 7), 3, 1, 1), bias=False),
    Layer(3, 32, 80, _over((45, 41), 1, (1, 2))),
    Layer(2, 80, 48, _over((50, 35), 1, (2, 1))),
    Layer(2, 32, 48, _over((30, 32), 1, 3, cover_all=True)),
]
LARGE_IMAGES = [
    Image(6, 70, _over((38, 34), 2, 2)),
    Image(3, 33, _over((57, 45), 3, 2, 1, cover_all=True)),
    Image(2, 3, _over((40, 45), (9, 11), (1, 2), (4, 5))),
    Image(1, 20, _over((17, 22, 25), (2, 3, 2), (1, 2, 2), (1, 1, 0))),
    Image(5, 1, _over((64, 90), (4, 3), (4, 3))),
    Image(1, 150, _over((20, 23), 13, 1, 6)),
    Image(1, 1, _over((301, 250), 3, 2, 1, cover_all=True)),
    Image(1, 9, _over((9000,), 17, 2, 8)),
    Image(1, 5, _over((30, 11, 12), (4, 3, 3), (1, 1, 2), (2, 1, 1))),
    Image(1, 8, _over((40, 30), (20, 17), 2, 8)),
]
LARGE_PRODUCTS = [
    Product((), 203, 1300, 270),
    Product((), 2100, 37, 130, bias=False),
    Product((), 1, 2500, 1030),
    Product((), 331, 3, 1030),
    Product((), 5, 1, 9001, bias=False),
    Product((5,), 70, 1100, 10),
    Product((2, 3, 2), 70, 33, 90),
    Product((2, 2), 141, 150, 177),
    Product((), 150, 2100, 70),
    Product((), 131, 2300, 20, bias=False),
]
LARGE_SEQUENCES = [
    Sequences("lstm", 150, 23, [23, 23, 22, 17, 9, 9, 4, 1]),
    Sequences("relu", 200, 31, [30, 30, 12], reverse=True),
    Sequences("gru", 70, 210, [210, 150, 3], reverse=True),
]
LARGE_ACTIVATIONS = [(8, 70, 31, 29), (16, 3, 90, 101), (300, 1100), (6, 1, 90, 101)]

convolutions = cases(shapes.layer, LARGE_LAYERS)
columns = cases(shapes.image, LARGE_IMAGES)
pools = cases(shapes.pooled_image, LARGE_IMAGES)
channels = cases(shapes.activations, LARGE_ACTIVATIONS)
pointwise = cases(shapes.any_shape, LARGE_ACTIVATIONS)
recurrences = cases(shapes.sequences, LARGE_SEQUENCES)
logits = cases(shapes.logits, [(9000, 10), (3, 21, 37, 41), (4, 3, 70, 51), (130, 1001)])
reductions = cases(shapes.any_shape, [*LARGE_ACTIVATIONS, (3, 200_001), (70_001, 5), (9, 3, 5000)])


@convolutions
def conv_forward(make, layer):
    x, W = make.extreme(*layer.x_shape), make.finite(*layer.weight_shape)
    bias = make.finite(layer.out_channels) if layer.bias else None
    terms = math.prod(layer.weight_shape[1:])
    return Call((x, W, bias, layer.window, layer.groups), terms, winograd=layer.allows_winograd)


EPILOGUE_PARTS = ("scale", "residual", "low", "high", "formula")


def _gated(xp, y, image, per_channel, number):
    return formula.silu(xp, y) * image + formula.tanh(xp, y * number) * per_channel


def epilogue_of(make, shape, parts):
    """Factors stay within 1, so that the result's error is no larger than the product's."""

    def factors(*shape):
        return make.lay_out(make.rng.uniform(-1, 1, shape))

    fields = {}
    if "scale" in parts:
        fields |= {"scale": factors(shape[1]), "shift": make.finite(shape[1])}
    if "residual" in parts:
        fields["residual"] = make.extreme(*shape)
    if "formula" in parts:
        fields |= {"formula": _gated, "operands": (factors(*shape), factors(shape[1]), 0.25)}
    limits = {"low": -0.5, "high": 6.0}
    return Epilogue(**fields, **{name: limits[name] for name in limits if name in parts})


@convolutions
def conv_fused(make, layer, parts=None, frozen=None):
    call = conv_forward(make, layer)
    x, W, *others = call.args
    if parts is None:
        parts, frozen = [part for part in EPILOGUE_PARTS if make.rng.integers(2)], make.seed % 2
    epilogue = epilogue_of(make, layer.y_shape, parts)
    return call._replace(args=(x, freeze(W) if frozen else W, *others, epilogue))


@convolutions
def conv_grad_input(make, layer):
    gy, W = make.extreme(*layer.y_shape), make.finite(*layer.weight_shape)
    bias = make.finite(layer.in_channels) if layer.bias else None
    terms = layer.out_channels // layer.groups * _overlap(layer.window)
    return Call((gy, W, bias, layer.window, layer.groups), terms, winograd=layer.allows_winograd)


@convolutions
def conv_grad_weight(make, layer):
    x, gy = make.extreme(*layer.x_shape), make.finite(*layer.y_shape)
    terms = layer.batch * math.prod(layer.window.out_size)
    return Call((x, gy, layer.window, layer.groups), terms, winograd=layer.allows_winograd)


def _overlap(window):
    """About how many windows see one cell of the input."""
    return math.ceil(window.taps / math.prod(window.stride))


@columns
def im2col(make, image):
    fill = float(make.rng.choice([0, -1.5, -np.inf]))
    return Call((make.extreme(*image.x_shape), image.window, fill), terms=0)


@columns
def col2im(make, image):
    window = image.window
    col = make.extreme(image.batch, image.channels, *window.ksize, *window.out_size)
    return Call((col, window), _overlap(window))


def _taps(make, image):
    taps = make.rng.integers(image.window.taps, size=image.y_shape)
    return make.lay_out(taps, tap_dtype(image.window))


@pools
def max_pool(make, image):
    return Call((make.extreme(*image.x_shape), image.window), terms=0)


@pools
def pool_scatter(make, image):
    return Call((make.extreme(*image.y_shape), _taps(make, image), image.window))


@pools
def pool_gather(make, image):
    return Call((make.extreme(*image.x_shape), _taps(make, image), image.window), terms=0)


def _pool_scale(make, window):
    """Sum or average pooling, and the number of terms that gives a sum the same size."""
    return (1.0, window.taps) if make.rng.integers(2) else (1 / window.taps, 1)


@pools
def sum_pool(make, image):
    scale, terms = _pool_scale(make, image.window)
    return Call((make.extreme(*image.x_shape), image.window, scale), terms)


@pools
def sum_unpool(make, image):
    scale, terms = _pool_scale(make, image.window)
    terms = min(terms, _overlap(image.window))
    return Call((make.extreme(*image.y_shape), image.window, scale), terms)


@cases(shapes.product, LARGE_PRODUCTS)
def matmul(make, product):
    stack, rows, depth, width, has_bias = product

    def matrices(array, height, width):
        if len(stack) > 1 and make.rng.integers(2):  # heads, which no reshape could merge
            return array(*stack[:-1], height, stack[-1], width).swapaxes(-2, -3)
        if make.rng.integers(2):
            return array(*stack, height, width)
        return array(*stack, width, height).swapaxes(-1, -2)

    a, b = matrices(make.extreme, rows, depth), matrices(make.finite, depth, width)
    return Call((a, b, make.finite(width) if has_bias else None), depth)


@cases(shapes.product, LARGE_PRODUCTS[-2:])
def clearing_matmul(make, product):
    call = matmul(make, product)
    a, b, _ = call.args
    return call._replace(args=(a, make.lay_out(b * (make.rng.random(b.shape) < 0.5))))


@cases(shapes.any_shape, LARGE_ACTIVATIONS)
def scan_ids(make, shape):
    dtype = make.rng.choice(["i1", "u2", "i4", "i8", "u8"])
    ids = make.lay_out(make.rng.integers(3, 10, shape), dtype)
    return Call((ids, 3, 9, 9, Complaint(ValueError, "", "")), terms=0)


def _off_center(make, shape):
    """Activations and their channels' centers, at times far enough from zero to cancel."""
    offset = make.rng.choice([0, 1000])
    return make.lay_out(make.numbers(shape) + offset), make.per_channel(shape[1], offset)


def _per_channel_count(shape):
    return math.prod(shape) // shape[1]


@channels
def channel_sum(make, shape):
    return Call((make.extreme(*shape),), _per_channel_count(shape))


def _summed_axes(make, rank):
    """Mostly the pixels of each image, or all but the channels."""
    pixels, some = tuple(range(2, rank)), np.flatnonzero(make.rng.integers(2, size=rank))
    return [pixels, (0, *pixels)[:rank], tuple(some.tolist())][make.rng.integers(3)]


@cases(shapes.activations, [*LARGE_ACTIVATIONS, (2, 9, 5000)])
def cumsum(make, shape):
    axis, reverse = int(make.rng.integers(len(shape))), bool(make.rng.integers(2))
    return Call((make.extreme(*shape), axis, reverse), shape[axis] or 1)


@cases(shapes.activations, [(3, 5, 30, 20), (2, 9, 5000), (40_000,)])
def cumprod(make, shape):
    axis = int(make.rng.integers(len(shape)))
    return Call((make.lay_out(1 + make.numbers(shape) / (4 + shape[axis])), axis))


def _places_along(make, shape):
    axis, count = int(make.rng.integers(len(shape))), make.rng.choice([0, 1, 9, 40])
    picked = (*shape[:axis], count, *shape[axis + 1 :])
    return make.lay_out(make.rng.integers(-shape[axis], shape[axis], picked), np.int64), axis


@cases(shapes.filled_activations, [(3, 5, 30, 20), (2, 9, 2500)])
def take_along(make, shape):
    return Call((make.extreme(*shape), *_places_along(make, shape)), terms=0)


@cases(shapes.filled_activations, [(3, 5, 30, 20), (2, 9, 2500)])
def add_along(make, shape):
    places, axis = _places_along(make, shape)
    return Call((make.extreme(*places.shape), places, axis, shape[axis]), 1 + places.shape[axis])


@cases(shapes.filled_activations, [(3, 5, 30, 20), (2, 9, 2500)])
def bin_max(make, shape):
    axis, count = int(make.rng.integers(len(shape))), int(make.rng.choice([1, 2, 3, 7]))
    return Call((make.lay_out(np.round(make.extreme(*shape))), axis, count), terms=0)  # with ties


@reductions
def product(make, shape):
    # Near 1 or -1, so that a long product stays in range.
    axes = _summed_axes(make, len(shape))
    sizes = 1 + make.numbers(shape) / (4 + math.prod(shape[axis] for axis in axes)) ** 0.75
    x = make.lay_out(sizes * make.rng.choice([-1, 1], shape))
    return Call((x, axes))


@reductions
def extremum(make, shape):
    axes = tuple(axis for axis in _summed_axes(make, len(shape)) if shape[axis])
    return Call((make.extreme(*shape), axes, str(make.rng.choice(["max", "min"]))), terms=0)


@reductions
def scaled_sum(make, shape):
    axes = _summed_axes(make, len(shape))
    return Call((make.extreme(*shape), axes, 0.25), math.prod(shape[a] for a in axes) or 1)


@cases(shapes.filled_activations, [(700, 300), (7, 40), (3, 5, 30, 20)])
def take(make, shape):
    size = [(0,), (1,), (9, 4), (1 + 100_000 // math.prod(shape[1:]),)][make.rng.integers(4)]
    ids = make.lay_out(make.rng.integers(-shape[0], shape[0], size), np.int32)
    indexes = [(ids,), *_indexes_of_axes(make, shape, 300 if len(shape) < 4 else 40)]
    return Call((make.extreme(*shape), indexes[make.rng.integers(len(indexes))]), terms=0)


def _indexes_of_axes(make, shape, count):
    """Arrays for one axis and for two neighbours, wherever they lie in memory."""
    ids, whole = [make.rng.integers(size, size=count) for size in shape], slice(None)
    return [
        (whole, ids[1] - shape[1], ...),
        (..., ids[-1].reshape(-1, 1)),
        (..., ids[-2], ids[-1]),
        (ids[0][:, None], ids[1][:3], ...),
    ]


samples = cases(
    lambda random: [
        random.choice(of) for of in ([0, 1, 3], [0, 1, 3, 16, 37], [1, 2, 9], [1, 5], [0, 1, 50])
    ],
    [(1, 70, 30, 21, 3000), (5, 3, 40, 50, 9001), (2, 1, 64, 64, 9000)],
)


def _points(make, batch, _, height, width, count):
    """Some lie outside the image, and some on its pixels or at no finite place."""
    return [make.lay_out((make.extreme(batch, count) + 1) * (size / 2)) for size in (height, width)]


def _slopes(make):
    return tuple(make.rng.random(2) < 0.3)


@samples
def sample(make, shape):
    return Call((make.extreme(*shape[:4]), *_points(make, *shape), _slopes(make)), 4)


@samples
def unsample(make, shape):
    batch, channels, *size, count = shape
    values = make.extreme(batch, count, channels)
    return Call((values, *_points(make, *shape), _slopes(make), tuple(size)), 1 + count)


@samples
def sample_grad_points(make, shape):
    batch, channels, *_, count = shape
    x, gy = make.finite(*shape[:4]), make.finite(batch, count, channels)
    return Call((x, *_points(make, *shape), gy), 1 + 4 * channels)


@cases(lambda random: [random.randint(low, 6) for low in (0, 0, 1)], [(60, 9, 31), (200, 2, 101)])
def alignments(make, shape):
    rng, (steps, batch, size) = make.rng, shape
    log_p = np.where(rng.random(shape) < 0.05, -np.inf, -abs(make.numbers(shape)))
    can_skip = make.lay_out(rng.random((batch, size)) < 0.5, np.uint8).view(bool)
    lengths = rng.integers(steps + 1, size=batch), 1 + rng.integers(size, size=batch)
    return Call((make.lay_out(log_p), can_skip, *lengths))


def _resize_taps(make, size):
    outputs, count = make.rng.integers(1, 2 * size + 2), make.rng.integers(1, 5)
    used = np.arange(count) < make.rng.integers(count + 1, size=(outputs, 1))
    weights = make.rng.uniform(0.1, 1, used.shape) * used
    return make.lay_out(make.rng.integers(size, size=used.shape), np.int64), weights


@cases(shapes.flat_images, [(3, 70, 31, 29), (4, 3, 90, 101)])
def resize(make, shape):
    taps = *_resize_taps(make, shape[2]), *_resize_taps(make, shape[3])
    return Call((make.extreme(*shape), *taps), terms=4)


@cases(shapes.filled_activations, [(7, 40), (3, 5, 30, 20)])
def scatter_add(make, shape):
    count = make.rng.choice([0, 1, 9, 40])
    rows, columns = (make.rng.integers(-size, size, count) for size in shape[:2])
    indexes = [
        (rows,),
        (rows[:, None].astype(np.int8),),
        (rows, columns),
        (slice(1, None), columns),
    ]
    indexes += [(rows[:, None], None, columns, ...), (np.arange(shape[0]) == 0, columns)]
    indexes += _indexes_of_axes(make, shape, count)
    index = indexes[make.rng.integers(len(indexes))]
    total = make.lay_out(make.numbers(shape), writable=True)
    values = make.extreme(*total[index].shape)
    return Call((total, index, values), 1 + count, written=(0,))


@cases(shapes.filled_activations, LARGE_ACTIVATIONS)
def channel_moments(make, shape):
    return Call((_off_center(make, shape)[0],))


@channels
def channel_affine(make, shape):
    x, center = _off_center(make, shape)
    return Call((x, center, make.per_channel(shape[1]), make.per_channel(shape[1])))


@channels
def channel_grad_sums(make, shape):
    x, center = _off_center(make, shape)
    return Call((x, make.finite(*shape), center), _per_channel_count(shape))


@channels
def batch_norm_grad(make, shape):
    x, center = _off_center(make, shape)
    factors = [make.per_channel(shape[1]) for _ in range(3)]
    return Call((x, make.finite(*shape), center, *factors))


@cases(shapes.filled_activations, LARGE_ACTIVATIONS)
def batch_norm(make, shape):
    """The running statistics are left to the tests of the function."""
    gamma, beta = make.per_channel(shape[1]), make.per_channel(shape[1])
    return Call((make.finite(*shape), gamma, beta, 0.5, None, None, 0.9), terms=4)


@cases(shapes.filled_activations, LARGE_ACTIVATIONS)
def batch_norm_backward(make, shape):
    statistics = _statistics(make, shape[1:2], 0)
    args = make.finite(*shape), make.finite(*shape), make.per_channel(shape[1]), *statistics, 0.01
    return Call(args, _per_channel_count(shape))


# Rows and columns in many tasks; long rows; one sample in many blocks; many small samples.
LARGE_SAMPLES = [(3, 70, 31, 29), (2, 6, 150, 131), (1, 48, 60, 70), (130, 2100), (40, 300, 37)]
samples = cases(shapes.filled_activations, LARGE_SAMPLES)


def _statistics(make, shape, center):
    """Means and variances. The gradients' formulas hold for any."""
    mean, variance = make.numbers(shape) / 4 + center, make.rng.uniform(1, 2, shape)
    return mean.astype(make.wide), make.lay_out(variance, make.wide) + make.wide.type(0.5)


def _any_axis(make, shape):
    return int(make.rng.choice([1, 1, len(shape) - 1, make.rng.integers(len(shape))]))


def _any_groups(make, channels):
    return int(make.rng.choice([n for n in range(1, channels + 1) if channels % n == 0]))


@samples
def axis_norm(make, shape):
    axis = _any_axis(make, shape)
    gamma, beta = make.per_channel(shape[axis]), make.per_channel(shape[axis])
    x = _off_center(make, shape)[0]
    return Call((x, gamma, beta if make.rng.integers(3) else None, axis, 0.01))


@samples
def axis_norm_grad(make, shape):
    axis, centered = _any_axis(make, shape), bool(make.rng.integers(3))
    offset = make.rng.choice([0, 1000])
    x, gy = make.lay_out(make.numbers(shape) + offset), make.finite(*shape)
    statistics = _statistics(make, (*shape[:axis], 1, *shape[axis + 1 :]), offset)
    arguments = x, gy, make.per_channel(shape[axis]), *statistics, axis, 0.01, centered
    return Call(arguments, math.prod(shape) // shape[axis])


@samples
def l2_norm(make, shape):
    return Call((make.finite(*shape), _any_axis(make, shape), 0.5))


@samples
def l2_norm_grad(make, shape):
    x, axis = make.finite(*shape), _any_axis(make, shape)
    mean_square = np.square(x, dtype=np.float64).mean(axis, keepdims=True).astype(make.wide)
    return Call((x, make.finite(*shape), mean_square, axis, 0.5))


@samples
def group_norm(make, shape):
    x, gamma, beta = _off_center(make, shape)[0], *(make.per_channel(shape[1]) for _ in range(2))
    return Call((x, gamma, beta, _any_groups(make, shape[1]), 0.01))


@samples
def group_norm_grad(make, shape):
    offset = make.rng.choice([0, 1000])
    x, gy = make.lay_out(make.numbers(shape) + offset), make.finite(*shape)
    statistics = _statistics(make, (shape[0], _any_groups(make, shape[1])), offset)
    return Call((x, gy, make.per_channel(shape[1]), *statistics, 0.01), _per_channel_count(shape))


@pointwise
def add(make, shape):
    return Call((make.extreme(*shape), make.extreme(*shape)), terms=0)


def _stretchable(make, shape):
    """A shape that broadcasts to ``shape``, and often is that."""
    if make.rng.random() < 0.4:
        return shape
    return tuple(make.rng.choice([1, size]) for size in shape[make.rng.integers(2) :])


# Each takes two arrays, a mask and a number. test_map.py has the remaining operations.
FORMULAS = [
    lambda xp, a, b, mask, c: a,
    lambda xp, a, b, mask, c: erf(xp, a) - erf(xp, b),
    lambda xp, a, b, mask, c: xp.where(mask, a * b, c - a),
    lambda xp, a, b, mask, c: -a * b / (b * b + 1) + xp.sign(a) * mask,
    lambda xp, a, b, mask, c: xp.maximum(a, b) - xp.minimum(b, c) + xp.clip(a, -1, c),
    lambda xp, a, b, mask, c: xp.where((a < b) & ~mask | (a == c), a, b) + (a >= b) * (b != c),
    lambda xp, a, b, mask, c: xp.log1p(xp.exp(-abs(a))) + xp.expm1(b / 4) * c,
    lambda xp, a, b, mask, c: xp.log(xp.sqrt(abs(a)) + 1) * (1 + b**2) ** -1.5,
    lambda xp, a, b, mask, c: formula.softplus(xp, a) - formula.sigmoid(xp, b) * xp.rint(b),
    lambda xp, a, b, mask, c: formula.tanh_gelu(xp, a) + formula.tanh_gelu_grad(xp, a, b),
    lambda xp, a, b, mask, c: formula.hard_swish(xp, a) + formula.hard_swish_grad(xp, a, b),
    lambda xp, a, b, mask, c: xp.arctan2(a, b) + xp.sin(b) * xp.power(abs(b), xp.cos(b) + c),
]


@pointwise
def evaluate(make, shape):
    chosen = FORMULAS[make.rng.integers(len(FORMULAS))]
    a = make.extreme(*shape)
    b = make.finite(*_stretchable(make, shape))
    mask = make.lay_out(make.numbers(_stretchable(make, shape)) > 0, bool)
    return Call((a, chosen, b, mask, 1.0))


@pointwise
def evaluate_several(make, shape):
    picks = make.rng.integers(len(FORMULAS), size=make.rng.integers(1, 4))
    shapes = tuple(tuple(map(int, _stretchable(make, shape))) for _ in picks)
    # More terms would overflow float16.
    shapes = tuple(each if np.prod(shape) <= 5000 * np.prod(each) else shape for each in shapes)
    a, b = make.finite(*_stretchable(make, shape)), make.finite(*shape)
    mask = make.lay_out(make.numbers(_stretchable(make, shape)) > 0, bool)
    terms = max(np.prod(shape) // max(np.prod(each), 1) for each in shapes)
    return Call((a, tuple(FORMULAS[i] for i in picks), shapes, b, mask, 1.0), max(int(terms), 1))


@pointwise
def convert(make, shape):
    return Call((make.extreme(*shape), np.dtype(make.rng.choice(["f4", "f8"]))))


@pointwise
def predicate(make, shape):
    name = make.rng.choice(["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"])
    sides = make.extreme(*shape), make.extreme(*_stretchable(make, shape))
    a, b = sides[:: make.rng.choice([1, -1])]
    return Call((a, str(name), b), terms=0)


@pointwise
def assign(make, shape):
    target = make.lay_out(make.numbers(shape), writable=True)
    return Call((target, make.extreme(*_stretchable(make, shape))), terms=0, written=(0,))


@pointwise
def accumulate(make, shape):
    return assign(make, shape)._replace(terms=1)


@pointwise
def copy(make, shape):
    return Call((make.extreme(*shape),), terms=0)


@pointwise
def concatenate(make, shape):
    shape = shape or (1,)
    axis = int(make.rng.integers(len(shape)))
    sizes = [shape[axis], *make.rng.integers(4, size=make.rng.integers(3))]
    first, *others = [make.extreme(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    return Call((first, axis, *others), terms=0)


@pointwise
def relu(make, shape):
    return Call((make.extreme(*shape),), terms=0)


@pointwise
def relu_grad(make, shape):
    return Call((make.extreme(*shape), make.extreme(*shape)), terms=0)


# Each activation's scalars, in as many variants as matter.
ACTIVATION_SCALARS = {
    "tanh": [()],
    "sigmoid": [()],
    "leaky_relu": [(0.2,), (-1.5,)],
    "clipped_relu": [(1.0,)],
    "elu": [(1.7,)],
    "silu": [()],
    "gelu": [()],
}
ACTIVATION_VARIANTS = [(name, s) for name, options in ACTIVATION_SCALARS.items() for s in options]


def _any_activation(make):
    return ACTIVATION_VARIANTS[make.rng.integers(len(ACTIVATION_VARIANTS))]


@pointwise
def activation(make, shape):
    return Call((make.extreme(*shape), *_any_activation(make)))


@pointwise
def activation_grad(make, shape):
    return Call((make.extreme(*shape), make.finite(*shape), *_any_activation(make)))


@pointwise
def reshape(make, shape):
    flat, unflat = (*shape[:1], math.prod(shape[1:])), shape
    options = [(unflat, flat), (flat, unflat), (shape, shape[::-1]), (shape, (math.prod(shape),))]
    before, after = options[make.rng.choice([0, 0, 1, 2, 3])]
    return Call((make.extreme(*before), after), terms=0)


@pointwise
def dropout(make, shape):
    key = int(make.rng.integers(2**64, dtype=np.uint64))
    ratio = float(make.rng.choice([0.5, 0.5, 0.1, 0.9, 0]))
    return Call((make.extreme(*shape), key, ratio))


@cases(shapes.rows_of_pairs, [(3, 5, 301, 48), (2, 7001, 6)])
def rotary(make, shape):
    *leading, width = shape
    order = [*make.rng.permutation(len(leading)), len(leading)]  # heads are transposed views
    x = make.extreme(*(shape[axis] for axis in order)).transpose(np.argsort(order))
    sizes = [size if make.rng.integers(3) else 1 for size in leading]
    turns = make.finite(*sizes[make.rng.integers(len(sizes) + 1) :], 2 * width)
    return Call((x, turns, *map(bool, make.rng.integers(2, size=2))), 2)


def _labelled_logits(make, shape):
    size, ignore = shape[:1] + shape[2:], int(make.rng.choice([-1, 255, 0]))
    t = np.where(make.rng.random(size) < 0.2, ignore, make.rng.integers(shape[1], size=size))
    x = make.numbers(shape) * make.rng.choice([1, 3, 100])  # the last overflows a plain exp
    t = make.lay_out(t, np.int64)
    if make.values == "non-finite":
        np.moveaxis(x, 1, -1)[t == ignore] = np.nan
    return make.lay_out(x), t, ignore


@logits
def cross_entropy(make, shape):
    return Call(_labelled_logits(make, shape))


@logits
def cross_entropy_grad(make, shape):
    x, t, ignore = _labelled_logits(make, shape)
    return Call((x, t, ignore, make.lay_out(make.numbers(t.shape), make.wide)))


def _axis_and_log(make, shape):
    axis = int(make.rng.choice([1, -1, *np.flatnonzero(shape)]))
    return axis, bool(make.rng.integers(2))


@logits
def softmax(make, shape):
    x = make.lay_out(make.extreme(*shape) * make.rng.choice([1, 3, 100]))
    return Call((x, *_axis_and_log(make, shape)))


@logits
def logsumexp(make, shape):
    return Call(softmax(make, shape).args[:2])


@logits
def softmax_grad(make, shape):
    axis, log = _axis_and_log(make, shape)
    x = make.numbers(shape)
    y = x - np.logaddexp.reduce(x, axis, keepdims=True)
    y = make.lay_out(y if log else np.exp(y))
    return Call((y, make.finite(*shape), axis, log), shape[axis] if log else 1)


def _attention_shape(random):
    """Samples, key heads, the heads of each, queries, keys, and the sizes of a key and a value."""
    counts = [random.choice(options) for options in ([1, 2], [1, 2], [1, 1, 3])]
    steps = random.choice([1, 2, 4, 5, 17, 70]), random.choice([1, 3, 16, 41, 100, 200])
    return *counts, *steps, *random.choices([1, 5, 16, 24, 67], k=2)


attentions = cases(
    _attention_shape,
    [(1, 2, 2, 290, 290, 32, 32), (2, 1, 5, 2, 700, 128, 80), (3, 2, 1, 150, 101, 20, 130)],
)


@attentions
def attention(make, shape):
    samples, key_heads, group, queries, keys, key_size, value_size = shape
    rng, scores = make.rng, (samples, key_heads * group, queries, keys)

    def heads(count, steps, size):
        if rng.integers(2):
            return make.finite(samples, count, steps, size)
        return make.finite(samples, steps, count, size).swapaxes(1, 2)

    query = heads(scores[1], queries, key_size)
    key, value = heads(key_heads, keys, key_size), heads(key_heads, keys, value_size)
    seen = rng.random([size if rng.integers(3) else 1 for size in scores]) < 0.7
    seen[..., : rng.choice([0, seen.shape[3] * 2 // 3])] = False  # at times, whole blocks
    added = np.where(seen, make.numbers(seen.shape), -np.inf)
    mask = [None, make.lay_out(seen, np.uint8).view(bool), make.lay_out(added)][rng.integers(3)]
    dropout = float(rng.choice([0, 0, 0.25])), int(rng.integers(2**64, dtype=np.uint64))
    weighing = Weighing(key_size**-0.5, bool(rng.integers(2)), *dropout)
    return Call((query, key, value, mask, weighing), terms=4)


@attentions
def attention_grad(make, shape):
    args = attention(make, shape).args
    y, statistics, _ = KERNELS["attention"].reference(*args)
    with_mask = args[3] is not None and args[3].dtype.kind == "f"
    args += y, statistics, make.finite(*y.shape), with_mask
    return Call(args, terms=shape[2] * shape[3] + shape[6])


def _recurrent_weights(make, layer):
    """Small enough that no step magnifies the roundings of the one before."""
    shape = CELLS[layer.cell].gates * layer.units, layer.units
    return make.lay_out(make.numbers(shape) / (2 * math.sqrt(layer.units)))


@recurrences
def recur(make, layer):
    W, cell = _recurrent_weights(make, layer), CELLS[layer.cell]
    projected, bias = make.extreme(sum(layer.sizes), len(W)), make.finite(len(W))
    state = make.finite(layer.batch, cell.states * layer.units)
    return Call((projected, W, bias, state, layer.cell, layer.steps), terms=4)


@recurrences
def recur_grad(make, layer):
    W, cell, rows = _recurrent_weights(make, layer), CELLS[layer.cell], sum(layer.sizes)
    saved = make.rng.uniform(-0.25, 1, (rows, cell.saved * layer.units))
    gy = make.finite(rows, layer.units) if make.rng.integers(4) else None
    g_state = make.finite(layer.batch, cell.states * layer.units)
    return Call((make.lay_out(saved), W, gy, g_state, layer.cell, layer.steps), terms=4)


def _param_and_grad(make, shape):
    return make.lay_out(make.numbers(shape), writable=True), make.finite(*shape)


def _state(make, values):
    return make.lay_out(values, make.wide, writable=True)


def _update(make, shape, state, *scalars):
    """A call whose scalars are each drawn from a list. ``state`` has a letter for each array:
    s for a signed one and q for a mean square, which is no smaller than the first's square."""
    started = make.rng.choice([0, 1, 1])  # the first step finds a state of zeros
    signed = make.numbers(shape) * started
    values = [signed if c == "s" else signed**2 + make.numbers(shape) ** 2 * started for c in state]
    arrays = *_param_and_grad(make, shape), *[_state(make, np.array(v)) for v in values]
    drawn = [float(make.rng.choice(options)) for options in scalars]
    return Call((*arrays, *drawn), written=(0, *range(2, len(arrays))))


_LR, _MOMENTUM, _RATE, _EPS = [0.7, 0.01], [0.9, 0.5, 0], [0.001, 0.1], [1e-8, 0.1]
_ADAM = _LR, [0.1, 0.5], _RATE, _EPS, [0, 0.05]
_BOUNDS = [-np.inf, 0.05], [np.inf, 0.5]


@pointwise
def squared_norm(make, shape):
    arrays = make.extreme(*shape), make.finite(3), make.finite(*shape[1:])
    return Call(arrays[: make.rng.integers(1, 4)])


@pointwise
def unscale(make, shape):
    return Call((make.extreme(*shape), 3.0))


@pointwise
def refresh_master(make, shape):
    values = make.numbers(shape).astype(np.float16)
    master = values + (make.rng.random(shape) < 0.5)
    return Call((make.lay_out(values), make.lay_out(master, make.wide)), terms=0)


@pointwise
def sgd_update(make, shape):
    return _update(make, shape, "", _LR)


@pointwise
def momentum_update(make, shape):
    return _update(make, shape, "s", _LR, _MOMENTUM)


@pointwise
def corrected_momentum_update(make, shape):
    return _update(make, shape, "s", _LR, _MOMENTUM)


@pointwise
def nesterov_update(make, shape):
    return _update(make, shape, "s", _LR, _MOMENTUM)


@pointwise
def adagrad_update(make, shape):
    return _update(make, shape, "q", _LR, _EPS)


@pointwise
def adadelta_update(make, shape):
    return _update(make, shape, "qq", _RATE, _EPS)


@pointwise
def scaled_adadelta(make, shape):
    return _update(make, shape, "qq", _RATE, _EPS, _LR)


@pointwise
def rmsprop_update(make, shape):
    return _update(make, shape, "q", _LR, _RATE, [0, 0.1], _EPS)


@pointwise
def rmsprop_graves_update(make, shape):
    # The variance is a difference, so a tiny eps would magnify its rounding.
    return _update(make, shape, "qss", _LR, [0.05, 0.5], _MOMENTUM, [0.1, 1])


@pointwise
def adam_update(make, shape):
    return _update(make, shape, "sq", *_ADAM)


@pointwise
def adabound_update(make, shape):
    return _update(make, shape, "sq", *_ADAM, *_BOUNDS)


@pointwise
def amsbound_update(make, shape):
    return _update(make, shape, "sqq", *_ADAM, *_BOUNDS)
