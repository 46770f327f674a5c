"""Finds the links of a Sequential in files that do not key them by position.

Chainer numbers four links in a row 0, 3, 2, 1 in a Sequential, but 0, 1, 2, 3 in a ChainList, and
its files do not say which they hold. Format version 1 has the first order, and lists it.
"""

import itertools
import json
import re
from collections import defaultdict
from typing import Any, Literal

import numpy as np

from nnkit.core import Sequential
from nnkit.core.serializer import NUMBERS_KEY, is_numbering
from nnkit.serializers._mismatch import MismatchError
from nnkit.serializers._stored import Contents, Stored, parsing

Numbering = Literal["chainer", "position"] | None
Lists = dict[str, list[int]]  # by a Sequential's path, the number of each of its links in the file

_RANK = re.compile(r"(^|(?<=/))_job/\d+/")  # what a rank of a job holds follows rank 0's lists


def lists_in(contents: Contents) -> Lists:
    """Returns the numbers that a file lists."""
    lists = {}
    for key, stored in contents.items():
        is_candidate = stored and len(stored.shape) == 1 and stored.dtype.kind == "i"
        if stored and is_candidate and key.rpartition("/")[2] == NUMBERS_KEY:
            with parsing(key):
                numbers = stored.read().tolist()
            if is_numbering(numbers):
                lists[key.removesuffix(NUMBERS_KEY)] = numbers
    return lists


def by_position(key: str, lists: Lists) -> str:
    """Returns ``key`` with each listed number replaced by its link's position."""
    path, parts = "", []
    for part in key.split("/"):
        numbers = lists.get(path) or lists.get(_RANK.sub("", path), [])
        is_listed = _is_number(part) and int(part) < len(numbers)
        parts.append(str(numbers.index(int(part))) if is_listed else part)
        path += f"{part}/"
    return "/".join(parts)


def value_by_position(key: str, stored: Stored | None, lists: Lists) -> Stored | None:
    """One value holds keys itself: a job's list of those that a rank lacks."""
    if not (stored and key.endswith("/_lacks") and (rank := _RANK.search(key))):
        return stored
    root = key[: rank.start()]
    with parsing(key):
        keys = [by_position(root + name, lists) for name in json.loads(stored.read().item())]
    return Stored.of(np.asarray(json.dumps([name.removeprefix(root) for name in keys])))


def numbers_of(
    sequential: Sequential, contents: Contents, path: str, numbering: Numbering
) -> list[int]:
    """Returns the numbers of the links at ``path``, in a file that does not list them.

    They are those under which most values fit. It is an error if others fit as well.
    """
    own = {key.removeprefix(path): value for key, value in contents.items() if key.startswith(path)}
    branches, links = _branches(own), list(sequential.children())
    candidates = _candidates(sequential, branches, numbering)
    fits = [_total_fit(links, branches, numbers) for numbers in candidates]
    best = candidates[fits.index(max(fits))]
    if numbering is not None:
        return best
    swaps = itertools.combinations(range(len(links)), 2) if sequential._was_rearranged else ()
    for rival in itertools.chain(candidates, (_swapped(best, *pair) for pair in swaps)):
        moved = [i for i in range(len(links)) if rival[i] != best[i]]
        gain = sum(
            _fit(links[i], branches[str(rival[i])]) - _fit(links[i], branches[str(best[i])])
            for i in moved
        )
        pairs = ((branches[str(rival[i])], branches[str(best[i])]) for i in moved)
        if gain >= 0 and not all(itertools.starmap(_are_equal, pairs)):
            raise MismatchError(_describe_doubt(sequential, path))
    return best


def _candidates(
    sequential: Sequential, branches: dict[str, Contents], numbering: Numbering
) -> list[list[int]]:
    """The saved Sequential may have had more links or fewer, and some links save nothing."""
    here = len(sequential._children)
    saved = [int(name) + 1 for name in branches if _is_number(name)]
    there = max((count for count in saved if count <= here + len(saved)), default=here)
    # Chainer counts up for the first link and for each function before it, and then down.
    rising = sequential._layers.index(sequential._children[0]) + 1
    candidates = [] if numbering == "chainer" else [list(range(here))]
    for count in there, here:
        numbers = list(range(count))
        candidates.append([*numbers[:rising], *numbers[rising:][::-1], *range(count, here)])
    return candidates


def _total_fit(links: list[Any], branches: dict[str, Contents], numbers: list[int]) -> int:
    return sum(_fit(link, branches[str(number)]) for link, number in zip(links, numbers))


def _fit(link: Any, contents: Contents) -> int:
    """Counts a point for each value of ``link`` that is there, and one more if its shape fits."""
    branches, points = _branches(contents), 0
    for name in link._params | link._persistent:
        found = branches[name].values()  # the value, or an optimizer's state for it
        points += bool(found) + any(each and _takes(link, name, each.shape) for each in found)
    if isinstance(link, Sequential) and (links := list(link.children())):
        candidates = _candidates(link, branches, None)
        return points + max(_total_fit(links, branches, numbers) for numbers in candidates)
    return points + sum(_fit(child, branches[name]) for name, child in link._named_children())


def _takes(link: Any, name: str, shape: tuple[int, ...]) -> bool:
    value = getattr(link, name)
    if (array := getattr(value, "array", value)) is None:
        return shape != () and (name not in link._params or link._can_infer(name, shape))
    return getattr(array, "shape", ()) == shape


def _branches(contents: Contents) -> dict[str, Contents]:
    branches: dict[str, Contents] = defaultdict(dict)
    for key, stored in contents.items():
        name, _, rest = key.partition("/")
        branches[name][rest] = stored
    return branches


def _are_equal(first: Contents, second: Contents) -> bool:
    def values(stored: Stored | None) -> Any:
        return stored and (stored.shape, stored.dtype, stored.read().tobytes())

    with parsing("the links of a Sequential"):
        return first.keys() == second.keys() and all(
            values(first[key]) == values(second[key]) for key in first
        )


def _is_number(name: str) -> bool:
    return re.fullmatch(r"0|[1-9][0-9]{0,8}", name) is not None


def _swapped(numbers: list[int], i: int, j: int) -> list[int]:
    result = list(numbers)
    result[i], result[j] = result[j], result[i]
    return result


def _describe_doubt(sequential: Sequential, path: str) -> str:
    place = f" at {path!r}" if path else ""
    text = (
        f"The file does not say in which order it holds the links of the Sequential{place}, and "
        f"their shapes fit more than one, so nothing was loaded. Pass numbering='chainer' if "
        f"Chainer saved it from a Sequential, or numbering='position' if it is of a ChainList or "
        f"has the keys of nnkit's namedparams()."
    )
    if sequential._was_rearranged:
        text += (
            " If Chainer saved it after layers were inserted, load it into "
            "nnkit.ChainList(*links), with the links in the order of Chainer's model.children()."
        )
    return text
