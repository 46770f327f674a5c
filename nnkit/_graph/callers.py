"""Who is using a proxy: nnkit or the model, at which line, and to what end."""

import ast
import dis
import functools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, TypeGuard

import nnkit.functions
from nnkit._base.devices import is_array

_STANDARD_LIBRARY = os.path.dirname(os.__file__), "<frozen"
# These modules only pass a use on, so it counts as their caller's.
_MESSENGERS = "nnkit._graph.", "nnkit.core.variable.", "numpy.", "cupy."
_REPORTING = {"report", "print", "warn", "debug", "info", "warning"}


def is_in(frame: FrameType, *packages: str) -> bool:
    """Tells whether a frame runs code of these packages, whose names end in a dot."""
    return f"{frame.f_globals.get('__name__')}.".startswith(packages)


def is_library(frame: FrameType) -> bool:
    """Tells whether this is nnkit's own code, whose use of sizes and values is tested."""
    return is_in(frame, "nnkit.") and not is_in(frame, "nnkit.compat.")


def is_trusted(frame: FrameType) -> bool:
    """Tells whether this is one of nnkit's functions or layers, rather than a whole model."""
    return is_library(frame) and not is_in(frame, "nnkit.models.")


def function_of(frame: FrameType) -> str:
    """Names a frame's function, which for a comprehension is the one around it."""
    return frame.f_code.co_qualname.partition(".<locals>")[0]


def _is_standard(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_named_so = package in sys.stdlib_module_names
    return is_named_so and frame.f_code.co_filename.startswith(_STANDARD_LIBRARY)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not (_is_standard(frame) or is_in(frame, *_MESSENGERS)):
            yield frame
        frame = frame.f_back


def caller() -> FrameType:
    """Returns the frame that is using a proxy."""
    return next(_callers())


def model_line() -> str:
    """Returns the file and line that the user's code has reached."""
    for frame in _callers():
        if not is_in(frame, "nnkit."):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return "an unknown line"


def failed_line(error: Exception) -> str:
    """Returns the file and line that the user's code had reached when an error was raised."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not (_is_standard(frame) or is_in(frame, "nnkit.", *_MESSENGERS)):
            return f"{frame.f_code.co_filename}:{line}"
    return model_line()


def public_function() -> str | None:
    """Names the function that the model called, since an op may be a private part of it."""
    name = None
    for code in (frame.f_code for frame in _callers()):
        if getattr(vars(nnkit.functions).get(code.co_name), "__code__", None) is code:
            name = f"F.{code.co_name}"
    return name


def is_calling(frame: FrameType, name: str) -> bool:
    """Tells whether a frame's current call names a function, or else compiled code called it."""
    steps = _instructions(frame.f_code)
    span = next(step.positions for step in reversed(steps) if step.offset <= frame.f_lasti)
    lines = range(span.lineno or 0, (span.end_lineno or 0) + 1)
    return any(step.argval == name and step.positions.lineno in lines for step in steps)


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[Any]:
    return list(dis.get_instructions(code))


def indexed_arrays(frame: FrameType) -> list[tuple[dict, str]]:
    """Returns the arrays that a frame's line may be indexing, each as a namespace and a name."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
    found = []
    for path in re.findall(r"([\w.]+)\[", line):
        *owners, name = path.split(".")
        namespace = frame.f_globals | frame.f_locals if owners else frame.f_globals
        for owner in owners:
            namespace = getattr(namespace.get(owner), "__dict__", {})
        if type(namespace) is dict and is_array(namespace.get(name)):
            found.append((namespace, name))
    return found


def only_checks_or_reports(frame: FrameType) -> bool:
    """Tells whether a frame's current statement can do no more than raise, print or report."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    # A lambda is no part of the statement that holds its text.
    return frame.f_code.co_name != "<lambda>" and frame.f_lineno in _harmless_lines(source)


@functools.lru_cache(maxsize=32)
def _harmless_lines(source: str) -> set[int]:
    harmless: set[int] = set()
    others: set[int] = set()
    try:
        tree = ast.parse(source)
    except SyntaxError:  # such as a notebook's cell
        return harmless
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            end = node.body[0].lineno - 1 if hasattr(node, "body") else node.end_lineno
            lines = range(node.lineno, max(node.lineno, end or 0) + 1)
            (harmless if _is_harmless(node) else others).update(lines)
        if isinstance(node, ast.Try) and any(map(_recovers, node.handlers)):
            for check in filter(_raises, ast.walk(node)):  # an error that is caught is a branch
                others.update(range(check.lineno, (check.end_lineno or 0) + 1))
    return harmless - others


def _recovers(handler: ast.ExceptHandler) -> bool:
    return not isinstance(handler.body[-1], ast.Raise)


def _raises(node: ast.AST) -> TypeGuard[ast.stmt]:
    return isinstance(node, ast.Assert | ast.Raise) or (
        isinstance(node, ast.If) and any(map(_raises, node.body + node.orelse))
    )


def _is_harmless(node: ast.stmt) -> bool:
    match node:
        case ast.If(body=[*_, ast.Raise()] as body) if all(map(_is_harmless, body)):
            return True
        case ast.If(body=body, orelse=orelse):
            return all(map(_is_harmless, body + orelse))
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return name in _REPORTING
    return isinstance(node, ast.Assert | ast.Raise)
