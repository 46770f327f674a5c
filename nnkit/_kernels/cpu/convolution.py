"""The three passes of a convolution, each by one of several algorithms."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._base.configuration import config
from nnkit._ext import (
    amx,
    amx_conv,
    conv,
    depthwise,
    gemm,
    grouped,
    planar,
    runtime,
    scatter,
    sparse,
    winograd,
    winograd_weights,
)
from nnkit._ext import epilogue as native_epilogue
from nnkit._ext.filters import Packed
from nnkit._ext.schedule import Schedule
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu import deepening, group_weights, multiplier, sparse_gradients
from nnkit._kernels.cpu.algorithms import Algorithm, choose, deepened, lane_use, mirrored, tiled
from nnkit._kernels.cpu.clipped_norm import Factors
from nnkit._kernels.cpu.frozen import is_frozen, prepared
from nnkit._kernels.cpu.layout import (
    ANY_ORDER,
    C_ORDER,
    CHANNELS_LAST,
    as_native,
    contiguous,
    in_order,
    native,
    new_image,
    pixels_of,
    sweep,
    up_to_rank_3,
)
from nnkit._kernels.cpu.map import program_of
from nnkit._kernels.cpu.reduction import is_finite
from nnkit._kernels.epilogue import Epilogue
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.window import Window

# The direct path reads an image of so few channels in any order about equally fast.
_FEW_CHANNELS = 4
_WIDE = 16  # from so many channels, a 1×1 weight gradient is quicker as a matrix product
_FEW_PIXELS = 8192  # up to here, so are its other passes
_PANEL = 64  # columns of the widest tile
_FEW_OUTPUTS = 16  # with fewer it may turn its vectors along the sum, and pack accordingly


def _fill(target: np.ndarray, bias: np.ndarray | None) -> None:
    target[...] = 0 if bias is None else along_channels(bias, target)


@functools.lru_cache(maxsize=1024)
def _product_pixels(window: Window, groups: int) -> tuple | None:
    """If a layer is a plain product of some pixels and the weights, returns their index."""
    is_inside = all(
        (o - 1) * s < n for o, s, n in zip(window.out_size, window.stride, window.in_size)
    )
    if not (window.taps == groups == 1 and is_inside) or any(window.pad):
        return None
    return ..., *[slice(0, o * s, s) for o, s in zip(window.out_size, window.stride)]


def _suits_amx(image: np.ndarray, others: int) -> bool:
    channels = image.shape[1]
    return amx.pays(image.size // channels, others, channels, image.itemsize)


def _suits_gemm(image: np.ndarray, matrix: np.ndarray) -> bool:
    if image.size <= _FEW_PIXELS * image.shape[1] or _suits_amx(image, matrix.shape[1]):
        return True
    return bool(memory_order(image) & CHANNELS_LAST) and sparse.pays(pixels_of(image), matrix)


def _with_copies(
    x: np.ndarray, window: Window, outputs: int, groups: int
) -> tuple[np.ndarray, int]:
    """Returns the input and the groups of an equivalent layer."""
    copies = multiplier.copies_for(window, outputs, x.shape[1], groups)
    return (multiplier.repeated(x, copies), outputs) if copies > 1 else (x, groups)


def _convolve(
    source: np.ndarray,
    W: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    groups: int,
    backward: bool,
) -> np.ndarray:
    if backward:
        target = new_image(source, W.shape[1] * groups, window.in_size)
    else:
        target = new_image(source, len(W), window.out_size)
    if not W.size:
        _fill(target, bias)
        return target
    bias = contiguous(bias)
    if _product_pixels(window, groups) and max(window.stride) == 1 and W.flags.writeable:
        matrix = contiguous(W).reshape(W.shape[:2])
        matrix = matrix if backward else matrix.T
        if _suits_gemm(source, matrix):
            gemm.matmul(pixels_of(source), matrix, bias, pixels_of(target))
            return target
    algorithm = algorithm_for(len(source), W, window, groups, backward, eager=True)
    # The planar path multiplies padding too, which only finite weights leave at zero.
    if algorithm is Algorithm.PLANAR and np.isfinite(W).all():
        source = in_order(source, ANY_ORDER)
        if backward and max(window.stride) > 1:  # it leaves out the elements that no tap sees
            _fill(target, bias)
        x, y = (target, source) if backward else (source, target)
        planar.convolve(window, backward, x, contiguous(W), bias, y, groups)
    else:
        source = _readable(source, algorithm)
        convolve_into(target, source, W, bias, window, groups, algorithm, backward)
    return target


def algorithm_for(
    batch: int,
    W: np.ndarray,
    window: Window,
    groups: int,
    backward: bool = False,
    eager: bool = False,
) -> Algorithm:
    """Only an ``eager`` call, with no epilogue or schedule, has all algorithms to choose from."""
    has_amx = not backward and W.itemsize == 4 and amx.has_tiles()
    may_tile = config.winograd and (eager or not backward or max(window.stride) == 1)
    algorithm = choose(window, batch, W.shape, groups, may_tile, eager, has_amx, backward)
    if algorithm is Algorithm.AMX and not prepared(W, is_finite):  # it multiplies padding too
        return Algorithm.DIRECT
    return algorithm


def reads_any_order(source: np.ndarray, algorithm: Algorithm) -> bool:
    algorithms = Algorithm.DIRECT, Algorithm.PLANAR, Algorithm.DEEPENED
    return algorithm in algorithms and source.shape[1] <= _FEW_CHANNELS


def _readable(x: np.ndarray, algorithm: Algorithm = Algorithm.DIRECT) -> np.ndarray:
    return x if reads_any_order(x, algorithm) and memory_order(x) else in_order(x, CHANNELS_LAST)


def convolve_into(
    target: np.ndarray,
    source: np.ndarray,
    W: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    groups: int,
    algorithm: Algorithm,
    backward: bool = False,
    epilogue: Epilogue | None = None,
    schedule: Schedule | None = None,
    room: np.ndarray | None = None,
) -> None:
    """Runs a driver, or adds it to a schedule. The images lie in an order that it takes.

    A plan gives ``room`` for a deepened source.
    """
    if algorithm is Algorithm.WINOGRAD and (form := tiled(window)) and form.rank > window.rank:
        window, target, source = form, target[..., None], source[..., None]
        epilogue = epilogue and epilogue.with_arrays(lambda x: x if x.ndim == 1 else x[..., None])
    finish = None if epilogue is None else _bound(epilogue, target)
    if algorithm is Algorithm.DEPTHWISE:
        walk = sweep(window, backward)
        depthwise.convolve(walk, source, prepared(W, _by_tap), bias, target, finish, schedule)
        return
    if algorithm is Algorithm.GROUPED:
        blocks = prepared(W, group_weights.packed, backward)
        grouped.convolve(sweep(window, backward), source, blocks, bias, target, finish, schedule)
        return
    if algorithm is Algorithm.SCATTER:
        panels = prepared(W, _by_window, backward, runtime.get_instruction_set())
        window = window if backward else mirrored(window)
        scatter.convolve(window, source, panels, bias, target, finish, schedule)
        return
    if (weights := packed_weights(W, groups, algorithm, backward)) is None:
        weights = prepared(W, contiguous)
    if algorithm is Algorithm.AMX:
        amx_conv.convolve(window, source, weights, bias, target, finish, schedule)
        return
    left, operands = None, (source, weights, bias, target, groups)
    if algorithm is Algorithm.WINOGRAD:
        left = winograd.convolve(window, backward, *operands, finish, schedule)
    elif algorithm is Algorithm.DEEPENED:
        filters = prepared(W, _deep_filters, window.stride, runtime.get_instruction_set())
        deep = deepening.image(source, window, room, schedule), filters, bias, target, 1
        left = winograd.convolve(deepened(window), False, *deep, finish, schedule)
    if algorithm not in (Algorithm.WINOGRAD, Algorithm.DEEPENED) or left is not None:
        conv.convolve(sweep(window, backward), *operands, left, finish, schedule)


def packed_weights(
    W: np.ndarray, groups: int, algorithm: Algorithm, backward: bool
) -> Packed | None:
    """Returns the panels that a driver takes in place of ``W``, if it does."""
    if algorithm in (Algorithm.GROUPED, Algorithm.SCATTER):
        return None
    needs_packing = algorithm is Algorithm.AMX and W.size > len(W) * W.shape[1]
    fills_vectors = not backward and len(W) >= _FEW_OUTPUTS * groups
    if needs_packing or (fills_vectors and is_frozen(W)):
        return prepared(W, _packed, groups, runtime.get_instruction_set())
    return None


def _tap_pitch(channels: int) -> int:
    """A depthwise tap's row of weights is padded if such rows would share a few cache sets."""
    return channels if channels % 128 else channels + 16


