"""What the examples share: the options --device, --seed and --out, and their data."""

import argparse
import contextlib
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import nnkit

SAMPLE = Path(__file__).parent / "data"  # 5,000 training and 1,000 test images of Fashion-MNIST


def at_least(lowest: int) -> Callable[[str], int]:
    """An argparse type for a whole number."""

    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}, got {text}.")
        return int(text)

    return integer


def seed(text: str) -> int:
    """An argparse type for a number that NumPy takes as a seed."""
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to 2**32 - 1, got {text}.")
    return int(text)


def new_parser(name: str, description: str) -> argparse.ArgumentParser:
    """Returns a parser with the shared options. An example may define one of them anew."""
    parser = argparse.ArgumentParser(description=description, conflict_handler="resolve")
    parser.add_argument(
        "--device", default="-1", help="a GPU's number, or -1 for the CPU (default)"
    )
    parser.add_argument("--seed", type=seed, default=0)
    parser.add_argument("--out", type=Path, default=Path("result", name), metavar="DIR")
    return parser


@contextlib.contextmanager
def usage_errors(parser: argparse.ArgumentParser) -> Iterator[None]:
    """Reports a missing file, package or GPU as a message, not as a traceback."""
    try:
        yield
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        parser.error(str(error))


def set_up(parser: argparse.ArgumentParser, argv: list[str] | None) -> argparse.Namespace:
    """Reads the options, finds the device, makes the output folder and seeds the generators."""
    args = parser.parse_args(argv)
    with usage_errors(parser):
        args.device = nnkit.get_device(args.device)
        args.out.mkdir(parents=True, exist_ok=True)
    np.random.seed(args.seed)  # weights, dropout, augmentation and the order of the examples
    random.seed(args.seed)
    return args


def read_text(path: Path, min_length: int) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    if len(text) < min_length:
        raise ValueError(f"{path} has {len(text)} characters. Give at least {min_length}.")
    return text


def python_reference() -> str:
    """The text behind help(). Its topics overlap, and a repeat would leak into the held-out end."""
    paragraphs = "\n\n".join(topics.values()).split("\n\n")
    return "\n\n".join(dict.fromkeys(paragraphs))
