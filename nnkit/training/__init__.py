"""A training loop that logs, evaluates, plots, saves and resumes."""

from nnkit.training import extension, extensions, trainer, trigger, triggers, updater, updaters
from nnkit.training._accumulation import accumulate_gradients
from nnkit.training._weight_average import WeightAverage
from nnkit.training.extension import (
    PRIORITY_EDITOR,
    PRIORITY_READER,
    PRIORITY_WRITER,
    Extension,
    make_extension,
)
from nnkit.training.trainer import Trainer
from nnkit.training.trigger import IntervalTrigger, get_trigger
from nnkit.training.updater import StandardUpdater, Updater

__all__ = [
    "PRIORITY_EDITOR",
    "PRIORITY_READER",
    "PRIORITY_WRITER",
    "Extension",
    "IntervalTrigger",
    "StandardUpdater",
    "Trainer",
    "Updater",
    "WeightAverage",
    "accumulate_gradients",
    "extension",
    "extensions",
    "get_trigger",
    "make_extension",
    "trainer",
    "trigger",
    "triggers",
    "updater",
    "updaters",
]
