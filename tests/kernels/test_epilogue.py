"""Each part of an epilogue, after each algorithm of the CPU's convolution."""

import numpy as np
import pytest

from nnkit import _kernels
from nnkit._base.arrays import FLOAT32
from nnkit._kernels.cpu.algorithms import Algorithm
from nnkit._kernels.reference.matmul import pointwise_window
from tests.kernels.arrays import Arrays
from tests.kernels.cases import EPILOGUE_PARTS, conv_fused
from tests.kernels.shapes import Layer
from tests.kernels.test_algorithms import force, over
from tests.kernels.test_kernels import check

LAYERS = {
    "direct": (Algorithm.DIRECT, Layer(2, 19, 70, over((13, 11), (3, 2), (2, 1), 1))),
    "few outputs": (Algorithm.DIRECT, Layer(2, 70, 3, over((9, 11), 3, 1, 1), winograd=False)),
    "long sum": (Algorithm.DIRECT, Layer(1, 1100, 40, over((5, 6), 1))),
    "only padding": (Algorithm.DIRECT, Layer(1, 5, 20, over((4, 5), 1, 1, 2))),
    "grouped": (Algorithm.DIRECT, Layer(2, 12, 51, over((3, 7, 8), 2, 1, 1), groups=3)),
    "linear": (Algorithm.DIRECT, Layer(1, 40, 530, pointwise_window(37))),
    "depthwise": (Algorithm.DEPTHWISE, Layer(2, 37, 37, over((15, 12), 3, 2, 1), groups=37)),
    "small groups": (Algorithm.GROUPED, Layer(2, 40, 40, over((15, 12), 3, 2, 1), groups=5)),
    "multiplier": (Algorithm.DEPTHWISE, Layer(2, 15, 45, over((15, 12), 3, 1, 1), groups=15)),
    "wide depthwise": (Algorithm.DEPTHWISE, Layer(1, 150, 150, over((9, 20), 5, 1, 2), groups=150)),
    "segments": (Algorithm.DEPTHWISE, Layer(2, 37, 37, over((15, 12), 13, 1, 6), groups=37)),
    "scatter": (Algorithm.SCATTER, Layer(2, 40, 3, over((15, 12), 5, 1, 2), winograd=False)),
    "Winograd": (Algorithm.WINOGRAD, Layer(2, 20, 70, over((14, 13), 3, 1, 1))),
    "Winograd in groups": (Algorithm.WINOGRAD, Layer(1, 16, 36, over((15, 12), 5, 1, 2), groups=2)),
    "strided Winograd": (Algorithm.WINOGRAD, Layer(2, 20, 36, over((24, 21), 3, 2, 1))),
    "1-d Winograd": (Algorithm.WINOGRAD, Layer(2, 20, 36, over((401,), 3, 1, 1))),
    "dilated Winograd": (Algorithm.WINOGRAD, Layer(1, 9, 17, over((23, 25), 3, 1, 2, (2, 3)))),
    "deepened": (Algorithm.DEEPENED, Layer(2, 3, 36, over((51, 46), 11, 4, 2))),
    "AMX": (Algorithm.AMX, Layer(2, 40, 50, over((11, 9), 3, 2, 1))),
    "AMX 1×1": (Algorithm.AMX, Layer(2, 100, 70, over((7, 9), 1))),
    "AMX linear": (Algorithm.AMX, Layer(1, 600, 130, pointwise_window(37))),
}
PARTS = [(), *((part,) for part in EPILOGUE_PARTS), EPILOGUE_PARTS]


@pytest.mark.parametrize("frozen", [False, True], ids=["plain", "frozen"])
@pytest.mark.parametrize("name", LAYERS)
def test_each_part_matches_reference(monkeypatch, name, frozen):
    algorithm, layer = LAYERS[name]
    force(monkeypatch, algorithm)
    for seed, parts in enumerate(PARTS):
        check("conv_fused", conv_fused(Arrays(FLOAT32, seed), layer, parts, frozen))


@pytest.mark.parametrize("frozen", [False, True], ids=["plain", "frozen"])
@pytest.mark.parametrize("value", [1e8, np.nan, -np.inf])
@pytest.mark.parametrize("name", ["Winograd", "dilated Winograd", "AMX", "AMX 1×1"])
def test_outputs_that_are_redone_are_finished_once(monkeypatch, name, value, frozen):
    algorithm, layer = LAYERS[name]
    force(monkeypatch, algorithm)
    call = conv_fused(Arrays(FLOAT32), layer, ("scale", "residual", "formula"), frozen)
    x, *others = call.args
    before, marks = _kernels.conv_fused(x, *others), np.zeros_like(x)
    x[-1, 3, 5, 6], marks[-1, 3, 5, 6] = value, 1
    check("conv_fused", call)
    # The outlier sets the tolerance above, so the outputs that do not see it need their own.
    ones = np.ones(layer.weight_shape, FLOAT32)
    is_apart = _kernels.conv_forward(marks, ones, None, layer.window, layer.groups) < 0.5
    after = _kernels.conv_fused(x, *others)
    np.testing.assert_allclose(after[is_apart], before[is_apart], atol=1e-3)
