#!/usr/bin/env python
# ruff: noqa: I001, UP008, UP031
"""The activation x * sigmoid(beta * x) with a learned beta, and a curve fitted with it."""

import argparse

import numpy
import chainer
from chainer import cuda, function, initializers, link, utils
from chainer.utils import type_check


class SwishFunction(function.Function):
    def check_type_forward(self, in_types):
        type_check.expect(in_types.size() == 2)
        x_type, beta_type = in_types
        type_check.expect(
            x_type.dtype.kind == "f",
            beta_type.dtype == x_type.dtype,
            x_type.ndim == 2,
            beta_type.ndim == 1,
            x_type.shape[1] == beta_type.shape[0],
        )

    def forward_cpu(self, inputs):
        x, beta = inputs
        self.sigmoid = 1 / (1 + numpy.exp(-beta * x))
        return (utils.force_array(x * self.sigmoid, x.dtype),)

    def forward_gpu(self, inputs):
        y, self.sigmoid = cuda.elementwise(
            "T x, T beta", "T y, T s", "s = 1 / (1 + exp(-beta * x)); y = x * s;", "swish_fwd"
        )(*inputs)
        return (y,)

    def backward_cpu(self, inputs, grad_outputs):
        x, beta = inputs
        (gy,) = grad_outputs
        slope = gy * x * self.sigmoid * (1 - self.sigmoid)
        return gy * self.sigmoid + slope * beta, (slope * x).sum(axis=0)

    def backward_gpu(self, inputs, grad_outputs):
        x, beta = inputs
        gx, slope = cuda.elementwise(
            "T x, T beta, T s, T gy",
            "T gx, T slope",
            "slope = gy * x * s * (1 - s); gx = gy * s + slope * beta;",
            "swish_bwd",
        )(x, beta, self.sigmoid, grad_outputs[0])
        gbeta = cuda.reduce("T x, T slope", "T g", "x * slope", "a + b", "g = a", "0", "swish_gb")
        return gx, gbeta(x, slope, axis=0)


def swish(x, beta):
    return SwishFunction()(x, beta)


class Swish(link.Link):
    def __init__(self, size, initial_beta=1.0):
        super(Swish, self).__init__()
        self.add_param("beta", size, initializer=initializers._get_initializer(initial_beta))

    def __call__(self, x):
        return swish(x, self.beta)


class Regressor(chainer.ChainList):
    def __init__(self, n_units=16):
        super(Regressor, self).__init__(
            chainer.links.Linear(1, n_units), Swish(n_units), chainer.links.Linear(n_units, 1)
        )

    def __call__(self, x):
        for layer in self:
            x = layer(x)
        return x


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", "-g", type=int, default=-1)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    numpy.random.seed(0)
    x = numpy.random.uniform(-2, 2, (32, 1)).astype(numpy.float32)
    t = numpy.cos(1.5 * x)
    model = Regressor()
    if args.gpu >= 0:
        cuda.check_cuda_available()
        cuda.get_device(args.gpu).use()
        model.to_gpu()
        x, t = cuda.to_gpu(x), cuda.to_gpu(t)
    optimizer = chainer.optimizers.MomentumSGD(lr=0.03)
    optimizer.setup(model)

    for step in range(args.steps):
        model.cleargrads()
        loss = chainer.functions.mean_squared_error(model(x), t)
        loss.backward()
        optimizer.update()
        print("step %d loss=%f" % (step, float(loss.data)))
    print("trained on %s" % model.xp.__name__)

    chainer.serializers.save_npz("model.npz", model)
    chainer.serializers.save_hdf5("model.h5", model)