def _by_tap(W: np.ndarray) -> np.ndarray:
    W = W.reshape(len(W), -1)
    if (extra := _tap_pitch(len(W)) - len(W)) > 0:
        W = np.concatenate([W, W[:extra]])  # any filler will do
    return in_order(W[None], CHANNELS_LAST)[0].T


def _by_window(W: np.ndarray, backward: bool, _isa: str) -> Packed:
    if not backward:
        W = W.reshape(*W.shape[:2], -1)[..., ::-1].swapaxes(0, 1)
    return Packed(pixels_of(W).reshape(len(W), -1), 1, True)


def _deep_filters(W: np.ndarray, stride: Shape, _isa: str) -> Packed:
    return Packed(deepening.weights(W, stride), 1)


def _packed(W: np.ndarray, groups: int, _isa: str) -> Packed:
    return Packed(contiguous(W), groups)


def _bound(epilogue: Epilogue, target: np.ndarray) -> native_epilogue.Epilogue:
    *affine, formula, operands = epilogue
    return native_epilogue.Epilogue(target, *affine, formula and program_of(formula), operands)


@native()
@up_to_rank_3
def conv_fused(
    x: np.ndarray,
    W: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    groups: int,
    epilogue: Epilogue,
) -> np.ndarray:
    if not (x.size and W.size):
        return epilogue.of(_convolve(x, W, bias, window, groups, False))
    x, groups = _with_copies(x, window, len(W), groups)
    algorithm, y = algorithm_for(len(x), W, window, groups), new_image(x, len(W), window.out_size)
    epilogue = epilogue.with_arrays(lambda each: in_order(as_native(each), CHANNELS_LAST))
    x, bias = _readable(x, algorithm), contiguous(bias)
    convolve_into(y, x, W, bias, window, groups, algorithm, epilogue=epilogue)
    return y


