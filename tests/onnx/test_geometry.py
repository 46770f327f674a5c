"""Windows and resizing at sizes that the case table does not have."""

from functools import partial

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkit.functions as F
from nnkit.onnx import export
from tests.onnx.runtime import assert_agrees, session_of


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=20)
@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 12), st.booleans())
def test_geometry(tmp_path_factory, size, ksize, stride, pad, outsize, flag):
    x, W = (np.random.randn(*shape).astype(np.float32) for shape in [(3, 2, *size), (2, 1, *ksize)])
    window = {"stride": stride, "pad": pad}
    convolve = partial(F.convolution_2d, W=W, cover_all=flag, groups=2, dilate=(1, 2), **window)
    pool = partial(F.max_pooling_2d, ksize=ksize, cover_all=flag, **window)
    candidates = [
        convolve,
        pool,
        lambda x: pool(F.pad(x, [(0, 0), (0, 0), (0, 1), (1, 0)], "constant")),
        lambda x: F.deconvolution_2d(convolve(x), W, outsize=size, dilate=(1, 2), **window),
        lambda x: F.unpooling_2d(pool(x), ksize, outsize=size, **window),
        partial(F.average_pooling_nd, ksize=ksize, pad_value=None if flag else 0, **window),
        partial(F.resize_images, output_shape=outsize, align_corners=flag),
        partial(F.resize_images, output_shape=outsize, mode="nearest"),
    ]
    functions = [function for function in candidates if fits(function, x)]

    def model(x):
        return [function(x) for function in functions]

    path = tmp_path_factory.mktemp("geometry") / "model.onnx"
    export(model, x[:1], path)
    assert_agrees(session_of(path), model, [x])


def fits(function, x):
    try:
        function(x)
    except ValueError:
        return False
    return True
