"""Says how a file differs from the object that it was to be loaded into."""

from collections import Counter
from collections.abc import Collection, Iterable

MOST_LISTED = 20
LONGEST_QUOTE = 500  # characters; a damaged file may have a key of any length


class MismatchError(KeyError, ValueError):
    """Programs written for Chainer expect a KeyError for a key, and a ValueError for a shape."""

    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would quote it


def describe(
    missing: list[str],
    extra: list[str],
    unfit: dict[str, str],
    path: str,
    keys: Collection[str],
    strict: bool = True,
) -> str:
    """``keys`` are all those of the file, and ``path`` the prefix that the load looked under."""
    lines = ["The file does not fit the object, so nothing was loaded."]
    lines += listed("Missing from the file", missing)
    lines += listed("In the file, but not in the object", extra)
    lines += listed("Not fitting", [f"{key} {reason}" for key, reason in unfit.items()])
    wanted = [key.removeprefix(path) for key in missing]
    if paths := [f"path={found!r}" for found in _paths_with(wanted, keys) if found != path]:
        lines.append(f"The missing keys are elsewhere in the file. Pass {' or '.join(paths[:4])}.")
    elif parts := _paths_with(extra, wanted):
        lines.append(f"The file holds the part {parts[0].rstrip('/')!r}. Load it into that part.")
    else:
        lines.append("Build the object as it was when saved.")
        if (missing or extra) and strict:
            lines.append("Or pass strict=False to load only the keys that both have.")
        if unfit:
            lines.append("Or pass ignore_names=[...] to leave out the keys that do not fit.")
    return "\n".join(lines)


def listed(title: str, items: list[str]) -> list[str]:
    lines = [f"  {item[:LONGEST_QUOTE]}" for item in items[:MOST_LISTED]]
    if len(items) > MOST_LISTED:
        lines.append(f"  and {len(items) - MOST_LISTED} more")
    return [f"{title}:", *lines] if items else []


def _paths_with(names: Iterable[str], keys: Iterable[str]) -> list[str]:
    """Returns the prefixes under which ``keys`` has all of ``names``."""
    wanted = set(names)
    counts = Counter(
        key[:start]
        for key in keys
        for start in (0, *(i + 1 for i, letter in enumerate(key) if letter == "/"))
        if key[start:] in wanted
    )
    return [prefix for prefix, count in counts.items() if count == len(wanted)]
