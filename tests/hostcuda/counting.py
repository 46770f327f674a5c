"""Counts what a piece of work asks of the device, without running its kernels."""

import collections
import contextlib
import importlib
import math
from unittest import mock

from nnkit.core.observers import Observer, observing
from tests import hostcuda


def _distinct_bytes(array):
    sizes = [size for size, stride in zip(array.shape, array.strides) if stride]
    return array.itemsize * math.prod(sizes)


def _with_bytes(call):
    """nnkit's general kernel takes plain pointers, so its operands are counted on the way in."""

    def counted(text, *operands, **options):
        if call.__qualname__.startswith(type(text).__name__):  # not again in the base class
            for parameter, x in zip(text.parameters, operands):
                if hasattr(x, "strides"):
                    kind = "written_bytes" if parameter.is_output else "read_bytes"
                    hostcuda.stats[kind] += _distinct_bytes(x)
        return call(text, *operands, **options)

    return counted


class _Ops(Observer):
    def applied(self, outputs):
        hostcuda.stats["ops"] += 1


@contextlib.contextmanager
def counting():
    """Gives a Counter, which is filled at the end with the growth of ``hostcuda.stats``.

    It also has "ops", and "waits": the times that the host stood still for the device.
    """
    batching = importlib.import_module("nnkit._kernels.gpu.batching")
    spent, before = collections.Counter(), hostcuda.stats.copy()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(hostcuda, "only_counts", True))
        stack.enter_context(observing(_Ops()))
        for kind in batching.Lines, batching.Map:
            stack.enter_context(mock.patch.object(kind, "__call__", _with_bytes(kind.__call__)))
        yield spent
    spent.update(hostcuda.stats - before)
    spent["waits"] = max(spent["d2h"], spent["synchronized"])
