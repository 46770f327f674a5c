"""Moves many arrays between host and GPU, in one transfer for each device and dtype."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module, is_gpu_array
from nnkit._base.devices import HOST, device_of, on_device_of


def views_of(flat: Array, shapes: Sequence[Shape]) -> list[Array]:
    """Cuts a flat array into views of these shapes."""
    views, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        views.append(flat[start:stop].reshape(shape))
        start = stop
    return views


def _gpu_groups(arrays: Sequence[Array]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, array in enumerate(arrays):
        if is_gpu_array(array):
            groups[device_of(array), array.dtype].append(index)
    return list(groups.values())


def on_host(arrays: Sequence[Array]) -> list[Array]:
    """Returns the arrays with host copies in place of those on a GPU. None stays None."""
    results = list(arrays)
    for indexes in _gpu_groups(arrays):
        group = [arrays[index] for index in indexes]
        with on_device_of(group[0]):
            flat = HOST.send(array_module(group[0]).concatenate([a.ravel() for a in group]))
        for index, view in zip(indexes, views_of(flat, [a.shape for a in group]), strict=True):
            results[index] = view
    return results


def write(targets: Sequence[Array], sources: Sequence[np.ndarray]) -> None:
    """Copies host arrays into arrays on any devices."""
    for target, source in zip(targets, sources, strict=True):
        if not is_gpu_array(target):
            target[...] = source
    for indexes in _gpu_groups(targets):
        group = [targets[index] for index in indexes]
        flat = device_of(group[0]).send(np.concatenate([sources[i].ravel() for i in indexes]))
        with on_device_of(flat):
            for target, view in zip(group, views_of(flat, [a.shape for a in group]), strict=True):
                target[...] = view
