"""What the case table cannot say of losses, reports and users' functions on the device."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests import hostcuda
from tests.gpu import ways
from tests.gpu.arrays import to_gpu

X, T = np.eye(3, dtype=np.float32), np.array([0, 1, 1], np.int32)


def test_a_classifier_and_its_statistics_read_the_device_once():
    model, x, t = L.Classifier(L.Linear(3, 3, initialW=X)).to_device(0), to_gpu(X), to_gpu(T)
    summary, before = nnkit.DictSummary(), hostcuda.stats.copy()
    model(x, t)
    summary.add({"accuracy": model.accuracy})
    assert (hostcuda.stats - before)["d2h"] == 1 or ways.choose().name == "gpu"
    statistics = [float(value) for value in summary.make_statistics().values()]
    assert statistics == pytest.approx([2 / 3, 0], abs=1e-6)


def test_a_function_on_arrays_uses_its_gpu_methods():
    class Double(nnkit.Function):
        def forward_gpu(self, inputs):
            return (inputs[0] * 2,)

        def backward_gpu(self, inputs, grad_outputs):
            return (grad_outputs[0] * 2,)

    x = nnkit.Variable(to_gpu(X))
    assert (nnkit.grad([Double()(x)], [x])[0].array.get() == 2).all()


def test_debug_finds_a_nan():
    with nnkit.using_config("debug", True), pytest.raises(RuntimeError, match=r"Log\.forward made"):
        F.log(to_gpu(-X))
