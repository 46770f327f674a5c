"""Winograd's algorithm keeps an outlier out of the results that do not see it."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels
from nnkit._base.arrays import FLOAT32, FLOAT64
from nnkit._ext import winograd, winograd_weights
from nnkit._kernels.cpu import sparse_gradients
from nnkit._kernels.cpu.algorithms import Algorithm
from nnkit._kernels.cpu.isa import available_isas, set_isa
from nnkit._kernels.cpu.threads import set_num_threads
from nnkit._kernels.registry import KERNELS
from tests.kernels.compare import FLOAT64_TOLERANCE, WINOGRAD_TOLERANCE
from tests.kernels.shapes import Layer
from tests.kernels.test_algorithms import force, over
from tests.kernels.test_kernels import THREAD_COUNTS, bits_of

LAYERS = {
    "few channels": Layer(2, 4, 64, over((22, 21), 3, 1, 1)),
    "many channels": Layer(1, 150, 81, over((13, 14), 3, 1, 1)),
    "partial sums": Layer(9, 8, 8, over((31, 33), 3)),
    "5×5 in groups": Layer(2, 16, 36, over((15, 12), 5, 1, 2), groups=2),
    "2×2": Layer(2, 16, 20, over((24, 23), 2, 1, 1)),
    "dilated": Layer(2, 9, 17, over((23, 25), 3, 1, (2, 3), (2, 3))),
    "strided": Layer(2, 16, 20, over((30, 27), 3, 2, 1)),
    "strided 4×4": Layer(2, 16, 20, over((30, 28), 4, 2, 1)),
    "pieces": Layer(2, 8, 20, over((30, 27), (7, 8), 1, 3)),
    "pieces of phases": Layer(2, 8, 20, over((50, 47), 7, 2, 3)),
    "along rows": Layer(2, 16, 20, over((9, 70), (1, 3), 1, (0, 1))),
    "3-d": Layer(1, 8, 12, over((4, 14, 13), (2, 3, 3), 1, 1)),
    "deepened": Layer(2, 3, 20, over((60, 52), 8, 4, 2)),
    "deepened, with a tap of zeros": Layer(2, 3, 20, over((59, 67), 11, 4, 1)),
}
VALUES = [(-9999, FLOAT32), (1e8, FLOAT32), (-3e36, FLOAT32), (1e30, FLOAT64)]


def one_element(marks, rng):
    marks.flat[rng.integers(marks.size)] = True


def corner(marks, rng):
    marks[0, ..., 0, 0] = True


def scattered(marks, rng):
    marks |= rng.random((len(marks), 1, *marks.shape[2:])) < 0.02


def most_of_the_image(marks, rng):
    marks[..., 7:] = True


PLACES = [one_element, corner, scattered, most_of_the_image]


@pytest.fixture(autouse=True)
def _zeros_are_not_skipped(monkeypatch):
    monkeypatch.setattr(sparse_gradients, "pays", lambda *_: False)


@pytest.fixture
def left_over(request, monkeypatch):
    """Forces Winograd's algorithm, and lists the share of pixels that each call leaves."""
    is_deepened = "deepened" in request.node.name
    force(monkeypatch, Algorithm.DEEPENED if is_deepened else Algorithm.WINOGRAD)
    shares = []

    def spy(function):
        def call(*args):
            mask = function(*args)
            shares.append(0 if mask is None else mask.mean())
            return mask

        return call

    grad_weight = winograd_weights.grad_weight
    monkeypatch.setattr(winograd, "convolve", spy(winograd.convolve))
    monkeypatch.setattr(winograd_weights, "grad_weight", lambda *args: spy(grad_weight(*args)))
    return shares


def exactly(name, a, b, layer):
    bias = () if name == "conv_grad_weight" else (None,)
    arrays = a.astype(FLOAT64), b.astype(FLOAT64)
    return KERNELS[name].reference(*arrays, *bias, layer.window, layer.groups)


