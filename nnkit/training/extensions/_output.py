"""Where extensions write."""

from contextlib import AbstractContextManager
from pathlib import Path

from nnkit._files import replacing
from nnkit.training.trainer import Trainer


def output_path(trainer: Trainer, name: str) -> Path:
    """Returns the path of a file in the trainer's folder, and makes any folders on the way."""
    path = Path(trainer.out, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def replacing_output(trainer: Trainer, name: str) -> AbstractContextManager[Path]:
    return replacing(output_path(trainer, name))
