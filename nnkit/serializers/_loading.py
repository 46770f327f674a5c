"""Loads an object from the contents of a file of any format, wholly or not at all."""

import copy
import json
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nnkit._arrays import can_write
from nnkit._devices import copyto, is_array
from nnkit.serializer import NUMBERS_KEY, Deserializer, converted_to
from nnkit.serializers._mismatch import MismatchError, describe, listed
from nnkit.serializers._stored import Contents, Stored, parsing
from nnkit.serializers._tree import Branching, as_prefix, visit
from nnkit.serializers._undo import all_or_nothing

Name = str | Callable[[str], bool]
Names = Name | Iterable[Name] | None

# What a ``serialize`` method raises when it is handed a value of a kind that it never saved.
_SURPRISES = TypeError, AttributeError, OverflowError, RecursionError, json.JSONDecodeError


def name_list(names: Names) -> list[Name]:
    return [names] if isinstance(names, str) or callable(names) else list(names or ())


def matches(key: str, names: list[Name]) -> bool:
    return any(name(key) if callable(name) else name == key for name in names)


@dataclass
class _Findings:
    """What one pass over an object has found. All branches share it."""

    stop_at_missing: bool
    latest: str | None = None  # the key that was read last
    asked: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)
    unfit: dict[str, str] = field(default_factory=dict)


class _MissingKeyError(KeyError):
    """Reaches ``serialize``, which may catch it to stay able to read its older files."""


class Loader(Branching, Deserializer):
    """The deserializer of every format."""

    _extra_keys_only_warn = False  # for programs written for Chainer, which ignores such keys
    _findings: _Findings | None = None  # None outside ``load``: a fault is then raised at once

    def __init__(
        self, contents: Contents, path: str = "", strict: bool = True, ignore_names: Names = None
    ) -> None:
        self._contents, self.path, self.strict = contents, as_prefix(path), strict
        self.ignore_names = name_list(ignore_names)

    def __contains__(self, key: str) -> bool:
        full = self._full(key)
        return full in self._contents and (not self._ignores(full) or key == NUMBERS_KEY)

    def _ignores(self, key: str) -> bool:
        return matches(key, self.ignore_names)

    def __call__(self, key: str, value: Any) -> Any:
        full, findings = self._full(key), self._findings
        if key not in self:
            if self.strict and not self._ignores(full):
                if findings is None or findings.stop_at_missing:
                    raise _MissingKeyError(f"{full} is not in the file.")
                findings.missing.append(full)
            return value
        if findings is not None:
            findings.asked.add(full)
            findings.latest = full
        stored = self._contents[full]
        if stored is None:
            return None
        if reason := _misfit(stored, value):
            self._refuse(key, reason)
            return value
        with parsing(full):
            array = stored.read()
        if (converted := _converted(array, value)) is None:
            kind = getattr(value, "dtype", type(value).__name__)
            self._refuse(key, f"has {array.dtype} values that {kind} cannot hold")
            return value
        if is_array(value) and can_write(value):
            copyto(value, converted)
            return value
        return converted

    def _refuse(self, key: str, reason: str) -> None:
        if self._findings is None:
            raise MismatchError(f"{self._full(key)} {reason}.")
        self._findings.unfit.setdefault(self._full(key), reason)

    def load(self, obj: Any) -> None:
        """Loads into ``obj``, or a dict of objects. After any error they are as they were."""
        with suppress(_MissingKeyError), all_or_nothing(obj):
            loader = self._for_one_pass(stop_at_missing=True)
            try:
                visit(obj, loader)
            except _MissingKeyError:
                raise
            except Exception as error:
                loader._check(finished=False)  # a refused value may be the cause
                if isinstance(error, _SURPRISES) and loader._findings and loader._findings.latest:
                    raise ValueError(
                        f"Cannot load {loader._findings.latest} or a key just before it: {error}. "
                        f"The file is damaged, or serialize expects another kind of value."
                    ) from error
                raise
            return loader._check(finished=True)
        with all_or_nothing(obj):  # once more, to list every fault
            loader, finished = self._for_one_pass(stop_at_missing=False), False
            with suppress(Exception):
                visit(obj, loader)
                finished = True
            loader._check(finished)
            raise MismatchError("A key is missing from the file, so nothing was loaded.")

    def _for_one_pass(self, stop_at_missing: bool) -> Self:
        loader = copy.copy(self)
        loader._findings = _Findings(stop_at_missing)
        return loader

    def _check(self, finished: bool) -> None:
        findings, extra = self._findings, []
        assert findings is not None
        if finished and self.strict:
            unasked = (key for key in self._contents if key not in findings.asked)
            extra = [key for key in unasked if key.startswith(self.path) and not self._ignores(key)]
        if findings.missing or findings.unfit or (extra and not self._extra_keys_only_warn):
            faults = findings.missing, extra, findings.unfit
            raise MismatchError(describe(*faults, self.path, self._contents))
        if finished and self.path and not any(key.startswith(self.path) for key in self._contents):
            warnings.warn(f"Nothing was loaded: no key starts with {self.path!r}.", stacklevel=4)
        if extra:
            warnings.warn("\n".join(listed("In the file, but not loaded", extra)), stacklevel=4)


def _misfit(stored: Stored, value: Any) -> str | None:
    """Says why ``stored`` cannot stand for ``value``, from its header alone."""
    if stored.dtype.hasobject:
        return "is a pickled object, which is never loaded"
    if value is None or isinstance(value, list | tuple):
        return None
    if stored.shape != (shape := getattr(value, "shape", ())):
        return f"has shape {stored.shape} in the file, but {shape} here"
    dtype = value.dtype if is_array(value) else np.asarray(value).dtype
    kinds = {stored.dtype.kind, dtype.kind}
    is_whole_number = not is_array(value) and kinds <= set("biuf")  # checked once it is read
    if len(kinds) == 1 or is_whole_number or kinds <= set("biu"):
        return None
    if stored.dtype.kind in "biu" and dtype.kind == "f":
        return None
    return f"is {stored.dtype} in the file, but {dtype} here"


def _converted(array: np.ndarray, like: Any) -> Any:
    """Returns ``array`` with the type of ``like``, or None if more than rounding would be lost."""
    if like is None:
        return array.item() if array.dtype.kind == "U" and array.ndim == 0 else array
    if isinstance(like, list | tuple):
        return (list if isinstance(like, list) else tuple)(array.tolist()) if array.ndim else None
    if isinstance(like, str | bytes):
        return array.item()
    dtype = like.dtype if is_array(like) else np.asarray(like).dtype
    result = converted_to(dtype, array)
    return result if result is None or is_array(like) else type(like)(result.item())
