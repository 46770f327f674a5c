"""Every kernel in the registry, on each instruction set and at several thread counts."""

import math

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, FLOAT64, FLOATS
from nnkit._kernels.cpu.isa import available_isas, set_isa
from nnkit._kernels.cpu.threads import set_num_threads
from nnkit._kernels.reference.activation import ACTIVATIONS
from nnkit._kernels.registry import KERNELS
from nnkit._kernels.window import Window
from tests.kernels import test_reference as definitions
from tests.kernels.arrays import Arrays
from tests.kernels.cases import ACTIVATION_SCALARS, ACTIVATION_VARIANTS, CASES, LARGE_LAYERS, Call
from tests.kernels.compare import arrays_in, assert_matches, expected_results, run
from tests.kernels.shapes import Image

EXAMPLES = 25
THREAD_COUNTS = (1, 2, 5)
CONVOLUTIONS = ("conv_forward", "conv_grad_input", "conv_grad_weight")
C_CONTIGUOUS = ("conv_grad_weight", "matmul")
BATCH_NORM = ("channel_moments", "channel_affine", "channel_grad_sums", "batch_norm_grad")
PER_CHANNEL = (*BATCH_NORM, "group_norm", "group_norm_grad")


def bits_of(array):
    """IEEE 754 leaves a NaN's sign open, and it follows the compiler's order of operands."""
    return (np.where(array != array, np.nan, array) if array.dtype.kind == "f" else array).tobytes()


def check(name, call):
    kernel = getattr(_kernels, name)
    expected = expected_results(KERNELS[name].reference, call)
    inputs = arrays_in(call.args)
    for isa in available_isas():
        set_isa(isa)
        bits = set()
        for threads in THREAD_COUNTS:
            set_num_threads(threads)
            results = run(kernel, call)
            bits.add(tuple(bits_of(result) for result in results))
        assert_matches(results, expected, call, f"{name} on {isa}")
        assert len(bits) == 1, f"{name} on {isa}: the thread count changes the bits"
        if name in C_CONTIGUOUS:
            assert results[0].flags.c_contiguous
        if name != "reshape":
            assert not any(np.may_share_memory(y, x) for y in results for x in inputs)


def test_every_kernel_has_cases():
    assert sorted(CASES) == sorted(KERNELS)
    assert sorted(ACTIVATION_SCALARS) == sorted(ACTIVATIONS)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", KERNELS)
def test_matches_reference(name, dtype):
    # Convolutions have the most paths, and float32 has the most tuning.
    weight = (3 if name in CONVOLUTIONS else 1) * (2 if dtype == FLOAT32 else 1)

    @settings(max_examples=weight * EXAMPLES, phases=[Phase.generate])  # seeds do not shrink
    @given(st.data())
    def holds(data):
        check(name, data.draw(CASES[name].calls(dtype)))

    holds()


def _large_cases():
    for name, cases in CASES.items():
        for index in range(len(cases.large_shapes)):
            yield name, index, FLOAT32
        yield name, 0, FLOAT64
        yield name, len(cases.large_shapes) - 1, FLOAT16


@pytest.mark.parametrize(("name", "index", "dtype"), list(_large_cases()), ids=str)
def test_large_case_matches_reference(name, index, dtype):
    check(name, CASES[name].large_call(index, dtype))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_winograd_keeps_a_non_finite_value_in_the_outputs_that_see_it(name, value):
    layer = LARGE_LAYERS[0]._replace(in_channels=48, out_channels=40)
    call = CASES[name].build(Arrays(FLOAT32), layer)
    assert call.winograd
    call.args[0][-1, -1, 9, 14] = value
    check(name, call)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(("name", "scalars"), ACTIVATION_VARIANTS, ids=str)
