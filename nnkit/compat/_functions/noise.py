"""More functions that add randomness. They draw from ``numpy.random`` on every device."""

import math
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import array_module
from nnkit._base.configuration import config
from nnkit._base.devices import device_of
from nnkit._base.numbers import fraction, real
from nnkit.compat._functions._common import need, noting, public
from nnkit.compat._legacy.arguments import with_old_arguments
from nnkit.compat._registry import provides
from nnkit.core import FunctionNode, Variable, as_array
from nnkit.functions._arguments import floating, like, variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions.arithmetic import converted
from nnkit.functions.array import with_dtype


@public
def gumbel_softmax(log_pi: Operand, tau: Any = 0.1, axis: int = 1) -> Variable:
    """Draws a soft one-hot sample along ``axis``, at the temperature ``tau``."""
    log_pi = floating("gumbel_softmax", "log_pi", log_pi)
    if log_pi.ndim == 0:
        return Variable(log_pi.device.send(np.ones((), log_pi.dtype)))
    noise = log_pi.device.send(np.random.gumbel(size=log_pi.shape).astype(log_pi.dtype))
    return F.softmax((log_pi + noise) / tau, axis)


@public
def rrelu(
    x: Operand,
    l: float = 1 / 8,  # noqa: E741
    u: float = 1 / 3,
    *,
    r: Any = None,
    return_r: bool = False,
) -> Any:
    """Leaky ReLU with a slope from ``l`` to ``u`` for each element, or their mean in evaluation.

    ``r``, of the shape of ``x``, replaces the random slopes. ``return_r`` returns them too.
    """
    low = fraction("rrelu", "l", l)
    high = real("rrelu", "u", u, above=low, below=1)
    x = floating("rrelu", "x", x)
    if not config.train:
        r = x.device.send(np.full(x.shape, (low + high) / 2, x.dtype))
    elif r is None:
        r = x.device.send(np.random.uniform(low, high, x.shape).astype(x.dtype))
    slopes = converted("rrelu", x, r)
    need("rrelu", slopes.shape == x.shape, "a slope for each element", x=x, r=slopes)
    y = noting(x * F.where(x.array >= 0, x.xp.ones_like(x.array), slopes), r=r)
    return (y, r) if return_r else y


class Zoneout(FunctionNode):
    """(h, x) -> ``x`` where ``flag_x``, and ``h`` where its opposite ``flag_h``."""

    def __init__(self, zoneout_ratio: float) -> None:
        self.zoneout_ratio = real("zoneout", "ratio", zoneout_ratio, minimum=0, maximum=1)

    def forward(self, inputs: Arrays) -> Arrays:
        h, x = inputs
        self.flag_x = device_of(x).send(np.asarray(np.random.rand(*x.shape) >= self.zoneout_ratio))
        self.flag_h = ~self.flag_x
        return (array_module(x).where(self.flag_x, x, h),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        flags = self.flag_h, self.flag_x
        return [with_dtype(grads[0] * flags[i], self.inputs[i].dtype) for i in indexes]


provides("functions.noise.zoneout.Zoneout")(Zoneout)


def zoneout(h: Operand, x: Operand, ratio: float = 0.5) -> Any:
    """Keeps each element of ``h`` with probability ``ratio``, and takes the others from ``x``.

    The two have one shape. In evaluation it returns ``x``.
    """
    if not config.train:
        return x
    h, x = variable("zoneout", "h", h), variable("zoneout", "x", x)
    need("zoneout", h.shape == x.shape, "one shape", h=h, x=x)
    return Zoneout(ratio).apply((h, x))[0]


public(with_old_arguments("zoneout", "h x ratio train", zoneout))


@public
def simplified_dropconnect(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    ratio: float = 0.5,
    train: bool = True,
    mask: Any = None,
    use_batchwise_mask: bool = True,
) -> Variable:
    """``linear`` that drops each weight with probability ``ratio``, and scales up the rest.

    Args:
        x: (N, ...), with I elements in each sample.
        W: (O, I).
        b: (O,).
        ratio: From 0 up to, but not including, 1.
        train: If false, ``ratio`` is 0.
        mask: (N, O, I) or (O, I), true where a weight is kept. Random by default.
        use_batchwise_mask: Whether a random mask differs for each sample.
    """
    op = "simplified_dropconnect"
    x, W, ratio = floating(op, "x", x), floating(op, "W", W), ratio if train else 0
    is_met = x.ndim >= 2 and W.ndim == 2 and math.prod(x.shape[1:]) == W.shape[1]
    need(op, is_met, "x (N, I) and W (O, I)", x=x, W=W)
    shape = (len(x), *W.shape) if use_batchwise_mask else W.shape
    if mask is None:
        mask = x.device.send(np.random.random_sample(shape) >= ratio)
    mask = variable(op, "mask", as_array(mask))
    need(op, mask.shape == shape, f"a mask of shape {shape}", mask=mask)
    dtype = np.result_type(x.dtype, W.dtype, np.float32)
    weights = with_dtype(W, dtype) * with_dtype(mask, dtype) / (1 - ratio)
    rows = with_dtype(x, dtype).reshape(len(x), W.shape[1])
    y = F.matmul(weights, rows[..., None])[..., 0] if use_batchwise_mask else rows @ weights.T
    if b is not None:
        b = like(op, "b", b, "x", x)
        need(op, b.shape == W.shape[:1], "W (O, I) and b (O,)", W=W, b=b)
        y = y + with_dtype(b, dtype)
    return noting(with_dtype(y, x.dtype), mask=mask.array)
