"""Optimizers. Each step of a parameter is one fused kernel.

A constructor's arguments are also attributes, which are read at each update. A value out of range,
such as a negative rate or NaN, and a name that the optimizer lacks are errors wherever they are
set. The arrays that a formula carries from step to step start at zero, and are in
``param.update_rule.state``.

Each takes ``lr`` and ``weight_decay``. Except in ``AdamW``, that means
``grad += weight_decay * param`` after the optimizer's hooks, as in PyTorch.
"""

from nnkit.optimizers.adam import AdaBound, Adam, AdamW, AMSBound, AMSGrad
from nnkit.optimizers.adaptive import AdaDelta, AdaGrad, RMSprop, RMSpropGraves
from nnkit.optimizers.groups import norms_and_biases
from nnkit.optimizers.momentum_sgd import CorrectedMomentumSGD, MomentumSGD, NesterovAG
from nnkit.optimizers.sgd import SGD

__all__ = [
    "SGD",
    "AMSBound",
    "AMSGrad",
    "AdaBound",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "CorrectedMomentumSGD",
    "MomentumSGD",
    "NesterovAG",
    "RMSprop",
    "RMSpropGraves",
    "norms_and_biases",
]