def test_activation_is_accurate_from_zero_to_infinity(name, scalars, dtype):
    sizes = np.concatenate([np.linspace(0, 40, 801), np.geomspace(1e-30, 1e30, 300)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    info, wide, gy = np.finfo(dtype), x.astype(FLOAT64), np.ones_like(x)
    with np.errstate(invalid="ignore"):
        y = definitions.activation(wide, name, scalars)
        kept = y.astype(dtype) if name in ("tanh", "sigmoid") else x
        gx = definitions.activation_grad(kept.astype(FLOAT64), gy, name, scalars)
    # In gelu's left tail, exp magnifies the rounding of x * x.
    roundings = 4 + (np.nan_to_num(np.clip(wide, -40, 0)) ** 2 if name == "gelu" else 0)
    # silu's slope multiplies the rounding of 1 - sigmoid(x) by x, until the sigmoid is 1 at 37.
    slack = (20 if name == "silu" else 4) * info.eps
    references = KERNELS["activation"].reference, KERNELS["activation_grad"].reference
    for isa in available_isas():
        set_isa(isa)
        for value, grad in [references, (_kernels.activation, _kernels.activation_grad)]:
            actual = value(x, name, scalars)
            close = np.isclose(actual, y, roundings * info.eps, 100 * info.tiny, equal_nan=True)
            assert close.all(), f"{isa}: off at {x[~close]}"
            np.testing.assert_allclose(grad(kept, gy, name, scalars), gx, 0, slack, err_msg=isa)


@pytest.mark.parametrize("layout", ["C", "channels-last"])
@pytest.mark.parametrize("axes", [(2, 3), (0, 2, 3), (0,), (1,), (2,), (0, 1), (0, 2)], ids=str)
@pytest.mark.parametrize("shape", [(3, 37, 7, 9), (2, 5, 40, 33), (1, 70, 8, 6)], ids=str)
def test_scaled_sum_of_an_image(shape, axes, layout):
    x = Arrays(FLOAT32, layouts=(layout,)).finite(*shape)
    check("scaled_sum", Call((x, axes, 0.25), math.prod(shape[axis] for axis in axes)))


@pytest.mark.parametrize("name", BATCH_NORM)
@pytest.mark.parametrize(
    "axes", [(0, 1, 2, 3, 4), (0, 3, 4, 1, 2), (0, 1, 3, 4, 2), (1, 4, 0, 3, 2)], ids=str
)
def test_batch_norm_takes_a_dense_array_as_it_lies(name, axes):
    call = CASES[name].build(Arrays(FLOAT32, seed=len(name)), (3, 7, 5, 31, 23))
    x = call.args[0].transpose(axes).copy().transpose(np.argsort(axes))
    call = call._replace(args=(x, *call.args[1:]))
    check(name, call)
    if name in ("channel_affine", "batch_norm_grad"):
        assert getattr(_kernels, name)(*call.args).strides == x.strides


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(2, 1, 997), (3, 3, 701), (1, 8, 131), (2, 12, 259), (2, 15, 515), (1, 31, 263), (7, 2071, 3)],
    ids=str,
)
@pytest.mark.parametrize("name", PER_CHANNEL)
def test_short_rows_go_side_by_side_and_long_ones_in_slices(name, shape, dtype):
    check(name, CASES[name].build(Arrays(dtype, len(name), ("channels-last",)), shape))


@pytest.mark.parametrize("shape", [(4, 0), (4, 0, 5, 5)], ids=str)
def test_batch_norm_takes_no_channels(shape):
    x, none = np.ones(shape, FLOAT32), np.ones(0, FLOAT32)
    assert [sums.shape for sums in _kernels.channel_grad_sums(x, x, none)] == [(0,), (0,)]
    assert _kernels.channel_affine(x, none, none, none).shape == shape
    assert _kernels.batch_norm_grad(x, x, none, none, none, none).shape == shape


@pytest.mark.parametrize("isa", available_isas())
@pytest.mark.parametrize("size", [19, 256, 1100])
def test_a_normalized_row_has_the_same_bits_anywhere_in_a_batch(size, isa):
    set_isa(isa)
    x, gy, (gamma, beta, *_) = np.random.default_rng(0).standard_normal((3, 71, size), FLOAT32)

    def results(rows):
        y, *statistics = _kernels.axis_norm(x[rows], gamma, beta, 1, 0.01)
        return y, _kernels.axis_norm_grad(x[rows], gy[rows], gamma, *statistics, 1, 0.01, True)[0]

    alone = np.concatenate([results(slice(i, i + 1)) for i in range(len(x))], axis=1)
    np.testing.assert_array_equal(results(slice(None)), alone)


