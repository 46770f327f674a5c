"""What ``config.debug`` does: it stops at the first NaN, and says where that came from."""

from collections.abc import Iterable
from pathlib import Path

from nnkit._base.arrays import Array, array_module
from nnkit._base.devices import is_array, on_device_of

_PACKAGE = Path(__file__).parents[1]


def calling_line() -> str:
    """Returns the innermost running line that is not nnkit's own."""
    import traceback  # here, to keep `import nnkit` quick

    for frame, line in traceback.walk_stack(None):
        if not Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
            return f"{frame.f_code.co_filename}:{line}"
    return "an unknown line"


def _first_with_nan(arrays: Iterable[Array | None]) -> int | None:
    for i, array in enumerate(arrays):
        if is_array(array) and array.dtype.kind == "f":  # type: ignore[union-attr]
            with on_device_of(array):
                if array_module(array).isnan(array).any():
                    return i
    return None


def check_no_nan(
    step: str, results: Iterable[Array | None], given: Iterable[Array | None], line: str | None
) -> None:
    """Raises a RuntimeError if one of the results of ``step`` has a NaN."""
    result = _first_with_nan(results)
    if result is None:
        return
    source = _first_with_nan(given)
    if source is None:
        message = f"{step} made a NaN in result {result}, though it was given none."
    else:
        message = f"{step} was given a NaN, in array {source}, and passed it on to result {result}."
    raise RuntimeError(f"{message} The function was applied at {line}." if line else message)