@native()
@up_to_rank_3
def conv_forward(
    x: np.ndarray, W: np.ndarray, bias: np.ndarray | None, window: Window, groups: int
) -> np.ndarray:
    x, groups = _with_copies(x, window, len(W), groups)
    return _convolve(x, W, bias, window, groups, False)


@functools.lru_cache(maxsize=1024)
def takes_norm(window: Window, batch: int, W_shape: Shape, groups: int) -> bool:
    """Tells whether a layer is depthwise along whole rows, so that it can normalize each."""
    if window.rank != 2 or set(window.ksize) - {3, 5, 7} or max(window.dilate) > 1:
        return False
    is_by_rows = window.stride[1] <= 2 and window.out_size[1] <= depthwise.LONGEST_ROW
    return is_by_rows and choose(window, batch, W_shape, groups, False) is Algorithm.DEPTHWISE


def conv_of_norm(
    x: np.ndarray, norm: Factors, W: np.ndarray, bias: np.ndarray | None, window: Window
) -> np.ndarray:
    """``conv_forward`` of ``clipped_norm.forward``, which is never written out."""
    y, weights = new_image(x, len(W), window.out_size), prepared(W, _by_tap)
    depthwise.convolve(sweep(window, False), x, weights, contiguous(bias), y, None, None, norm)
    return y


@native()
@up_to_rank_3
def conv_grad_input(
    gy: np.ndarray, W: np.ndarray, bias: np.ndarray | None, window: Window, groups: int
) -> np.ndarray:
    is_sparse = groups == 1 and bias is None and sparse_gradients.pays(gy, window, W.shape, True)
    if is_sparse and (gx := sparse_gradients.grad_input(gy, W, window)) is not None:
        return gx
    copies = multiplier.copies_for(window, len(W), W.shape[1] * groups, groups)
    if copies > 1 and bias is None:
        return multiplier.summed(_convolve(gy, W, None, window, len(W), True), copies)
    return _convolve(gy, W, bias, window, groups, True)


@native()
@up_to_rank_3
def conv_grad_weight(x: np.ndarray, gy: np.ndarray, window: Window, groups: int) -> np.ndarray:
    return plan_grad_weight(x, gy, window, groups, None)()


def conv_grad_weight_of_norm(
    x: np.ndarray, gy: np.ndarray, window: Window, groups: int, norm: Factors
) -> np.ndarray:
    """The weight gradient of ``conv_of_norm``."""
    return plan_grad_weight(x, gy, window, groups, None, norm)()


def plan_grad_weight(
    x: np.ndarray,
    gy: np.ndarray,
    window: Window,
    groups: int,
    schedule: Schedule | None,
    norm: Factors | None = None,
) -> Callable[[], np.ndarray]:
    """Returns a function that gives the weight gradient, once any schedule has run.

    A layer that ``takes_norm`` may be given that of its input.
    """
    shape = (gy.shape[1], x.shape[1], *window.ksize)
    if groups > 1 or not sparse_gradients.pays(gy, window, shape, None):
        return _plan_dense(x, gy, window, groups, schedule, norm)
    result = sparse_gradients.plan_grad_weight(x, gy, window, schedule)
    return lambda: _plan_dense(x, gy, window, 1, None, None)() if (gW := result()) is None else gW


