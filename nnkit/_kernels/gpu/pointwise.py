"""Element-by-element kernels."""

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Elementwise
from nnkit._kernels.reference.pointwise import drop_threshold
from nnkit._kernels.registry import override

# A comparison, because CUDA's max(NaN, 0) is 0.
_RELU = Elementwise("relu", "T x", "T y", "y = W(x) <= 0 ? T(0) : x;")
_RELU_GRAD = Elementwise("relu_grad", "T y, T gy", "T gx", "gx = W(y) > 0 ? gy : T(0);")

_DROPOUT = Elementwise(
    "dropout",
    "T x, uint32 key_low, uint32 key_high, uint32 threshold, W scale",
    "T y",
    """
    // i is the element's index in C order, whatever the strides.
    const unsigned bits = mix(mix(unsigned(i) + key_low) ^ key_high);
    y = bits >= threshold ? W(x) * scale : W(0);
    """,
    helpers="""
    __device__ unsigned mix(unsigned bits) {
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
        return bits ^ (bits >> 16);
    }
    """,
)


@override("gpu")
def relu(x: Array) -> Array:
    return _RELU(x)


@override("gpu")
def relu_grad(y: Array, gy: Array) -> Array:
    return _RELU_GRAD(y, gy)


@override("gpu")
def dropout(x: Array, key: int, ratio: float) -> Array:
    return _DROPOUT(x, key & 0xFFFFFFFF, key >> 32, drop_threshold(ratio), 1 / (1 - ratio))
