"""Parts a worker process from what its copy of the data set would share with the others."""

import contextlib
import os
import random
import stat
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.datasets._reachable import holds_open_file, reachable

_DESCRIPTORS = "/proc/self/fd"


def file_positions(dataset: Any) -> dict[int, int]:
    """Returns the position of each file that is open for reading, by its descriptor.

    The parent notes these before it forks, since it may read on before the worker has started.
    """
    if not os.path.isdir(_DESCRIPTORS):
        if holds_open_file(dataset):
            raise RuntimeError(
                "MultiprocessIterator: the data set holds an open file, whose position forked "
                "workers would share on this system. Open it for each item, or use "
                "MultithreadIterator."
            )
        return {}
    import fcntl  # which Windows lacks

    files = {}
    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        with contextlib.suppress(OSError):  # closed since, as the listing's own is
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if stat.S_ISREG(status.st_mode) and flags & os.O_ACCMODE != os.O_WRONLY:
                identity = status.st_dev, status.st_ino
                files[descriptor] = identity, os.lseek(descriptor, 0, os.SEEK_CUR)
    # Writers do need to share a position.
    outputs = [files[descriptor][0] for descriptor in (1, 2) if descriptor in files]
    return {key: place for key, (identity, place) in files.items() if identity not in outputs}


def reopen_files(positions: dict[int, int], dataset: Any) -> None:
    """Gives this process a position of its own in each file, under the same descriptor.

    That serves every reader, be it zipfile, tarfile or a C library, and deleted files too.
    """
    for descriptor, position in positions.items():
        import fcntl

        try:
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        except OSError:  # another thread closed it before the fork
            continue
        try:
            if is_regular:
                with open(os.open(f"{_DESCRIPTORS}/{descriptor}", flags), "rb", 0) as own:
                    own.seek(position)
                    os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))
        except OSError:
            if holds_open_file(dataset):
                raise


def make_seeder(dataset: Any) -> Callable[[int, int], None]:
    """Returns a function of (seed, item number) that seeds the generators that an item may use."""
    held = (np.random.RandomState, np.random.BitGenerator, np.random.Generator, random.Random)
    shared = np.random.mtrand._rand, random.seed.__self__  # type: ignore[attr-defined]
    generators = [
        thing
        for thing in reachable(dataset)
        if issubclass(type(thing), held) and not any(thing is other for other in shared)
    ]
    torch = sys.modules.get("torch")  # torchvision's transforms draw from its generator

    def seed_all(seed: int, number: int) -> None:
        key = seed << 64 | number
        np.random.seed(_words(key, 4))
        random.seed(~key % 2**128)  # The same key would give it NumPy's numbers.
        for place, generator in enumerate(generators, 1):
            _reseed(generator, place << 128 | key)
        if torch is not None:
            torch.default_generator.manual_seed(hash((seed, number)) % 2**63)

    return seed_all


def _words(key: int, count: int) -> np.ndarray:
    return np.frombuffer(key.to_bytes(4 * count, "little"), "<u4")


def _reseed(generator: Any, key: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(key)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(_words(key, 5))
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(key).state
