"""What NumPy and Python have removed since Chainer's day. Only ``run`` puts it back."""

import functools

from nnkit.compat._removed import array_methods, calls, modules, names


@functools.cache  # once in a process
def restore_removed() -> None:
    """Adds what is missing. Whatever works today keeps its result."""
    for part in names, array_methods, calls, modules:
        part.restore()
