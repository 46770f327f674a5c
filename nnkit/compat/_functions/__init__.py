"""``chainer.functions`` where it is more than ``nnkit.functions``."""

from nnkit.compat._functions import (  # noqa: F401
    cells,
    losses,
    noise,
    normalization,
    special,
)
