"""``python -m nnkit check``: finds the Chainer names that nnkit lacks, without running anything."""

import ast
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from nnkit.compat import _names
from nnkit.compat._usage import used_names

_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}


def check(paths: list[str]) -> int:
    """Prints each finding, and returns the exit code."""
    _names.load_providers()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may be in any encoding
    scanned = missing = unread = 0

    def report_unread(place: object, error: Exception) -> None:
        nonlocal unread
        unread += 1
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        print(f"{place}{line}: not checked: {_explain(error)}")

    for path in (file for top in paths for file in _files(Path(top), report_unread)):
        scanned += 1
        tree, places = ast.Module([], []), []
        try:
            for place, source in _sources(path):
                try:
                    statements = _parse(source).body
                except (SyntaxError, ValueError) as error:
                    report_unread(place, error)
                    continue
                tree.body += statements
                places += [place] * len(statements)
            uses = sorted(set(used_names(tree)))
        except (OSError, ValueError, RecursionError) as error:
            report_unread(path, error)
            continue
        findings = ((places[i], line, _names.fault_of(dotted)) for i, line, dotted in uses)
        for place, line, fault in dict.fromkeys(findings):
            if fault:
                missing += 1
                print(f"{place}:{line}: {fault}")
    summary = f"Files: {scanned}. Uses of missing names: {missing}. Not checked: {unread}."
    print(f"{summary} {_names.GUIDE}." if missing else summary)
    return 1 if missing else 2 if unread or not scanned else 0


def _files(top: Path, report_unread: Callable[[object, Exception], None]) -> Iterator[Path]:
    if not os.path.isdir(top):
        yield top
        return
    for folder, folders, files in os.walk(top, onerror=lambda e: report_unread(e.filename, e)):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(folder, name)))
        yield from (
            Path(folder, name) for name in sorted(files) if name.endswith((".py", ".ipynb"))
        )


def _is_skipped(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_environment or folder.name.startswith(".") or folder.name in _SKIPPED_FOLDERS


def _sources(path: Path) -> list[tuple[str, str | bytes]]:
    """A script's bytes, or the code of each cell of a notebook, with the name to report it by."""
    if path.suffix != ".ipynb":
        return [(str(path), path.read_bytes())]
    try:
        cells = enumerate(json.loads(path.read_bytes())["cells"], 1)
        code = {i: "".join(cell["source"]) for i, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, KeyError, TypeError):
        raise ValueError("not a notebook of format 4") from None
    return [(f"{path}:cell {i}", _without_magics(source)) for i, source in code.items()]


def _without_magics(source: str) -> str:
    if re.match(r"%%(?!time|capture|prun)", source):  # the cell is in another language
        return ""
    return re.sub(r"^([ \t]*)(%+[a-z]|![^=\n]).*", r"\1pass", source, flags=re.MULTILINE)


def _parse(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # old programs are full of invalid escapes
        return ast.parse(source)


def _explain(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"not valid Python 3 ({error.msg})"
    return getattr(error, "strerror", None) or str(error)
