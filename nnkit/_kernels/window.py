"""The geometry of a sliding window, for any rank. No other code computes its sizes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from nnkit._base.arrays import Shape
from nnkit._base.numbers import flag, integers, is_sequence, must_be

Sizes: TypeAlias = int | Sequence[int]  # one value for all spatial axes, or one for each
Padding: TypeAlias = Sizes | str  # or "same", or "valid", which is 0

# Keeps every product of two window arguments inside the kernels' 64-bit offsets.
_LARGEST_ARGUMENT = 2**31 - 1


def per_axis(op: str, name: str, value: Any, rank: int, minimum: int) -> Shape:
    """Returns an argument as ``rank`` Python integers, each at least ``minimum``."""
    values = (value,) if type(value) is int else integers(op, name, value)
    if type(value) is int or not is_sequence(value):
        values *= rank
    if len(values) != rank:
        raise ValueError(
            f"{op}: {name} has {len(values)} values, {value!r}, but the input has {rank} spatial "
            f"axes. Give one integer, or one for each axis."
        )
    if min(values) < minimum or max(values) > _LARGEST_ARGUMENT:
        raise ValueError(must_be(op, name, f"from {minimum} to 2**31 - 1", value))
    return values


def padding(op: str, pad: Any, rank: int) -> Shape | str:
    """Returns the argument ``pad`` as "same", or as an integer for each axis."""
    if not isinstance(pad, str):
        return per_axis(op, "pad", pad, rank, 0)
    if pad not in ("same", "valid"):
        raise ValueError(must_be(op, "pad", "'same', 'valid', an integer or one per axis", pad))
    return pad if pad == "same" else (0,) * rank


def is_same(pad: Any) -> bool:
    return isinstance(pad, str) and pad == "same"  # an array would compare each element


def _same_pad(size: int, k: int, s: int, d: int) -> int:
    """Returns the padding before an axis, for ``ceil(size / s)`` positions. An odd one is after."""
    return max((size - 1) // s * s + d * (k - 1) + 1 - size, 0) // 2


def output_length(size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1) -> int:
    """Returns how many positions a window takes along one axis."""
    room = size + 2 * p - (d * (k - 1) + 1)
    return (room + s - 1 if cover_all else room) // s + 1


def input_length(size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1) -> int:
    """Returns the shortest axis along which a window takes ``size`` positions."""
    length = s * (size - 1) + d * (k - 1) + 1 - 2 * p
    return length - s + 1 if cover_all else length


class Window(NamedTuple):
    """A window sliding over an image. Each field has one integer per spatial axis.

    At output position ``o``, tap ``t`` of the window reads the input at
    ``o * stride + t * dilate - pad``; whatever lies outside the input is padding.
    A deconvolution is described by the convolution that it is the gradient of, so its result
    has ``in_size``.
    """

    in_size: Shape
    ksize: Shape
    stride: Shape
    pad: Shape
    dilate: Shape
    out_size: Shape

    @classmethod
    def over(
        cls,
        op: str,
        in_size: Shape,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Padding = 0,
        dilate: Sizes = 1,
        cover_all: bool = False,
    ) -> "Window":
        """Returns the window over an input of ``in_size``. Errors begin with ``op``."""
        k, s, p, d = _arguments(op, len(in_size), ksize, stride, pad, dilate)
        cover_all = flag(op, "cover_all", cover_all)
        if isinstance(p, str):
            p = tuple(map(_same_pad, in_size, k, s, d))
            out_size = tuple(-(-size // step) for size, step in zip(in_size, s))
        else:
            out_size = tuple(map(output_length, in_size, k, s, p, (cover_all,) * len(k), d))
        if min(in_size) <= 0:
            raise ValueError(
                f"{op}: the input has size {in_size}, but needs an element on each axis."
            )
        if min(out_size) <= 0:
            raise ValueError(
                f"{op}: a window of size {k} (stride {s}, pad {p}, dilate {d}) does not fit an "
                f"input of size {in_size}: the output would have size {out_size}. Use a larger "
                f"input, more padding or a smaller window, and put channels on axis 1."
            )
        return cls(in_size, k, s, p, d, out_size)

    @classmethod
    def producing(
        cls,
        op: str,
        out_size: Shape,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Padding = 0,
        dilate: Sizes = 1,
        in_size: Sizes | None = None,
        cover_all: bool = False,
    ) -> "Window":
        """Returns the window with ``out_size`` positions, for ops that run one backwards.

        ``in_size`` is the user's ``outsize``; without it ``cover_all`` picks the size.
        """
        k, s, p, d = _arguments(op, len(out_size), ksize, stride, pad, dilate)
        if isinstance(p, str):
            most = tuple(n * step for n, step in zip(out_size, s))
            size = most if in_size is None else per_axis(op, "outsize", in_size, len(k), 1)
            if (window := cls.over(op, size, k, s, p, d)).out_size != out_size:
                raise ValueError(
                    f"{op}: with pad='same' and stride {s}, outsize {size} cannot come from an "
                    f"input of size {out_size}. Give {most}, or less by under a stride, or none."
                )
            return window

        def shortest_input(cover_all: bool) -> Shape:
            return tuple(map(input_length, out_size, k, s, p, (cover_all,) * len(k), d))

        if in_size is None:
            size = shortest_input(flag(op, "cover_all", cover_all))
        else:
            size = per_axis(op, "outsize", in_size, len(k), 1)
            least = shortest_input(True)
            most = tuple(n + step - 1 for n, step in zip(shortest_input(False), s))
            if not all(low <= n <= high for low, n, high in zip(least, size, most)):
                raise ValueError(
                    f"{op}: outsize {size} cannot come from an input of size {out_size} with a "
                    f"window of size {k} (stride {s}, pad {p}, dilate {d}). Give an outsize "
                    f"from {least} to {most}, or none."
                )
        if min(size) <= 0 or min(out_size) <= 0:
            raise ValueError(
                f"{op}: an input of size {out_size} and a window of size {k} (stride {s}, "
                f"pad {p}, dilate {d}) give an output of size {size}. Use less padding or a "
                f"larger input."
            )
        return cls(size, k, s, p, d, out_size)

    @classmethod
    def for_pooling(
        cls, op: str, in_size: Shape, ksize: Sizes, stride: Sizes, pad: Padding, cover_all: bool
    ) -> "Window":
        """Like ``over``, but every position must see at least one input element."""
        window = cls.over(op, in_size, ksize, stride, pad, 1, cover_all)
        for size, k, s, p, _, positions in zip(*window):
            if p >= k or (positions - 1) * s - p >= size:
                fix = "Use a pad smaller than ksize" if p >= k else "Pass cover_all=False"
                raise ValueError(
                    f"{op}: over an input of size {in_size}, a window of size {window.ksize} "
                    f"(stride {window.stride}, pad {window.pad}) has a position that holds only "
                    f"padding. {fix}."
                )
        return window

    @property
    def rank(self) -> int:
        return len(self.ksize)

    @property
    def is_padded(self) -> bool:
        """Whether any position reaches outside the input."""
        return any(p or s * (n - 1) + d * (k - 1) >= size for size, k, s, p, d, n in zip(*self))

    @property
    def taps(self) -> int:
        """The number of elements in the window."""
        return math.prod(self.ksize)


def _arguments(
    op: str, rank: int, ksize: Sizes, stride: Sizes, pad: Padding, dilate: Sizes
) -> tuple[Shape, Shape, Any, Shape]:
    return (
        per_axis(op, "ksize", ksize, rank, 1),
        per_axis(op, "stride", stride, rank, 1),
        padding(op, pad, rank),
        per_axis(op, "dilate", dilate, rank, 1),
    )
