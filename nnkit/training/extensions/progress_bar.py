"""Shows how far training has come."""

import sys
from shutil import get_terminal_size
from typing import Any, TextIO

from tqdm import tqdm

from nnkit._base.numbers import real
from nnkit.training.extension import Extension
from nnkit.training.trainer import Trainer
from nnkit.training.trigger import progress


class Bar(tqdm):
    """Shows only on a terminal, and is wiped when it closes."""

    monitor_interval = 0  # no thread, which would make forking a worker unsafe

    def __init__(self, out: TextIO | None = None, **options: Any) -> None:
        out = out or sys.stdout
        quiet = not (hasattr(out, "isatty") and out.isatty())
        super().__init__(file=out, disable=quiet, leave=False, miniters=0, **options)


class ProgressBar(Extension):
    """Shows the progress and the time left. It prints nothing unless ``out`` is a terminal.

    Args:
        training_length: Such as ``(20, "epoch")``. The default is the stop trigger's, if any.
        update_interval: The most iterations between redraws. It also redraws twice a second.
        bar_length: The most characters in the bar itself.
        out: A text stream. The default is ``sys.stdout``.
    """

    _leader_only = True

    def __init__(
        self,
        training_length: tuple[float, str] | None = None,
        update_interval: int = 100,
        bar_length: int = 50,
        out: TextIO | None = None,
    ) -> None:
        real("ProgressBar", "update_interval", update_interval, minimum=1)
        self._training_length, self._update_interval = training_length, update_interval
        self._bar_length, self._out = bar_length, out
        self._bar: Any = None
        self._total: float | None = None
        self._unit = "iteration"

    def _open(self, trainer: Trainer) -> None:
        try:
            length = self._training_length or trainer.stop_trigger.get_training_length()  # type: ignore[attr-defined]
        except AttributeError:
            length = None, "iteration"
        self._total, self._unit = length
        count = "{unit} {n:.2f}" if self._unit == "epoch" else "{unit} {n}"
        if self._total is None:
            layout = count + " [{elapsed}]"
        else:
            # Room for the numbers, so that a narrow terminal does not cut them off.
            width = max(5, min(self._bar_length, get_terminal_size().columns - 50))
            bar = f"{{percentage:3.0f}}%|{{bar:{width}}}| "
            layout = bar + count + "/{total} [{elapsed}<{remaining}]"
        self._bar = Bar(
            self._out,
            total=self._total,
            initial=self._position(trainer),
            unit=self._unit,
            bar_format=layout,
            mininterval=0.5,
        )

    def _position(self, trainer: Trainer) -> float:
        position = progress(trainer, self._unit)
        return position if self._total is None else min(position, self._total)

    def __call__(self, trainer: Trainer) -> None:
        if self._bar is None:
            self._open(trainer)
        if not self._bar.disable:
            self._bar.n = self._position(trainer)
            if not self._bar.update(0) and trainer.updater.iteration % self._update_interval == 0:
                self._bar.refresh()

    def finalize(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
