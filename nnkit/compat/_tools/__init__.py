"""Chainer's training, data, utility and testing names that nnkit itself does without."""

from nnkit.compat._tools import (  # noqa: F401
    byte_strings,
    columns,
    data,
    extensions,
    internals,
    parallel,
    testing,
    type_check,
    unsupported,
    utils,
)
