"""Between an (N, C, ...) array and one value for each of its channels."""

from nnkit import _kernels
from nnkit._base.arrays import Array
from nnkit._base.configuration import config
from nnkit.core.deferral import Deferred
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import summed
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions._unpooling import before_scatter
from nnkit.functions.array import broadcast_to, with_shape


def along_channels(values: Variable, ndim: int) -> Variable:
    """Shapes (C,) values to broadcast against an array of ``ndim`` axes."""
    return with_shape(values, values.shape + (1,) * (ndim - 2))


def _summed(x: Array) -> Array:
    total = _kernels.channel_sum(x)
    return total if total.dtype == x.dtype else total.astype(x.dtype)


class ChannelSum(FunctionNode):
    """(N, C, ...) -> (C,): the gradient of a bias."""

    def forward(self, inputs: Arrays) -> Arrays:
        return (_summed(inputs[0]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        shape = self.inputs[0].shape
        return (broadcast_to(along_channels(grads[0], len(shape)), shape),)


def channel_sum(x: Variable) -> Variable:
    return ChannelSum().apply((x,))[0]


def bias_gradient(gy: Variable) -> Variable:
    """``channel_sum``, for use in ``backward``."""
    if config.enable_backprop:
        return channel_sum(gy)
    if type(form := gy._form) is Deferred:
        if (pooled := before_scatter(form)) is not None:
            return wrap(_summed(pooled))
        shape = (1, form.shape[1], *[1] * (form.ndim - 2))
        if (total := summed(form, shape, is_needed=True)) is not None:
            return wrap(total.ravel())
    return wrap(_summed(gy._array))
