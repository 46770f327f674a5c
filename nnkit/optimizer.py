"""What all optimizers share.

An optimizer gives each parameter an ``UpdateRule``, which holds that parameter's state and knows
two things: how to create the state, and how to take one step.
"""

from nnkit.optimizers._hyperparameter import Hyperparameter, HyperparameterProxy
from nnkit.optimizers._optimizer import GradientMethod, Optimizer
from nnkit.optimizers._rule import UpdateRule
from nnkit.optimizers.hooks import (
    GradientClipping,
    GradientHardClipping,
    GradientNoise,
    Lasso,
    WeightDecay,
)

__all__ = [
    "GradientClipping",
    "GradientHardClipping",
    "GradientMethod",
    "GradientNoise",
    "Hyperparameter",
    "HyperparameterProxy",
    "Lasso",
    "Optimizer",
    "UpdateRule",
    "WeightDecay",
]
