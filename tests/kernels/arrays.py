"""Seeded arrays in every memory layout that a kernel must accept."""

from dataclasses import dataclass

import numpy as np

from nnkit._base.arrays import wide_dtype


def _channels_last(array, rng):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array.copy()


def _transposed(array, rng):
    return array.copy(order="F")


def _reversed(array, rng):
    backwards = (*[slice(None, None, -1)] * array.ndim, ...)
    return array[backwards].copy()[backwards]


def _sliced(array, rng):
    """A view with gaps along one axis, which hold a value that would ruin any result."""
    if array.ndim == 0:
        return array.copy()
    axis, step = rng.integers(array.ndim), rng.integers(1, 3)
    shape, index = list(array.shape), [slice(None)] * array.ndim
    shape[axis], index[axis] = step * shape[axis] + 2, slice(1, -1, step)
    filler = np.nan if array.dtype.kind in "fb" else np.iinfo(array.dtype).max
    order = rng.choice([_channels_last, _c_order])
    view = order(np.full(shape, filler, array.dtype), rng)[tuple(index)]
    view[...] = array
    return view


def _unaligned(array, rng):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _read_only(array, rng):
    array = _channels_last(array, rng)
    array.flags.writeable = False
    return array


def _broadcast(array, rng):
    """Repeats the first element of some axes, so this layout alone changes the values."""
    kept = array[(*[slice(rng.choice([1, None])) for _ in array.shape], ...)].copy()
    if kept.dtype.kind == "f":
        # Equal terms round the same way each time; eighths add up without rounding.
        kept[...] = np.round(kept * 8) / 8
    return np.broadcast_to(kept, array.shape)


def _c_order(array, rng):
    return array.copy()


WRITABLE_LAYOUTS = {
    "C": _c_order,
    "channels-last": _channels_last,
    "transposed": _transposed,
    "reversed": _reversed,
    "sliced": _sliced,
    "unaligned": _unaligned,
}
LAYOUTS = {**WRITABLE_LAYOUTS, "read-only": _read_only, "broadcast": _broadcast}


@dataclass
class Arrays:
    """Makes the arrays of one call, taking ``layouts`` in turn.

    ``values`` is "normal", "ties" (whole numbers, so also zeros) or "non-finite" (NaN and
    infinities in the arrays made by ``extreme``).
    """

    dtype: np.dtype
    seed: int = 0
    layouts: tuple[str, ...] = ("channels-last",)
    values: str = "normal"

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.wide = wide_dtype(self.dtype)
        self._count = 0

    @classmethod
    def drawn(cls, random, dtype):
        # Half of the calls have the layouts of real training, which have the fast paths.
        names = random.choice([["channels-last", "channels-last", "C"], list(LAYOUTS)])
        values = random.choice(["normal", "normal", "normal", "ties", "non-finite", "non-finite"])
        return cls(dtype, random.getrandbits(32), tuple(random.choices(names, k=3)), values)

    def numbers(self, shape):
        """Unit-scale float64 values, not yet laid out."""
        numbers = self.rng.standard_normal(shape)
        return np.array(numbers.round() if self.values == "ties" else numbers)

    def lay_out(self, values, dtype=None, writable=False):
        name = self.layouts[self._count % len(self.layouts)]
        self._count += 1
        layout = (WRITABLE_LAYOUTS if writable else LAYOUTS).get(name, _c_order)
        return layout(np.asarray(values, self.dtype if dtype is None else dtype), self.rng)

    def finite(self, *shape):
        return self.lay_out(self.numbers(shape))

    def extreme(self, *shape):
        """Like ``finite``, for an argument in which the kernel defines NaN and infinities."""
        numbers = self.numbers(shape)
        if self.values == "non-finite" and numbers.size:
            # Either a few, so that most outputs see none, or whole windows of them.
            count = self.rng.choice([1, 3, 10, 2 * numbers.size])
            kinds = self.rng.choice([np.nan, np.inf, -np.inf], self.rng.integers(1, 4))
            numbers.flat[self.rng.integers(numbers.size, size=count)] = self.rng.choice(
                kinds, count
            )
        return self.lay_out(numbers)

    def per_channel(self, channels, offset=0):
        return self.lay_out(self.numbers(channels) + offset, self.wide)
