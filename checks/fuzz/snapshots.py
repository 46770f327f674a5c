"""Trials of a whole trainer's snapshot, in which keys say what else is read."""

import functools
import json
import random
import types

import h5py
import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
from checks.fuzz.formats import contents, loads
from checks.fuzz.mutations import damaged, near
from nnkit import serializers, training
from nnkit.distributed._team import Ranks
from nnkit.serializers._saving import arrays_of
from nnkit.serializers._tree import NONE_KEY

_STEERING = ["changes", "orders_ahead", "/order", "_names", "_log", "random", "_job/", "_obs"]
_JSON = [None, True, -1, 1.5, 2**70, 10**6, "", "a", [], {}, [1], [[]], ["a", "a"], {"a": {}}]
_ARRAYS = [
    *[None, True, -1, 0.5, np.nan, 1j, "", "1", b"1", "[" * 5000],
    *[np.zeros(0), [0.0, 1.0], [[0, 1]], ["a"], np.arange(50_000), np.zeros((2**40, 0))],
]


def build(folder):
    """A trainer that has each kind of key."""
    data = [(np.float32([i, 1]), np.int32(i % 2)) for i in range(6)]
    samplers = np.random.RandomState(0), np.random.default_rng(0)
    iterators = {
        name: nnkit.iterators.SerialIterator(
            data, 2, order_sampler=nnkit.iterators.ShuffleOrderSampler(generator)
        )
        for name, generator in zip(["main", "other"], samplers)
    }
    iterators["main"]._plan((0, 4))  # draws an order ahead, as prefetching does
    model = L.Classifier(nnkit.Sequential(L.Linear(2, 2), F.relu, L.Linear(None, 2, nobias=True)))
    updater = training.StandardUpdater(iterators, nnkit.optimizers.MomentumSGD().setup(model))
    trainer = training.Trainer(updater, (5, "iteration"), out=folder)
    trainer.extend(training.extensions.LogReport(trigger=(2, "iteration"), log_name=None))
    return trainer


@functools.cache
def _snapshot():
    np.random.seed(0)
    random.seed(0)
    (trainer := build(".")).run()
    trainer.updater.get_iterator("main")._plan((1, 4))
    return arrays_of(trainer) | {"_snapshot_elapsed_time": np.asarray(1.0)}


def _changed_json(rng, value):
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.25:
        return near(rng, value) if type(value) is int and rng.random() < 0.7 else rng.choice(_JSON)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = _changed_json(rng, value[key])
    return value


def _changed(rng, array):
    if array.dtype.kind == "U" and rng.random() < 0.8:
        if rng.random() < 0.8:
            return json.dumps(_changed_json(rng, json.loads(array.item())))
        return damaged(rng, array.item().encode(), [b'"', b"[", b"9" * 5000]).decode("latin-1")
    if array.dtype.kind in "iuf" and array.size and rng.random() < 0.6:
        array, at = array.astype(np.result_type(array, np.int64)), rng.randrange(array.size)
        array.flat[at] = np.clip(near(rng, int(array.flat[at])), -(2**62), 2**62)
        return array
    return rng.choice(_ARRAYS)


def _mutated(rng):
    """Returns a snapshot, and whether it is of a job of two ranks."""
    arrays, is_job = dict(_snapshot()), rng.random() < 0.25
    if is_job:
        own = {"size": 2, "1/_lacks": "[]", "1/updater/iterator:main/order": np.arange(6)}
        arrays |= {f"_job/{key}": np.asarray(value) for key, value in own.items()}
    word = rng.choice([*_STEERING, "", "", ""])
    key = rng.choice([key for key in arrays if word in key] or list(arrays))
    match rng.randrange(10):
        case 0:
            del arrays[key]
        case 1:
            arrays[rng.choice([f"{key}_", f"_job/9/{key}", f"x/{key}"])] = arrays.pop(key)
        case _:
            arrays[key] = np.asarray(_changed(rng, arrays[key]))
    return arrays, is_job


def _verdict(load, path, arrays, is_job):
    trainer = build(path.parent)
    if is_job:
        trainer._team = Ranks(types.SimpleNamespace(rank=1, size=2))
        own = {key.removeprefix("_job/1/"): arrays[key] for key in arrays if "_job/1/" in key}
        arrays = arrays | own
    if not loads(load, path, trainer):
        return "refused"
    observation = np.asarray(json.dumps(trainer.observation))  # saving would keep only numbers
    for key, value in (arrays_of(trainer) | {"_observation": observation}).items():
        _compare(key, value, arrays)
    # What steers the run must be fit for use.
    for iterator in trainer.updater._iterators.values():
        for _ in range(7):
            assert len(next(iterator)) == 2
    assert 0 <= np.random.rand() < 1 and 0 <= random.random() < 1
    assert all(isinstance(entry, dict) for entry in trainer.get_extension("LogReport").log)
    contents(trainer)
    return "read"


def _compare(key, value, arrays):
    """The trainer must now hold the file's value."""
    if key not in arrays:
        return
    expected = arrays[key]
    if key.endswith("previous_epoch_detail") and "iterator" in key and expected < 0:
        expected = -1  # any negative number stands for None
    if value.dtype.hasobject:
        assert expected[()] is None, key
    elif value.dtype.kind == "U":
        assert json.loads(value.item()) == json.loads(expected.item()), key
    elif value.dtype.kind == "f":
        np.testing.assert_allclose(value, expected, rtol=1e-7, err_msg=key)
    else:
        np.testing.assert_array_equal(value, expected, key)


def snapshot_npz(rng, folder):
    arrays, is_job = _mutated(rng)
    nones = [key for key, array in arrays.items() if array.dtype.hasobject]
    kept = {key: array for key, array in arrays.items() if key not in nones}
    np.savez(path := folder / "a.npz", **kept, **{NONE_KEY: np.array(nones, "U99")})
    return _verdict(serializers.load_npz, path, arrays, is_job)


def snapshot_hdf5(rng, folder):
    arrays, is_job = _mutated(rng)
    with h5py.File(path := folder / "a.h5", "w") as file:
        serializer = serializers.HDF5Serializer(file, None)
        for key, array in arrays.items():
            serializer(key, None if array.dtype.hasobject else array)
    return _verdict(serializers.load_hdf5, path, arrays, is_job)
