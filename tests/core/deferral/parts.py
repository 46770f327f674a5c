"""Inputs, layers and ops that the tests of deferred results share."""

import numpy as np
from numpy.testing import assert_allclose

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.core import deferral
from nnkit.core.observers import Observer, observing

C = 20
SHAPE = (4, C, 21, 20)


def unfused():
    return observing(Observer())


def image(seed=0, dtype=np.float32, channels=C):
    x = np.random.default_rng(seed).standard_normal((4, 21, 20, channels))
    return x.astype(dtype).transpose(0, 3, 1, 2)


def result(seed=0):
    """An op's result that needs a gradient, and so one that later ops may wait on."""
    y = F.max_pooling_2d(nnkit.Variable(image(seed)), 1)
    assert not is_waiting(y)
    return y


def is_waiting(y):
    return type(y._form) is deferral.Deferred and y._form.known() is None


def assert_near(actual, expected, tolerance=2e-5):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * max(abs(expected).max(), 1e-3))


class Layers(nnkit.Chain):
    def __init__(self):
        super().__init__()
        np.random.seed(0)
        with self.init_scope():
            self.conv = L.Convolution2D(C, C, 3, pad=1)
            self.pointwise = L.Convolution2D(C, C, 1, nobias=True)
            self.depthwise = L.Convolution2D(C, C, 3, pad=1, groups=C)
            self.norm, self.other_norm = L.BatchNormalization(C), L.BatchNormalization(C)
            self.group_norm, self.linear = L.GroupNormalization(4, C), L.Linear(C, C)
            self.scale = nnkit.Parameter(1, (C, 1, 1))
        for param in self.params():
            param.array += np.random.normal(0, 0.1, param.shape)


class Doubling(nnkit.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] * 2,)

    def backward(self, indexes, grads):
        return (grads[0] * 2,)


def gated(value, gate):
    return F.tanh(value) * F.sigmoid(gate)


def by_pixels(function, *images):
    pixels = [F.transpose(each, (0, 2, 3, 1)) for each in images]
    return F.transpose(function(*pixels), (0, 3, 1, 2))


def overwrite(array):
    array[...] = 0


class Clearing(nnkit.FunctionNode):
    def forward(self, inputs):
        overwrite(inputs[0])
        return inputs
