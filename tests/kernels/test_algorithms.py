"""Each algorithm of the CPU's products, also on shapes for which the rule would pick another."""

import itertools
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nnkit._base.arrays import FLOAT32, FLOAT64
from nnkit._kernels.cpu import algorithms, convolution, multiplier, recurrent
from nnkit._kernels.cpu.algorithms import Algorithm, choose, may_deepen, may_scatter, tiled
from nnkit._kernels.cpu.threads import simulating
from nnkit._kernels.window import Window
from tests.kernels.arrays import Arrays
from tests.kernels.cases import CASES, Call
from tests.kernels.shapes import Layer, Sequences
from tests.kernels.test_kernels import CONVOLUTIONS, check

BY_TILES = Algorithm.WINOGRAD, Algorithm.DEEPENED


def over(*arguments):
    return Window.over("test", *arguments)


def draw_layer(random, algorithm):
    is_winograd = algorithm in BY_TILES
    rank = 2 if algorithm is Algorithm.DEEPENED else random.randint(1, 3)

    def each(*options):
        return random.choices(options, k=rank)

    ksize, stride, dilate = each(1, 2, 3, 4), each(1, 1, 2, 3, 4), each(1, 1, 2, 3)
    if algorithm is Algorithm.DEEPENED:
        sizes, stride, dilate = random.choice([[2], [3], [5], [2, 4]]), each(2, 3, 4), each(1)
        ksize = [random.choice(sizes) * s - random.randrange(s) for s in stride]
    elif is_winograd:
        tiled_axes = random.choice([[-2, -1], [-2] if rank > 2 else [-1]]) if rank > 1 else [-1]
        sizes, stride, ksize[-1] = random.choice([[2], [3], [5], [2, 4], [3, 6, 7]]), [1] * rank, 1
        for axis in tiled_axes:
            stride[axis] = random.choice([1, 1, 2, 3])
            ksize[axis] = random.choice(sizes) * stride[axis] - random.randrange(stride[axis])
            dilate[axis] = dilate[axis] if stride[axis] == 1 else 1
    elif algorithm is Algorithm.DEPTHWISE and random.random() < 0.7:  # the kernels along rows
        ksize[-1] = random.choice([3, 5, 7, random.randint(6, 22)])
        stride[-1], dilate[-1] = random.choice([1, 1, 2]), 1
    elif algorithm is Algorithm.SCATTER:
        ksize, stride, dilate = each(1, 2, 3, 6, 7), random.choice([stride, each(1)]), each(1)
    pad = each(0, 1, 2, 5)
    longest = [70, 20, 6][rank - 1]
    size = tuple(
        max(1, (k - 1) * d + 1 - 2 * p) + random.randrange(longest)
        for k, d, p in zip(ksize, dilate, pad)
    )
    window = over(size, ksize, stride, pad, dilate, random.random() < 0.3)
    groups = random.choice([1, 1, 2, 3])
    channels = random.choices(
        [1, 2, 3, 5, 9] if algorithm is Algorithm.PLANAR else [1, 3, 17, 35], k=2
    )
    if algorithm is Algorithm.DEPTHWISE:
        groups, channels = random.choice([1, 3, 16, 37]), [1, 1]
    elif algorithm is Algorithm.GROUPED:
        groups, channels = random.choice([1, 2, 5, 9]), [random.choice([2, 4, 8, 16])] * 2
    elif algorithm is Algorithm.SCATTER:
        groups = 1
    elif algorithm is Algorithm.DEEPENED:
        groups, channels[0] = 1, random.choice([1, 3, 4, 7])
    inputs, outputs = (groups * count for count in channels)
    return Layer(
        random.randint(1, 3), inputs, outputs, window, groups, random.random() < 0.5, is_winograd
    )


def force(monkeypatch, algorithm):
    """A pass that the algorithm cannot take runs directly."""

    def choose(window, batch, shape, groups, winograd, planar=False, amx=False, backward=None):
        is_missing = algorithm is Algorithm.AMX and not (amx and groups == 1)
        if algorithm is Algorithm.SCATTER:
            is_missing = backward is None or groups > 1 or not may_scatter(window, backward)
        elif algorithm is Algorithm.DEEPENED:
            is_missing = backward or groups > 1 or not may_deepen(window)
        return Algorithm.DIRECT if is_missing else algorithm

    monkeypatch.setattr(convolution, "choose", choose)


