"""The insides of Chainer's initializers that programs reach for."""

from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit.compat._members import add
from nnkit.compat._registry import patches, provides
from nnkit.core import initializers

add(initializers.Constant, fill_value=None)
add(initializers.Zero, fill_value=0.0)
add(initializers.One, fill_value=1.0)
add(initializers.NaN, fill_value=np.nan)


@patches(initializers.Constant, "_values")
def _dropping_leading_ones(original: Any) -> Any:
    """A row of shape (1, n) fills a bias of shape (n,), as in an assignment to an array."""

    def _values(self: initializers.Constant, shape: Any) -> Any:
        given = getattr(self.fill_value, "shape", ())
        extra = len(given) - len(shape)
        if extra > 0 and set(given[:extra]) == {1}:
            self = initializers.Constant(self.fill_value.reshape(given[extra:]))
        return original(self, shape)

    return _values


@provides("initializers._check_is_initializer_like")
def _check_is_initializer_like(initializer: Any) -> None:
    initializers.as_initializer(initializer)


@provides("initializers.generate_array")
def generate_array(
    initializer: Any, shape: Any, xp: Any, dtype: Any = None, device: Any = None
) -> Array:
    """nnkit's, except that ``dtype`` must agree with the initializer's."""
    own = getattr(initializer, "dtype", None)
    if own is not None and dtype is not None and np.dtype(own) != np.dtype(dtype):
        raise ValueError(
            f"generate_array: dtype is {np.dtype(dtype)}, but the initializer is made for "
            f"{np.dtype(own)}. Leave out one of them."
        )
    return initializers.generate_array(initializer, shape, xp, dtype, device)
