"""Ways to fill a new parameter.

Random values are drawn on the host, from ``rng`` if one is given and else from the global state
of ``numpy.random``, so ``np.random.seed`` gives the same weights on every device.
"""

from nnkit.core.initializers import *
from nnkit.core.initializers import __all__