def check(name, arrays, marks, value, dtype, layer):
    """The error may follow the size of what a result sees, and the scale of the ordinary data."""
    ordinary = [(array * ~mark).astype(dtype) for array, mark in zip(arrays, marks)]
    a, b = [np.where(mark, value, array).astype(dtype) for array, mark in zip(arrays, marks)]
    sees = exactly(name, *[m if m.any() else x != 0 for m, x in zip(marks, ordinary)], layer) > 0
    scale = np.abs(exactly(name, *ordinary, layer)).max() + sees * abs(value) * np.sqrt(a.size)
    tolerance = WINOGRAD_TOLERANCE if dtype == FLOAT32 else FLOAT64_TOLERANCE
    expected, bias = exactly(name, a, b, layer), () if name == "conv_grad_weight" else (None,)
    for isa in available_isas():
        set_isa(isa)
        bits = set()
        for threads in THREAD_COUNTS:
            set_num_threads(threads)
            result = getattr(_kernels, name)(a, b, *bias, layer.window, layer.groups)
            bits.add(bits_of(result))
        assert (np.abs(result - expected) <= tolerance * scale).all(), isa
        assert len(bits) == 1, isa


def operands(layer, place):
    """Returns x, W and gy, and a marked place in an array of the shape of each image."""
    rng = np.random.default_rng(0)
    x, gy = rng.random(layer.x_shape), rng.standard_normal(layer.y_shape) / 100
    marks = np.zeros(x.shape, bool), np.zeros(gy.shape, bool)
    for mark in marks:
        place(mark, rng)
    return x, rng.standard_normal(layer.weight_shape) / 100, gy, *marks


def none_of(array):
    return np.zeros(array.shape, bool)


@pytest.mark.usefixtures("left_over")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
class TestOutliers:
    def test_in_the_source(self, layer, place):
        x, W, gy, in_x, in_gy = operands(layer, place)
        for value, dtype in VALUES:
            check("conv_forward", (x, W), (in_x, none_of(W)), value, dtype, layer)
            check("conv_grad_input", (100 * gy, W), (in_gy, none_of(W)), value, dtype, layer)

    def test_that_the_weight_gradient_does_not_see(self, layer, place):
        x, W, gy, in_x, in_gy = operands(layer, place)
        masked_gy = gy * (exactly("conv_forward", in_x, np.ones(W.shape), layer) == 0)
        masked_x = x * (exactly("conv_grad_input", in_gy, np.ones(W.shape), layer) == 0)
        for value, dtype in VALUES:
            check("conv_grad_weight", (x, masked_gy), (in_x, none_of(gy)), value, dtype, layer)
            check("conv_grad_weight", (masked_x, gy), (none_of(x), in_gy), value, dtype, layer)

    def test_that_some_of_the_weight_gradient_sees(self, layer, place):
        x, _, gy, in_x, in_gy = operands(layer, place)
        if place in (one_element, corner):
            x, gy = x * (x > 0.5), gy * (gy > 0)  # as around a ReLU
        elif x.shape[2:] == gy.shape[2:]:  # hides them from the central tap alone
            x, gy = x * ~in_gy[:, :1], gy * ~in_x[:, :1]
        check("conv_grad_weight", (x, gy), (in_x, none_of(gy)), 1e8, FLOAT32, layer)
        check("conv_grad_weight", (x, gy), (none_of(x), in_gy), 1e8, FLOAT32, layer)


@pytest.mark.usefixtures("left_over")
@pytest.mark.parametrize("row", range(6, 10))
def test_an_outlier_that_meets_only_masked_weights(row):
    layer = LAYERS["few channels"]
    x, W, *_ = operands(layer, corner)
    W[..., 1:, :] = 0
    marks = none_of(x)
    marks[0, 0, row, row] = True
    check("conv_forward", (x, W), (marks, none_of(W)), 1e8, FLOAT32, layer)


@pytest.mark.usefixtures("left_over")
def test_an_outlier_under_a_deepened_tap_of_zeros():
    layer = LAYERS["deepened, with a tap of zeros"]
    x, W, *_ = operands(layer, corner)
    for row in range(10, 59, 4):  # just past each window
        marks = none_of(x)
        marks[0, 0, row, row] = True
        check("conv_forward", (x, W), (marks, none_of(W)), 1e8, FLOAT32, layer)


