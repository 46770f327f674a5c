"""Gives errors in making links and initializers the types that Chainer's programs catch.

Each keeps nnkit's words, and is still of nnkit's type too.
"""

import functools
from typing import Any

from nnkit import links as L
from nnkit.compat._layers import cells, inception
from nnkit.compat._registry import patches
from nnkit.core import initializers
from nnkit.links import affine


class BadArgument(AssertionError, ValueError, TypeError):
    """Stands where Chainer has an assertion."""


class BadSetup(RuntimeError, ValueError, TypeError):
    """Stands where Chainer raises a RuntimeError."""


_REFUSALS: list[tuple[Any, str, type[Exception]]] = [
    (L.BatchNormalization, "__init__", BadSetup),
    (L.Bilinear, "__init__", BadArgument),
    (L.MLPConvolution2D, "__init__", BadArgument),
    (affine, "_operands", BadArgument),
    (cells.StatefulZoneoutLSTM, "__init__", BadArgument),
    (inception.InceptionBN, "__init__", BadArgument),
    (initializers.Initializer, "__call__", BadArgument),
]


def _raising(kind: type[Exception], method: Any) -> Any:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except (TypeError, ValueError) as error:
            if type(error) not in (TypeError, ValueError):
                raise
            retyped = kind(str(error))
            vars(retyped).update(vars(error))  # such as the note that names the layer
            raise retyped.with_traceback(error.__traceback__) from error.__cause__

    return call


for _owner, _name, _kind in _REFUSALS:
    patches(_owner, _name)(functools.partial(_raising, _kind))


@patches(L.GRU, "forward")
def _explaining_the_state(original: Any) -> Any:
    def forward(self: L.GRU, *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) != 1:
            raise BadArgument(
                "GRU: takes only x, since it keeps its own state. Chainer 1's GRU, which took h "
                "and x, is now StatelessGRU."
            )
        return original(self, *args, **kwargs)

    return forward
