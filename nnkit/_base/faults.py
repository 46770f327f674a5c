"""Bad labels and indices that a GPU has found, and that the host has yet to hear of.

Asking after each check would make the host wait in every step. So a check writes what it finds to a
record on its device. While that is set, optimizers' kernels change nothing, and the next time that
the program reads a result, it gets the error. Only the main thread puts errors off like this, since
another's results may be read anywhere.
"""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nnkit._base.arrays import Array, array_module
from nnkit._base.configuration import config

_NOTE = (
    "A GPU found this after the call had returned, and optimizers have skipped their steps since. "
    "With nnkit.config.debug = True the call itself raises it."
)


class Complaint(NamedTuple):
    """An error whose message lacks the value."""

    kind: type[Exception]
    before: str
    after: str

    def about(self, value: int) -> Exception:
        return self.kind(f"{self.before}{value}{self.after}")


# A record holds the number of a complaint, or 0, and the value. Each dict is by device.
_records: dict[int, Array] = {}
unread: dict[int, Array] = {}  # the first word of those that checks have used since the last read
_numbers: dict[tuple[Complaint, bool], int] = {}  # with whether the value is unsigned
_numbering = threading.Lock()


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _error_in(record: Array) -> Exception | None:
    words = record.get()
    if not words[0]:
        return None
    record.fill(0)
    complaint, is_unsigned = list(_numbers)[int(words[0]) - 1]
    return complaint.about(int(words[1] if is_unsigned else words.view(np.int64)[1]))


@contextmanager
def reporting(ids: Array, complaint: Complaint) -> Iterator[tuple[Array, int]]:
    """Gives a check of ``ids`` the first word of its record, and the number to write there."""
    key, device = (complaint, ids.dtype.kind == "u"), ids.data.device_id
    with _numbering:
        number = _numbers.setdefault(key, len(_numbers) + 1)
    if config.debug or not _in_main_thread():
        record = array_module(ids).zeros(2, np.uint64)
        yield record[0], number
        if error := _error_in(record):
            raise error
        return
    if device not in _records:
        _records[device] = array_module(ids).zeros(2, np.uint64)
    if device not in unread:
        unread[device] = _records[device][0]
    yield unread[device], number


def raise_found() -> None:
    """Waits for the checks so far, and raises what one of them has found."""
    errors = []
    while unread and _in_main_thread():
        record = _records[unread.popitem()[0]]
        with record.device as device:
            device.synchronize()  # a check may be on any stream
            errors.append(_error_in(record))
    for error in filter(None, errors):
        error.add_note(_NOTE)
        raise error


def before_handing_out() -> None:
    """``raise_found``, in an accessor such as ``Variable.array``, unless nnkit called that."""
    if not sys._getframe(2).f_globals.get("__name__", "").startswith("nnkit."):
        raise_found()


def guard_for(array: Array) -> Array | int:
    """Returns what is nonzero, on the device of ``array``, if a check has failed."""
    if unread:
        device = array.data.device_id
        if len(unread) == 1 and device in unread:
            return unread[device]
        raise_found()  # a kernel cannot see another device's record
    return 0


atexit.register(raise_found)
os.register_at_fork(after_in_child=unread.clear)  # a child cannot use its parent's GPUs
