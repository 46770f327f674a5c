"""Variations on the batch normalization layer."""

import warnings
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import integer
from nnkit.compat._functions import normalization as functions
from nnkit.compat._registry import provides
from nnkit.core import Link, Variable
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.functions._arguments import floating
from nnkit.functions._op import Operand
from nnkit.links import BatchNormalization


@provides("links.BatchRenormalization")
class BatchRenormalization(BatchNormalization):
    """Corrects a batch's statistics towards the running ones (Ioffe, 2017).

    The factor of the correction is at most ``rmax``, and its shift at most ``dmax``.
    """

    r = d = None

    def __init__(
        self,
        size: Any,
        rmax: float = 1,
        dmax: float = 0,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        affine = use_gamma, use_beta, initial_gamma, initial_beta
        averages = {"initial_avg_mean": initial_avg_mean, "initial_avg_var": initial_avg_var}
        super().__init__(size, decay, eps, dtype, *affine, **averages)
        self.rmax, self.dmax = rmax, dmax

    def forward(self, x: Operand, finetune: bool = False) -> Variable:
        return super().forward(x, finetune=finetune)

    def _normalize_batch(
        self, x: Operand, gamma: Operand, beta: Operand, decay: float
    ) -> tuple[Variable, bool]:
        limits, averages = (self.rmax, self.dmax, self.eps), (self.avg_mean, self.avg_var, decay)
        y = functions.batch_renormalization(x, gamma, beta, *limits, *averages, True)
        return y, y.size > 0


@provides("links.DecorrelatedBatchNormalization")
class DecorrelatedBatchNormalization(Link):
    """Whitens each of ``groups`` groups of channels (Huang et al., 2018).

    Attributes:
        avg_mean: The running mean, (groups, size / groups).
        avg_projection: The running whitening matrices, (groups, size / groups, size / groups).
        N: How many batches fine-tuning has seen.
    """

    avg_mean: Array
    avg_projection: Array
    N: int

    def __init__(
        self,
        size: int,
        groups: int = 16,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        width = size // integer(type(self).__name__, "groups", groups, minimum=1)
        self.groups, self.decay, self.eps = groups, decay, eps
        self.add_persistent("avg_mean", np.zeros((groups, width), dtype))
        self.add_persistent("avg_projection", np.tile(np.eye(width, dtype=dtype), (groups, 1, 1)))
        self.add_persistent("N", 0)

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """(N, size, ...) -> the same shape. ``finetune`` is as in ``BatchNormalization``."""
        mean, projection = self.avg_mean, self.avg_projection
        if not config.train:
            x = floating(type(self).__name__, "x", x)
            with on_device_of(mean):  # copies, which a later call in training cannot change
                fixed = mean.astype(x.dtype), projection.astype(x.dtype)
            return functions.fixed_decorrelated_batch_normalization(x, *fixed, groups=self.groups)
        decay = 1 - 1 / (self.N + 1) if finetune else self.decay
        if config.in_recomputing:  # this batch has been counted
            mean = projection = None
        y = functions.decorrelated_batch_normalization(
            x,
            groups=self.groups,
            eps=self.eps,
            running_mean=mean,
            running_projection=projection,
            decay=decay,
        )
        self.N += bool(finetune and not config.in_recomputing)
        return y

    def start_finetuning(self) -> None:
        """Starts the averages of ``finetune=True`` afresh."""
        self.N = 0

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Also loads files from before Chainer 7, in which the groups shared their statistics."""
        if not isinstance(serializer, Deserializer) or not self._is_old(serializer):
            super().serialize(serializer)
            return
        if self.groups > 1:
            warnings.warn(
                f"{type(self).__name__}: the file has one set of statistics for all the groups, "
                f"which were whitened together before Chainer 7. Each group gets a copy.",
                stacklevel=2,
            )
        for name in "avg_mean", "avg_projection":
            own = getattr(self, name)
            shared = serializer(name, own[0].copy())
            with on_device_of(own):
                setattr(self, name, array_module(own).stack([shared] * self.groups))
        self.N = serializer("N", self.N)

    def _is_old(self, saved: Deserializer) -> bool:
        return "avg_mean" in saved and np.ndim(saved("avg_mean", None)) == 1
