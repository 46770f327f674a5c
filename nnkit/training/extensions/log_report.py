"""Averages what is reported, and keeps the averages as a log."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nnkit.core.reporter import DictSummary
from nnkit.core.serializer import AbstractSerializer
from nnkit.training._state import serialize_json, serialize_part
from nnkit.training._team import ALONE
from nnkit.training.extension import Extension
from nnkit.training.extensions._log_file import LogFile
from nnkit.training.extensions._output import claim, output_path, set_aside
from nnkit.training.trainer import Trainer
from nnkit.training.trigger import get_trigger, once_per_iteration


class Averaging(Extension):
    """Sums the observations, on their device, and hands ``_record`` each interval's means."""

    _file_name: str | None = None

    def __init__(self, keys: Iterable[str] | None, trigger: Any) -> None:
        self._keys = None if keys is None else as_names(keys)
        self._trigger = get_trigger(trigger)
        self._summary = DictSummary()

    @once_per_iteration
    def _accumulate_from(self, trainer: Trainer) -> None:
        observation = trainer.observation
        if self._keys is not None:
            observation = {key: observation[key] for key in self._keys if key in observation}
        self._summary.add(observation)

    @once_per_iteration
    def __call__(self, trainer: Trainer) -> None:
        self._accumulate_from(trainer)
        if trainer.is_before_training or self._trigger(trainer):
            means: dict[str, Any] = self._summary.compute_mean()
            means = {key: float(mean) for key, mean in means.items()}
            means |= {"epoch": trainer.updater.epoch, "iteration": trainer.updater.iteration}
            self._summary = DictSummary()
            self._record(trainer, means | {"elapsed_time": trainer.elapsed_time})

    def _record(self, trainer: Trainer, means: dict[str, Any]) -> None:
        raise NotImplementedError

    def _own_file_name(self, trainer: Trainer) -> str:
        """Reports that share a name write ``log``, ``log_1`` and so on, in the order of adding."""
        path = Path(str(self._file_name))
        added = (entry.extension for entry in trainer._extensions.values())
        reports = [getattr(each, "_log_report", None) or each for each in added]  # PrintReport's
        namesakes = dict.fromkeys(
            id(each)
            for each in reports
            if isinstance(each, Averaging) and Path(str(each._file_name)) == path
        )
        number = [*namesakes, id(self)].index(id(self))
        stem, dot, suffix = path.name.rpartition(".")
        if not (stem and suffix.isalnum()):  # the dot may be in a field, as in {loss:.2f}
            stem, dot, suffix = path.name, "", ""
        return str(path.with_name(f"{stem}_{number}{dot}{suffix}") if number else path)

    def serialize(self, serializer: AbstractSerializer) -> None:
        serialize_part(serializer, "_trigger", self._trigger)
        serialize_part(serializer, "_summary", self._summary)


def as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class LogReport(Averaging):
    """Logs the mean of each reported number, with ``epoch``, ``iteration`` and ``elapsed_time``.

    Args:
        keys: The names to log, or None for all.
        trigger: When an entry is added, which holds the means of all iterations since the last.
        postprocess: May change each entry, a dict, before it is added.
        filename: The JSON file, formatted with the entry's values. The default is ``log_name``.
            It has null for a NaN or an infinity.
        log_name: An older name for ``filename``. None writes no file.
    """

    _team = ALONE  # each of several processes keeps a log, and the first writes its own

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[dict[str, Any]], None] | None = None,
        filename: str | None = None,
        *,
        log_name: str | None = "log",
    ) -> None:
        super().__init__(keys, trigger)
        self._postprocess = postprocess
        self._file_name = log_name if filename is None else filename
        self._log: list[dict[str, Any]] = []
        self._file: LogFile | None = None

    @property
    def log(self) -> list[dict[str, Any]]:
        """The entries so far."""
        return self._log

    def _record(self, trainer: Trainer, means: dict[str, Any]) -> None:
        if self._postprocess is not None:
            self._postprocess(means)
        self._log.append(means)
        if self._file_name is not None and self._team.rank == 0:
            path = output_path(trainer, self._own_file_name(trainer).format(**means))
            if self._file is None or self._file.path != path or self._file.entries is not self._log:
                self._file = LogFile(path, self._log)
            if claim(trainer, path) and self._file.holds_other_entries():
                set_aside(trainer, path)
            self._file.write()

    def finalize(self) -> None:
        if self._file is not None:
            self._file.close()

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        log = serialize_json(serializer, "_log", self._log)
        if log is not self._log and not all(isinstance(entry, dict) for entry in log):
            raise ValueError("The file is damaged: an entry of _log is not a dict.")
        self._log = log
