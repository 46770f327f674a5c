"""Takes back a load that failed, by loading what the object would have saved just before."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nnkit._base.arrays import can_write
from nnkit._base.devices import HOST, copy_of, copyto, is_array
from nnkit.core.serializer import Deserializer
from nnkit.serializers._saving import values_of
from nnkit.serializers._tree import Branching, visit

_disposable: ContextVar[Any] = ContextVar("disposable", default=None)


@contextmanager
def disposable(obj: Any) -> Iterator[None]:
    """Spares the backup of an object that nobody will use if its load fails."""
    token = _disposable.set(obj)
    try:
        yield
    finally:
        _disposable.reset(token)


@contextmanager
def all_or_nothing(obj: Any) -> Iterator[None]:
    if obj is not None and obj is _disposable.get():
        yield
        return
    backup = values_of(obj, lambda _, value: copy_of(value, HOST) if is_array(value) else value)
    try:
        yield
    except BaseException:
        visit(obj, _Restorer(backup))
        raise


class _Restorer(Branching, Deserializer):
    _is_undoing = True

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __contains__(self, key: str) -> bool:
        return self._full(key) in self.values

    def __call__(self, key: str, value: Any) -> Any:
        old = self.values.get(self._full(key), value)
        in_place = is_array(old) and is_array(value) and can_write(value)
        if in_place and (old.shape, old.dtype) == (value.shape, value.dtype):
            copyto(value, old)
            return value
        return old

    def _refuse(self, key: str, reason: str) -> None:
        """The object held these values before, so it can again."""