def on_imagined_threads(kernel, call, *counts):
    """Returns the kernel's results, and the records of its loops, for each count of threads."""
    results, loops = [], []
    for threads in counts:
        with simulating(threads) as simulation:
            results.append(kernel(*call.args))
        loops.append(simulation.loops())
    return results, loops


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("algorithm", Algorithm, ids=lambda algorithm: algorithm.name)
def test_matches_reference(monkeypatch, algorithm, name):
    force(monkeypatch, algorithm)

    @settings(max_examples=40, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def holds(seed):
        random = Random(f"{algorithm} {name} {seed}")
        arrays = Arrays.drawn(random, random.choice([FLOAT32, FLOAT64]))
        check(name, CASES[name].build(arrays, draw_layer(random, algorithm)))

    holds()


# Large enough for several boxes, runs of regions, blocks of tiles and partial sums.
LARGE = {
    "planar 1-d": (Algorithm.PLANAR, Layer(2, 2, 3, over((9000,), 5, 2, 2))),
    "planar 2-d": (Algorithm.PLANAR, Layer(1, 4, 6, over((21, 1100), 3, (1, 2), 1), groups=2)),
    "planar 3-d": (Algorithm.PLANAR, Layer(1, 1, 2, over((14, 19, 70), 3, 1, 1))),
    "depthwise pieces": (Algorithm.DEPTHWISE, Layer(2, 9, 9, over((3, 1100), 5, 2, 2), groups=9)),
    "bands": (Algorithm.DEPTHWISE, Layer(2, 150, 150, over((9, 27), 5, 1, 2), groups=150)),
    "spread out": (Algorithm.DEPTHWISE, Layer(3, 128, 128, over((9, 17), 7, 1, 3), groups=128)),
    "spread, strided": (Algorithm.DEPTHWISE, Layer(2, 256, 256, over((9, 19), 5, 2), groups=256)),
    "spread, wide": (Algorithm.DEPTHWISE, Layer(2, 512, 512, over((6, 14), (3, 11), 1, 4), 512)),
    "long rows": (Algorithm.DEPTHWISE, Layer(2, 17, 17, over((600,), 7, 1, 9), groups=17)),
    "segments": (Algorithm.DEPTHWISE, Layer(2, 70, 70, over((5, 300), (3, 31), 1, 15), groups=70)),
    "boxes 1-d": (Algorithm.SCATTER, Layer(1, 2, 20, over((90_000,), 41, 16, 3))),
    "boxes 2-d": (Algorithm.SCATTER, Layer(1, 5, 3, over((200, 230), 5, 1, (1, 4)))),
    "boxes 3-d": (Algorithm.SCATTER, Layer(3, 3, 9, over((30, 41, 50), (1, 4, 3), 2, 1, 1, True))),
    "words": (Algorithm.SCATTER, Layer(9, 1, 20, over((12, 100), (3, 100)))),
    "groups of 4": (Algorithm.GROUPED, Layer(5, 36, 36, over((47, 50), 3, 1, 1), groups=9)),
    "groups of 16": (Algorithm.GROUPED, Layer(3, 48, 48, over((2100,), 7, 2, 3), groups=3)),
    "streamed": (Algorithm.DIRECT, Layer(8, 24, 80, over((60, 50), 1))),
    "streamed groups": (Algorithm.DIRECT, Layer(6, 36, 30, over((50, 50), 2), groups=3)),
    "few targets": (Algorithm.DIRECT, Layer(3, 70, 3, over((40, 41), 3, 2, 1))),
    "few sources": (Algorithm.DIRECT, Layer(3, 3, 70, over((40, 41), 4, 2, 1))),
    "many tiles": (Algorithm.WINOGRAD, Layer(4, 18, 20, over((50, 47), 3, 1, 1))),
    "many 5×5 tiles": (Algorithm.WINOGRAD, Layer(1, 34, 36, over((3, 20, 21), (2, 5, 5), 1, 2), 2)),
    "many 2×2 tiles": (Algorithm.WINOGRAD, Layer(3, 18, 20, over((41, 47), 2, 1, 1))),
    "phases": (Algorithm.WINOGRAD, Layer(3, 17, 35, over((22, 28), 4, 2, 1))),
    "phases of 4": (Algorithm.WINOGRAD, Layer(2, 3, 20, over((36, 44), 8, 4))),
    "phases, uneven": (Algorithm.WINOGRAD, Layer(2, 5, 9, over((21, 18), 6, 2, (2, 3), 1, True))),
    "a phase lacks a tap": (Algorithm.WINOGRAD, Layer(9, 20, 35, over((41, 44), 3, 2, 1))),
    "tiles of one axis": (Algorithm.WINOGRAD, Layer(3, 20, 35, over((2100,), 2, 1, 0, 4))),
    "tiles along rows": (Algorithm.WINOGRAD, Layer(2, 17, 9, over((20, 61), (7, 3), 1, (3, 1)))),
    "pieces": (Algorithm.WINOGRAD, Layer(3, 20, 70, over((30, 33), 7, 1, 3))),
    "pieces of phases": (Algorithm.WINOGRAD, Layer(2, 140, 20, over((900,), 13, 2, 6))),
    "few deep tiles": (Algorithm.WINOGRAD, Layer(3, 270, 40, over((7, 7), 3, 1, 1))),
    "deepened": (Algorithm.DEEPENED, Layer(9, 3, 40, over((99, 103), 11, 4, 2))),
    "packed taps": (Algorithm.DIRECT, Layer(5, 70, 150, over((41, 38), 3, 2, 1))),
    "deep tiles": (Algorithm.WINOGRAD, Layer(9, 270, 140, over((13, 13), 3, 1, 1))),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize(("algorithm", "layer"), LARGE.values(), ids=LARGE)
def test_large_layer_matches_reference(monkeypatch, algorithm, layer, name):
    force(monkeypatch, algorithm)
    layer = layer._replace(winograd=algorithm in BY_TILES)
    check(name, CASES[name].build(Arrays(FLOAT32, layouts=("channels-last",)), layer))


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize(
    "layer",
    [
        Layer(4, 150, 130, over((16, 14), 3, 1, 1)),
        Layer(8, 40, 64, over((20, 20), 4, 2)),
        Layer(5, 150, 70, over((30, 31), 3, 1, 1)),
        Layer(6, 20, 70, over((32, 32), 3, 1, 1)),
    ],
    ids=["few tiles", "few filters", "shared filters", "smaller blocks"],
)
def test_many_threads_cut_winograd_finer_with_the_same_bits(monkeypatch, layer, name):
    force(monkeypatch, Algorithm.WINOGRAD)
    call = CASES[name].build(Arrays(FLOAT32), layer._replace(winograd=True))
    call.args[0][1, 3, 5, 6] = 1e9  # an outlier, so that the masks have to agree too
    results, (few, many) = on_imagined_threads(getattr(convolution, name), call, 1, 24)
    np.testing.assert_array_equal(*results)
    assert many.tasks > max(few.tasks, 12)


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        Layer(3, 21, 42, over((31, 29), 7, 2, 3), groups=21),
        Layer(2, 15, 45, over((5, 6, 7), 2), groups=15),
        Layer(2, 8, 32, over((300,), 5, 1, 2, 2), groups=8),
        Layer(0, 8, 16, over((4, 4), 3), groups=8),
    ],
    ids=["2 outputs each", "3", "4", "no samples"],
)
def test_a_depthwise_layer_with_a_multiplier(layer, bias, name):
    assert (
        multiplier.copies_for(layer.window, layer.out_channels, layer.in_channels, layer.groups) > 1
    )
    check(name, CASES[name].build(Arrays(FLOAT32), layer._replace(bias=bias)))


