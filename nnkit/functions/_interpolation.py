"""Reading images between their pixels."""

import math

from nnkit import _kernels
from nnkit._base.arrays import Shape
from nnkit._base.configuration import config
from nnkit._kernels.reference.sampling import Slopes
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions.array import reshape
from nnkit.functions.reduction import sum

_VALUES = (False, False)


class SamplingPass(FunctionNode):
    """Its inputs are images or the values at points, and then the points' rows and columns.

    A value is linear in each coordinate between two pixels. So a slope is a sample with other
    weights, and has no derivative along its own axis.
    """

    def __init__(self, slopes: Slopes, size: Shape) -> None:
        self.slopes, self.size = slopes, size

    def point_gradients(
        self, indexes: Indexes, x: Variable, points: Variables, values: Variable
    ) -> Gradients:
        """Returns the derivatives of ``sum(values * sample(x))`` by the rows and the columns."""
        if max(indexes) > 0 and self.slopes == _VALUES and not config.enable_backprop:
            arrays = [each._array for each in (x, *points, values)]
            return tuple(map(wrap, _kernels.sample_grad_points(*arrays)))
        down, across = self.slopes
        steeper = (True, across), (down, True)
        return [
            sum(values * Sample(slopes, self.size).apply((x, *points))[0], 2)
            if index in indexes and slopes != self.slopes
            else None
            for index, slopes in enumerate(steeper, 1)
        ]


class Sample(SamplingPass):
    """(N, C, H, W) -> (N, P, C)."""

    def forward(self, inputs: Arrays) -> Arrays:
        x, rows, columns = inputs
        self.retain_inputs((0, 1, 2))
        return (_kernels.sample(x, rows, columns, self.slopes),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x, *points), (gy,) = self.get_retained_inputs(), grads
        gx = Unsample(self.slopes, self.size).apply((gy, *points))[0] if 0 in indexes else None
        return gx, *self.point_gradients(indexes, x, tuple(points), gy)


class Unsample(SamplingPass):
    """The adjoint of ``Sample``."""

    def forward(self, inputs: Arrays) -> Arrays:
        values, rows, columns = inputs
        self.retain_inputs((0, 1, 2))
        return (_kernels.unsample(values, rows, columns, self.slopes, self.size),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (values, *points), (g,) = self.get_retained_inputs(), grads
        g_values = Sample(self.slopes, self.size).apply((g, *points))[0] if 0 in indexes else None
        return g_values, *self.point_gradients(indexes, g, tuple(points), values)


def interpolate(x: Variable, rows: Variable, columns: Variable) -> Variable:
    """Reads each image bilinearly at (N, ...) positions, with zeros outside it: (N, ..., C)."""
    flat = len(rows), math.prod(rows.shape[1:])
    (y,) = Sample(_VALUES, x.shape[2:]).apply((x, reshape(rows, flat), reshape(columns, flat)))
    return reshape(y, (*rows.shape, x.shape[1]))
