"""Where extensions write."""

from contextlib import AbstractContextManager
from pathlib import Path

from nnkit._files import replacing
from nnkit.training.trainer import Trainer


def replacing_output(trainer: Trainer, name: str) -> AbstractContextManager[Path]:
    """``replacing`` for a file in the trainer's folder, or in a folder below it."""
    path = Path(trainer.out, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return replacing(path)
