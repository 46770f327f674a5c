"""The safetensors format, in which weights are published: named tensors and nothing else."""

import json
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.files import replacing
from nnkit._base.optional import require
from nnkit.core.serializer import NOTE_KEY
from nnkit.serializers._loading import Loader, Names, matches, name_list
from nnkit.serializers._mismatch import MismatchError, listed
from nnkit.serializers._saving import File, as_saved, is_path, values_of
from nnkit.serializers._stored import Contents, Stored, checksum, naming, parsing, reading, verify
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
    if not is_path(path, "write"):
        path.write(library.save(tensors, metadata))  # type: ignore[union-attr]
        return
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # the library puts a file there that only its owner can read
        try:
            library.save_file(tensors, draft, metadata)
        except Exception as error:  # it has one class for all faults, such as a full disk
            raise OSError(f"Cannot write {path}: {error}") from error
        draft.chmod(mode)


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
    with naming(path), open_safetensors(path) as everything:
        tensors = {name: t for name, t in everything.items() if not matches(name, ignored)}
        notes = _pop_notes(tensors)
        contents = {key: tensors[name] for key, name in wanted.items() if name in tensors}
        owners = _owners(link, values)
        found = {owners[key] for key in contents}  # files often hold a shared parameter only once
        missing = [key for key in wanted if owners[key] not in found]
        unexpected = sorted(tensors.keys() - wanted.values())
        unfit: dict[str, str] = {}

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


def _as_tensor(name: str, value: Any) -> np.ndarray:
    array = as_saved(name, value)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _DTYPES.values():
        raise TypeError(
            f"Cannot save {name} as safetensors: it is {dtype}, not real numbers. Leave it out "
            f"with names=, or use save_npz."
        )
    return np.asarray(array, dtype, order="C")  # the library ignores strides


@contextmanager
def open_safetensors(file: File) -> Iterator[Contents]:
    """Yields what the header describes. A tensor is read only when it is asked for."""
    library = require("safetensors", "The safetensors format")
    with ExitStack() as stack:
        stream = stack.enter_context(reading(file))
        if stream.seekable():
            stream.seek(0)
        head, name = stream.read(9), file
        if head[8:] != b"{" and head.startswith((b"PK\3\4", b"\x80")):
            raise ValueError(
                f"{file} is a zip archive or a pickle, not a safetensors file. PyTorch's .bin, .pt "
                f"and .pth files can run code, and are never loaded: get the model's .safetensors "
                f"file. For an npz file, use load_npz."
            )
        if stream is file or not stream.seekable():  # the library opens ordinary files, by name
            copy = stack.enter_context(tempfile.NamedTemporaryFile())
            copy.write(head)
            shutil.copyfileobj(stream, copy)
            copy.flush()
            name = copy.name
        with parsing(f"{file} as safetensors"):
            # Mapped pages would count as the process's memory, and fault if the file were cut.
            reader = stack.enter_context(library.safe_open(name, "numpy", backend="pread"))
            metadata = reader.metadata() or {}
            check_version(int(metadata.get(VERSION_KEY, VERSION)))
            contents: Contents = dict.fromkeys(map(str, json.loads(metadata.get(NONE_KEY, "[]"))))
            for key, note in json.loads(metadata.get(_NOTES_KEY, "{}")).items():
                contents[key] = Stored.of(np.array(str(note)))
            checksums = dict(json.loads(metadata.get(CHECKSUM_KEY, "{}")))
        yield contents | {k: _described(reader, k, checksums.get(k)) for k in reader.offset_keys()}


def _described(reader: Any, name: str, expected: int | None) -> Stored:
    header = reader.get_slice(name)
    kind = header.get_dtype()
    if kind == "BF16":
        require("ml_dtypes", "Reading bfloat16")  # importing it teaches NumPy the dtype
    dtype = _DTYPES.get(kind, _DTYPES["F32"])

    def read() -> np.ndarray:
        if kind not in (*_DTYPES, "BF16"):
            raise ValueError(f"it is {kind}, but nnkit reads only BF16, {', '.join(_DTYPES)}")
        array = reader.get_tensor(name).astype(dtype, copy=False)
        verify(array, expected, "the metadata")
        return array

    return Stored(tuple(header.get_shape()), dtype, read)
