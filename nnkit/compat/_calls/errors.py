"""Gives the built-in functions' errors Chainer's types as well as their own.

``except`` looks only at an error's class, so a complaint about an input is raised again, with the
same words and traceback, as a class that is both.
"""

import functools
import traceback
from collections.abc import Callable
from typing import Any

from nnkit.compat._calls._revising import Call, current, revise
from nnkit.compat._functions._common import InvalidInput
from nnkit.compat._modules import MODULES
from nnkit.compat._registry import patches
from nnkit.core import Variable, link
from nnkit.links import connection

# What these modules raise is about shapes and dtypes. Checks of settings, such as a ratio or
# ``reduce``, are made elsewhere, and so is the program's own code that a function calls.
_INPUT_CHECKS = (
    "nnkit.functions.",
    "nnkit.links.",
    "nnkit.compat._functions.",
    "nnkit.compat._layers.",
    "nnkit._kernels.window",
)

_WINDOWS = "convolution deconvolution average_pooling max_pooling unpooling"
_WINDOWS = " ".join(f"{name}_{rank}d" for name in _WINDOWS.split() for rank in "123n")
_REGIONS = "roi_average_align_2d roi_average_pooling_2d roi_max_align_2d roi_max_pooling_2d"

# The functions for some of whose refusals Chainer raises another type.
_ALSO = {
    AssertionError: f"""{_WINDOWS} bias clipped_relu connectionist_temporal_classification
        dilated_convolution_2d discriminative_margin_based_clustering_loss reshape resize_images
        scale shift""",
    IndexError: "embed_id einsum repeat select_item softmax_cross_entropy swapaxes",
    NotImplementedError: "hinge",
    RuntimeError: "deconvolution_2d forget log_softmax softmax",
    TypeError: f"{_REGIONS} roi_pooling_2d",
}
_INDEXING = ("get_item", "scatter_add", "__getitem__")  # whose IndexErrors are about shapes too
_OPERATORS = "add sub mul truediv floordiv pow matmul"


class Retyped(Exception):
    """The base of the classes that `_error` makes."""

    def __reduce__(self) -> tuple[Any, ...]:  # an error may leave a worker
        return _error, (type(self).__bases__[1:], str(self))


@functools.cache
def _class_of(bases: tuple[type, ...]) -> type:
    return type(bases[0].__name__, (Retyped, *bases), {"__module__": bases[0].__module__})


def _error(bases: tuple[type, ...], message: str) -> Exception:
    return bases[0](message) if len(bases) == 1 else _class_of(bases)(message)


def _raise_retyped(error: Exception, name: str = "") -> None:
    """Raises ``error`` with more types, or returns if it needs none."""
    kind = type(error)
    if kind not in (ValueError, TypeError, InvalidInput, *[IndexError] * (name in _INDEXING)):
        return
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    origin = frame.f_globals.get("__name__", "")
    if not origin.startswith("nnkit.") or origin == __name__:
        return
    first = InvalidInput if origin.startswith(_INPUT_CHECKS) else kind
    others = [kind, *(other for other, names in _ALSO.items() if name in names.split())]
    bases = (first, *(other for other in others if not issubclass(first, other)))
    if bases != (kind,):
        retyped = _error(bases, str(error))
        vars(retyped).update(vars(error))  # with the notes that name the layer
        raise retyped.with_traceback(error.__traceback__) from None


def _retyping(name: str, function: Call) -> Call:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _raise_retyped(error, name)
            raise

    return call


def _retyping_operator(name: str, method: Call) -> Call:
    @functools.wraps(method)
    def call(x: Variable, other: Any) -> Any:  # quicker than unpacking
        try:
            return method(x, other)
        except Exception as error:
            _raise_retyped(error, name)
            raise

    return call


def _retyping_method(method: Call) -> Call:
    return functools.wraps(method)(_retyping(method.__name__, method))


def _after_naming(name_layer: Callable[[Exception, Any], None]) -> Call:
    def name_and_retype(error: Exception, layer: Any) -> None:
        name_layer(error, layer)
        _raise_retyped(error)

    return name_and_retype


def retype_all() -> None:
    """Covers Chainer's functions, Variable's operators and methods, and the calls of links."""
    below = (names for path, names in MODULES.items() if path.startswith("functions."))
    for name in {name for names in below for name in names if name.islower()} | {"mean"}:
        if callable(current(name)):
            revise(name, functools.partial(_retyping, name))
    operators = [f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")]
    for name in *operators, "__getitem__":
        patches(Variable, name)(functools.partial(_retyping_operator, name))
    for name in "mean", "reshape", "transpose":
        patches(Variable, name)(_retyping_method)
    patches(connection, "embed_id")(functools.partial(_retyping, "embed_id"))  # for L.EmbedID
    patches(link, "name_layer")(_after_naming)  # which a link calls only when it fails
