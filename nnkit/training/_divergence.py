"""Notices that training has diverged, so that no finite snapshot gives way to a useless one."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnkit._base.arrays import array_module
from nnkit._base.devices import is_array, on_device_of
from nnkit.core import Link
from nnkit.serializers._saving import values_of


def links_in(target: Any) -> dict[str, Link]:
    """Returns the models of a trainer, an updater, an optimizer, a link or a dict of these."""
    target = getattr(target, "updater", target) if not isinstance(target, Link) else target
    if isinstance(target, Link):
        return {"": target}
    if hasattr(target, "get_all_optimizers"):
        target = target.get_all_optimizers()
    if isinstance(target, Mapping):
        parts = ((name, links_in(part)) for name, part in target.items())
        return {f"{name}/{key}": link for name, links in parts for key, link in links.items()}
    return {"": target.target} if isinstance(getattr(target, "target", None), Link) else {}


class Divergence:
    """Counts NaNs and infinities against those that a model starts with, as in a mask."""

    def __init__(self) -> None:
        self._allowed: dict[str, int] | None = None
        self._latest_file: Path | None = None

    def start(self, links: dict[str, Link]) -> None:
        if self._allowed is None:
            self._allowed = _count(links)

    def find(self, links: dict[str, Link]) -> str | None:
        """Returns the key of an array that has gained any."""
        counts = _count(links)
        allowed = self._allowed = counts if self._allowed is None else self._allowed
        return next((key for key, count in counts.items() if count > allowed.get(key, 0)), None)

    def note_saved(self, path: Path, key: str) -> None:
        """Only the latest of the diverged files is kept."""
        previous, self._latest_file = self._latest_file, path
        if previous is None:
            warnings.warn(
                f"Training has diverged: {key} holds a NaN or an infinity. It is saved as {path}, "
                f"and the last finite snapshot is kept. Lower the learning rate, and resume.",
                stacklevel=2,
            )
        elif previous != path:
            previous.unlink(missing_ok=True)


def as_diverged(name: str) -> str:
    """Returns a name that ``autoload`` and ``n_retains`` pass over."""
    return str(Path(name).with_name(f"diverged_{Path(name).name}"))


def _count(links: dict[str, Link]) -> dict[str, int]:
    counts = {}
    for key, value in values_of(links).items():
        if is_array(value) and value.dtype.kind == "f":
            with on_device_of(value):
                counts[key] = value.size - int(array_module(value).isfinite(value).sum())
    return counts
