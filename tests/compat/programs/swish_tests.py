# ruff: noqa: I001, RUF005
"""Run with: python -m unittest swish_tests"""

import unittest

import numpy
import chainer
from chainer import cuda, gradient_check, testing
from chainer.testing import attr, condition
from chainer.utils import type_check

import swish


@testing.parameterize(
    *testing.product({"shape": [(3, 2), (1, 4)], "dtype": [numpy.float32, numpy.float64]})
)
class TestSwish(unittest.TestCase):
    def setUp(self):
        rng = numpy.random.RandomState(0)
        self.x, self.gy = rng.uniform(-1, 1, (2,) + self.shape).astype(self.dtype)
        self.beta = rng.uniform(0.5, 2, self.shape[1]).astype(self.dtype)

    def check_forward(self, x_data, beta_data):
        y = swish.swish(chainer.Variable(x_data), chainer.Variable(beta_data))
        self.assertEqual(y.data.dtype, self.dtype)
        self.assertIsInstance(y.creator, swish.SwishFunction)
        testing.assert_allclose(self.x * (1 + numpy.tanh(self.beta * self.x / 2)) / 2, y.data)

    def test_forward_cpu(self):
        self.check_forward(self.x, self.beta)

    @attr.gpu
    def test_forward_gpu(self):
        self.check_forward(cuda.to_gpu(self.x), cuda.to_gpu(self.beta))

    def check_backward(self, x_data, beta_data, y_grad):
        gradient_check.check_backward(
            swish.swish, (x_data, beta_data), y_grad, dtype="d", atol=1e-4, rtol=1e-3
        )

    @condition.retry(3)
    def test_backward_cpu(self):
        self.check_backward(self.x, self.beta, self.gy)

    @attr.gpu
    @condition.retry(3)
    def test_backward_gpu(self):
        self.check_backward(cuda.to_gpu(self.x), cuda.to_gpu(self.beta), cuda.to_gpu(self.gy))


class TestSwishLink(unittest.TestCase):
    def setUp(self):
        self.link = swish.Swish(2)
        self.x = numpy.array([[0.5, -1], [2, 0.1]], "f")

    def test_backward_cpu(self):
        x = chainer.Variable(self.x)
        self.link.zerograds()
        y = self.link(x)
        y.grad = numpy.ones_like(self.x)
        y.backward()

        gx, gbeta = gradient_check.numerical_grad(
            lambda: (self.link(x).data,), (x.data, self.link.beta.data), (numpy.ones_like(self.x),)
        )
        testing.assert_allclose(gx, x.grad, atol=1e-3)
        testing.assert_allclose(gbeta, self.link.beta.grad, atol=1e-3)

    def test_invalid_shape(self):
        with self.assertRaises(type_check.InvalidType):
            self.link(numpy.zeros((2, 3), "f"))

    def test_invalid_dtype(self):
        with self.assertRaises(type_check.InvalidType):
            self.link(self.x.astype("i"))


testing.run_module(__name__, __file__)
