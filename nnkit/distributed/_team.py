"""Makes the trainers of all ranks act as one. ``nnkit.training._team`` says what is asked of it.

A snapshot of a job has rank 0's keys as they are. Under ``_job/<rank>/`` it has only what differs
on that rank, so the parameters travel nowhere and are stored once.
"""

import copy
import dataclasses
import hashlib
import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nnkit.core.serializer import AbstractSerializer, parsed_json
from nnkit.distributed.communicator import Communicator
from nnkit.serializers._loading import Loader
from nnkit.serializers._saving import Gathered, arrays_of
from nnkit.serializers._tree import visit
from nnkit.training import triggers
from nnkit.training._entry import ExtensionEntry
from nnkit.training._team import SIZE_KEY, Team
from nnkit.training.extensions.snapshots import Snapshot
from nnkit.training.trainer import Trainer

T = TypeVar("T")

# These follow the progress alone, so they fire on all ranks at once without an exchange.
_IN_STEP = triggers.IntervalTrigger, triggers.ManualScheduleTrigger, triggers.OnceTrigger


class Ranks(Team):
    """The team of a communicator's ranks."""

    def __init__(self, comm: Communicator) -> None:
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self._stops_in_step = False

    def assign(self, entries: Iterable[ExtensionEntry], stop_trigger: Any) -> list[ExtensionEntry]:
        """An extension that some rank lacks is left alone: it must not wait for that rank."""
        known = _by_identity(entries)
        mine = type(stop_trigger) in _IN_STEP, set(known)
        stops, everyones = zip(*self.comm._channel.share(mine, "the start of Trainer.run"))
        self._stops_in_step, assigned = all(stops), []
        for key, entry in known.items():
            if all(key in theirs for theirs in everyones):
                if hasattr(entry.extension, "_team"):
                    entry.extension._team = self
                if getattr(entry.extension, "_leader_only", False):
                    if self.rank > 0:
                        continue
                elif self.rank > 0 and isinstance(entry.trigger, triggers.BestValueTrigger):
                    # Its value may be reported on rank 0 alone, whose decision holds anyway.
                    entry = dataclasses.replace(entry, trigger=self._agreed(lambda _: False))
                elif type(entry.trigger) not in _IN_STEP:
                    entry = dataclasses.replace(entry, trigger=self._agreed(entry.trigger))
            assigned.append(entry)
        return assigned

    def _agreed(self, trigger: Callable[[Trainer], bool]) -> Callable[[Trainer], bool]:
        return lambda trainer: self._leaders(trigger(trainer), "a trigger's decision")

    def _leaders(self, wish: bool, purpose: str) -> bool:
        return bool(self.comm._channel.begin(purpose, int(bool(wish)))[0])

    def should_stop(self, wish: bool) -> bool:
        return wish if self._stops_in_step else self._leaders(wish, "the decision to stop")

    def check_start(self, iteration: int) -> None:
        iterations = self.comm.allgather_obj(iteration)
        if len(set(iterations)) > 1:
            raise RuntimeError(
                f"The ranks would start from the iterations {iterations}: not all have loaded the "
                f"same snapshot. Add extensions.snapshot(autoload=True) on every rank, outside "
                f"`if comm.rank == 0`. Only rank 0 will write and read the file."
            )

    def ask_leader(self, question: Callable[[], T]) -> T:
        return self.comm.bcast_obj(question() if self.rank == 0 else None)

    def load(self, loadfun: Callable[[Any, Any], None], path: Path, target: Any) -> None:
        file = io.BytesIO(self.ask_leader(path.read_bytes))
        loadfun(file, _OwnPart(self, target))

    def collect(self, target: Any) -> Any:
        arrays = arrays_of(target)
        digests = {key: _digest(array) for key, array in arrays.items()}
        leaders = self.ask_leader(lambda: digests)
        own = {key: array for key, array in arrays.items() if digests[key] != leaders.get(key)}
        own["_lacks"] = np.asarray(json.dumps([key for key in leaders if key not in arrays]))
        parts = self.comm.gather_obj(own)
        if parts is None:
            return None
        for rank, part in enumerate(parts[1:], 1):
            arrays |= {f"_job/{rank}/{key}": array for key, array in part.items()}
        return Gathered(arrays | {SIZE_KEY: np.asarray(self.size)})

    def own_part(self, serializer: AbstractSerializer) -> AbstractSerializer:
        super().own_part(serializer)
        if not isinstance(serializer, Loader) or SIZE_KEY not in serializer:
            return serializer
        root, contents = serializer.path, serializer._contents
        key = f"_job/{self.rank}/_lacks"
        lacks = parsed_json(key, serializer(key, "[]")) if self.rank else []
        others = {key for key in contents if key.startswith(f"{root}_job/")}
        others |= {root + key for key in lacks}
        if serializer._findings is not None:  # a strict load must not miss them
            serializer._findings.asked |= others
        view, own = copy.copy(serializer), f"{root}_job/{self.rank}/"
        view._contents = {key: value for key, value in contents.items() if key not in others}
        for key in others:
            if key.startswith(own):
                view._contents[root + key.removeprefix(own)] = contents[key]
        return view


def _by_identity(entries: Iterable[ExtensionEntry]) -> dict[tuple, ExtensionEntry]:
    """Keys that tell which extensions are the same on different ranks.

    Names cannot: one that only rank 0 has may take a name, and push the next to ``name_1``.
    """
    found: dict[tuple, ExtensionEntry] = {}
    for entry in entries:
        extension, trigger = entry.extension, entry.trigger
        traits = [
            getattr(each, "__qualname__", type(each).__name__) for each in (extension, trigger)
        ]
        if isinstance(extension, Snapshot):  # a rank may save a model under a name of its own
            name = getattr(extension.filename, "__qualname__", str(extension.filename))
            traits.append("the trainer" if extension._saves_trainer else name)
        kind = tuple(traits)
        found[kind, sum(earlier == kind for earlier, _ in found)] = entry
    return found


def _digest(array: np.ndarray) -> tuple:
    if array.dtype.hasobject:  # stands for None
        return ()
    return array.shape, array.dtype.str, hashlib.sha256(np.ascontiguousarray(array).data).digest()


@dataclasses.dataclass
class _OwnPart:
    """Loads one rank's part of a job's snapshot into any object."""

    team: Ranks
    target: Any

    def serialize(self, serializer: AbstractSerializer) -> None:
        visit(self.target, self.team.own_part(serializer))