def _plan_dense(
    x: np.ndarray,
    gy: np.ndarray,
    window: Window,
    groups: int,
    schedule: Schedule | None,
    norm: Factors | None,
) -> Callable[[], np.ndarray]:
    x, groups = _with_copies(x, window, gy.shape[1], groups)
    shape = (gy.shape[1], x.shape[1] // groups, *window.ksize)
    if 0 in shape:
        return lambda: empty(shape, x.dtype, C_ORDER)
    seen = _product_pixels(window, groups)
    if seen and (min(shape[:2]) >= _WIDE or _suits_amx(x, shape[0])):
        return _plan_product(pixels_of(gy), pixels_of(x[seen]), shape, schedule)
    algorithm = choose(window, len(x), shape, groups, config.winograd)
    if algorithm is Algorithm.DEPTHWISE:
        by_tap = empty((window.taps, _tap_pitch(groups)), x.dtype, C_ORDER)
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        depthwise.grad_weight(sweep(window, False), x, gy, by_tap, schedule, norm)
        return lambda: in_order(by_tap.T[None], C_ORDER)[0, :groups].reshape(shape)
    assert norm is None
    gW = empty(shape, x.dtype, C_ORDER)
    if algorithm is Algorithm.PLANAR:
        planar.grad_weight(window, in_order(x, ANY_ORDER), in_order(gy, ANY_ORDER), gW, groups)
        if np.isfinite(gW).all():
            return lambda: gW
    if algorithm is Algorithm.GROUPED:
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        blocks = group_weights.room(shape, x.dtype)
        grouped.grad_weight(sweep(window, False), x, gy, blocks, schedule)
        return lambda: group_weights.unpack(blocks, gW)
    if algorithm is Algorithm.WINOGRAD:
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        if (form := tiled(window)) and form.rank > window.rank:
            window, x, gy = form, x[..., None], gy[..., None]
        leave_out = winograd_weights.grad_weight(window, x, gy, gW, groups, schedule)
        return lambda: _with_terms_of(leave_out(), gW, x, gy, window, groups)
    if algorithm is Algorithm.DEEPENED:
        x, gy, form = _readable(x), in_order(gy, CHANNELS_LAST), deepened(window)
        deep = deepening.image(x, window)
        g_deep = empty((len(gW), deep.shape[1], *form.ksize), x.dtype, C_ORDER)
        inside = deepening.inside(window)
        leave_out = winograd_weights.grad_weight(form, deep, gy, g_deep, 1, schedule, inside)
        return lambda: _with_terms_of(
            leave_out(), deepening.restore(g_deep, window.stride, gW), x, gy, window, 1
        )
    # The vectors run along the channels of either image, whichever fills them better.
    backward = lane_use(shape[1]) > 1.4 * lane_use(shape[0] // groups)
    source, target = (gy, x) if backward else (x, gy)
    target = in_order(target, CHANNELS_LAST)
    conv.grad_weight(sweep(window, backward), _readable(source), target, gW, groups, None, schedule)
    return lambda: gW


def _plan_product(
    gy: np.ndarray, x: np.ndarray, shape: Shape, schedule: Schedule | None
) -> Callable[[], np.ndarray]:
    """``gW = gy.T @ x``, or its transpose if that has wider tiles and reads ``gy`` in place."""
    (outputs, inputs), gW = shape[:2], empty(shape, x.dtype, C_ORDER)
    is_narrow, shares_cache_sets = inputs < min(outputs, _PANEL), outputs % (2 * _PANEL) == 0
    if not is_narrow or shares_cache_sets:
        gemm.matmul(gy.T, x, None, gW, schedule)
        return lambda: gW
    turned = gemm.matmul(x.T, gy, None, gW, schedule).reshape(inputs, outputs)
    return lambda: in_order(turned.T, C_ORDER).reshape(shape)


def _with_terms_of(
    mask: Any, gW: np.ndarray, x: np.ndarray, gy: np.ndarray, window: Window, groups: int
) -> np.ndarray:
    if mask is not None:
        rest = empty(gW.shape, x.dtype, C_ORDER)
        conv.grad_weight(sweep(window, False), x, gy, rest, groups, mask)
        gW += rest
    return gW
