"""Turns a path or a hub id into files on this disk."""

import os
import re
from pathlib import Path

from nnkit._base.files import PathLike
from nnkit._base.optional import require

_WEIGHTS, _CONFIG, _HUB = "model.safetensors", "config.json", "hf://"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.(safe\w*|\w*tensors?|st|npz|npy|pth?|bin|ckpt|h5|hdf5|onnx)$", re.I)


def find(weights: PathLike) -> tuple[Path, Path | None]:
    """Returns the file of weights, and the config.json that was published with it."""
    if not isinstance(weights, str | os.PathLike):
        raise TypeError(
            f"weights must be a file, a hub id such as 'timm/resnet18.a1_in1k', or None, got "
            f"{weights!r}. Give the number of classes as num_classes=."
        )
    if isinstance(weights, str) and weights.startswith(_HUB):
        return _download(weights.removeprefix(_HUB))
    path, hint = Path(weights).expanduser(), ""
    if isinstance(weights, str) and _looks_like_an_id(weights) and not path.exists():
        if not path.parent.is_dir():
            return _download(weights)
        hint = f" {path.parent} is a folder here, so for the hub write '{_HUB}{weights}'."
    if path.is_dir():
        path /= _WEIGHTS
    if not path.is_file():
        hint = hint or " Give a file, or a hub id such as 'timm/resnet18.a1_in1k'."
        raise FileNotFoundError(f"The weights {path.absolute()} do not exist.{hint}")
    config = path.with_name(_CONFIG)
    return path, config if path.name == _WEIGHTS and config.is_file() else None


def _looks_like_an_id(text: str) -> bool:
    return bool(_HUB_ID.fullmatch(text)) and not _FILE_SUFFIX.search(text)


def _download(repo: str) -> tuple[Path, Path | None]:
    hub = require("huggingface_hub", f"Downloading {repo}")
    errors = require("huggingface_hub.utils", f"Downloading {repo}")
    try:
        weights = Path(hub.hf_hub_download(repo, _WEIGHTS))
    except errors.LocalEntryNotFoundError as error:
        raise _unreachable(repo, repo) from error
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"{repo} is neither a file here nor an open model on the hub. Check the spelling; for "
            f"a private or gated model, set HF_TOKEN."
        ) from error
    except errors.EntryNotFoundError as error:
        raise FileNotFoundError(
            f"{repo} has no {_WEIGHTS}. If it has another safetensors file, download that and "
            f"give its path."
        ) from error
    # The snapshot's folder is named by its commit: this asks the hub only if the cache cannot tell.
    revision = weights.parent.name
    known = hub.try_to_load_from_cache(repo, _CONFIG, revision=revision)
    if known is not None:
        return weights, Path(known) if isinstance(known, str) else None
    try:
        return weights, Path(hub.hf_hub_download(repo, _CONFIG, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        raise _unreachable(repo, f"The {_CONFIG} of {repo}") from error
    except errors.EntryNotFoundError:
        return weights, None


def _unreachable(repo: str, missing: str) -> ConnectionError:
    folder, url = repo.rpartition("/")[2], f"https://huggingface.co/{repo}/resolve/main"
    return ConnectionError(
        f"{missing} is not in the cache, and the hub cannot be reached. Elsewhere, download\n"
        f"  {url}/{_WEIGHTS}\n  {url}/{_CONFIG}\n"
        f"Put both in a folder, such as {folder}, and give that folder as the weights."
    )
