"""Batch normalization over the batches of all ranks, with one exchange in each pass."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, wide_dtype
from nnkit._base.checks import check_device
from nnkit._base.devices import HOST, device_of
from nnkit.core import FunctionNode, Link, Variable
from nnkit.distributed.communicator import Communicator, checked_communicator
from nnkit.functions import normalization
from nnkit.functions._arguments import variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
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

    may_be_whole = False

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
        self.comm = checked_communicator("MultiNodeBatchNormalization", comm)

    def _normalize_batch(
        self, x: Operand, gamma: Operand, beta: Operand, decay: float
    ) -> tuple[Variable, bool]:
        if self.comm.size == 1:
            return super()._normalize_batch(x, gamma, beta, decay)
        op = type(self).__name__
        x, decay = variable(op, "x", x), normalization.checked_decay(op, decay)
        check_device(op, "x", x.array, "the layer", device_of(self.avg_mean))
        others = normalization.per_channel_inputs(op, x, gamma=gamma, beta=beta)
        axes = normalization._channel_axes(op, x.shape, others[0].shape, self.axis)
        node = _BatchNormalization(normalization.checked_eps(op, self.eps), self.comm, self.name)
        y = normalization._apply(node, x, others, axes)
        node.update_running(self.avg_mean, self.avg_var, decay)
        return y, node.count > 0


def create_mnbn_model(
    link: AnyLink, comm: Communicator, communication_backend: str = "auto"
) -> AnyLink:
    """Returns a copy of ``link`` whose batch normalization layers work over all ranks.

    It has the same values and the same keys in a file. Set the optimizer up with the copy.
    ``communication_backend`` is accepted and not needed.
    """
    comm, twin = checked_communicator("create_mnbn_model", comm), link.copy("copy")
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
