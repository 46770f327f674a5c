"""Loads an object from the contents of a file of any format, wholly or not at all."""

import copy
import json
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import array_module, can_write
from nnkit._base.devices import HOST, copyto, is_array
from nnkit._base.numbers import choice
from nnkit.core.serializer import NUMBERS_KEY, Deserializer, converted_to
from nnkit.serializers._mismatch import MismatchError, describe, listed
from nnkit.serializers._numbering import (
    Lists,
    Numbering,
    by_position,
    lists_in,
    numbers_of,
    value_by_position,
)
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
    """A string stands for a key, or for a branch and all that is in it."""
    return any(
        name(key) if callable(name) else f"{key}/".startswith(f"{name.rstrip('/')}/")
        for name in names
    )


def _as_key(name: Name, path: str) -> Name:
    """A name may have the slash of ``namedparams``, and may leave ``path`` out."""
    if callable(name):
        return name
    name = name.strip("/")
    return name if f"{name}/".startswith(path) else path + name


@dataclass
class _Findings:
    """What one pass over an object has found. All branches share it."""

    stop_at_missing: bool
    latest: str | None = None  # the key that was read last
    asked: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # missing, in a load that is not strict
    places: dict[int, dict[str, Any]] = field(default_factory=dict)  # loaded arrays, by their base
    unfit: dict[str, str] = field(default_factory=dict)


class _MissingKeyError(KeyError):
    """Reaches ``serialize``, which may catch it to stay able to read its older files."""


class Loader(Branching, Deserializer):
    """The deserializer of every format."""

    _extra_keys_only_warn = False  # for programs written for Chainer, which ignores such keys
    _findings: _Findings | None = None  # None outside ``load``: a fault is then raised at once

    def __init__(
        self,
        contents: Contents,
        path: str = "",
        strict: bool = True,
        ignore_names: Names = None,
        numbering: Numbering = None,
        has_version: bool = False,
    ) -> None:
        choice("load", "numbering", numbering, ("chainer", "position", None))
        self._contents, self.path, self.strict = contents, as_prefix(path), strict
        self.ignore_names = [_as_key(name, self.path) for name in name_list(ignore_names)]
        self._file_keys: dict[str, str] = {}  # what the file calls the keys that were renumbered
        self._renumbered: set[str] = set()  # the paths of those Sequentials
        if lists := lists_in(contents):
            self._renumber(lists)
        self._numbering = "position" if has_version or lists else numbering

    def _renumber(self, lists: Lists) -> None:
        """Keys the links by position, for all branches of this loader."""
        old, file_keys = dict(self._contents), dict(self._file_keys)
        self._contents.clear()
        self._file_keys.clear()
        for key, stored in old.items():
            new = by_position(key, lists)
            self._contents[new] = value_by_position(key, stored, lists)
            self._file_keys[new] = file_keys.get(key, key)
        self._renumbered |= {by_position(path, lists) for path in lists}

    def _numbers_of(self, sequential: Any) -> list[int]:
        positions = list(range(len(sequential._children)))
        if self.path in self._renumbered or not positions:
            return positions
        if self._full(NUMBERS_KEY) in self._contents:
            self._refuse(NUMBERS_KEY, "is damaged: it does not number the links")
        elif self._numbering != "position":
            numbers = self._unlisted_numbers(sequential)
            if numbers != positions:
                self._renumber({self.path: numbers})
        return positions

    def _unlisted_numbers(self, sequential: Any) -> list[int]:
        return numbers_of(sequential, self._contents, self.path, self._numbering)

    def __contains__(self, key: str) -> bool:
        full = self._full(key)
        return full in self._contents and not self._ignores(full)

    def _ignores(self, key: str) -> bool:
        return matches(key, self.ignore_names)

    def __call__(self, key: str, value: Any) -> Any:
        full, findings = self._full(key), self._findings
        if key not in self:
            if self._ignores(full):
                return value
            if self.strict and (findings is None or findings.stop_at_missing):
                raise _MissingKeyError(f"{full} is not in the file.")
            if findings is not None:
                (findings.missing if self.strict else findings.skipped).append(full)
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
            self._write(key, value, converted)
            converted = value
        if is_array(converted):
            self._note_place(key, converted)
        return converted

    def _sharers_of(self, array: Any) -> dict[str, Any]:
        places = {} if self._findings is None else self._findings.places
        return places.setdefault(id(array if array.base is None else array.base), {})

    def _note_place(self, key: str, array: Any) -> None:
        self._sharers_of(array)[self._full(key)] = array

    def _write(self, key: str, array: Any, values: np.ndarray) -> None:
        """Refuses to change what another key has put in the same memory."""
        before = [
            (name, other, HOST.send(other).tobytes())
            for name, other in self._sharers_of(array).items()
            if other is array or array_module(array).may_share_memory(array, other)
        ]
        (_kernels.assign if type(array) is np.ndarray else copyto)(array, values)
        for name, other, data in before:
            if HOST.send(other).tobytes() != data:
                self._refuse(key, f"is shared with {name} here, but differs from it in the file")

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
        loader._contents, loader._file_keys = dict(self._contents), dict(self._file_keys)
        loader._renumbered = set(self._renumbered)
        return loader

    def _check(self, finished: bool) -> None:
        findings, extra = self._findings, []
        assert findings is not None
        if finished and (self.strict or not findings.asked):
            known = findings.asked | {path + NUMBERS_KEY for path in self._renumbered}
            unasked = (key for key in self._contents if key not in known)
            extra = [key for key in unasked if key.startswith(self.path) and not self._ignores(key)]
        if finished and findings.skipped and not findings.asked:
            faults = findings.skipped, extra, findings.unfit
            self._found_nothing(describe(*faults, self.path, self._contents, strict=False))
        extra = extra if self.strict else []
        if findings.missing or findings.unfit or (extra and not self._extra_keys_only_warn):
            faults = findings.missing, extra, findings.unfit
            raise MismatchError(describe(*faults, self.path, self._contents))
        if extra:
            warnings.warn("\n".join(listed("In the file, but not loaded", extra)), stacklevel=4)

    def _found_nothing(self, description: str) -> None:
        raise MismatchError(description)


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
