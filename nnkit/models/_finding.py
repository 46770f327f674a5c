"""Turns a path or a hub id into files on this disk."""

import json
import os
import re
from pathlib import Path
from typing import Any

from nnkit._base.files import PathLike
from nnkit._base.optional import require

WEIGHTS, CONFIG, _HUB = "model.safetensors", "config.json", "hf://"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.(safe\w*|\w*tensors?|st|npz|npy|pth?|bin|ckpt|h5|hdf5|onnx)$", re.I)


class Folder:
    """The files that were published as one model."""

    def __init__(self, name: str) -> None:
        self.name = name

    def file(self, name: str) -> Path | None:
        """Returns None if there is no such file."""
        path = Path(self.name, name)
        return path if path.is_file() else None

    def json(self, name: str, kind: type = dict) -> Any:
        """Returns what a file holds, or None if there is no such file."""
        if (path := self.file(name)) is None:
            return None
        try:
            value = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"Cannot use {path}: it is not JSON ({error}).") from error
        if not isinstance(value, kind):
            raise ValueError(f"Cannot use {path}: it must hold a {kind.__name__}.")
        return value


class _Repository(Folder):
    """A model on the hub. All its files come from the commit that the first came from."""

    revision: str | None = None

    def file(self, name: str) -> Path | None:
        hub = require("huggingface_hub", f"Downloading {self.name}")
        errors = require("huggingface_hub.utils", f"Downloading {self.name}")
        if self.revision is not None:  # the hub is asked only if the cache cannot tell
            known = hub.try_to_load_from_cache(self.name, name, revision=self.revision)
            if known is not None:
                return Path(known) if isinstance(known, str) else None
        try:
            path = Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except errors.LocalEntryNotFoundError as error:
            response = getattr(error.__cause__, "response", None)
            if getattr(response, "status_code", None) == 404:  # a mirror, which says no more
                return None
            raise self._unreachable(name) from error
        except errors.RepositoryNotFoundError as error:
            raise FileNotFoundError(
                f"{self.name} is neither a file here nor an open model on the hub. Check the "
                f"spelling; for a private or gated model, set HF_TOKEN."
            ) from error
        except errors.EntryNotFoundError:
            return None
        self.revision = path.parents[name.count("/")].name  # a snapshot is named by its commit
        return path

    def _unreachable(self, name: str) -> ConnectionError:
        missing = f"The {name} of {self.name}" if self.revision else self.name
        url = f"https://huggingface.co/{self.name}/resolve/main"
        urls = [f"  {url}/{each}\n" for each in dict.fromkeys([WEIGHTS, CONFIG, name])]
        return ConnectionError(
            f"{missing} is not in the cache, and the hub cannot be reached. Elsewhere, download\n"
            f"{''.join(urls)}Put them in a folder, such as {self.name.rpartition('/')[2]}, with "
            f"the model's other JSON files, and give that folder in place of the id."
        )


def locate(source: PathLike) -> Folder | Path:
    """Returns the folder or the hub's model, or a single file, that ``source`` names."""
    if isinstance(source, str) and source.startswith(_HUB):
        return _Repository(source.removeprefix(_HUB))
    path, hint = Path(source).expanduser(), ""
    if isinstance(source, str) and _looks_like_an_id(source) and not path.exists():
        if not path.parent.is_dir():
            return _Repository(source)
        hint = f" {path.parent} is a folder here, so for the hub write '{_HUB}{source}'."
    if path.is_dir():
        return Folder(str(path.absolute()))
    if not path.is_file():
        hint = hint or " Give a path, or a hub id with its owner, such as 'timm/resnet18.a1_in1k'."
        raise FileNotFoundError(f"The weights {path.absolute()} do not exist.{hint}")
    return path


def find(weights: PathLike) -> tuple[Path, Folder | None]:
    """Returns the one file of weights, and the folder that was published with it."""
    if not isinstance(weights, str | os.PathLike):
        raise TypeError(
            f"weights must be a file, a hub id such as 'timm/resnet18.a1_in1k', or None, got "
            f"{weights!r}. Give the number of classes as num_classes=."
        )
    found = locate(weights)
    if isinstance(found, Path):
        return found, Folder(str(found.parent)) if found.name == WEIGHTS else None
    if (path := found.file(WEIGHTS)) is None:
        raise no_weights(found)
    return path, found


def no_weights(folder: Folder) -> FileNotFoundError:
    return FileNotFoundError(
        f"{folder.name} has no {WEIGHTS}, so its weights do not exist in a form that nnkit reads. "
        f"PyTorch's .bin files can run code, and are never loaded. If it has another safetensors "
        f"file, put that in a folder under this name."
    )


def _looks_like_an_id(text: str) -> bool:
    return bool(_HUB_ID.fullmatch(text)) and not _FILE_SUFFIX.search(text)
