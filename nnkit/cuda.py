"""NVIDIA GPUs, through CuPy, which is imported only when it is needed.

Devices here are CuPy's own, or ``DummyDevice`` for the host. ``nnkit.backend`` has one kind of
object for both.

Attributes:
    available: Whether there is a GPU that can be used.
    cupy: The module. Without CuPy, this and the names below are stand-ins: they can be imported
        and compared, and using one raises the error that says how to install CuPy.
    cupyx: The module of CuPy's extensions.
    ndarray: ``cupy.ndarray``.
    Device: ``cupy.cuda.Device``.
"""

from typing import TYPE_CHECKING

from nnkit.core import cuda as _cuda
from nnkit.core.cuda import __all__

if TYPE_CHECKING:
    from nnkit.core.cuda import *
else:  # name by name, since some of them import CuPy
    __getattr__, __dir__ = _cuda.__getattribute__, __all__.copy
