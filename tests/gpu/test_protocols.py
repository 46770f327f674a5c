"""Conversions of a Variable on a GPU, and copies and weights of a link there."""

import copy
import io
import pickle

import numpy as np
import pytest

import nnkit
import nnkit.links as L


def test_conversions(cupy):
    v = nnkit.Variable(cupy.asarray(np.float32([2.5])))
    assert (float(v), int(v), np.shape(v)) == (2.5, 2, (1,))
    with pytest.raises(TypeError, match=r"on a GPU.*\.array\.get\(\)"):
        np.asarray(v)
    assert (v.array * v).creator is not None


def test_dlpack(cupy):
    array = cupy.asarray(np.arange(24.0).reshape(1, 2, 3, 4)).transpose(0, 3, 1, 2)
    found = cupy.from_dlpack(nnkit.Variable(array))
    assert (found.data.ptr, found.strides) == (array.data.ptr, array.strides)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_twin_stays_on_the_gpu(clone):
    twin = clone(link := L.Linear(2, 3).to_device(0))
    assert twin.device == link.device and twin.W.array.data.ptr != link.W.array.data.ptr
    assert twin.W.array.tolist() == link.W.array.tolist()


@pytest.mark.parametrize(("source", "target"), [(0, -1), (-1, 0), (0, 0)])
@pytest.mark.parametrize("inputs", [2, None])
def test_safetensors_across_devices(source, target, inputs):
    pytest.importorskip("safetensors")
    link, other = L.Linear(2, 3).to_device(source), L.Linear(inputs, 3).to_device(target)
    nnkit.serializers.save_safetensors(file := io.BytesIO(), link)
    nnkit.serializers.load_safetensors(file, other)
    assert other.W.device == nnkit.get_device(target)
    assert other.W.array.tolist() == link.W.array.tolist()
