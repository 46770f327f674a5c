"""Draws learning curves."""

import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nnkit._optional import require
from nnkit.serializer import AbstractSerializer
from nnkit.training._state import has, serialize_json
from nnkit.training.extensions._output import replacing_output
from nnkit.training.extensions.log_report import Averaging, as_names
from nnkit.training.trainer import Trainer


class PlotReport(Averaging):
    """Plots the means of reported numbers to a file. It needs matplotlib, but no display.

    Args:
        y_keys: A name or several, each of which gets a line.
        x_key: ``"iteration"``, ``"epoch"``, ``"elapsed_time"`` or a reported name.
        trigger: When a point is added. The extension itself must run at every iteration.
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

    def _record(self, trainer: Trainer, means: dict[str, Any]) -> None:
        means["elapsed_time"] = trainer.elapsed_time
        for key in self._y_keys:
            if key in means and self._x_key in means:
                self._data.setdefault(key, []).append([means[self._x_key], means[key]])
        if any(self._data.values()):
            self._draw(trainer)

    def _draw(self, trainer: Trainer) -> None:
        figure = require("matplotlib.figure", "PlotReport").Figure()  # pyplot never hears of it
        axes = figure.add_subplot(xlabel=self._x_key)
        axes.grid(self._grid)
        for key, points in self._data.items():
            if points:
                axes.plot(*zip(*points, strict=True), marker=self._marker, label=key)
        if self._postprocess is not None:
            self._postprocess(figure, axes, self._latest_summary)
        axes.legend(bbox_to_anchor=(1.02, 1), loc="upper left")
        with replacing_output(trainer, self._file_name) as draft:
            kind = Path(self._file_name).suffix[1:] or "png"
            figure.savefig(draft, format=kind, bbox_inches="tight")

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._data = serialize_json(serializer, f"_plot_{self._file_name}", self._data)
        if has(serializer["_summary"], "_names"):
            super().serialize(serializer)
