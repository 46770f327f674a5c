"""Keeps a growing list in a JSON file, at a constant cost for each entry."""

import json
import os
from pathlib import Path
from typing import Any

from nnkit._base.files import replacing
from nnkit.training._state import to_json
from nnkit.training.extensions._output import Budget

_END = b"\n]"


def encoded(entries: list[Any]) -> bytes:
    """JSON has no NaN and no infinity, so these become null."""
    plain = json.loads(to_json(entries), parse_constant=lambda _: None)
    return json.dumps(plain, indent=4).encode()


class LogFile:
    """A file that holds the whole list after each ``write``.

    It is replaced whole where that takes little of the run's time, and else extended in place.
    """

    def __init__(self, path: Path, entries: list[Any]) -> None:
        self.path, self.entries = path, entries
        self._budget = Budget(share=0.02)
        self._count = self._count_when_whole = 0
        self._stamp: tuple | None = None

    def holds_other_entries(self) -> bool:
        """Tells whether writing would lose anything that the file has now."""
        start = self.path.read_bytes().rstrip().removesuffix(_END) if self.path.is_file() else b""
        return not encoded(self.entries).startswith(start)

    def write(self) -> None:
        can_extend = 0 < self._count < len(self.entries) and self._stamp == self._read_stamp()
        if can_extend and not self._budget.is_due():
            self._extend()
        else:
            self._replace()
        self._count, self._stamp = len(self.entries), self._read_stamp()

    def close(self) -> None:
        """Syncs the last entries, with any changes that were made to earlier ones."""
        if self._count != self._count_when_whole:
            self._replace()

    def _replace(self) -> None:
        with self._budget.spending(), replacing(self.path) as draft:
            draft.write_bytes(encoded(self.entries))
        self._count_when_whole = len(self.entries)

    def _extend(self) -> None:
        text = b"," + encoded(self.entries[self._count :]).removeprefix(b"[")
        with open(self.path, "r+b") as stream:
            end = stream.seek(0, os.SEEK_END)
            stream.write(b" " * (len(text) - len(_END)))  # if the disk fills up, it is still JSON
            stream.seek(end - len(_END))
            stream.write(text)

    def _read_stamp(self) -> tuple | None:
        """Tells the file as it was left from one that something else has written."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
