"""What Chainer has beyond nnkit: more names, and changes to nnkit's own classes."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

ADDED: dict[str, Any] = {}  # by path below ``chainer``; one here hides nnkit's of the same path
PATCHES: list[tuple[Any, str, Callable[[Any], Any]]] = []

_ABSENT = object()
_originals: list[tuple[Any, str, Any]] = []


def provides(*paths: str) -> Callable[[T], T]:
    """Makes a value known under paths such as ``"links.NegativeSampling"``."""

    def register(value: T) -> T:
        ADDED.update(dict.fromkeys(paths, value))
        return value

    return register


def patches(owner: Any, name: str) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Registers a function from ``owner``'s present attribute, or None, to its replacement."""

    def register(replace: Callable[[Any], Any]) -> Callable[[Any], Any]:
        PATCHES.append((owner, name, replace))
        return replace

    return register


def removes(owner: Any, *names: str) -> None:
    """Registers attributes that ``owner`` is to lose."""
    PATCHES.extend((owner, name, lambda _: _ABSENT) for name in names)


def apply_patches() -> None:
    for owner, name, replace in PATCHES[len(_originals) :]:
        replacement = replace(getattr(owner, name, None))
        _originals.append((owner, name, vars(owner).get(name, _ABSENT)))
        _assign(owner, name, replacement)


def undo_patches() -> None:
    while _originals:
        _assign(*_originals.pop())


def _assign(owner: Any, name: str, value: Any) -> None:
    if value is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
