"""Reads a file, gzipped or not, without trusting the sizes that it claims.

``gzip`` and ``tarfile`` set no limit on what they unpack, and ``read(n)`` allocates ``n`` at once.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A gzipped file may grow to the larger of these. MNIST grows 5 times, a gzip bomb 1,000 times.
MAX_GROWTH = 50
ALWAYS_ALLOWED = 16 << 20
_CHUNK = 1 << 20


class Reader:
    """Hands out exact numbers of bytes. Memory grows only with the data that is really there."""

    def __init__(self, path: Path, stream: Any, is_gzipped: bool) -> None:
        self.path, self._stream, self._is_gzipped = path, stream, is_gzipped
        size = path.stat().st_size
        self._allowed = max(ALWAYS_ALLOWED, MAX_GROWTH * size) if is_gzipped else size

    def damaged(self, reason: object) -> ValueError:
        return ValueError(f"{self.path} is damaged ({reason}). Delete it and download it again.")

    def read(self, count: int) -> bytearray:
        self._spend(count)
        data = bytearray()
        while len(data) < count:
            if not (chunk := self._stream.read(min(_CHUNK, count - len(data)))):
                raise self.damaged(f"it promises {count} more bytes but holds {len(data)}")
            data += chunk
        return data

    def skip_rest(self) -> int:
        """Returns the number of bytes left. Only at the end does gzip test its checksum."""
        count = 0
        while chunk := self._stream.read(_CHUNK):
            self._spend(len(chunk))
            count += len(chunk)
        return count

    def _spend(self, count: int) -> None:
        if count <= self._allowed:
            self._allowed -= count
        elif self._is_gzipped:
            raise ValueError(
                f"{self.path} promises over {MAX_GROWTH} times its own size, so it is damaged or "
                f"a gzip bomb. Download it again, or unpack it yourself if you trust it."
            )
        else:
            raise self.damaged(f"it promises {count} more bytes but holds {self._allowed}")


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """Opens ``path``. Its first bytes say if it is gzipped: browsers unpack without renaming."""
    with path.open("rb") as file:
        is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
        with gzip.GzipFile(fileobj=file) if is_gzipped else file as stream:
            reader = Reader(path, stream, is_gzipped)
            try:
                yield reader
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise reader.damaged(error) from None