@pytest.mark.parametrize("size", [1, 19, 256, 1100])
@pytest.mark.parametrize("rows", [1, 2, 7, 71])
@pytest.mark.parametrize("name", ["axis_norm", "axis_norm_grad"])
def test_rows_are_normalized_in_bands_of_any_height(name, rows, size):
    calls = (CASES[name].build(Arrays(FLOAT32, seed, ("C",)), (rows, size)) for seed in range(99))
    check(name, next(call for call in calls if call.args[-2 if name == "axis_norm" else -3] == 1))


@pytest.mark.parametrize("channels", [1, 6, 32, 75])
@pytest.mark.parametrize(
    ("size", "ksize", "pad", "cover_all"),
    [
        ((12, 10), 2, 0, False),
        ((13, 11), 2, 0, True),
        ((13, 11), 2, 0, False),  # the last row and column are in no window
        ((7, 10), (3, 4), 1, False),
        ((4, 6, 9), (2, 1, 3), 0, False),
        ((16, 8), 8, 0, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["pool_scatter", "sum_unpool"])
def test_adjacent_windows_fill_every_pixel(name, size, ksize, pad, cover_all, channels):
    image = Image(3, channels, Window.for_pooling("test", size, ksize, ksize, pad, cover_all))
    check(name, CASES[name].build(Arrays(FLOAT32, channels), image))


@pytest.mark.parametrize("side", [32, 500])
def test_mean_of_an_image_does_not_drift(side):
    x = np.full((2, side, side, 4), 1.1, FLOAT32).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(_kernels.scaled_sum(x, (2, 3), side**-2), 1.1, rtol=1e-6)


def test_the_gradient_of_global_pooling_becomes_a_channels_last_image():
    gx = _kernels.dropout(np.broadcast_to(np.ones((2, 3, 1, 1), FLOAT32), (2, 3, 4, 5)), 1, 0.5)
    assert gx.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("layout", ["C", "channels-last", "transposed", "reversed", "sliced"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0,), (2,), (0, 2), (1, 2)], ids=str)
def test_long_reductions_are_cut_and_merged(axes, layout):
    x = Arrays(FLOAT32, layouts=(layout,)).finite(301, 3, 290)
    check("scaled_sum", Call((x, axes, 0.25), math.prod(x.shape[axis] for axis in axes)))
    check("extremum", Call((x, axes, "min"), terms=0))


def test_reductions_keep_huge_and_tiny_values():
    assert _kernels.scaled_sum(np.full(64, 3e38, FLOAT32), (0,), 1 / 64) == FLOAT32.type(3e38)
    assert _kernels.extremum(np.full(64, 1e-42, FLOAT32), (0,), "max") == FLOAT32.type(1e-42)


@pytest.mark.parametrize("shape", [(1, 500_000), (500_000, 2)], ids=str)
def test_softmax_of_a_long_line_does_not_drift(shape):
    axis = shape.index(500_000)
    x = np.full(shape, -0.1, FLOAT32)
    x[0, 0] = 0
    total = _kernels.softmax(x, axis, False).sum(axis, FLOAT64)
    np.testing.assert_allclose(total, 1, rtol=1e-6)


def test_rows_that_are_named_often_get_every_term():
    make = Arrays(FLOAT32, layouts=("C",))
    ids = make.rng.integers(-30, 30, (20, 50))
    check("scatter_add", Call((make.finite(30, 200), (ids,), make.finite(20, 50, 200)), 40, (0,)))


@pytest.mark.parametrize("key_heads", [3, 18])
@pytest.mark.parametrize("shared", [(0,), (1,), (0, 1), (0, 1, 2)], ids=str)
def test_a_shared_mask_sums_its_gradient(shared, key_heads):
    make, scores = Arrays(FLOAT32, layouts=("C",)), (7, 2 * key_heads, 19, 21)
    mask = make.finite(*(1 if axis in shared else size for axis, size in enumerate(scores)))
    key, value = make.finite(2, 7, key_heads, 21, 4)
    args = make.finite(*scores[:3], 4), key, value, mask, _kernels.Weighing(0.5)
    y, statistics, _ = _kernels.attention(*args)
    check("attention_grad", Call((*args, y, statistics, make.finite(*y.shape), True), 100))


@pytest.mark.parametrize("layout", ["C", "channels-last", "transposed"])
@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (0, 1), (1, 2), (2, 3)], ids=str)
def test_indexing_reads_and_adds_in_any_memory_order(layout, axes):
    make = Arrays(FLOAT32, layouts=(layout,))
    x = make.finite(9, 20, 21, 22)
    ids = [make.rng.integers(x.shape[axis], size=(6, 7)) for axis in axes]
    index = (*[slice(None)] * axes[0], *ids)
    check("take", Call((x, index), terms=0))
    check("scatter_add", Call((x, index, make.finite(*x[index].shape)), 10, (0,)))


