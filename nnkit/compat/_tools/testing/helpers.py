"""Assertions, round trips through files, mocks and random matrices."""

import os
import pkgutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit import serializers
from nnkit._base.devices import HOST, is_array
from nnkit._base.optional import require
from nnkit.compat._registry import provides
from nnkit.core import as_array
from nnkit.training import Trainer


@provides("testing.assert_allclose", "gradient_check.assert_allclose")
def assert_allclose(
    x: Any, y: Any, atol: float = 1e-5, rtol: float = 1e-4, verbose: bool = True
) -> None:
    x, y = (HOST.send(a) if is_array(a) else a for a in (as_array(x), as_array(y)))
    np.testing.assert_allclose(x, y, atol=atol, rtol=rtol, verbose=verbose)


@provides("testing.assert_warns")
@contextmanager
def assert_warns(expected: Any) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not any(issubclass(warning.category, expected) for warning in caught):
        raise AssertionError(f"Expected a warning of {expected}, got {[*map(str, caught)]}.")


@provides("testing.run_module")
def run_module(name: str, file: str) -> None:
    """Runs the tests of a file that was started as a script, and exits with their result."""
    if name == "__main__":
        sys.exit(require("pytest", "testing.run_module").main([file, "-v"]))


@provides("testing.save_and_load")
def save_and_load(src: Any, dst: Any, filename: str, saver: Any, loader: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        saver(os.path.join(folder, filename), src)
        loader(os.path.join(folder, filename), dst)


@provides("testing.save_and_load_npz")
def save_and_load_npz(src: Any, dst: Any) -> None:
    save_and_load(src, dst, "saved.npz", serializers.save_npz, serializers.load_npz)


@provides("testing.save_and_load_hdf5")
def save_and_load_hdf5(src: Any, dst: Any) -> None:
    save_and_load(src, dst, "saved.h5", serializers.save_hdf5, serializers.load_hdf5)


@provides("testing.patch")
def patch(target: str, *args: Any, **kwargs: Any) -> Any:
    """``mock.patch``, with a mock that passes its calls on to what it replaces."""
    from unittest import mock

    if "wraps" not in kwargs:
        kwargs["wraps"] = pkgutil.resolve_name(target)
    return mock.patch(target, *args, **kwargs)


@provides("testing.get_trainer_with_mock_updater")
def get_trainer_with_mock_updater(
    stop_trigger: Any = (10, "iteration"), iter_per_epoch: int = 10, extensions: Any = None
) -> Trainer:
    """Returns a trainer whose updater is a mock that only counts iterations and epochs."""
    from unittest import mock

    updater = mock.Mock(
        iteration=0, epoch=0, epoch_detail=0, is_new_epoch=True, previous_epoch_detail=None
    )
    updater.get_all_optimizers.return_value = {}

    def update() -> None:
        updater.update_core()
        updater.previous_epoch_detail = updater.iteration / iter_per_epoch
        updater.iteration += 1
        updater.epoch = updater.iteration // iter_per_epoch
        updater.epoch_detail = updater.iteration / iter_per_epoch
        updater.is_new_epoch = (updater.iteration - 1) // iter_per_epoch != updater.epoch

    updater.update = update
    return Trainer(updater, stop_trigger, extensions=extensions)


@provides("testing.generate_matrix")
def generate_matrix(shape: Any, dtype: Any = float, *, singular_values: Any = None) -> np.ndarray:
    """Returns a random matrix, or a stack of them, with the given singular values."""
    values, dtype = np.asarray(singular_values), np.dtype(dtype)
    if len(shape) < 2:
        raise ValueError(f"generate_matrix: shape needs two axes or more, got {shape}.")
    if dtype.kind not in "fc" or values.dtype.kind not in "biuf":
        raise TypeError("generate_matrix: needs an inexact dtype, and real singular_values.")
    if (values < 0).any():
        raise ValueError("generate_matrix: singular_values must not be negative.")
    values = np.broadcast_to(values, (*shape[:-2], min(shape[-2:])))
    matrix = np.random.randn(*shape)
    if dtype.kind == "c":
        matrix = matrix + 1j * np.random.randn(*shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return ((left * values[..., None, :]) @ right).astype(dtype)
