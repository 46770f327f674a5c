"""The safetensors format, in which weights are published: named tensors and nothing else."""

import functools
import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.optional import require
from nnkit.core.serializer import NOTE_KEY
from nnkit.serializers._loading import Loader, Names, matches, name_list
from nnkit.serializers._mismatch import MismatchError, listed
from nnkit.serializers._saving import File, as_saved, values_of, writing
from nnkit.serializers._stored import Contents, Stored, checksum, naming, parsing, reading
from nnkit.serializers._tree import CHECKSUM_KEY, NONE_KEY, VERSION, VERSION_KEY, check_version

__all__ = ["LoadReport", "load_safetensors", "save_safetensors"]

Renaming = Mapping[str, str | None] | Callable[[str], str | None] | None

_NOTES_KEY = "__nnkit_notes__"
_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
}


class LoadReport(NamedTuple):
    """What ``load_safetensors`` skipped, by the file's names.

    Attributes:
        missing: The link has these, but the file does not.
        unexpected: The file has these, but the link does not.
        mismatched: Both have these, with shapes or values that do not fit.
    """

    missing: list[str]
    unexpected: list[str]
    mismatched: list[str]


def save_safetensors(path: File, link: Any, names: Renaming = None) -> None:
    """Saves a link's parameters and persistent values. A kill leaves the previous file whole.

    Args:
        path: A name or a binary file.
        link: The link, on any device.
        names: A dict or a function from a key of the link, such as ``"conv1/W"``, to its name in
            the file, or to None to leave it out. A key that a dict lacks is its own name.
    """
    library = require("safetensors.numpy", "The safetensors format")
    values, named = _values_of(link), dict[str, Any]()
    notes = _pop_notes(values)
    for key, name in _file_names(values, names).items():
        if named.setdefault(name, values[key]) is not values[key]:
            raise ValueError(f"Cannot save {key} as {name!r}: another value has that name.")
    metadata = {VERSION_KEY: str(VERSION)}
    if notes:
        metadata[_NOTES_KEY] = json.dumps(notes)
    if nones := [name for name, value in named.items() if value is None]:
        metadata[NONE_KEY] = json.dumps(nones)
    tensors = {name: _as_tensor(name, value) for name, value in named.items() if value is not None}
    metadata[CHECKSUM_KEY] = json.dumps({name: checksum(array) for name, array in tensors.items()})
    data = library.save(tensors, metadata)  # its save_file would set permissions of its own
    with writing(path) as stream:
        stream.write(data)


def load_safetensors(
    path: File,
    link: Any,
    names: Renaming = None,
    strict: bool = True,
    *,
    ignore_names: Names = None,
) -> LoadReport:
    """Loads weights into a link, wholly or not at all. Each keeps the link's dtype and device.

    Args:
        path: A name or a binary file. It may hold float16 and bfloat16.
        link: The link. A parameter that has no shape yet takes the file's.
        names: As in ``save_safetensors``. A value that is left out stays as it is.
        strict: Whether a missing, extra or misshapen tensor is an error. If not, it is skipped
            with a warning, unless none fits.
        ignore_names: Tensors of the file to pass over in silence: a name, a function that tells
            whether to pass a name over, or a list of these.

    Returns:
        What was skipped.
    """
    values, ignored = _values_of(link), name_list(ignore_names)
    _pop_notes(values)
    wanted = {
        k: name for k, name in _file_names(values, names).items() if not matches(name, ignored)
    }
    with naming(path):
        tensors = {name: t for name, t in _contents_of(path).items() if not matches(name, ignored)}
    notes = _pop_notes(tensors)
    contents = {key: tensors[name] for key, name in wanted.items() if name in tensors}
    owners = _owners(link, values)
    found = {owners[key] for key in contents}  # files often hold a shared parameter only once
    missing = [key for key in wanted if owners[key] not in found]
    unexpected = sorted(tensors.keys() - wanted.values())
    with naming(path):
        unfit = _conflicts(contents, owners)

    def faults() -> list[str]:
        label = {key: key if key == name else f"{name} ({key})" for key, name in wanted.items()}
        return [
            *listed("Missing from the file", [label[key] for key in missing]),
            *listed("In the file, but not in the link", unexpected),
            *listed("Not fitting", [f"{label.get(k, k)} {why}" for k, why in unfit.items()]),
        ]

    def judge(refused: dict[str, str]) -> None:
        unfit.update(refused)
        is_empty = bool(wanted) and contents.keys() <= unfit.keys()
        if is_empty and not strict:
            raise MismatchError("\n".join([_NOT_LOADED, *faults(), _RENAME]))
        if refused or (strict and faults()):
            raise MismatchError("\n".join([_NOT_LOADED, *faults(), _ADVICE]))

    while True:  # a link may refuse a value after it took it, so undo, and go again without
        usable = {key: stored for key, stored in contents.items() if key not in unfit}
        try:
            with naming(path):
                _WeightLoader(usable | notes, judge).load(link)
            break
        except MismatchError:
            if strict or usable.keys().isdisjoint(unfit):
                raise
    if faults():
        warnings.warn("\n".join([f"Not all of {path} was loaded.", *faults()]), stacklevel=2)
    return LoadReport([wanted[k] for k in missing], unexpected, [wanted.get(k, k) for k in unfit])


