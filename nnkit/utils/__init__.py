"""Helpers for writing models and functions."""

from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.devices import is_array, on_device_of
from nnkit.utils import type_check
from nnkit.utils.conv import get_conv_outsize, get_deconv_outsize
from nnkit.utils.sparse import CooMatrix, to_coo

__all__ = [
    "CooMatrix",
    "force_array",
    "get_conv_outsize",
    "get_deconv_outsize",
    "to_coo",
    "type_check",
]


def force_array(x: Any, dtype: Any = None) -> Array:
    """Returns a number as a 0-d array, and an array as it is, in ``dtype`` if that is given.

    NumPy's arithmetic on 0-d arrays gives numbers, and this turns them back.

    >>> nnkit.utils.force_array(np.array(1.0) + 1)
    array(2.)
    """
    if np.isscalar(x):
        return np.array(x, dtype)
    if not is_array(x):
        raise TypeError(
            f"force_array: x must be a number or an array, got {type(x).__name__}. Pass a "
            f"Variable's .array, or np.asarray(x)."
        )
    with on_device_of(x):
        return x if dtype is None else x.astype(dtype, copy=False)
