"""Snapshots that lack the keys of later versions, and serializers with only Chainer's methods."""

import functools
import warnings
from collections.abc import Callable, Collection
from typing import Any

from nnkit.compat._members import method_of
from nnkit.compat._registry import patches
from nnkit.core.reporter import DictSummary, Summary
from nnkit.core.serializer import Deserializer, Serializer
from nnkit.iterators._epochs import EpochIterator
from nnkit.serializers._loading import Loader
from nnkit.serializers._tree import Branching
from nnkit.training.trigger import ProgressTrigger
from nnkit.training.triggers import ManualScheduleTrigger, OnceTrigger

_UNKNOWN = -1  # as Chainer saves it


@method_of(Deserializer)
def __contains__(self: Deserializer, key: str) -> bool:
    """A program's own deserializer tells of a missing key only by its error."""
    try:
        self(key, None)
    except KeyError:
        return False
    except (TypeError, AttributeError):  # it takes no None
        pass
    return True


class _Passing:
    """Passes all on to ``inner`` but the ``absent`` keys. If that cannot branch, keys get paths."""

    def __init__(self, inner: Any, absent: Collection[str] = (), prefix: str = "") -> None:
        self._inner, self._absent, self._prefix = inner, absent, prefix

    def __getitem__(self, key: str) -> Any:
        try:
            return self._inner[key]
        except NotImplementedError:
            return type(self)(self._inner, (), f"{self._prefix}{key}/")

    def __call__(self, key: str, value: Any) -> Any:
        return value if key in self._absent else self._inner(self._prefix + key, value)


class _Saving(_Passing, Serializer):
    pass


class _Loading(_Passing, Deserializer):
    _is_undoing = property(lambda self: self._inner._is_undoing)

    def __contains__(self, key: str) -> bool:
        return self._prefix + key in self._inner

    def _refuse(self, key: str, reason: str) -> None:
        self._inner._refuse(key, reason)


def _absent(serializer: Any, keys: Collection[str]) -> list[str]:
    """Those of the keys whose absence would be an error."""
    if isinstance(serializer, Loader):
        keys = [
            key
            for key in keys
            if serializer.strict and not serializer._ignores(serializer._full(key))
        ]
    return [key for key in keys if isinstance(serializer, Deserializer) and key not in serializer]


def _may_lack(owner: type, *keys: str, warns: bool = True) -> Callable[[Callable], Any]:
    """Lets ``owner`` load without these keys, and registers what then makes up for them."""

    def register(make_up: Callable[[Any], None]) -> Any:
        @patches(owner, "serialize")
        def lenient(original: Any) -> Any:
            @functools.wraps(original)
            def serialize(self: Any, serializer: Any) -> None:
                if absent := _absent(serializer, keys):
                    if warns:
                        message = f"The snapshot lacks {type(self).__name__}'s {', '.join(absent)}"
                        warnings.warn(f"{message}, so resuming may not be exact.", stacklevel=2)
                    original(self, _Loading(serializer, absent))
                    return make_up(self)
                if owner is EpochIterator and not isinstance(serializer, Branching):
                    # Chainer's iterators never branch, so a program's serializer may not.
                    is_loading = isinstance(serializer, Deserializer)
                    serializer = (_Loading if is_loading else _Saving)(serializer)
                original(self, serializer)

            return serialize

        return make_up

    return register


@_may_lack(EpochIterator, "previous_epoch_detail", warns=False)
def _one_batch_back(self: EpochIterator) -> None:
    previous = self.epoch + (self.current_position - self.batch_size) / max(self._epoch_size, 1)
    self.previous_epoch_detail = max(previous, 0.0) if self.epoch_detail else None


@_may_lack(ProgressTrigger, "previous_iteration", "previous_epoch_detail")
def _forget_the_last_call(self: ProgressTrigger) -> None:
    self._previous_iteration, self._previous_epoch_detail = _UNKNOWN, float(_UNKNOWN)


@patches(ProgressTrigger, "_advance")
def _advance(advance: Any) -> Any:
    def wrapper(self: ProgressTrigger, trainer: Any) -> Any:
        if self._previous_iteration == _UNKNOWN:  # take it to have been one update ago
            self._previous_iteration = trainer.updater.iteration - 1
        if self._previous_epoch_detail == _UNKNOWN and self.unit == "epoch":
            self._previous_epoch_detail = trainer.updater.previous_epoch_detail or 0.0
        return advance(self, trainer)

    return wrapper


_may_lack(ManualScheduleTrigger, "finished")(lambda self: setattr(self, "finished", False))
_may_lack(OnceTrigger, "_flag_first")(lambda self: setattr(self, "_flag_first", False))
_may_lack(Summary, "_n", "_x", "_x2")(Summary.__init__)


@patches(DictSummary, "serialize")
def _without_names(serialize: Any) -> Any:
    @functools.wraps(serialize)
    def wrapper(self: DictSummary, serializer: Any) -> None:
        if not _absent(serializer, ["_names"]):
            return serialize(self, serializer)
        warnings.warn("The snapshot lacks a DictSummary, so it starts empty.", stacklevel=2)
        self._summaries.clear()

    return wrapper