@pytest.mark.usefixtures("left_over")
@pytest.mark.parametrize("edge", [np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]], ids=str)
def test_a_deepened_tap_that_meets_outliers_only_in_padding(edge):
    layer = Layer(4, 3, 20, over((91, 95), 11, 4, 2))
    x, _, gy, *_ = operands(layer, corner)
    marks = none_of(gy)
    marks.transpose(2, 3, 0, 1)[edge] = True
    check("conv_grad_weight", (x, gy), (none_of(x), marks), 1e8, FLOAT32, layer)


@pytest.mark.usefixtures("left_over")
def test_a_huge_weight_that_meets_only_padding():
    layer = LAYERS["few channels"]
    x, W, *_ = operands(layer, corner)
    marks = none_of(W)
    marks[3, 2, 0, 0] = True
    check("conv_forward", (x, W), (none_of(x), marks), 1e8, FLOAT32, layer)


@pytest.mark.parametrize("function", [F.convolution_2d, F.deconvolution_2d])
def test_around_a_lone_value_there_is_just_the_bias(left_over, function):
    rng = np.random.default_rng(0)
    x, W = np.zeros((1, 16, 12, 12), FLOAT32), rng.random((16, 16, 3, 3), FLOAT32)
    x[0, 0, 5, 6], bias = 1e8, rng.random(16, FLOAT32)
    y = function(x, W, bias, pad=1, groups=1).array
    assert (y != bias[:, None, None]).any(axis=1).sum() == 9
    assert left_over == [0]


@pytest.mark.parametrize("value", [1e8, np.nan])
def test_only_the_tiles_of_an_outlier_go_direct(left_over, value):
    x = nnkit.Variable(np.random.default_rng(0).random((4, 16, 32, 32), FLOAT32))
    x.array[1, 2, 13, 14] = value
    layer = L.Convolution2D(16, 16, 3, pad=1, initialW=0.1)
    y = layer(x)
    y.grad = x.array.copy()
    y.backward()
    assert len(left_over) == 3
    assert all(0 < share <= 4 * 16 / (4 * 32 * 32) for share in left_over)


def relu(image, rng):
    return np.maximum(image - 1, 0)


def padded(image, rng):
    return np.pad(image[..., 5:-6, 7:-3], [(0, 0), (0, 0), (5, 6), (7, 3)])


def behind_max_pooling(image, rng):
    x = nnkit.Variable(image)
    return nnkit.grad([F.sum(F.max_pooling_2d(x, 8) ** 2)], [x])[0].array


def few_pixels(image, rng):
    return image * (rng.random(image[:, :1].shape) < 0.05)


def samples_of_many_sizes(image, rng):
    return image * np.logspace(-8, 0, len(image), dtype=FLOAT32)[:, None, None, None]


@pytest.mark.parametrize(
    "make", [relu, padded, behind_max_pooling, few_pixels, samples_of_many_sizes]
)
def test_ordinary_data_stays_with_winograd(left_over, make):
    rng = np.random.default_rng(0)
    dense, W = (rng.standard_normal(shape, FLOAT32) for shape in [(8, 32, 32, 32), (32, 32, 3, 3)])
    image, window = make(rng.standard_normal(dense.shape, FLOAT32), rng), over((32, 32), 3, 1, 1)
    _kernels.conv_forward(image, W, None, window, 1)
    _kernels.conv_grad_input(image, W, None, window, 1)
    _kernels.conv_grad_weight(image, dense, window, 1)
    _kernels.conv_grad_weight(dense, image, window, 1)
    assert left_over == [0] * 4


def test_a_gradient_that_fades_is_no_outlier(left_over):
    rng = np.random.default_rng(0)
    x, W = (rng.standard_normal(shape, FLOAT32) for shape in [(64, 8, 32, 32), (8, 8, 3, 3)])
    fading = np.exp2(-np.arange(32) * rng.uniform(2, 3, (64, 1, 32, 1))).astype(FLOAT32)
    gy, window = x[::-1] * fading, over((32, 32), 3, 1, 1)
    _kernels.conv_grad_input(gy, W, None, window, 1)
    _kernels.conv_grad_weight(x, gy, window, 1)
    assert left_over[0] < 0.02 and left_over[1] == 0
