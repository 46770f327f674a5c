"""The functions that Chainer has and nnkit leaves out."""

from nnkit.compat._functions import (  # noqa: F401
    arrays,
    cells,
    evaluation,
    losses,
    noise,
    normalization,
    regions,
    special,
)
