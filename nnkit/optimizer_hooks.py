"""Hooks that change the gradients before each step: ``optimizer.add_hook(WeightDecay(1e-4))``.

They run in the order in which they were added, and skip parameters that are frozen or have no
gradient. All but ``GradientClipping`` can also go on one parameter's ``update_rule``. Their
arguments are also attributes, which are checked at each assignment.
"""

from nnkit.optimizers.hooks import *
from nnkit.optimizers.hooks import __all__
