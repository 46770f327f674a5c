"""Draws learning curves."""

import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nnkit._base.optional import require
from nnkit.core.reporter import DictSummary
from nnkit.core.serializer import AbstractSerializer
from nnkit.training._state import has, serialize_json
from nnkit.training.extensions._output import Budget, make_way, replacing_output
from nnkit.training.extensions.log_report import Averaging, as_names
from nnkit.training.trainer import Trainer

_ALWAYS_DRAWN = 20  # points


class PlotReport(Averaging):
    """Plots the means of reported numbers to a file. It needs matplotlib, but no display.

    Names are shown as they are, never as formulas. Past the first 20 points, drawing takes at most
    a tenth of the run's time, and the last point is drawn when the run ends.

    Args:
        y_keys: A name or several, each of which gets a line.
        x_key: ``"iteration"``, ``"epoch"``, ``"elapsed_time"`` or a reported name.
        trigger: When a point is added.
        postprocess: ``postprocess(figure, axes, summary)`` may change the plot before it is saved.
        filename: Its extension chooses the format. The default is ``file_name``.
        marker: The mark at each point, or None.
        grid: Whether to draw a grid.
        file_name: An older name for ``filename``.
    """

    _leader_only = True

    def __init__(
        self,
        y_keys: str | Iterable[str],
        x_key: str = "iteration",
        trigger: Any = (1, "epoch"),
        postprocess: Callable[..., None] | None = None,
        filename: str | None = None,
        marker: str | None = "x",
        grid: bool = True,
        *,
        file_name: str = "plot.png",
    ) -> None:
        self._data: dict[str, list] = {key: [] for key in as_names(y_keys)}
        super().__init__([*self._data, x_key], trigger)
        self._y_keys, self._x_key, self._postprocess = list(self._data), x_key, postprocess
        self._file_name = file_name if filename is None else filename
        self._marker, self._grid = marker, grid
        self._budget = Budget(share=0.1)
        self._undrawn: tuple[Trainer, DictSummary] | None = None

    @staticmethod
    def available() -> bool:
        """Tells whether matplotlib is installed."""
        return importlib.util.find_spec("matplotlib") is not None

    def initialize(self, trainer: Trainer) -> None:
        """Fails now, rather than after the first epoch, if matplotlib is missing."""
        require("matplotlib.figure", "PlotReport")

    def __call__(self, trainer: Trainer) -> None:
        self._latest_summary = self._summary  # for postprocess
        super().__call__(trainer)
        if self._undrawn is not None:
            is_short = max(map(len, self._data.values())) <= _ALWAYS_DRAWN
            if is_short or self._budget.is_due():
                self._catch_up()

    def finalize(self) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        if self._undrawn is not None:
            (trainer, self._latest_summary), self._undrawn = self._undrawn, None
            with self._budget.spending():
                self._draw(trainer)

    def _record(self, trainer: Trainer, means: dict[str, Any]) -> None:
        for key in self._y_keys:
            if key in means and self._x_key in means:
                self._data.setdefault(key, []).append([means[self._x_key], means[key]])
        if any(self._data.values()):
            self._undrawn = trainer, self._latest_summary

    def _draw(self, trainer: Trainer) -> None:
        figure = require("matplotlib.figure", "PlotReport").Figure()  # pyplot never hears of it
        axes = figure.add_subplot(xlabel=_as_text(self._x_key))
        axes.grid(self._grid)
        for key, points in self._data.items():
            if points:
                axes.plot(*zip(*points, strict=True), marker=self._marker, label=_as_text(key))
        if self._postprocess is not None:
            self._postprocess(figure, axes, self._latest_summary)
        axes.legend(bbox_to_anchor=(1.02, 1), loc="upper left")
        name = self._own_file_name(trainer)
        make_way(trainer, Path(trainer.out, name))
        with replacing_output(trainer, name) as draft:
            kind = Path(name).suffix[1:] or "png"
            figure.savefig(draft, format=kind, bbox_inches="tight")

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._data = serialize_json(serializer, f"_plot_{self._file_name}", self._data)
        if has(serializer["_summary"], "_names"):
            super().serialize(serializer)


def _as_text(name: str) -> str:
    """Matplotlib reads a formula between dollar signs, and hides a label that starts with ``_``."""
    return " " * name.startswith("_") + name.replace("$", r"\$")