@pytest.mark.parametrize(
    "window", [over((112, 112), 4, 4), over((112, 112), 3, 2), over((4000,), 1600)], ids=str
)
def test_channels_are_not_repeated_for_a_wide_stride_or_a_long_sum(window):
    assert multiplier.copies_for(window, 128, 32, 32) == 1


@pytest.fixture(params=[8, 16])
def lanes(request, monkeypatch):
    """The estimates for each width of vector, whatever this CPU has."""
    monkeypatch.setattr(algorithms, "_LANES", request.param)
    choose.cache_clear()
    yield request.param
    choose.cache_clear()


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize(
    ("W_shape", "groups", "winograd", "expected"),
    [
        ((64, 64, 3, 3), 1, True, Algorithm.WINOGRAD),
        ((64, 64, 3, 3), 1, False, Algorithm.DIRECT),
        ((64, 3, 3, 3), 1, True, Algorithm.DIRECT),
        ((64, 1, 3, 3), 64, True, Algorithm.DEPTHWISE),
        ((128, 4, 3, 3), 32, True, Algorithm.GROUPED),
        ((96, 8, 3, 3), 4, False, Algorithm.DIRECT),  # more outputs than inputs
        ((2, 1, 7, 7), 1, True, Algorithm.PLANAR),
    ],
)
def test_the_rule(W_shape, groups, winograd, expected):
    assert choose(over((56, 56), W_shape[2:]), 16, W_shape, groups, winograd) is expected


