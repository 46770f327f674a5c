"""Reading images between their pixels.

Each output is a weighted sum of a few pixels, and ``Blend`` computes them all. A pixel's
channels are read together, so images are taken as (N, H, W, C) here.
"""

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit.core.variable import Variable
from nnkit.functions._images import TO_NHWC
from nnkit.functions._op import Arrays, Gradients, Indexes, Product, Variables
from nnkit.functions.array import reshape, transpose
from nnkit.functions.joining import concat, stack


class BlendPass(Product):
    """A blend of ``pixels``, (count, C), with ``weights`` and ``elements``, (K, P), into (P, C).

    As with convolution, the gradients of each of its three passes are the other two.
    """

    def __init__(self, elements: Array, count: int) -> None:
        self.elements, self.count = elements, count

    def run(self, op: type["BlendPass"], first: Variable, second: Variable) -> Variable:
        return op(self.elements, self.count).apply((first, second))[0]


class Blend(BlendPass):
    """(pixels, weights) -> y."""

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.mix_rows(inputs[0], self.elements, inputs[1]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (pixels, weights), (gy,) = self.factors(), grads
        gpixels = self.run(BlendGradPixels, gy, weights) if 0 in indexes else None
        return gpixels, self.run(BlendGradWeights, pixels, gy) if 1 in indexes else None


class BlendGradPixels(BlendPass):
    """(gy, weights) -> the gradient of the pixels."""

    def forward(self, inputs: Arrays) -> Arrays:
        gy, weights = inputs
        return (_kernels.unmix_rows(gy, self.elements, weights, self.count),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (gy, weights), (g,) = self.factors(), grads
        ggy = self.run(Blend, g, weights) if 0 in indexes else None
        return ggy, self.run(BlendGradWeights, g, gy) if 1 in indexes else None


class BlendGradWeights(BlendPass):
    """(pixels, gy) -> the gradient of the weights."""

    def forward(self, inputs: Arrays) -> Arrays:
        pixels, gy = inputs
        return (_kernels.dot_rows(pixels, self.elements, gy),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (pixels, gy), (g,) = self.factors(), grads
        gpixels = self.run(BlendGradPixels, gy, g) if 0 in indexes else None
        return gpixels, self.run(Blend, pixels, g) if 1 in indexes else None


def _neighbors(position: Variable, size: int, missing: int) -> tuple[Array, Variable]:
    """Returns the elements on both sides of each position, or ``missing``, and their weights."""
    xp = array_module(position._array)
    before = xp.floor(position._array)
    elements, fraction = xp.stack([before, before + 1]), position - before
    exists = (elements >= 0) & (elements < size)
    elements = xp.where(exists, elements, 0).astype(np.int64)
    xp.copyto(elements, missing, where=~exists)
    return elements, stack([1 - fraction, fraction])


def interpolate(x: Variable, rows: Variable, columns: Variable) -> Variable:
    """Reads each image bilinearly at (N, ...) positions, with zeros outside it: (N, ..., C)."""
    xp, (batch, channels, height, width) = array_module(x._array), x.shape
    count = batch * height * width
    row, row_weights = _neighbors(rows, height, batch * height)
    column, column_weights = _neighbors(columns, width, count)
    image = xp.arange(batch).reshape(batch, *[1] * (rows.ndim - 1))
    # The four corners. One that is outside its image comes to ``count`` or more, and so reads an
    # extra pixel of zeros.
    row += image * height
    row *= width
    elements = (row[:, None] + column).reshape(4, rows.size)
    xp.minimum(elements, count, out=elements)
    weights = reshape(row_weights[:, None] * column_weights, elements.shape)
    pixels = reshape(transpose(x, TO_NHWC), (count, channels))
    pixels = concat([pixels, xp.zeros((1, channels), x.dtype)], axis=0)
    return reshape(Blend(elements, count + 1).apply((pixels, weights))[0], (*rows.shape, channels))
