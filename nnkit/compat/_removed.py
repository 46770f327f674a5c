"""Names that NumPy and Python have removed since Chainer's day."""

import collections
import collections.abc

import numpy as np

_NUMPY = {
    **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
    **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], np.inf),
    "NINF": -np.inf,
    "NaN": np.nan,
    "NAN": np.nan,
    "alltrue": np.all,
    "asscalar": lambda a: a.item(),
    "complex_": np.complex128,
    "cumproduct": np.cumprod,
    "float_": np.float64,
    "product": np.prod,
    "round_": np.round,
    "row_stack": np.vstack,
    "sometrue": np.any,
    "string_": np.bytes_,
    "unicode": str,
    "unicode_": np.str_,
}


def restore_removed_names() -> None:
    """Puts back each name that is missing, and replaces none."""
    for name, value in _NUMPY.items():
        vars(np).setdefault(name, value)
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, vars(collections.abc)[name])
