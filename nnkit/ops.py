"""Convolution and pooling on bare NumPy or CuPy arrays, with no graph.

Images are (N, C, *size), with any number of spatial axes and any strides. Sizes such as
``stride`` are one integer, or one for each spatial axis. A result may lie channels-last in
memory. To choose where it lies, pass ``out``, an array of its shape, dtype and device: the result
is copied there once it is complete, so ``out`` may overlap an input.
"""

from nnkit._kernels.checked import *
from nnkit._kernels.checked import __all__
