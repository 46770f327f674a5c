"""Checks of ``backward`` against finite differences.

Use float64 inputs, or pass ``dtype=np.float64``: in float32, rounding swamps the differences.
"""

from nnkit._inspect.gradient_check import *
from nnkit._inspect.gradient_check import __all__
