"""Small things to save, and ways to compare them."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import serializers

FORMATS = {
    "npz": (serializers.save_npz, serializers.load_npz),
    "hdf5": (serializers.save_hdf5, serializers.load_hdf5),
}
each_format = pytest.mark.parametrize(("save", "load"), FORMATS.values(), ids=FORMATS)


def lazy_model():
    return nnkit.Sequential(
        L.Linear(None, 4), L.BatchNormalization(axis=0), F.relu, F.dropout, L.Linear(None, 2)
    )


def lazy_run(kind=nnkit.optimizers.Adam):
    """The optimizer comes first, so it is loaded while the model has no shapes."""
    model = lazy_model()
    return {
        "optimizer": kind().setup(model),
        "model": model,
        "random": serializers.GlobalRandomState(),
    }


def train(run, steps):
    model = run["model"]
    for _ in range(steps):
        x = model.device.send(np.random.normal(size=(6, 3)).astype(model[0].W.dtype))
        run["optimizer"].update(lambda x=x: F.mean(model(x) ** 2))
    return run


def contents(obj):
    """All that ``obj`` would save, in a form that ``==`` compares bit for bit."""
    serializer = serializers.DictionarySerializer()
    serializer.save(obj)
    return {
        key: None if array.dtype.hasobject else (array.dtype, array.shape, array.tobytes())
        for key, array in serializer.target.items()
    }


class Values:
    """A user's own object, which saves its attributes."""

    def __init__(self, **values):
        vars(self).update(values)

    def serialize(self, serializer):
        for name, value in vars(self).items():
            setattr(self, name, serializer(name, value))
