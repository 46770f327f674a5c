"""Checks that a long training run holds its memory flat while its shapes keep changing.

Every step has a new batch size, height and width, so anything kept per shape would pile up, and a
heap that fragments would grow. Resident memory is read after each step. The run is cut into twenty
periods: the check fails if the floor or the peak of the last five is more than MARGIN above that of
periods 2 to 6. (In the first, the bounded caches fill.) Linux only.
"""

import argparse
import mmap
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import training, transforms
from nnkit.training import extensions

MARGIN = 4.0  # MB
PERIODS = 20
EARLY, LATE = slice(1, 6), slice(-5, None)
LOWEST, HIGHEST = (2, 8, 8), (12, 64, 64)  # batch size, height and width: 35,739 shapes


def build_net() -> nnkit.Sequential:
    return nnkit.Sequential(
        L.Convolution2D(3, 16, 3, pad=1),
        L.BatchNormalization(16),
        F.relu,
        lambda x: F.max_pooling_2d(x, 2),
        L.Convolution2D(16, 32, 3, pad=1),
        L.BatchNormalization(32),
        F.relu,
        L.Convolution2D(32, 32, 3, stride=2, pad=1, groups=32),
        lambda x: F.average_pooling_2d(x, 2, stride=1),
        L.Convolution2D(32, 32, 1),
        lambda x: F.dropout(F.mean(x, axis=(2, 3)), 0.1),
        L.Linear(32, 10),
    )


class ChangingShapes(nnkit.iterators.SerialIterator):
    """Augmented random images, in batches whose shape is drawn afresh each time."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        images = self.rng.random((200, 3, 40, 40), np.float32)
        pairs = nnkit.datasets.TupleDataset(images, self.rng.integers(10, size=len(images)))
        super().__init__(nnkit.datasets.TransformDataset(pairs, lambda pair: self.augment(pair)), 2)

    def __next__(self) -> list:
        self.batch_size, *size = self.rng.integers(LOWEST, HIGHEST, endpoint=True).tolist()
        self.augment = transforms.Compose(
            [transforms.RandomResizedCrop(tuple(size)), transforms.RandomFlip()]
        )
        return super().__next__()

    next = __next__


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


class Watch:
    """A stop trigger that keeps each period's lowest and highest memory, and prints them."""

    def __init__(self, minutes: float) -> None:
        self.minutes, self.start = minutes / PERIODS, time.monotonic()
        self.floors: list[float] = []
        self.peaks: list[float] = []
        self.floor, self.peak = np.inf, 0.0

    def __call__(self, trainer: training.Trainer) -> bool:
        now = resident_mb()
        self.floor, self.peak = min(self.floor, now), max(self.peak, now)
        minute = (time.monotonic() - self.start) / 60
        if minute >= (len(self.peaks) + 1) * self.minutes:
            steps = trainer.updater.iteration
            print(f"{minute:6.1f} {steps:8} {self.floor:9.1f} {self.peak:8.1f}", flush=True)
            self.floors.append(self.floor)
            self.peaks.append(self.peak)
            self.floor, self.peak = np.inf, 0.0
        return len(self.peaks) == PERIODS


def growth(floors: list[float], peaks: list[float]) -> tuple[float, float]:
    """How far the floor and the peak rose from the early periods to the late ones."""
    return min(floors[LATE]) - min(floors[EARLY]), max(peaks[LATE]) - max(peaks[EARLY])


def main() -> None:
    parser = argparse.ArgumentParser("python -m checks.memory", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="(default: 20)")
    watch = Watch(parser.parse_args().minutes)
    optimizer = nnkit.optimizers.Adam().setup(L.Classifier(build_net()))
    print("minute    steps  floor MB  peak MB")
    with tempfile.TemporaryDirectory() as out:
        trainer = training.Trainer(
            training.StandardUpdater(ChangingShapes(), optimizer), watch, out
        )
        trainer.extend(extensions.LogReport(trigger=(1000, "iteration")))
        trainer.run()
    floor, peak = growth(watch.floors, watch.peaks)
    print(f"The floor moved by {floor:+.1f} MB and the peak by {peak:+.1f} MB; {MARGIN} may pass.")
    if max(floor, peak) > MARGIN:
        sys.exit("Memory grew.")


if __name__ == "__main__":
    main()