def test_groups_share_a_vector_only_if_they_fit_one(lanes):
    window = over((28, 28), 3, 2, 1)
    assert choose(window, 16, (104, 8, 3, 3), 13, True) is Algorithm.GROUPED
    if lanes == 16:
        assert choose(over((56, 56), 3), 16, (104, 8, 3, 3), 13, True) is Algorithm.GROUPED
    else:
        assert choose(window, 16, (208, 16, 3, 3), 13, True) is Algorithm.DIRECT


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize(
    ("window", "W_shape", "is_deepened"),
    [
        (over((227, 227), 11, 4), (96, 3, 11, 11), True),
        (over((84, 84), 8, 4), (32, 4, 8, 8), True),
        (over((224, 224), 7, 2, 3), (64, 3, 7, 7), False),
        (over((224, 224), 3, 2, 1), (32, 3, 3, 3), False),
        (over((224, 224), 16, 16), (384, 3, 16, 16), False),
    ],
)
def test_a_stem_is_deepened_if_that_saves_much(window, W_shape, is_deepened):
    for backward, winograd in itertools.product([None, False, True], [False, True]):
        algorithm = choose(window, 32, W_shape, 1, winograd, backward=backward)
        assert (algorithm is Algorithm.DEEPENED) == (is_deepened and winograd and not backward)


@pytest.mark.parametrize(
    ("window", "W_shape", "scatters_backward"),
    [
        (over((56, 300), (5, 300)), (100, 1, 5, 300), True),
        (over((32, 32), 4, 2, 1), (64, 3, 4, 4), True),
        (over((96, 96), 9, 1, 4), (3, 64, 9, 9), False),
    ],
)
def test_only_the_pass_to_few_channels_scatters(window, W_shape, scatters_backward):
    for backward in None, False, True:
        algorithm = choose(window, 16, W_shape, 1, True, backward=backward)
        assert (algorithm is Algorithm.SCATTER) == (backward is scatters_backward)


@pytest.mark.parametrize("name", ["conv_forward", "conv_grad_input"])
def test_many_threads_scatter_in_smaller_boxes_with_the_same_bits(monkeypatch, name):
    force(monkeypatch, Algorithm.SCATTER)
    call = CASES[name].build(Arrays(FLOAT32), Layer(1, 12, 12, over((90, 100), 3, 1, 1)))
    results, (few, many) = on_imagined_threads(getattr(convolution, name), call, 1, 24)
    np.testing.assert_array_equal(*results)
    assert many.tasks > few.tasks


def test_scattering_leaves_the_bias_between_windows_as_it_is(monkeypatch):
    force(monkeypatch, Algorithm.SCATTER)
    gy, W, bias = np.ones((1, 2, 50), "f"), np.ones((2, 3, 3), "f"), np.full(3, -0.0, "f")
    gx = convolution.conv_grad_input(gy, W, bias, over((199,), 3, 4), 1)
    assert np.signbit(gx[..., 3::4]).all()


@pytest.mark.parametrize(("ksize", "expected"), [(7, Algorithm.WINOGRAD), (21, Algorithm.DIRECT)])
def test_a_long_window_has_tiles_unless_its_filters_take_too_much_memory(ksize, expected):
    assert choose(over((64, 64), ksize), 4, (128, 128, ksize, ksize), 1, True) is expected


