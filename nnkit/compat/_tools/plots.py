"""``VariableStatisticsPlot``, which draws how weights and gradients are spread over time."""

from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.devices import HOST
from nnkit._base.optional import require
from nnkit.compat._registry import provides
from nnkit.core import Link, Variable
from nnkit.training import Extension, Trainer, get_trigger
from nnkit.training.extensions import PlotReport
from nnkit.training.extensions._output import make_way, replacing_output

_HOME = "training.extensions.variable_statistics_plot"
_SIGMAS = (0, 0.13, 2.28, 15.87, 50, 84.13, 97.72, 99.87, 100)


@provides(f"{_HOME}.Reservoir")
class Reservoir:
    """Keeps at most ``size`` of the items that it is given, each with the same chance."""

    def __init__(self, size: int, data_shape: tuple[int, ...], dtype: Any = np.float32) -> None:
        self.size, self.counter = size, 0
        self.data, self.idxs = np.zeros((size, *data_shape), dtype), np.zeros(size, np.int32)

    def add(self, x: Any, idx: int | None = None) -> None:
        slot = self.counter if self.counter < self.size else np.random.randint(self.counter + 1)
        if slot < self.size:
            self.data[slot], self.idxs[slot] = x, self.counter if idx is None else idx
        self.counter += 1

    def get_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the items' numbers in rising order, and the items."""
        order = np.argsort(self.idxs[: self.counter])
        return self.idxs[order], self.data[order]


@provides(f"{_HOME}.Statistician")
class Statistician:
    def __init__(self, collect_mean: bool, collect_std: bool, percentile_sigmas: Any) -> None:
        self.collect_mean, self.collect_std = collect_mean, collect_std
        self.percentile_sigmas = percentile_sigmas

    def __call__(self, x: Any, axis: Any = 0, dtype: Any = np.float32) -> dict[str, Any]:
        return self.collect(x, axis)

    def collect(self, x: Any, axis: Any) -> dict[str, Any]:
        x, found = HOST.send(x), {}
        if self.collect_mean:
            found["mean"] = x.mean(axis)
        if self.collect_std:
            found["std"] = x.std(axis)
        if np.size(self.percentile_sigmas or ()):
            found["percentile"] = np.percentile(x, self.percentile_sigmas, axis)
        return found


def _variables_in(targets: Any) -> list[Variable]:
    if isinstance(targets, Variable):
        return [targets]
    if isinstance(targets, Link):
        return list(targets.params())
    return [variable for target in targets for variable in _variables_in(target)]


@provides("training.extensions.VariableStatisticsPlot")
class VariableStatisticsPlot(Extension):
    """Samples statistics of all of the targets' values together, and draws them at ``trigger``."""

    available = staticmethod(PlotReport.available)

    def __init__(
        self,
        targets: Any,
        max_sample_size: int = 1000,
        report_data: bool = True,
        report_grad: bool = True,
        plot_mean: bool = True,
        plot_std: bool = True,
        percentile_sigmas: Any = _SIGMAS,
        trigger: Any = (1, "epoch"),
        filename: str | None = None,
        figsize: Any = None,
        marker: str | None = None,
        grid: bool = True,
        *,
        file_name: str = "statistics.png",
    ) -> None:
        self._vars, self._trigger = _variables_in(targets), get_trigger(trigger)
        self._keys = ["data"] * bool(report_data) + ["grad"] * bool(report_grad)
        if not (self._vars and self._keys):
            raise ValueError("VariableStatisticsPlot: there is nothing to plot.")
        sigmas = () if percentile_sigmas is None else np.ravel(percentile_sigmas).tolist()
        self._statistician = Statistician(plot_mean, plot_std, sigmas)
        self._labels = ["mean"] * bool(plot_mean) + ["std"] * bool(plot_std)
        self._labels += [f"{sigma:g}%" for sigma in sigmas]
        self._samples = Reservoir(max_sample_size, (len(self._keys), len(self._labels)))
        self._filename = file_name if filename is None else filename
        self._figsize, self._marker, self._grid = figsize, marker, grid

    def _measure(self, key: str) -> np.ndarray:
        arrays = [HOST.send(a).ravel() for x in self._vars if (a := getattr(x, key)) is not None]
        if not arrays:
            return np.full(len(self._labels), np.nan)
        return np.hstack([[], *self._statistician(np.concatenate(arrays)).values()])

    def __call__(self, trainer: Trainer) -> None:
        self._samples.add([*map(self._measure, self._keys)], trainer.updater.iteration)
        if self._trigger(trainer):
            make_way(trainer, Path(trainer.out, self._filename))
            with replacing_output(trainer, self._filename) as draft:
                self.save_plot_using_module(draft, None)

    def save_plot_using_module(self, file_path: Any, plt: Any) -> None:
        """Draws on a figure of its own, so pyplot's state is left alone."""
        figure = require("matplotlib.figure", "VariableStatisticsPlot").Figure(self._figsize)
        iterations, values = self._samples.get_data()
        for i, key in enumerate(self._keys):
            axes = figure.add_subplot(1, len(self._keys), i + 1, title=key, xlabel="iteration")
            axes.grid(self._grid)
            for label, line in zip(self._labels, values[:, i].T):
                style = ":" if label.endswith("%") else "-"
                axes.plot(iterations, line, style, marker=self._marker, label=label)
        axes.legend(bbox_to_anchor=(1.02, 1), loc="upper left")
        kind = Path(self._filename).suffix[1:] or "png"
        figure.savefig(file_path, format=kind, bbox_inches="tight")
