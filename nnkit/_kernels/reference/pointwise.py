"""Element-by-element kernels. All arrays of a call have one shape and dtype."""

from nnkit._base.arrays import Array, Shape, array_module, widen
from nnkit._kernels.registry import kernel


@kernel
def add(a: Array, b: Array) -> Array:
    """Returns ``a + b``."""
    return array_module(a).asarray(a + b)


@kernel
def relu(x: Array) -> Array:
    """Returns ``max(x, 0)``, keeping NaN."""
    return array_module(x).where(x <= 0, x.dtype.type(0), x)


@kernel
def relu_grad(y: Array, gy: Array) -> Array:
    """Returns ``gy`` where ``y`` is positive, and zero elsewhere."""
    return array_module(y).where(y > 0, gy, gy.dtype.type(0))


@kernel
def reshape(x: Array, shape: Shape) -> Array:
    """Returns ``x.reshape(shape)``: a view if the memory order allows one."""
    return x.reshape(shape)


def drop_threshold(ratio: float) -> int:
    """The 32-bit hash below which an element is dropped."""
    return min(int(ratio * 2**32), 2**32 - 1)


def mix_bits(bits: Array) -> Array:
    """The finalizer of MurmurHash3: each input bit flips about half of the 32 output bits."""
    uint32 = bits.dtype.type
    bits = (bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35)
    return bits ^ (bits >> uint32(16))


@kernel
def dropout(x: Array, key: int, ratio: float) -> Array:
    """Zeroes a share ``ratio`` < 1 of the elements and scales the rest by ``1 / (1 - ratio)``.

    An element's fate is a hash of the 64-bit ``key`` and its index in C order. The mask is thus the
    same on every device, and the gradient is this kernel with the same key.
    """
    xp = array_module(x)
    index = xp.arange(x.size).astype(xp.uint32)
    bits = mix_bits(mix_bits(index + xp.uint32(key & 0xFFFFFFFF)) ^ xp.uint32(key >> 32))
    kept = (bits >= xp.uint32(drop_threshold(ratio))).reshape(x.shape)
    return xp.where(kept, widen(x) * (1 / (1 - ratio)), 0).astype(x.dtype)
