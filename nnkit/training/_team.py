"""The processes that train one model together. Here there is only one.

An optimizer that works with other processes has a ``_make_team`` method, which returns a subclass
of ``Team``. The trainer and its extensions ask that team whatever concerns the others.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.training._entry import ExtensionEntry

T = TypeVar("T")

SIZE_KEY = "_job/size"  # in a snapshot of several processes, their number


class Team:
    """A process on its own. Every member must call these methods, in the same order."""

    rank, size = 0, 1  # rank 0 leads: it prints, and reads and writes the files

    def assign(self, entries: Iterable[ExtensionEntry], stop_trigger: Any) -> list[ExtensionEntry]:
        """Returns the extensions that this process runs."""
        return list(entries)

    def check_start(self, iteration: int) -> None:
        """Raises an error unless all members start from the same iteration."""

    def ask_leader(self, question: Callable[[], T]) -> T:
        """Returns what ``question`` returns in the leader. The others do not call it."""
        return question()

    def should_stop(self, wish: bool) -> bool:
        """Returns the leader's wish."""
        return wish

    def collect(self, target: Any) -> Any:
        """Returns, in the leader, an object to save that holds every member's ``target``."""
        return target

    def load(self, loadfun: Callable[[Any, Any], None], path: Path, target: Any) -> None:
        """Loads the leader's file into each member's ``target``."""
        loadfun(path, target)

    def own_part(self, serializer: AbstractSerializer) -> AbstractSerializer:
        """Narrows a snapshot of the whole team to this member. It needs no exchange."""
        if isinstance(serializer, Deserializer) and SIZE_KEY in serializer:
            size = serializer(SIZE_KEY, self.size)
            if size != self.size:
                raise TeamSizeError(
                    f"The snapshot is of a job of {size} ranks, but this one has {self.size}. "
                    f"Resume with {size}, or load only the model from it, with a path such as "
                    f"path='updater/model:main/'."
                )
        return serializer


class TeamSizeError(ValueError):
    """A sound snapshot of another number of processes."""


ALONE = Team()


def team_of(updater: Any) -> Team:
    for optimizer in updater.get_all_optimizers().values():
        if hasattr(optimizer, "_make_team"):
            return optimizer._make_team()
    return ALONE
