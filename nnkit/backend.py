"""Devices, and functions that treat NumPy's and CuPy's arrays alike."""

from nnkit.core.backend import *
from nnkit.core.backend import __all__
