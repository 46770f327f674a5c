"""im2col, convolution and pooling on arrays of more than 2³¹ elements, where 32-bit offsets wrap.

Each operand is zero but for its two ends, and pages that are never written take no memory. So the
ends of a result must equal the reference's on a short twin of the operands, the rest must be zero,
and only results cost memory: about 11 GB at most.
"""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from nnkit import _kernels
from nnkit._kernels.cpu.algorithms import Algorithm, choose
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.registry import KERNELS
from nnkit._kernels.window import Window

LIMIT = 2**31
NEEDED_BYTES = 12e9
SCRATCH_BYTES = 256e6
SAMPLES, ROWS = "many images", "one image"  # what makes an array large
END, GAP = 2, 4  # in outputs along that axis: what is filled at each end, and what lies between


def kernel_figure(file, name):
    """A line such as "MemAvailable: 5 kB", in bytes."""
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path(file).read_text())[1])


@pytest.fixture(autouse=True)
def enough_memory():
    if not Path("/proc/meminfo").exists():
        pytest.skip("needs Linux, to tell how much memory is free and used")
    free = kernel_figure("/proc/meminfo", "MemAvailable")
    quota = Path("/sys/fs/cgroup/memory.max")
    if quota.exists() and quota.read_text().strip().isdecimal():
        free = min(free, int(quota.read_text()))
    if free < NEEDED_BYTES:
        pytest.fail(f"needs {NEEDED_BYTES / 1e9:.0f} GB of memory, and {free / 1e9:.1f} are free")


class Scene:
    """Images of ``inputs`` and ``outputs`` channels, either large or as their short twins."""

    def __init__(self, axis, inputs, outputs, ksize, stride, pad, *, is_large):
        width = 1000 if axis == ROWS else 400
        out_size = [1 if axis == ROWS else 12, width // stride]
        elements = min(inputs * stride**2, outputs) * math.prod(out_size)
        self.count = LIMIT * 102 // 100 // elements if is_large else 2 * END + GAP
        self.axis, batch = axis, 1 if axis == ROWS else self.count
        height = stride * (self.count if axis == ROWS else out_size[0])
        self.window = Window.over("test", (height, width), ksize, stride=stride, pad=pad)
        self.shapes = {
            "x": (batch, inputs, height, width),
            "y": (batch, outputs, *self.window.out_size),
            "col": (batch, inputs, *self.window.ksize, *self.window.out_size),
        }

    def split(self, array, end):
        """The near end, the middle and the far end, where an end is ``end`` outputs long."""
        axis = 0 if self.axis == SAMPLES else array.ndim - 2
        length = end * (array.shape[axis] // self.count)
        return np.split(array, [length, array.shape[axis] - length], axis)

    def operand(self, kind, channels_last=True, dtype=np.float32):
        batch, channels, *rest = self.shapes[kind]
        if channels_last:
            array = np.moveaxis(np.zeros((batch, *rest, channels), dtype), -1, 1)
        else:
            array = np.zeros(self.shapes[kind], dtype)
        rng = np.random.default_rng(list(kind.encode()))
        for end in self.split(array, END)[::2]:
            end[...] = rng.integers(4, size=end.shape) - (dtype == np.float32)
        return array


def check(name, arguments, *geometry):
    """Compares the kernel on ``arguments(scene)`` with its reference on their short twins."""
    large, short = (Scene(*geometry, is_large=is_large) for is_large in (True, False))
    operands = arguments(large)
    assert operands[0].size > LIMIT
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = kernel_figure("/proc/self/status", "VmRSS")
    results = getattr(_kernels, name)(*operands)
    used = kernel_figure("/proc/self/status", "VmHWM") - before
    expected = KERNELS[name].reference(*arguments(short))
    if not isinstance(results, tuple):
        results, expected = (results,), (expected,)
    assert used < sum(result.nbytes for result in results) + SCRATCH_BYTES
    for result, wanted in zip(results, expected, strict=True):
        assert wanted.any()
        tolerance = {"rtol": 0, "atol": 2e-5 * np.abs(wanted).max()}
        if name == "conv_grad_weight":
            np.testing.assert_allclose(result, wanted, **tolerance)
            continue
        assert result.size > LIMIT
        near, middle, far = large.split(result, END + GAP // 2)
        wanted_near, _, wanted_far = short.split(wanted, END + GAP // 2)
        np.testing.assert_allclose(near, wanted_near, **tolerance)
        np.testing.assert_allclose(far, wanted_far, **tolerance)
        probes = middle[::101] if large.axis == SAMPLES else middle[..., ::101, :]
        assert np.abs(probes).max() <= tolerance["atol"]  # Winograd rounds a whole tile


COLUMNS = {
    "im2col": lambda s: (s.operand("x", channels_last=False), s.window, 0.0),
    "col2im": lambda s: (s.operand("col", channels_last=False), s.window),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_columns(name):
    check(name, COLUMNS[name], ROWS, 1, 4, 2, 2, 0)


POOLING = {
    "max_pool": lambda s: (s.operand("x"), s.window),
    "pool_scatter": lambda s: (
        s.operand("y"),
        s.operand("y", dtype=tap_dtype(s.window)),
        s.window,
    ),
    "sum_pool": lambda s: (s.operand("x"), s.window, 0.25),
    "sum_unpool": lambda s: (s.operand("y"), s.window, 0.25),
}


@pytest.mark.parametrize(("name", "axis"), list(zip(POOLING, [ROWS, SAMPLES, SAMPLES, ROWS])))
def test_pooling(name, axis):
    # One row high, so that the output is as large as the input and needs no padding.
    check(name, POOLING[name], axis, 32, 32, (1, 4), 1, 0)


# The large axis, channels in and out, kernel, stride and pad; then groups.
LAYERS = {
    Algorithm.DIRECT: ((ROWS, 8, 32, 2, 2, 0), 1),
    Algorithm.WINOGRAD: ((ROWS, 16, 16, 3, 1, 1), 1),
    Algorithm.DEPTHWISE: ((SAMPLES, 32, 32, 3, 1, 1), 32),
    Algorithm.GROUPED: ((SAMPLES, 32, 32, 3, 1, 1), 8),
    Algorithm.PLANAR: ((SAMPLES, 1, 1, 3, 1, 1), 1),
    Algorithm.SCATTER: ((ROWS, 4, 16, 4, 2, 1), 1),
}


@pytest.mark.parametrize("name", ["conv_forward", "conv_grad_input", "conv_grad_weight"])
@pytest.mark.parametrize("algorithm", LAYERS, ids=lambda algorithm: algorithm.name.lower())
def test_convolution(algorithm, name):
    geometry, groups = LAYERS[algorithm]
    _, inputs, outputs, ksize, _, _ = geometry
    W = np.random.randn(outputs, inputs // groups, ksize, ksize).astype(np.float32)
    large = Scene(*geometry, is_large=True)
    backward = algorithm is Algorithm.SCATTER or None  # it serves only this layer's input gradient
    batch = large.shapes["x"][0]
    assert choose(large.window, batch, W.shape, groups, True, backward=backward) is algorithm

    def arguments(s):
        if name == "conv_grad_weight":
            return s.operand("x"), s.operand("y"), s.window, groups
        return s.operand("x" if name == "conv_forward" else "y"), W, None, s.window, groups

    check(name, arguments, *geometry)
