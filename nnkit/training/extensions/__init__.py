"""Extensions that evaluate, report, save and schedule."""

from nnkit.training.extensions.diagnostics import DumpGraph, FailOnNonNumber, dump_graph
from nnkit.training.extensions.evaluator import Evaluator
from nnkit.training.extensions.log_report import LogReport
from nnkit.training.extensions.observations import MicroAverage, observe_lr, observe_value
from nnkit.training.extensions.plot_report import PlotReport
from nnkit.training.extensions.print_report import PrintReport
from nnkit.training.extensions.progress_bar import ProgressBar
from nnkit.training.extensions.schedules import (
    CosineShift,
    ExponentialShift,
    InverseShift,
    LinearShift,
    MultistepShift,
    PolynomialShift,
    StepShift,
    WarmupShift,
)
from nnkit.training.extensions.snapshots import snapshot, snapshot_object
from nnkit.training.extensions.tensorboard_report import TensorBoardReport

__all__ = [
    "CosineShift",
    "DumpGraph",
    "Evaluator",
    "ExponentialShift",
    "FailOnNonNumber",
    "InverseShift",
    "LinearShift",
    "LogReport",
    "MicroAverage",
    "MultistepShift",
    "PlotReport",
    "PolynomialShift",
    "PrintReport",
    "ProgressBar",
    "StepShift",
    "TensorBoardReport",
    "WarmupShift",
    "dump_graph",
    "observe_lr",
    "observe_value",
    "snapshot",
    "snapshot_object",
]
