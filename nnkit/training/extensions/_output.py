"""Where extensions write, and what becomes of the files that an earlier run left there."""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from nnkit._base.files import replacing
from nnkit.training.trainer import Trainer


def output_path(trainer: Trainer, name: str) -> Path:
    """Returns the path of a file in the trainer's folder, and makes any folders on the way."""
    path = Path(trainer.out, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def replacing_output(trainer: Trainer, name: str) -> AbstractContextManager[Path]:
    return replacing(output_path(trainer, name))


def claim(trainer: Trainer, path: Path) -> bool:
    """Notes that this run writes or removes ``path``, and tells whether that is new."""
    is_new = path not in trainer._claimed
    trainer._claimed.add(path)
    return is_new


def make_way(trainer: Trainer, path: Path) -> None:
    """Is called before ``path`` is replaced or removed. A resumed run owns what it finds."""
    if claim(trainer, path) and trainer._is_fresh:
        set_aside(trainer, path)


def set_aside(trainer: Trainer, path: Path) -> None:
    """Moves a file to ``earlier_1`` in the trainer's folder. The next run uses ``earlier_2``."""
    if not path.is_file():
        return
    numbers = itertools.count(1)
    while trainer._earlier is None:
        with suppress(FileExistsError):
            (folder := Path(trainer.out, f"earlier_{next(numbers)}")).mkdir()
            trainer._earlier = folder
    parts = path.relative_to(trainer.out).parts if path.is_relative_to(trainer.out) else path.parts
    target = trainer._earlier.joinpath(*(part for part in parts if part not in ("/", "..")))
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path.resolve(), target)  # a link stays a link


class Budget:
    """Holds a job whose cost grows with the run to a small share of the run's time."""

    def __init__(self, share: float) -> None:
        self._share, self._next_time = share, 0.0

    def is_due(self) -> bool:
        return time.perf_counter() >= self._next_time

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._next_time = start + (time.perf_counter() - start) / self._share