@pytest.mark.parametrize(("step", "dtype"), [(1, FLOAT32), (2, FLOAT16), (-1, FLOAT64)], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)], ids=str)
@pytest.mark.parametrize("shape", [(70, 3, 80, 2), (2, 2, 1, 8400), (64, 2, 512, 1)], ids=str)
def test_lines_in_any_memory_order(shape, order, step, dtype):
    make = Arrays(dtype)
    stored = make.numbers([shape[axis] for axis in order]).astype(dtype).repeat(abs(step), -1)
    x = stored[..., ::step].transpose(np.argsort(order))
    for axis in range(-1, 3):
        gy, length = make.finite(*shape), shape[axis]
        check("softmax", Call((x, axis, True)))
        check("softmax_grad", Call((_kernels.softmax(x, axis, False), gy, axis, False)))
        check("logsumexp", Call((x, axis)))
        axis, gamma = axis % 4, make.per_channel(length)
        check("axis_norm", Call((x, gamma, gamma, axis, 0.5)))
        _, *statistics = _kernels.axis_norm(x, gamma, gamma, axis, 0.5)
        check(
            "axis_norm_grad", Call((x, gy, gamma, *statistics, axis, 0.5, True), x.size // length)
        )


@pytest.mark.parametrize("stray", [30, -31])
def test_a_stray_row_is_an_error(stray):
    with pytest.raises(IndexError, match=f"index {stray} is out of bounds"):
        _kernels.take(np.ones((30, 9000), FLOAT32), (np.array([0, stray]),))


def test_channels_last_order_survives():
    x, t = Arrays(FLOAT32).finite(4, 5, 30, 40), np.zeros((4, 30, 40), np.int64)
    results = [
        _kernels.scaled_sum(x, (2,), 1.0),
        _kernels.softmax(x, 1, False),
        _kernels.l2_norm(x, 1, 0.5)[0],
        _kernels.softmax_grad(x, x.copy(), 2, True),
        _kernels.cross_entropy_grad(x, t, -1, np.ones(t.shape, FLOAT32)),
        _kernels.take(x, (np.array([3, 0, 3]),)),
        _kernels.take(x, (slice(None), np.array([3, 0, 3]))),
    ]
    assert all(y.transpose(0, 2, 3, 1).flags.c_contiguous for y in results)


@pytest.mark.parametrize("classes", [2, 40])
def test_a_confident_loss_keeps_its_digits(classes):
    x, t = np.full((3, classes), -30, FLOAT32), np.ones(3, np.int64)
    x[:, 1] = 0
    tiny, gx = (classes - 1) * math.exp(-30), _kernels.cross_entropy_grad(x, t, -1, x[:, 1] + 1)
    np.testing.assert_allclose(_kernels.cross_entropy(x, t, -1), tiny, rtol=1e-6)
    np.testing.assert_allclose(gx[:, 1], -tiny, rtol=1e-6)
