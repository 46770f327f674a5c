"""Saying where a model went wrong: the layer of an error, and the first NaN or infinity."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module
from nnkit._base.devices import is_array, on_device_of

_PACKAGE = Path(__file__).parents[1]
_stops_at_infinity = True


def calling_line() -> str:
    """Returns the innermost running line that is not nnkit's own."""
    import traceback  # here, to keep `import nnkit` quick

    for frame, line in traceback.walk_stack(None):
        if not Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
            return f"{frame.f_code.co_filename}:{line}"
    return "an unknown line"


def name_layer(error: Exception, link: Any) -> None:
    """Ends the message of an error of nnkit's with the path of its layer, as it leaves ``link``."""
    if (known := vars(error).get("_layer")) is None:
        last = error.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        is_ours = last and last.tb_frame.f_globals.get("__name__", "").startswith("nnkit.")
        if is_ours and error.args == (str(error),):
            vars(error)["_layer"] = str(error), id(link), "", type(link).__name__
        return
    message, inner, path, kind = known  # no link, since errors are pickled
    for start, part in link.namedlinks(skipself=True) if "_params" in vars(link) else ():
        if id(part) == inner:
            vars(error)["_layer"] = message, id(link), start + path, kind
            error.args = (f"{message}\nIn the layer {start + path} ({kind}).",)
            return


def _first_with(test: str, arrays: Iterable[Array | None]) -> int | None:
    for i, array in enumerate(arrays):
        if is_array(array) and array.dtype.kind == "f":  # type: ignore[union-attr]
            with on_device_of(array):
                if getattr(array_module(array), test)(array).any():
                    return i
    return None


def _holds_infinity(setting: Any) -> bool:
    if isinstance(setting, tuple | list):
        return any(map(_holds_infinity, setting))
    if isinstance(setting, float | np.floating):
        return bool(np.isinf(setting))
    return _first_with("isinf", [setting]) is not None


def check_finite(
    step: str, results: Iterable[Array | None], given: Iterable[Array | None], op: Any = None
) -> None:
    """Raises a RuntimeError if a result of ``step`` has a NaN, or an infinity that it made.

    An infinity that was given, such as a mask's, may pass.
    """
    results, given = list(results), list(given)
    infinite = _first_with("isinf", given)
    if (result := _first_with("isnan", results)) is None:
        if not _stops_at_infinity or infinite is not None:
            return
        settings = [*getattr(op, "__dict__", {}).values(), *getattr(op, "scalars", ())]
        if (result := _first_with("isinf", results)) is None or _holds_infinity(settings):
            return
        message = f"{step} made an infinity in result {result}, though it was given none."
    elif (source := _first_with("isnan", given)) is not None:
        message = f"{step} was given a NaN, in array {source}, and passed it on to result {result}."
    elif infinite is not None:
        message = f"{step} made a NaN in result {result}, from an infinity in array {infinite}."
    else:
        message = f"{step} made a NaN in result {result}, though it was given none."
    line = getattr(op, "_applied_at", None)
    raise RuntimeError(f"{message} The function was applied at {line}." if line else message)
