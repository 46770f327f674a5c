"""What plans fuse, and how they use memory."""

import copy

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit._kernels.cpu import deepening, frozen, planned
from tests.inference.comparing import assert_agrees, assert_planned, normal


def conv(inputs, outputs, ksize=1, **options):
    return L.Convolution2D(inputs, outputs, ksize, initial_bias=normal(outputs), **options)


def steps_of(predict):
    return [line.split(")", 1)[1].strip() for line in str(predict).splitlines()[2:]]


FUSED = {
    "Convolution + FixedBatchNormalization + Add + ReLU": lambda m, x: F.relu(m[1](m[0](x)) + x),
    "Pad + Convolution": lambda m, x: m[0](F.pad(x, ((0, 0), (0, 0), (1, 2), (0, 1)), "constant")),
    "AddConstant + ClippedReLU + Mul + DivByConstant": lambda m, x: x * F.relu6(x + 3) / 6,
    "Convolution + Sigmoid + Mul": lambda m, x: (h := m[0](x)) * F.sigmoid(h),
}


@pytest.mark.parametrize("label", FUSED)
def test_these_are_one_step(label):
    layers = nnkit.Sequential(conv(16, 16, 3, pad=1), L.BatchNormalization(16))
    layers(normal(4, 16, 5, 5))
    predict = nnkit.compile_inference(model := lambda x: FUSED[label](layers, nnkit.as_variable(x)))
    for _ in range(2):
        assert_agrees(predict, model, normal(2, 16, 9, 7))
    assert steps_of(predict) == [label]


@pytest.mark.parametrize("outlier", [1.0, 1e9, np.nan])
def test_a_deepened_stem_reads_each_call_and_keeps_outliers_in_place(outlier):
    stem = conv(3, 64, 11, stride=4, pad=2)
    predict = nnkit.compile_inference(lambda x: F.relu(stem(x)))
    predict(normal(4, 3, 128, 128))
    x = normal(4, 3, 128, 128)
    with nnkit.using_config("winograd", False):
        expected = F.relu(stem(x)).array[..., 3:, :]
    x[1, 2, 9, 50] = outlier  # one row above what those see
    y = predict(x)[..., 3:, :]
    np.testing.assert_allclose(y, expected, atol=2e-5 * expected.max(), equal_nan=False)
    assert not np.array_equal(y, expected), "it ran on the direct path"
    assert steps_of(predict) == ["Convolution + ReLU"]


def test_a_deepened_image_lies_in_the_arena(monkeypatch):
    image, rooms = deepening.image, []
    monkeypatch.setattr(deepening, "image", lambda *args: rooms.append(args[2]) or image(*args))
    arena, arenas = planned.new_arena, []
    monkeypatch.setattr(planned, "new_arena", lambda size: arenas.append(arena(size)) or arenas[-1])
    nnkit.compile_inference(conv(3, 64, 11, stride=4, pad=2))(normal(4, 3, 128, 128))
    assert np.shares_memory(rooms[-1], arenas[-1])


def test_concatenated_results_are_written_in_place():
    a, b = conv(8, 16), conv(8, 24, 3, pad=1)
    predict = nnkit.compile_inference(model := lambda x: F.concat([F.relu(a(x)), b(x)]))
    assert_agrees(predict, model, normal(2, 8, 9, 7))
    assert steps_of(predict) == ["Convolution + ReLU", "Convolution"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(
    "window", [(3, 1, 1, 1), (5, 2, 2, 1), (3, 2, 0, 1), (3, 1, 9, 2)], ids=str
)
def test_depthwise_blocks_run_in_bands(window, batch, threads, monkeypatch):
    monkeypatch.setattr(planned, "cache_bytes", lambda: 16384)
    ksize, stride, pad, dilate = window
    depthwise = conv(24, 24, ksize, stride=stride, pad=pad, dilate=dilate, groups=24)
    block = nnkit.Sequential(conv(8, 24), F.silu, depthwise, F.relu6, conv(24, 8))
    model = (lambda x: block(x) + x) if window == (3, 1, 1, 1) else block
    predict, before = nnkit.compile_inference(model), nnkit.get_num_threads()
    nnkit.set_num_threads(threads)
    try:
        for _ in range(2):
            assert_agrees(predict, model, normal(batch, 8, 61, 19))
    finally:
        nnkit.set_num_threads(before)
    assert "(in bands)" in str(predict)


def shelved(predict):
    return sum(frozen._SHELVED in frozen._made[key] for key in predict._snapshot.weights)


def wide():
    return nnkit.Sequential(conv(40, 72, 3), F.relu, L.Linear(72 * 9, 100))


@pytest.mark.parametrize(
    "use",
    [
        lambda predict, model: assert_agrees(predict, model, normal(3, 40, 5, 5)),
        lambda predict, model: assert_agrees(copy.copy(predict), model, normal(1, 40, 5, 5)),
        lambda predict, model: nnkit.using_config("debug", True)(assert_agrees)(
            predict, model, normal(1, 40, 5, 5)
        ),
    ],
    ids=["another shape", "a copy", "no plan"],
)
def test_weights_are_kept_only_packed_until_they_are_needed(use):
    predict = nnkit.compile_inference(model := wide())
    for _ in range(2):
        assert_agrees(predict, model, normal(1, 40, 5, 5))
    assert shelved(predict) == 2
    use(predict, model)
    assert shelved(predict) == 0
    assert_agrees(predict, model, normal(1, 40, 5, 5))


def test_weights_that_another_step_reads_stay():
    table = L.EmbedID(300, 64)
    model = lambda ids: F.linear(table(ids), table.W)  # noqa: E731
    predict = nnkit.compile_inference(model)
    for ids in [1, 200, 7], [299, 0, 150]:
        assert_agrees(predict, model, np.array(ids))
    assert_planned(predict)
    assert shelved(predict) == 0


@pytest.mark.parametrize("pool", [F.max_pooling_nd, F.average_pooling_nd])
@pytest.mark.parametrize("shape", [(2, 20, 19, 23), (1, 3, 10, 12, 11)])
def test_a_large_window_pools_one_axis_at_a_time(pool, shape):
    def model(x):
        return F.concat([x, pool(x, 9, 1, 4)])

    predict = nnkit.compile_inference(model)
    assert_agrees(predict, model, normal(*shape))
    assert_planned(predict)
