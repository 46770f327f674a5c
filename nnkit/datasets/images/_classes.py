"""Numbers the classes of a data set so that its labels agree with those of the training set."""

import gc
import re
import unicodedata
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

SPLIT = re.compile(
    r"(?P<prefix>.*[-_])?(?P<part>train|val|test|eval)(?:ing|id|idation|uation)?"
    r"[-_ ]?(?:set|data|images|labels|\d+)?",
    re.I,
)

# The classes of each data set in use, and the folder or table that it came from.
_in_use: weakref.WeakKeyDictionary[Any, tuple[Path | None, list[str]]] = weakref.WeakKeyDictionary()


def composed(name: str) -> str:
    """macOS stores é as e and an accent, which would sort and compare differently."""
    return unicodedata.normalize("NFC", name)


def some(names: Iterable[Any]) -> str:
    names = [str(name)[:200] for name in names]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def settle_classes(
    dataset: Any,
    source: Path | None,
    names: list[str],
    given: Iterable[str] | None,
    names_in: Callable[[Path], list[str]],
) -> list[str]:
    """Returns the class names in the order of their labels.

    Args:
        dataset: The data set that is being made.
        source: Its folder or table, if it has one.
        names: The sorted names that occur in it.
        given: The user's ``classes``.
        names_in: Returns the sorted names in another such source, or none.
    """
    where = source or "The list of pairs"
    if given is not None:
        classes = [composed(str(name)) for name in given]
        if len(set(classes)) < len(classes):
            raise ValueError(f"classes must list each name once, got {some(classes)}.")
        if unknown := sorted(set(names) - set(classes)):
            raise ValueError(
                f"{where} has images in {some(unknown)}, but the classes are {some(classes)}. "
                f"Rename or remove those, or add them to classes."
            )
    else:
        classes = names if source is None else _as_in_training(source, names, names_in)
        if _rival(source, classes):
            gc.collect()  # it may be garbage, and when that is collected must not matter
        if rival := _rival(source, classes):
            raise _disagreement(where, classes, *rival)
    _in_use[dataset] = source, classes
    return classes


def _as_in_training(
    source: Path, names: list[str], names_in: Callable[[Path], list[str]]
) -> list[str]:
    """Gives ``val`` the classes of the ``train`` beside it, which this program may never read."""
    split = SPLIT.fullmatch(source.stem)
    if split and split["part"].lower() == "train":
        return names
    others = {path: found for path in _training_sets_beside(source) if (found := names_in(path))}
    if split and len(set(map(tuple, others.values()))) == 1:
        path, classes = others.popitem()
        if unknown := sorted(set(names) - set(classes)):
            raise ValueError(
                f"{source} has images in {some(unknown)}, but the classes of {path} are "
                f"{some(classes)}. Rename or remove those, or list the classes in classes=."
            )
        return classes
    for path, classes in others.items():
        if _disagree(names, classes):
            raise _disagreement(source, names, path, classes)
    return names


def _training_sets_beside(source: Path) -> list[Path]:
    """For ``pets_val.csv``, those such as ``pets_train.csv``."""
    own = SPLIT.fullmatch(source.stem)
    prefix = own["prefix"] if own else None
    try:
        paths = sorted(source.parent.iterdir())
    except OSError:  # a folder may be entered and yet not be listed
        return []
    return [
        path
        for path in paths
        if (split := SPLIT.fullmatch(path.stem))
        and (split["prefix"], split["part"].lower(), path.suffix)
        == (prefix, "train", source.suffix)
    ]


def _rival(source: Path | None, classes: list[str]) -> tuple[Path | None, list[str]] | None:
    """Finds a data set in use that disagrees. An earlier reading of the same source may."""
    for other, theirs in list(_in_use.values()):
        if (other is None or other != source) and _disagree(classes, theirs):
            return other, theirs
    return None


def _disagree(ours: list[str], theirs: list[str]) -> bool:
    """Tells whether two sets have a class in common, and yet a label means two things."""
    ours, theirs = ([name.casefold() for name in names] for names in (ours, theirs))
    return not set(ours).isdisjoint(theirs) and any(a != b for a, b in zip(ours, theirs))


def _disagreement(where: Any, ours: list[str], other: Any, theirs: list[str]) -> ValueError:
    label = next(i for i, (a, b) in enumerate(zip(ours, theirs)) if a != b)
    return ValueError(
        f"{where} has other classes than {other or 'another list of pairs'}, so label {label} "
        f"would be {ours[label]!r} here and {theirs[label]!r} there. Give both the same classes, "
        f"as with classes=train.classes. If they are for different models, list this one's own in "
        f"classes=."
    )
