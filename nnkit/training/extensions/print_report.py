"""Prints the log as a table."""

import numbers
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from tqdm import tqdm

from nnkit.core.serializer import AbstractSerializer
from nnkit.training.extension import Extension
from nnkit.training.extensions.log_report import LogReport, as_names
from nnkit.training.trainer import Trainer


class PrintReport(Extension):
    """Prints a line for each new entry of a ``LogReport``, above any progress bar.

    Args:
        entries: The names of the columns.
        log_report: The name of one of the trainer's extensions, or a ``LogReport`` that is not in
            the trainer, which this one then runs.
        out: A text stream. The default is ``sys.stdout``.
    """

    _leader_only = True

    def __init__(
        self,
        entries: Iterable[str],
        log_report: str | LogReport = "LogReport",
        out: TextIO | None = None,
    ) -> None:
        self._entries, self._log_report, self._out = as_names(entries), log_report, out
        self._printed = 0

    def _runs_the_log(self, trainer: Trainer) -> bool:
        others = (entry.extension for entry in trainer._extensions.values())
        return not isinstance(self._log_report, str) and self._log_report not in others

    def _accumulate_from(self, trainer: Trainer) -> None:
        if isinstance(self._log_report, LogReport) and self._runs_the_log(trainer):
            self._log_report._accumulate_from(trainer)

    def __call__(self, trainer: Trainer) -> None:
        report = self._log_report
        if isinstance(report, str):
            report = trainer.get_extension(report)
        elif self._runs_the_log(trainer):
            report(trainer)
        for entry in report.log[self._printed :]:
            if self._printed == 0:
                self._print(self._entries)
            self._print([entry.get(key, "") for key in self._entries])
            self._printed += 1

    def _print(self, values: list[Any]) -> None:
        texts = [f"{value:g}" if _is_fraction(value) else str(value) for value in values]
        widths = [max(10, len(key)) for key in self._entries]
        out = self._out or sys.stdout
        tqdm.write("  ".join(map(str.ljust, texts, widths)), file=out)
        out.flush()

    def finalize(self) -> None:
        if isinstance(self._log_report, LogReport):
            self._log_report.finalize()

    def serialize(self, serializer: AbstractSerializer) -> None:
        if not isinstance(self._log_report, str):
            self._log_report.serialize(serializer["_log_report"])


def _is_fraction(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral)
