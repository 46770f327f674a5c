"""Ways to fill a new parameter."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, Shape, is_gpu_array
from nnkit._base.configuration import config
from nnkit._base.devices import HOST, copyto, get_device
from nnkit._base.numbers import choice

__all__ = [
    "Constant",
    "DownsamplingConvFilter",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LeCunNormal",
    "LeCunUniform",
    "NaN",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "UpsamplingDeconvFilter",
    "Zero",
    "generate_array",
    "get_fans",
]

_DRAWS_AT_ONCE = 1 << 13


class Initializer:
    """Fills the array that it is called with. A subclass overrides ``__call__``.

    Args:
        dtype: The dtype of the arrays made for it. The default is ``config.dtype``.
    """

    dtype: Any = None

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype

    def __call__(self, array: Array) -> None:
        if self.dtype is not None and array.dtype != self.dtype:
            raise TypeError(
                f"{type(self).__name__}: made for {np.dtype(self.dtype)}, but the array is "
                f"{array.dtype}. Leave out dtype to fill any array."
            )
        values = self._values(array.shape)
        if not callable(values):
            copyto(array, values)
            return
        is_on_host = type(array) is np.ndarray and array.ndim
        # Draws are float64, so all at once they would take twice the memory of the weights.
        pieces = min(array.size // _DRAWS_AT_ONCE, len(array)) if is_on_host else 1
        for piece in np.array_split(array, pieces) if pieces > 1 else [array]:
            copyto(piece, values(piece.shape))

    def _values(self, shape: Shape) -> Any:
        """Returns values that broadcast to ``shape``, or a function that draws any shape."""
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")


def get_fans(shape: Sequence[int]) -> tuple[int, int]:
    """Returns ``(fan_in, fan_out)`` of weights shaped (outputs, inputs, *window).

    >>> nnkit.initializers.get_fans((8, 3, 5, 5))
    (75, 200)
    """
    if len(shape) < 2:
        raise ValueError(
            f"get_fans: needs a shape (outputs, inputs, ...), got {tuple(shape)}. For a vector, "
            f"use Normal, Uniform or a constant."
        )
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


class Constant(Initializer):
    """Fills with a number, or with an array that broadcasts to the shape."""

    def __init__(self, fill_value: Any, dtype: Any = None) -> None:
        super().__init__(dtype)
        self.fill_value = fill_value

    def _values(self, shape: Shape) -> Any:
        given = np.shape(self.fill_value)
        if len(given) > len(shape) or any(
            n not in (1, m) for n, m in zip(given[::-1], shape[::-1])
        ):
            raise ValueError(
                f"Constant: an initial value of shape {given} does not fit a parameter of shape "
                f"{shape}."
            )
        return self.fill_value


class Zero(Constant):
    """Fills with 0."""

    def __init__(self, dtype: Any = None) -> None:
        super().__init__(0.0, dtype)


class One(Constant):
    """Fills with 1."""

    def __init__(self, dtype: Any = None) -> None:
        super().__init__(1.0, dtype)


class NaN(Constant):
    """Fills with NaN, which exposes a parameter that is used before it is set."""

    def __init__(self, dtype: Any = None) -> None:
        super().__init__(np.nan, dtype)


class Identity(Initializer):
    """Fills a square matrix with ``scale`` times the identity."""

    def __init__(self, scale: float = 1.0, dtype: Any = None) -> None:
        super().__init__(dtype)
        self.scale = scale

    def _values(self, shape: Shape) -> Any:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"Identity: needs a square matrix, got shape {shape}.")
        return self.scale * np.eye(shape[0])


class _Random(Initializer):
    def __init__(self, scale: float = 1.0, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(dtype)
        self.scale = scale
        self.rng = rng

    def _normal(self, std: float) -> Callable[[Shape], Array]:
        return functools.partial((self.rng or np.random).normal, 0.0, std)

    def _uniform(self, bound: float) -> Callable[[Shape], Array]:
        return functools.partial((self.rng or np.random).uniform, -bound, bound)

    def _spread(self, gain: float, fan: int) -> float:
        return self.scale * math.sqrt(gain / max(fan, 1))  # a fan is 0 only for an empty array


class Normal(_Random):
    """Draws from a normal distribution with mean 0 and standard deviation ``scale``."""

    def __init__(self, scale: float = 0.05, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _values(self, shape: Shape) -> Any:
        return self._normal(self.scale)


class LeCunNormal(_Random):
    """Normal with standard deviation ``scale * sqrt(1 / fan_in)``: the default for weights."""

    def _values(self, shape: Shape) -> Any:
        return self._normal(self._spread(1, get_fans(shape)[0]))


class GlorotNormal(_Random):
    """Normal with standard deviation ``scale * sqrt(2 / (fan_in + fan_out))``."""

    def _values(self, shape: Shape) -> Any:
        return self._normal(self._spread(2, sum(get_fans(shape))))


class HeNormal(_Random):
    """Normal with standard deviation ``scale * sqrt(2 / fan)``, which suits ReLU layers.

    ``fan_option`` is ``"fan_in"`` or ``"fan_out"``.
    """

    def __init__(
        self, scale: float = 1.0, dtype: Any = None, fan_option: str = "fan_in", *, rng: Any = None
    ) -> None:
        super().__init__(scale, dtype, rng=rng)
        self.fan_option = choice("HeNormal", "fan_option", fan_option, ("fan_in", "fan_out"))

    def _values(self, shape: Shape) -> Any:
        fan_in, fan_out = get_fans(shape)
        fan = fan_in if self.fan_option == "fan_in" else fan_out
        return self._normal(self._spread(2, fan))


class Uniform(_Random):
    """Draws uniformly from ``[-scale, scale]``."""

    def __init__(self, scale: float = 0.05, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _values(self, shape: Shape) -> Any:
        return self._uniform(self.scale)


class LeCunUniform(_Random):
    """Uniform within ``±scale * sqrt(3 / fan_in)``."""

    def _values(self, shape: Shape) -> Any:
        return self._uniform(self._spread(3, get_fans(shape)[0]))


class GlorotUniform(_Random):
    """Uniform within ``±scale * sqrt(6 / (fan_in + fan_out))``."""

    def _values(self, shape: Shape) -> Any:
        return self._uniform(self._spread(6, sum(get_fans(shape))))


class HeUniform(_Random):
    """Uniform within ``±scale * sqrt(6 / fan_in)``."""

    def _values(self, shape: Shape) -> Any:
        return self._uniform(self._spread(6, get_fans(shape)[0]))


class Orthogonal(_Random):
    """Fills with ``scale`` times a random orthogonal matrix, of shape (first axis, all others).

    ``mode`` says what must be orthonormal: the rows (``"projection"``), the columns
    (``"embedding"``), both (``"basis"``), or whichever are fewer (``"auto"``).
    """

    def __init__(
        self, scale: float = 1.1, dtype: Any = None, mode: str = "auto", *, rng: Any = None
    ) -> None:
        super().__init__(scale, dtype, rng=rng)
        self.mode = choice("Orthogonal", "mode", mode, ("auto", "projection", "embedding", "basis"))

    def _values(self, shape: Shape) -> Any:
        if not shape:
            return self.scale * (self.rng or np.random).choice([-1, 1])
        rows, columns = shape[0], math.prod(shape[1:])
        is_wide = rows < columns
        fits = ("auto", "projection" if is_wide else "embedding")
        if rows * columns == 0 or (rows != columns and self.mode not in fits):
            raise ValueError(
                f"Orthogonal: mode {self.mode!r} cannot fill a matrix of {rows} by {columns}."
            )
        matrix = self._normal(1.0)((rows, columns))
        q, r = np.linalg.qr(matrix.T if is_wide else matrix)
        q *= np.copysign(self.scale, np.diag(r))  # QR's own choice of signs would bias the draw
        return (q.T if is_wide else q).reshape(shape)


class _LinearFilter(Initializer):
    def __init__(self, interpolation: str = "linear", dtype: Any = None) -> None:
        super().__init__(dtype)
        self.interpolation = choice(type(self).__name__, "interpolation", interpolation, ["linear"])

    def _values(self, shape: Shape) -> Any:
        if len(shape) < 3 or shape[1] not in (1, shape[0]):
            raise ValueError(
                f"{type(self).__name__}: needs a shape (C, C, *ksize) or (C, 1, *ksize), got "
                f"{shape}."
            )
        tents = [1 - abs(np.arange(k) - (k - 1) / 2) / ((k + 1) // 2) for k in shape[2:]]
        channels = np.ones((shape[0], 1)) if shape[1] == 1 else np.eye(shape[0])
        return np.multiply.outer(channels, functools.reduce(np.multiply.outer, tents))


class UpsamplingDeconvFilter(_LinearFilter):
    """Makes a deconvolution interpolate each channel linearly. The shape is (C, C or 1, *ksize)."""


class DownsamplingConvFilter(_LinearFilter):
    """The filter of ``UpsamplingDeconvFilter`` scaled to sum to 1, for a strided convolution."""

    def _values(self, shape: Shape) -> Any:
        values = super()._values(shape)
        return values / values[0, 0].sum()


def as_initializer(initializer: Any) -> Callable[[Array], None]:
    """Returns what a link's ``initialW`` stands for: None is LeCunNormal, a value is Constant."""
    if initializer is None:
        return LeCunNormal()
    if isinstance(initializer, numbers.Real | np.ndarray | np.generic) or is_gpu_array(initializer):
        return Constant(initializer)
    if isinstance(initializer, type):
        raise TypeError(f"An initializer must be an instance: write {initializer.__name__}().")
    if not callable(initializer):
        raise TypeError(
            f"An initializer must be a number, an array, or a callable that fills an array, got "
            f"{type(initializer).__name__}."
        )
    return initializer


def dtype_of(initializer: Any, default: Any = None) -> np.dtype:
    choices = getattr(initializer, "dtype", None), default, config.dtype
    return np.dtype(next(dtype for dtype in choices if dtype is not None))


def generate_array(
    initializer: Callable[[Array], None],
    shape: int | Sequence[int],
    xp: Any,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    """Returns a new array of the module ``xp``, filled by ``initializer``.

    Its dtype is the initializer's, else ``dtype``, else ``config.dtype``. A CuPy array is
    made on ``device``, by default the current GPU.

    >>> nnkit.initializers.generate_array(nnkit.initializers.One(), 2, np)
    array([1., 1.], dtype=float32)
    """
    if device is not None and get_device(device).xp is not xp:
        raise ValueError(f"generate_array: {xp.__name__} makes no arrays on the device {device}.")
    with get_device(HOST if device is None else device).create_context():
        array = xp.empty(shape, dtype_of(initializer, dtype))
        initializer(array)
    return array