_NOT_LOADED = "The file does not fit the link, so nothing was loaded."
_RENAME = "No tensor fits. Pass names= to match the link's keys to the file's."
_ADVICE = (
    "Pass names= to match the link's keys to the file's, ignore_names= to pass over tensors, "
    "or strict=False to load what fits."
)


class _WeightLoader(Loader):
    """Hands the refused keys to ``judge``, whose error undoes the load."""

    def __init__(self, contents: Contents, judge: Callable[[dict[str, str]], None]) -> None:
        super().__init__(contents, strict=False, has_version=True)
        self._judge = judge

    def _check(self, finished: bool) -> None:
        assert self._findings is not None
        self._judge(self._findings.unfit)


def _values_of(link: Any) -> dict[str, Any]:
    if not hasattr(link, "namedparams"):
        raise TypeError(
            f"A safetensors file holds one link, got {type(link).__name__}. Pass the file, then "
            f"the link. Use save_npz and load_npz for optimizers, trainers and dicts."
        )
    return values_of(link)


def _pop_notes(values: dict[str, Any]) -> dict[str, Any]:
    return {key: values.pop(key) for key in list(values) if key.rpartition("/")[2] == NOTE_KEY}


def _file_names(values: dict[str, Any], names: Renaming) -> dict[str, str]:
    if not (names is None or callable(names) or isinstance(names, Mapping)):
        raise TypeError(f"names must be a dict or a function, got {type(names).__name__}.")
    result = {}
    for key in values:
        name = names(key) if callable(names) else (names or {}).get(key, key)
        if not isinstance(name, str | None) or name == "__metadata__":
            raise ValueError(f"names turns {key} into {name!r}, which cannot name a tensor.")
        if name is not None:
            result[key] = name
    return result


def _owners(link: Any, values: dict[str, Any]) -> dict[str, int | str]:
    """Gives the keys of a shared parameter or array one and the same mark."""
    params = {path[1:]: param for path, param in link.namedparams()}
    arrays = {key: value for key, value in values.items() if getattr(value, "ndim", 0)}
    shareable = params | arrays
    return {key: id(shareable[key]) if key in shareable else key for key in values}


def _conflicts(contents: Contents, owners: dict[str, int | str]) -> dict[str, str]:
    """Finds the keys that would overwrite a shared value with another."""
    firsts: dict[int | str, str] = {}
    conflicts = {}
    for key, stored in contents.items():
        first = firsts.setdefault(owners[key], key)
        if first != key and stored and (other := contents[first]):
            with parsing(key):
                if not np.array_equal(stored.read(), other.read(), equal_nan=True):
                    conflicts[key] = f"is shared with {first} here, but differs from it in the file"
    return conflicts


def _as_tensor(name: str, value: Any) -> np.ndarray:
    array = as_saved(name, value)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _DTYPES.values():
        raise TypeError(
            f"Cannot save {name} as safetensors: it is {dtype}, not real numbers. Leave it out "
            f"with names=, or use save_npz."
        )
    return np.asarray(array, dtype, order="C")  # the library ignores strides


def _contents_of(path: File) -> Contents:
    library = require("safetensors", "The safetensors format")
    with reading(path) as stream:
        if stream.seekable():
            stream.seek(0)
        data = stream.read()
    if data[8:9] != b"{" and data.startswith((b"PK\3\4", b"\x80")):
        raise ValueError(
            f"{path} is a zip archive or a pickle, not a safetensors file. PyTorch's .bin, .pt and "
            f".pth files can run code, and are never loaded: get the model's .safetensors file. "
            f"For an npz file, use load_npz."
        )
    with parsing(f"{path} as safetensors"):
        tensors = library.deserialize(data)  # checks the header against the bytes that are there
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = header.get("__metadata__") or {}
        check_version(int(metadata.get(VERSION_KEY, VERSION)))
        contents: Contents = dict.fromkeys(map(str, json.loads(metadata.get(NONE_KEY, "[]"))))
        for key, note in json.loads(metadata.get(_NOTES_KEY, "{}")).items():
            text = np.array(str(note))
            contents[key] = Stored((), text.dtype, text.copy)
        checksums = dict(json.loads(metadata.get(CHECKSUM_KEY, "{}")))
    for name, tensor in tensors:
        dtype = _DTYPES.get(tensor["dtype"], _DTYPES["F32"])
        read = functools.partial(_read, tensor, checksums.get(name))
        contents[name] = Stored(tuple(tensor["shape"]), dtype, read)
    return contents


def _read(tensor: dict[str, Any], expected: int | None) -> np.ndarray:
    kind, data = tensor["dtype"], tensor["data"]
    if kind == "BF16":  # the upper half of a float32
        array = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind in _DTYPES:
        array = np.frombuffer(data, _DTYPES[kind].newbyteorder("<")).astype(_DTYPES[kind])
    else:
        raise ValueError(f"it is {kind}, but nnkit reads only BF16, {', '.join(_DTYPES)}")
    array = array.reshape(tensor["shape"])
    if expected is not None and expected != checksum(array):
        raise ValueError(
            f"its checksum is wrong (after changing it on purpose, delete {CHECKSUM_KEY} from the "
            f"metadata)"
        )
    return array
