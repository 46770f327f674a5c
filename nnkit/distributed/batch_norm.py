"""Batch normalization over the batches of all ranks, with one exchange in each pass."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from nnkit import _kernels
from nnkit._arrays import Array, array_module, wide_dtype
from nnkit._checks import check_device
from nnkit._devices import HOST, device_of, on_device_of
from nnkit.configuration import config
from nnkit.core import FunctionNode, Link, Variable
from nnkit.distributed.communicator import Communicator
from nnkit.functions import normalization
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables, variable
from nnkit.links.normalization import BatchNormalization

__all__ = ["MultiNodeBatchNormalization", "create_mnbn_model"]

AnyLink = TypeVar("AnyLink", bound=Link)


class _SumOverRanks(FunctionNode):
    """Every rank's input reaches every rank's output, so the gradient is such a sum too."""

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm

    def forward(self, inputs: Arrays) -> Arrays:
        mine = array_module(inputs[0]).stack(inputs)
        totals = np.array(HOST.send_array(mine), np.float64)
        self.comm._sum_in_place(totals, "batch normalization's gradient")
        return tuple(device_of(mine).send_array(totals.astype(mine.dtype)))

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return _SumOverRanks(self.comm).apply(grads)


class _BatchNormalization(normalization.BatchNormalization):
    """The gradient of ``x`` is that of the sum of all ranks' losses.

    Those of ``gamma`` and ``beta`` are this rank's share, since the optimizer averages them.
    """

    def __init__(self, eps: float, comm: Communicator, name: str | None) -> None:
        self.eps, self.comm, self.name = eps, comm, name

    def statistics(self, x: Array) -> tuple[int, Array, Array]:
        channels = x.shape[1]
        mine = np.zeros((3, channels))
        if x.size:
            mine[0] = x.size // channels
            mine[1:] = HOST.send_array(array_module(x).stack(_kernels.channel_moments(x)))
        purpose = f"batch normalization {self.name or ''} of {channels} channels"
        everyones = self.comm._channel.share(mine, purpose)
        counts, means, variances = np.stack(everyones, axis=1)
        count = int(counts[:, :1].sum())
        shares = counts / max(count, 1)
        mean = (shares * means).sum(axis=0)
        # The spread within the ranks and that between them. No large squares are subtracted.
        var = (shares * (variances + (means - mean) ** 2)).sum(axis=0) if count else mean + 1
        mean, var = device_of(x).send_array(np.array([mean, var], wide_dtype(x.dtype)))
        return count, mean, var

    def whole_batch(self, *sums: Variable) -> Variables:
        return _SumOverRanks(self.comm).apply(sums)


class MultiNodeBatchNormalization(BatchNormalization):
    """``L.BatchNormalization`` whose batch is that of all ranks together. Its file is the same.

    In training, every rank must call it, and go back through it, in the same order. Their batches
    may differ in size. In evaluation it needs no other rank.

    Args:
        size: The number of channels, as for ``L.BatchNormalization``.
        comm: The communicator.
        communication_backend: Accepted and not needed.
        **options: Like the other arguments, those of ``L.BatchNormalization``.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        comm: Communicator,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        communication_backend: str = "auto",
        **options: Any,
    ) -> None:
        super().__init__(
            size, decay, eps, dtype, use_gamma, use_beta, initial_gamma, initial_beta, **options
        )
        self.comm = _checked("MultiNodeBatchNormalization", comm)

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """Returns a Variable of the shape of ``x``. ``finetune`` is as in the base class."""
        if not config.train or self.comm.size == 1:
            return super().forward(x, finetune=finetune)
        op = type(self).__name__
        x = variable(op, "x", x)
        if self.avg_mean is None or self.avg_var is None:
            self._infer_shape(x)
        decay = 1 - 1 / (self.N + 1) if finetune else self.decay
        if not 0 <= decay <= 1:
            raise ValueError(f"{op}: decay must be from 0 to 1, got {decay}.")
        check_device(op, "x", x.array, "the layer", device_of(self.avg_mean))
        with on_device_of(self.avg_mean):
            xp = array_module(self.avg_mean)
            gamma = xp.ones_like(self.avg_mean) if self.gamma is None else self.gamma
            beta = xp.zeros_like(self.avg_mean) if self.beta is None else self.beta
            others = normalization.per_channel_inputs(op, x, gamma=gamma, beta=beta)
            axes = normalization._channel_axes(op, x.shape, others[0].shape, self.axis)
            node = _BatchNormalization(
                normalization.checked_eps(op, self.eps), self.comm, self.name
            )
            y = normalization._apply(node, x, others, axes)
            if node.count and not config.in_recomputing:
                unbiasing = node.count / max(node.count - 1, 1)
                normalization._blend(self.avg_mean, decay, node.mean, 1 - decay)
                normalization._blend(self.avg_var, decay, node.var, (1 - decay) * unbiasing)
                self.N += bool(finetune)
        return y


def _checked(op: str, comm: Any) -> Communicator:
    if not isinstance(comm, Communicator):
        raise TypeError(f"{op}: comm must be what create_communicator returns, got {comm!r}.")
    return comm


def create_mnbn_model(
    link: AnyLink, comm: Communicator, communication_backend: str = "auto"
) -> AnyLink:
    """Returns a copy of ``link`` whose batch normalization layers work over all ranks.

    It has the same values and the same keys in a file. Set the optimizer up with the copy.
    ``communication_backend`` is accepted and not needed.
    """
    comm, twin = _checked("create_mnbn_model", comm), link.copy("copy")
    for path, layer in twin.namedlinks():
        if isinstance(layer, BatchNormalization):
            kind: Any = type(layer)
            if not issubclass(kind, MultiNodeBatchNormalization):
                if (kind.forward, kind.__call__) != (BatchNormalization.forward, Link.__call__):
                    raise TypeError(
                        f"create_mnbn_model: {path} is a {kind.__name__}, which has its own "
                        f"forward. Derive it from MultiNodeBatchNormalization."
                    )
                layer.__class__ = _over_all_ranks(kind)
            layer.comm = comm
    return twin


@functools.cache
def _over_all_ranks(kind: type) -> type:
    if kind is BatchNormalization:
        return MultiNodeBatchNormalization
    return type(f"MultiNode{kind.__name__}", (kind, MultiNodeBatchNormalization), {})
