"""The updaters that a trainer can run."""

from nnkit.training.updater import StandardUpdater

__all__ = ["StandardUpdater"]
