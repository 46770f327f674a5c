"""Writes the log in TensorBoard's format."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnkit._base.optional import require
from nnkit.core.statistics import is_number
from nnkit.training.extensions._output import output_path, set_aside
from nnkit.training.extensions.log_report import LogReport
from nnkit.training.trainer import Trainer


class TensorBoardReport(LogReport):
    """Logs the mean of each reported number for TensorBoard, by iteration. Needs ``tensorboardX``.

    A snapshot holds the entries, and a resumed run writes its file afresh from those. So each step
    appears once, even if the earlier run got further.

    Args:
        keys: The names to log, or None for all.
        trigger: When a point is added, which is the mean of all iterations since the last.
        folder: Where the events go, in the trainer's folder.
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        folder: str = "tensorboard",
    ) -> None:
        require("tensorboardX", "TensorBoardReport")
        super().__init__(keys, trigger, log_name=None)
        self._folder = folder
        self._writer: Any = None

    def _record(self, trainer: Trainer, means: dict[str, Any]) -> None:
        if self._team.rank == 0:
            if self._writer is None:
                self._start(trainer)
            self._writer.write(_event(means, time.time()))
            self._writer.flush()
        super()._record(trainer, means)

    def _start(self, trainer: Trainer) -> None:
        suffix, now = f".{self.name}".replace("/", "_"), time.time()
        name = f"events.out.tfevents.{now:.6f}{suffix}"  # TensorBoard reads in the names' order
        path = output_path(trainer, str(Path(self._folder, name)))
        earlier = [file for file in path.parent.glob("events.out.*") if file.name.endswith(suffix)]
        self._writer = require("tensorboardX", "TensorBoardReport").RecordWriter(str(path))
        for header in _headers(now):
            self._writer.write(header)
        for entry in self._log:
            self._writer.write(_event(entry, now - trainer.elapsed_time + entry["elapsed_time"]))
        self._writer.flush()
        for file in earlier:
            if trainer._is_fresh or file.stat().st_size > path.stat().st_size:
                set_aside(trainer, file)  # it has points that this run lacks
            else:
                file.unlink()

    def finalize(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def _headers(now: float) -> list[bytes]:
    """The second tells a TensorBoard that is running to forget what it has read."""
    events = require("tensorboardX.proto.event_pb2", "TensorBoardReport")
    start = events.SessionLog(status=events.SessionLog.START)
    headers = {"file_version": "brain.Event:2"}, {"session_log": start}
    return [events.Event(wall_time=now, **each).SerializeToString() for each in headers]


def _event(entry: dict[str, Any], when: float) -> bytes:
    events = require("tensorboardX.proto.event_pb2", "TensorBoardReport")
    event = events.Event(wall_time=when, step=entry["iteration"])
    for key, value in entry.items():
        if key not in ("iteration", "elapsed_time") and is_number(value):
            event.summary.value.add(tag=key, simple_value=value)
    return event.SerializeToString()
