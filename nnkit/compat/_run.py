"""``python -m nnkit run``: starts a Chainer program the way that Python would."""

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType
from typing import Any

from nnkit.compat._install import call_in_workers, install
from nnkit.compat._removed import restore_removed

# What the interpreter itself calls for ``-m`` and for folders. runpy's public functions put the
# old ``__main__`` back at the end, while the program's threads and exit handlers still need it.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def prepare() -> None:
    install()
    restore_removed()
    call_in_workers(prepare)


def run(target: str, arguments: list[str], is_module: bool) -> None:
    """Runs a script, a folder, a zip file or a module as ``__main__``."""
    prepare()
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    try:
        if is_module:
            _run_as_main(target)
        else:
            _run_path(os.path.join(os.getcwd(), target), main)
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames()
        raise


def _run_path(path: str, main: ModuleType) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # the working directory, from ``python -m nnkit``
    if pkgutil.get_importer(path) is not None:
        sys.path.insert(0, path)
        _run_as_main("__main__", alter_argv=False)
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        reason = f"[Errno {error.errno}] {error.strerror}"
        print(f"python -m nnkit run: can't open file {path!r}: {reason}", file=sys.stderr)
        sys.exit(2)
    vars(main).update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    code: Any = loader.get_code("__main__") if is_compiled else compile(source, path, "exec")
    exec(code, vars(main))


def _hide_our_frames() -> None:
    """Starts the traceback at the program, and leaves the exit itself to the interpreter."""
    hook = sys.excepthook

    def trimming_hook(kind: Any, error: BaseException, frames: TracebackType | None) -> None:
        while frames and frames.tb_frame.f_globals is not globals():
            frames = frames.tb_next
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook, sys.last_traceback = hook, frames
        hook(kind, error.with_traceback(frames), frames)

    sys.excepthook = trimming_hook
