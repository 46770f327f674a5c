"""Runs programs written for Chainer on nnkit. See docs/chainer.md."""

from nnkit.compat._install import install

__all__ = ["install"]
