"""Runs a chain of elementwise calls on the host in one pass, after a layer as its epilogue."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnkit._base.arrays import BOOL, Shape
from nnkit._base.configuration import config, using_config
from nnkit._kernels import formula as formulas
from nnkit._kernels.cpu import clipped_norm
from nnkit._kernels.cpu import map as maps
from nnkit._kernels.cpu.layout import COPY
from nnkit._kernels.cpu.map import evaluate_and_sum, program_of
from nnkit._kernels.epilogue import Epilogue, epilogue_of
from nnkit._kernels.formula import Chain, fits_program
from nnkit._kernels.reference.convolution import conv_forward, conv_fused
from nnkit._kernels.reference.map import cut, evaluate
from nnkit._kernels.reference.matmul import as_convolution, as_image, matmul
from nnkit._kernels.reference.pointwise import reshape
from nnkit._kernels.window import Window

_FEW_CHANNELS = 16  # layers with fewer outputs have algorithms that take no epilogue
_SHORTEST_ROW, _LONGEST_ROW = 16, 1 << 15  # a block of longer ones would leave the second cache
MOST_RESULTS = 4  # of one program
_TAIL = {formulas.add, formulas.relu, formulas.clip}


class Layer(NamedTuple):
    """(x, W[, b]) -> y, for a convolution or, without a window, a linear layer on the last axis."""

    shape: Shape  # of the result
    window: Window | None
    groups: int
    winograd: bool

    @property
    def channel_axis(self) -> int:
        return 1 if self.window else -1

    def takes_epilogue(self) -> bool:
        is_native = self.window is None or self.window.rank <= 3
        return is_native and self.shape[self.channel_axis] >= _FEW_CHANNELS

    def run(self, epilogue: Epilogue | None, x: Any, W: Any, b: Any = None) -> np.ndarray:
        if self.winograd != config.winograd:
            with using_config("winograd", self.winograd):
                return self.run(epilogue, x, W, b)
        if self.window is not None:
            if epilogue is None:
                return conv_forward(x, W, b, self.window, self.groups)
            return conv_fused(x, W, b, self.window, self.groups, epilogue)
        rows = reshape(x, (x.size // W.shape[1], W.shape[1]))
        if epilogue is None:
            return matmul(rows, W.T, b).reshape(self.shape)
        epilogue = epilogue.with_arrays(
            lambda each: each if each.ndim == 1 else as_image(reshape(each, (len(rows), len(W))))
        )
        image, filters, window = as_convolution(rows, W)
        return conv_fused(image, filters, b, window, 1, epilogue)[0].T.reshape(self.shape)


def is_whole(x: Any, shape: Shape) -> bool:
    """Tells whether an operand is an array like the result: neither broadcast nor a mask."""
    return type(x) is np.ndarray and x.shape == shape and x.dtype != BOOL


def reads_by_rows(operands: Iterable[Any], shape: Shape) -> bool:
    """Tells whether a program reads whole lines of the last axis of these operands quickly."""
    arrays = [x for x in operands if is_whole(x, shape)]
    are_adjacent = all([x.strides[-1] in (0, x.itemsize) for x in arrays])
    return are_adjacent and _SHORTEST_ROW <= shape[-1] <= _LONGEST_ROW


def _as_operand(x: Any, shape: Shape, axis: int) -> Any:
    """Returns a value as an epilogue takes it, or None for a mask or another broadcast."""
    if type(x) is not np.ndarray or is_whole(x, shape):
        return x
    if x.dtype == BOOL:
        return None
    if x.size == 1:
        return x.item()
    is_per_channel = x.size == shape[axis] == ((1,) * (len(shape) - x.ndim) + x.shape)[axis]
    return x.reshape(-1) if is_per_channel else None


@functools.lru_cache(maxsize=1024)
def _after(chain: Chain, head: int) -> Chain:
    """Returns the other calls of a chain, with the result of one as their last input."""
    result = chain.inputs + head

    def moved(place: int) -> int:
        return chain.inputs if place == result else place + (chain.inputs <= place < result)

    others = chain.calls[:head] + chain.calls[head + 1 :]
    calls = [call._replace(arguments=tuple(map(moved, call.arguments))) for call in others]
    return Chain(chain.inputs + 1, tuple(calls))


def _epilogue_after(chain: Chain, head: int, operands: list, shape: Shape, axis: int) -> Any:
    taken = [_as_operand(x, shape, axis) for x in operands]
    return epilogue_of(_after(chain, head), chain.inputs, taken)


def _layer_in(chain: Chain) -> tuple[int, Any]:
    for place, call in enumerate(chain.calls):
        if type(call.formula) is Layer:
            return place, call.formula
    return 0, None


def one_pass(chain: Chain, operands: list) -> Any:
    """Returns a function that computes a chain, or None if it does not fit one pass.

    The function takes the operands, and perhaps the place of one that it may overwrite.
    """
    head, layer = _layer_in(chain)
    first = chain.calls[head]
    if layer is not None:
        if not formulas.ALONG_ROWS.isdisjoint([call.formula for call in chain.calls]):
            return None
        epilogue = _epilogue_after(chain, head, operands, layer.shape, layer.channel_axis)
        return epilogue and functools.partial(_run_layer, layer, epilogue, first.arguments)
    if first.formula is formulas.normalize and clipped_norm.takes(operands[first.arguments[0]]):
        forms = tuple([x.shape if type(x) is np.ndarray else x for x in operands])
        if (run := _norm_pass(chain, forms)) is not None:
            return run
    return _map_pass(chain)


@functools.lru_cache(maxsize=1024)
def _norm_pass(chain: Chain, forms: tuple) -> Any:
    """``one_pass`` in a norm's registers, for operands that are these numbers or shapes."""
    operands = [np.broadcast_to(0.0, x) if type(x) is tuple else x for x in forms]
    places = chain.calls[0].arguments
    shape, center = forms[places[0]], operands[places[1]]
    if center.size != shape[1] or not _TAIL.issuperset([call[0] for call in chain.calls[1:]]):
        return None
    tail = _epilogue_after(chain, 0, operands, shape, 1)
    if not tail or tail.formula is not None:
        return None
    residual = next((i for i, x in enumerate(operands) if x is tail.residual), None)
    return functools.partial(_run_norm, places, residual, tail.low, tail.high)


