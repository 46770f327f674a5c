"""Large problems on the device: bounded scratch memory, 64-bit indices and long sums."""

import importlib
import itertools
import math
import weakref

import numpy as np
import pytest

import nnkit
from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, FLOAT64
from nnkit._kernels.window import Window
from tests.cases.checks import assert_same_results
from tests.cases.table import case, normal
from tests.gpu.arrays import to_cpu, to_gpu
from tests.gpu.test_kernels import CASES, check, hand_written, on_gpu, small_calls
from tests.kernels.arrays import Arrays
from tests.kernels.shapes import Layer

PASSES = ["conv_forward", "conv_grad_input", "conv_grad_weight"]
POOLS = ["max_pool", "pool_scatter", "pool_gather", "sum_pool", "sum_unpool"]


def over(*arguments, **options):
    return Window.over("test", *arguments, **options)


def call_of(name, layer, dtype=FLOAT32, values="normal"):
    return CASES[name].build(Arrays(dtype, values=values), layer)


def workspace(size):
    return nnkit.using_config("max_workspace_size", size)


def scratch_bytes(cupy, name, call):
    """Returns the most memory that a call holds at once, apart from its arguments and result."""
    args = [to_gpu(arg) if isinstance(arg, np.ndarray) else arg for arg in call.args]
    getattr(_kernels, name)(*args)  # which makes what a stream keeps for good
    allocate, changes = cupy.cuda.get_allocator(), []

    class Owner:
        def __init__(self, size):
            self.memory = allocate(size)
            changes.append(size)
            weakref.finalize(self, changes.append, -size)

    def counted(size):
        owner = Owner(size)
        memory = cupy.cuda.UnownedMemory(owner.memory.ptr, size, owner, owner.memory.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    with cupy.cuda.using_allocator(counted):
        result = getattr(_kernels, name)(*args)
    results = result if isinstance(result, tuple) else (result,)
    return max(itertools.accumulate(changes)) - sum(each.nbytes for each in results)


CHUNKED = {
    "2-d": Layer(5, 4, 6, over((7, 6), (3, 2), (1, 2), (1, 0), (2, 1)), groups=2),
    "only padding in a chunk": Layer(3, 2, 3, over((4,), 2, 1, 5), bias=False),
    "elements that no window sees": Layer(3, 2, 3, over((9, 8), 2, (3, 4), cover_all=True)),
    "3-d": Layer(3, 2, 2, over((3, 4, 4), 2, (1, 1, 2), (0, 1, 0))),
}


@pytest.mark.parametrize("layer", CHUNKED.values(), ids=CHUNKED)
@pytest.mark.parametrize("name", PASSES)
def test_chunked_equals_unchunked(name, layer):
    # Sums of small whole numbers are exact in any order.
    call = call_of(name, layer, FLOAT64, "ties")
    check(name, call)
    convolve = on_gpu(getattr(_kernels, name))
    (whole,) = convolve(*call.args)
    position = layer.in_channels * layer.window.taps * FLOAT64.itemsize
    row, sample = layer.window.out_size[-1], math.prod(layer.window.out_size)
    for size in [1, *[count * position for count in (2, 2 * row, sample, 2 * sample)], math.inf]:
        with workspace(size):
            np.testing.assert_array_equal(convolve(*call.args)[0], whole, f"{size} bytes")


@pytest.mark.parametrize("name", PASSES)
def test_chunked_float16_is_rounded_once(name):
    with workspace(1000):
        check(name, call_of(name, CHUNKED["2-d"], FLOAT16))


# A sample's columns take 72 KiB, and a row's 4.5 KiB.
@pytest.mark.parametrize("bound", [200_000, 30_000, 3_000], ids=["samples", "rows", "positions"])
@pytest.mark.parametrize("name", PASSES)
def test_scratch_memory_stays_under_the_bound(cupy, name, bound):
    layer = Layer(5, 8, 2, over((16, 16), 3, 1, 1))
    call = call_of(name, layer)
    assert scratch_bytes(cupy, name, call) >= 5 * 72 * 1024
    filters = math.prod(layer.weight_shape) * 4  # which are not C-contiguous here
    with workspace(bound):
        assert bound / 2 < scratch_bytes(cupy, name, call) <= bound + filters


UNBUFFERED = {
    "1×1": Layer(3, 4, 6, over((20, 21), 1)),
    "grouped 1×1": Layer(3, 4, 6, over((20, 21), 1), groups=2),
    "depthwise": Layer(3, 4, 4, over((20, 21), 3, 1, 1), groups=4),
    "depthwise, 2 filters each": Layer(3, 4, 8, over((20, 21), (3, 2), (2, 1), 1, 2), groups=4),
}


@pytest.mark.parametrize("layer", UNBUFFERED.values(), ids=UNBUFFERED)
@pytest.mark.parametrize("name", PASSES)
def test_pointwise_and_depthwise_layers_make_no_column_buffer(cupy, name, layer):
    call = call_of(name, layer)
    check(name, call)
    one_channel = math.prod(layer.window.out_size) * 4
    assert scratch_bytes(cupy, name, call) < one_channel


@pytest.mark.parametrize("name", ["im2col", "col2im", *PASSES[:2], *POOLS])
def test_64_bit_indices_give_the_same_results(monkeypatch, name):
    cuda_source = importlib.import_module("nnkit._kernels.gpu.cuda_source")
    monkeypatch.setattr(cuda_source, "INT32_MAX", -1)
    texts = [text for text in hand_written().values() if isinstance(text, cuda_source.Indexed)]
    for text in texts:
        monkeypatch.setattr(text, "variants", {})
    if name in PASSES:
        calls = [call_of(name, UNBUFFERED["depthwise, 2 filters each"])]
    else:
        calls = [call for call, _ in itertools.islice(small_calls(name, FLOAT32), 3)]
    for call in calls:
        check(name, call)
    assert {index.name for text in texts for _, index, *_ in text.variants} == {"int64"}


@pytest.mark.parametrize("name", ["im2col", "col2im", *PASSES[:2], *POOLS])
def test_unrolled_windows_give_the_same_results(monkeypatch, name):
    monkeypatch.setattr("nnkit._kernels.gpu.cuda_source.LEAST_TO_UNROLL", 0)
    for call, label in itertools.islice(small_calls(name, FLOAT32), 4):
        check(name, call, label)


def test_a_window_that_reaches_past_32_bits_does_not_wrap(cupy):
    # The last tap of the last position is at 2**32, which in 32 bits would be the first element.
    window = Window((3,), (3,), (2**30,), (0,), (2**30,), (3,))
    col = _kernels.im2col(cupy.asarray([[[5.0, 6.0, 7.0]]]), window, 0.0)
    np.testing.assert_array_equal(col.get()[0, 0], [[5, 0, 0], [0, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("rows", [1024, 16384])
def test_long_sums_do_not_drift(cupy, rows):
    x = cupy.full((rows, 32), 1.1, FLOAT32)
    np.testing.assert_allclose(_kernels.scaled_sum(x, (0,), 1 / rows).get(), 1.1, rtol=1e-6)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(("ksize", "stride"), [(2, 1), (3, 2)])
def test_same_padding_that_is_all_at_the_end(ksize, stride, groups):
    arrays = normal(2, 8, 4, 6), normal(8, 8 // groups, ksize, ksize)
    row = case("convolution_2d", *arrays, stride=stride, pad="same", groups=groups)
    assert_same_results(to_cpu(row.run(nnkit, prepare=to_gpu)), row.run(nnkit))