@pytest.mark.parametrize("name", ["recur", "recur_grad"])
@pytest.mark.parametrize(
    "sequences",
    [
        Sequences("lstm", 300, 5, [5, 5, 4]),
        Sequences("gru", 250, 6, [6, 6, 5, 5, 5, 3, 3, 2, 1], reverse=True),
        Sequences("tanh", 1100, 3, [3, 2]),
    ],
    ids=lambda sequences: sequences.cell,
)
def test_threads_share_the_units_of_few_sequences_with_the_same_bits(sequences, name):
    call = CASES[name].build(Arrays(FLOAT32), sequences)
    check(name, call)
    results, (alone, *shared) = on_imagined_threads(getattr(recurrent, name), call, 1, 7, 24)
    for first, *others in zip(*results):
        assert all(np.array_equal(first, other) for other in others)
    assert min(each.loops for each in shared) >= alone.loops + len(call.args[-1])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_a_large_transposed_operand_is_packed_correctly(dtype):
    make = Arrays(dtype, layouts=("C",))
    check("matmul", Call((make.finite(600, 300).T, make.finite(600, 530), make.finite(530)), 600))


def test_the_planar_path_is_not_chosen_for_long_sums_or_boxes_that_are_mostly_halo():
    assert choose(over((96, 96), 15), 1, (64, 1, 15, 15), 1, True) is Algorithm.DIRECT
    assert choose(over((64,) * 3, 3, 1, 24, 24), 1, (2, 2, 3, 3, 3), 1, True) is Algorithm.DIRECT


def test_the_planar_path_keeps_infinities_away_from_padding(monkeypatch):
    force(monkeypatch, Algorithm.PLANAR)
    window, ones = over((20, 20), 3, 1, 1), np.ones((1, 1, 20, 20))
    gy, W = ones.copy(), np.ones((1, 1, 3, 3))
    gy[0, 0, 0, 0] = W[0, 0, 0, 0] = np.inf
    gW = convolution.conv_grad_weight(ones, gy, window, 1)
    assert np.isinf(gW[..., 1:, 1:]).all() and np.isfinite(gW).sum() == 5
    assert np.isfinite(convolution.conv_forward(ones, W, None, window, 1)[0, 0, 0]).all()
    assert np.isfinite(convolution.conv_grad_input(ones, W, None, window, 1)[0, 0, -1]).all()


@pytest.mark.parametrize("members", [2, 4, 8, 16])
def test_a_nan_stays_in_its_group(monkeypatch, members):
    force(monkeypatch, Algorithm.GROUPED)
    window, shape = over((5, 5), 3, 1, 1), (1, 3 * members, 5, 5)
    x, W = np.ones(shape, np.float32), np.ones((3 * members, members, 3, 3), np.float32)
    x[0, 0, 2, 2] = W[0, 0, 1, 1] = np.nan
    y = convolution.conv_forward(x, W, None, window, 3)
    gx = convolution.conv_grad_input(x, W, None, window, 3)
    gW = convolution.conv_grad_weight(x, x, window, 3)
    for by_channel in y[0], gx[0], gW:
        is_spoilt = np.isnan(by_channel).any(axis=tuple(range(1, by_channel.ndim)))
        assert is_spoilt.tolist() == [True] * members + [False] * (2 * members)


@pytest.mark.parametrize(
    ("window", "ksize"),
    [
        (over((64, 64), 4, 2, 1), (4, 4)),
        (over((64, 64), 3, 2, 1), (3, 3)),
        (over((64,), 3), (3, 1)),
        (over((64, 64), (1, 3)), (1, 3, 1)),
        (over((64, 64), (3, 1)), (3, 1)),
        (over((64, 64), 4, 2, 1, 2), None),  # strided and dilated
        (over((64, 64), 2, 2), None),
        (over((64, 64), 4), (4, 4)),
        (over((64, 64), (3, 7)), (3, 7)),
        (over((64, 64), (5, 7)), (5, 7, 1)),
        (over((9, 9, 9), 3, 2), None),
    ],
)
def test_which_windows_have_tiles(window, ksize):
    assert (tiled(window) and tiled(window).ksize) == ksize


def test_phases_leave_the_padding_out_of_infinite_terms(monkeypatch):
    force(monkeypatch, Algorithm.WINOGRAD)
    window, x = over((8, 8), 4, 2, 1), np.ones((1, 2, 8, 8), np.float32)
    corner = np.ones((2, 2, 4, 4), np.float32)
    corner[:, :, 0, 0] = np.inf
    assert np.isfinite(convolution.conv_forward(x, corner, None, window, 1)[:, :, 0]).all()
    assert np.isfinite(convolution.conv_grad_weight(x, corner[:1], window, 1)[:, :, 0]).all()