@functools.lru_cache(maxsize=1024)
def _map_pass(chain: Chain) -> Any:
    return functools.partial(_run_map, chain) if fits_program(chain) else None


def one_call(formula: Any, operands: list) -> Any:
    """``one_pass`` for a formula or a layer by itself, which needs no chain."""
    if type(formula) is Layer:
        return functools.partial(_run_layer, formula, None, range(len(operands)))
    is_norm = formula is formulas.normalize and operands[1].size == operands[0].shape[1]
    if is_norm and clipped_norm.takes(operands[0]):
        return functools.partial(_run_norm, range(4), None, -np.inf, np.inf)
    return functools.partial(_run_map, formula)


def _run_layer(layer: Layer, epilogue: Any, places: Any, operands: list, _spare: Any) -> Any:
    return layer.run(epilogue, *[operands[i] for i in places])


def _run_norm(
    places: Any, residual: int | None, low: float, high: float, operands: list, _spare: Any
) -> np.ndarray:
    x, center, scale, shift = map(operands.__getitem__, places)
    added = None if residual is None else operands[residual]
    return clipped_norm.forward(x, center, scale, shift, added, low, high)


def _run_map(chain: Any, operands: list, spare: int | None) -> np.ndarray:
    if (target := _target(operands, spare)) is None:
        return evaluate(operands[0], chain, *operands[1:])
    program_of(chain).evaluate_into(target, tuple(operands))
    return target


def _target(operands: list, spare: int | None) -> np.ndarray | None:
    """Returns the spare operand, if it has the memory order that a new result would have."""
    if spare is None or (like := _model_for(operands[spare].shape, operands)) is None:
        return None
    return operands[spare] if like.strides == operands[spare].strides else None


def _model_for(shape: Shape, operands: list) -> np.ndarray | None:
    """Returns the operand whose memory order a result of that shape takes, if there is one."""
    for x in operands:
        if is_whole(x, shape) and 0 not in x.strides:
            return x
    return None


@functools.lru_cache(maxsize=1024)
def _program_of(chain: Chain, ends: tuple[int, ...]) -> Any:
    if _layer_in(chain)[1] is not None or len(ends) >= MOST_RESULTS:
        return None
    formulas = chain, *[chain._replace(calls=chain.calls[:end]) for end in ends]
    return program_of(*formulas) if fits_program(*formulas) else None


class Sum(NamedTuple):
    shape: Shape  # with size 1 on the axes to sum over
    scale: float


def one_pass_for_several(chain: Chain, ends: tuple[int, ...], total: Sum | None) -> Any:
    """``one_pass`` for a chain's result or its sum, and those of its first calls up to each end."""
    if (program := _program_of(chain, ends)) is None:
        return None

    def run_several(operands: list, spare: int | None) -> tuple[np.ndarray, ...]:
        # Only the last call may overwrite an operand, which the others have read by then.
        last = _target(operands, spare)
        others = [last if end == len(chain.calls) else None for end in ends]
        if total is None:
            return program.evaluate_several(operands, [last, *others])
        return evaluate_and_sum(program, operands, [total.shape, *others], total.scale)

    return run_several


Part: TypeAlias = tuple[Any, list]  # a program and its operands


def part_of(chain: Chain, operands: list) -> Part | None:
    """Returns a chain as a part of a larger result, or None if it does not fit one program."""
    return None if (program := _program_of(chain, ())) is None else (program, operands)


def copy_of(x: np.ndarray) -> Part:
    return COPY, [x]


def run_joined(parts: list[Part], shapes: list[Shape], axis: int) -> np.ndarray | None:
    """Returns the concatenation of parts of these shapes, or None if none gives a memory order."""
    lengths = [shape[axis] for shape in shapes]
    shape = shapes[longest := lengths.index(max(lengths))]
    if (like := _model_for(shape, parts[longest][1])) is None:
        return None
    y = maps.empty_like(like, (*shape[:axis], sum(lengths), *shape[axis + 1 :]))
    maps.evaluate_parts(cut(y, axis, lengths), parts)
    return y


def run_placed(parts: list[Part], places: list[np.ndarray], y: np.ndarray) -> None:
    """Fills ``y`` with parts at views of it that do not overlap, and with zeros elsewhere."""
    if sum([place.size for place in places]) < y.size:
        maps.clear(y)
    maps.evaluate_parts(places, parts)
