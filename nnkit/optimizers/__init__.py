"""Optimizers. Each step of a parameter is one fused kernel."""

from nnkit.optimizers.adam import Adam
from nnkit.optimizers.momentum_sgd import MomentumSGD
from nnkit.optimizers.sgd import SGD

__all__ = ["SGD", "Adam", "MomentumSGD"]
