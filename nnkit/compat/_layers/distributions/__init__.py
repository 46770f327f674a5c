"""Probability distributions whose parameters are Variables."""

from nnkit.compat._layers.distributions import divergences  # noqa: F401 (it imports the rest)
