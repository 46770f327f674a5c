"""Elementwise programs and copies: accuracy at the extremes, every layout, and memory orders."""

import itertools
import math

import numpy as np
import pytest
from nnkit._ext.map import Program
from nnkit._ext.map_sums import evaluate_and_sum

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, FLOAT64
from nnkit._kernels import formula as formulas
from nnkit._kernels.cpu.isa import available_isas, set_isa
from nnkit._kernels.cpu.layout import COPY
from nnkit._kernels.formula import erf, erfc, softplus, steps_of
from tests.kernels.arrays import LAYOUTS, WRITABLE_LAYOUTS, Arrays
from tests.kernels.cases import Call
from tests.kernels.test_kernels import check

dtypes = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)


def product(xp, a, b):
    return a * b


def axes_in_memory(x):
    return np.argsort(x.strides)[::-1].tolist()


def from_zero_to_infinity(dtype):
    info = np.finfo(dtype)
    least, most = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    sizes = [
        np.exp(np.linspace(least + 0.01, most - 0.01, 3000)),
        np.linspace(0, 3, 3001),
        np.geomspace(3, 1e9, 3000),
        np.arange(6000) * (np.pi / 2),
        1 - np.geomspace(info.eps, 0.1, 100),
        most + np.linspace(-10, 1, 500),
        [info.max, info.tiny, 1 + info.eps, np.inf, np.nan],
    ]
    return np.concatenate([*sizes, *map(np.negative, sizes)]).astype(dtype)


def assert_is_numpys(name, units, *operands, flushes=False):
    """Within that many epsilons, on each instruction set, and with the signs of zeros."""
    first, *others = operands
    info = np.finfo(first.dtype)
    with np.errstate(all="ignore"):
        wide = [each.astype(np.longdouble) for each in operands]
        expected = getattr(np, name)(*wide).astype(first.dtype)
    formulas = lambda xp, a: getattr(xp, name)(a), lambda xp, a, b: getattr(xp, name)(a, b)
    floor = 2 * info.tiny if flushes else info.smallest_subnormal
    for isa in available_isas():
        set_isa(isa)
        y = _kernels.evaluate(first, formulas[len(others)], *others)
        np.testing.assert_allclose(y, expected, units * info.eps, floor, err_msg=isa)
        assert (np.signbit(y) == np.signbit(expected))[expected == 0].all(), isa


UNITS = {
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt"], 2),
    **dict.fromkeys(["sin", "cos", "arcsin", "arccos", "arctan", "sinh", "cosh", "arctanh"], 2),
    "tan": 3,
    "rint": 0,
}


@dtypes
@pytest.mark.parametrize("name", UNITS)
def test_function_is_accurate_from_zero_to_infinity(name, dtype):
    flushes = name not in ("log", "log2", "log10", "sqrt")
    assert_is_numpys(name, UNITS[name], from_zero_to_infinity(dtype), flushes=flushes)


@dtypes
@pytest.mark.parametrize(
    ("name", "units"), {"divide": 1, "fmod": 0, "power": 3, "arctan2": 2}.items()
)
def test_function_of_two_is_accurate_from_zero_to_infinity(name, units, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = np.array([0, 0.5, 1, 2, 3, 1e-40, 2**23 + 1, info.tiny / 8, info.max, np.inf, np.nan])
    pairs = [
        np.reshape(np.meshgrid(*[np.r_[special, -special]] * 2), (2, -1)),
        rng.choice(from_zero_to_infinity(dtype), (2, 20_000)),
        rng.normal(0, 5, (2, 5000)),
        rng.normal(0, 20, (2, 5000)).round(),
        [rng.uniform(0.7, 1.4, 5000), rng.normal(0, 200, 5000)],
        [rng.integers(1, 1000, 5000) * 0.1, np.full(5000, 0.1)],
    ]
    assert_is_numpys(name, units, *np.concatenate(pairs, 1).astype(dtype))


@dtypes
def test_logarithms_of_whole_powers_are_exact(dtype):
    n = np.arange(-37, 39)
    twos, tens = np.array([[2.0**k, float(f"1e{k}")] for k in n.tolist()], dtype).T
    for isa in available_isas():
        set_isa(isa)
        np.testing.assert_array_equal(_kernels.evaluate(twos, lambda xp, x: xp.log2(x)), n)
        np.testing.assert_array_equal(_kernels.evaluate(tens, lambda xp, x: xp.log10(x)), n)


@dtypes
@pytest.mark.parametrize(
    ("formula", "exact", "units"),
    [(erfc, math.erfc, 5), (softplus, lambda x: np.logaddexp(0, x), 3)],
    ids=["erfc", "softplus"],
)
def test_a_tail_keeps_its_digits(formula, exact, units, dtype):
    x, info = np.r_[np.linspace(-30, 30, 6001), np.inf, -np.inf].astype(dtype), np.finfo(dtype)
    expected = np.array(list(map(exact, x.tolist())), dtype)
    for isa in available_isas():
        set_isa(isa)
        y = _kernels.evaluate(x, formula)
        np.testing.assert_allclose(y, expected, units * info.eps, info.smallest_subnormal)


@pytest.mark.parametrize("small", [(), (3, 37, 1, 1), (37, 1, 1), (1, 1, 40, 1), (41,)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_of_a_broadcast_product_take_one_pass(layout, small):
    make, shape = Arrays(FLOAT32, layouts=(layout, "C", "C")), (3, 37, 40, 41)
    x, factor, gy = make.finite(*shape), make.finite(*small), make.finite(*shape)
    formulas = (lambda xp, a, b, gy: b * gy, lambda xp, a, b, gy: a * gy)
    call = Call((x, formulas, (shape, small), factor, gy), x.size // factor.size)
    check("evaluate_several", call)


SUMS = [
    [(70, 1, 64), (90, 64), (70, 90, 1)],
    [(3, 300, 1, 3), (3, 1, 700, 3), (3, 300, 700, 1)],
    [(9000, 3), (3,), (9000, 1)],
    [(5, 300, 10, 16), (5, 1, 10, 16), (5, 300, 10, 1)],
    [(2, 9, 5001), (9, 1), ()],
    [(300, 40, 7), (40, 7), (300, 40, 1)],
]


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("shapes", SUMS, ids=str)
def test_results_are_summed_over_any_axes(shapes, dtype):
    whole = np.broadcast_shapes(*shapes)
    formulas = (lambda xp, a, b, c: (a - b) * c, lambda xp, a, b, c: a * b + c)
    for i, shape in enumerate(itertools.product(*[(1, size) for size in whole])):
        make = Arrays(dtype, layouts=(list(LAYOUTS)[i % len(LAYOUTS)], "C", "C"))
        first, *others = [make.finite(*each) for each in shapes]
        if dtype != FLOAT16 or math.prod(whole) <= 5000 * math.prod(shape):  # or it overflows
            targets = (shape, (whole, shape, shapes[1])[i % 3])
            terms = math.prod(whole) // min(map(math.prod, targets))
            check("evaluate_several", Call((first, formulas, targets, *others), terms))
            twice = (first, formulas[:1] * 2, (shape, whole), *others)
            check("evaluate_several", Call(twice, terms))


def test_float16_is_converted_as_by_numpy():
    halves = np.arange(1 << 16, dtype=np.uint16).view(FLOAT16)
    # Every tie and its neighbours, from far below the smallest half to the NaNs.
    steps = np.arange(0, 1 << 32, 1 << 12, dtype=np.uint32)
    floats = (steps[:, None] + np.array([0, 1, -1]).astype(np.uint32)).view(FLOAT32)
    for isa, (x, dtype) in itertools.product(
        available_isas(), [(halves, FLOAT32), (halves[::3], FLOAT32), (floats, FLOAT16)]
    ):
        set_isa(isa)
        with np.errstate(all="ignore"):
            y, expected = _kernels.convert(x, dtype), x.astype(dtype)
        np.testing.assert_array_equal(y, expected, isa)
        np.testing.assert_array_equal(np.signbit(y), np.signbit(expected), isa)


def test_conversions_keep_denormals():
    x = np.arange(20_000, dtype=np.int32).view(FLOAT32)
    wide = _kernels.convert(x, FLOAT64)
    np.testing.assert_array_equal(wide, x.astype(FLOAT64))
    np.testing.assert_array_equal(_kernels.convert(wide, FLOAT32), x)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_comparisons_tell_denormals_apart(dtype):
    x = (np.arange(20_001, dtype=f"i{dtype.itemsize}") % 1000).view(dtype)
    for isa in available_isas():
        set_isa(isa)
        mask = _kernels.predicate(x, "greater", x[3:4])
        assert mask.tobytes() == (np.arange(20_001) % 1000 > 3).tobytes(), isa


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_a_mask_converts_to_ones_and_zeros(dtype):
    mask = np.random.default_rng(0).integers(3, size=(130, 257), dtype=np.uint8).view(bool)
    for view in mask, mask.T, mask[:, ::2]:
        y = _kernels.convert(view, dtype)
        np.testing.assert_array_equal(y, np.where(view, 1, 0).astype(dtype), strict=True)


def test_formulas_share_their_common_steps():
    steps = steps_of(lambda xp, x: xp.exp(x * 2) + 1, lambda xp, x: xp.exp(x * 2)).steps
    assert [(step.operation, step.result) for step in steps][1:] == [("exp", 1), ("add", 0)]


@dtypes
def test_error_function_is_accurate_on_each_instruction_set(dtype):
    sizes = [np.linspace(0, 30, 3001), np.geomspace(1e-30, 1e30, 300), [np.inf, np.nan]]
    x, info = np.concatenate([*sizes, *map(np.negative, sizes)]).astype(dtype), np.finfo(dtype)
    expected = list(map(math.erf, x.tolist()))
    for isa in available_isas():
        set_isa(isa)
        y = _kernels.evaluate(x, erf)
        np.testing.assert_allclose(y, expected, 4 * info.eps, err_msg=isa)


def normal_area(x):
    """Its value and slope."""
    return math.erfc(-x / math.sqrt(2)) / 2, math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def tanh_area(x):
    scale = math.sqrt(8 / math.pi)
    tail = math.exp(-scale * (x + 0.044715 * x**3))
    return 1 / (1 + tail), tail / (1 + tail) ** 2 * scale * (1 + 3 * 0.044715 * x * x)


@dtypes
@pytest.mark.parametrize(("name", "gate"), [("gelu", normal_area), ("tanh_gelu", tanh_area)])
def test_gelu_keeps_its_digits_on_each_instruction_set(name, gate, dtype):
    x = np.concatenate([np.linspace(-9, 9, 3601), np.geomspace(1e-30, 1, 50)]).astype(dtype)
    (area, slope), eps = np.transpose(list(map(gate, x.tolist()))), np.finfo(dtype).eps
    # exp magnifies the rounding of its argument.
    bound = (5 + 3 * np.abs(np.log(area))) * eps
    for isa in available_isas():
        set_isa(isa)
        y = _kernels.evaluate(x, getattr(formulas, name))
        gx = _kernels.evaluate(x, getattr(formulas, f"{name}_grad"), np.ones_like(x))
        assert (abs(y - x * area) <= bound * abs(x * area)).all(), isa
        assert (abs(gx - (area + x * slope)) <= 2 * bound * (area + abs(x * slope))).all(), isa


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "silu", "gelu"])
def test_activation_of_a_slice_has_the_bits_of_its_copy(name):
    x, gy = Arrays(FLOAT32).finite(2, 3, 37, 9, 11)
    results = [
        (_kernels.activation(x, name, ()), _kernels.activation_grad(x, gy, name, ()))
        for x, gy in [(x[:, ::2], gy[:, ::2]), (x[:, ::2].copy(), gy[:, ::2].copy())]
    ]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("shape", [(3, 37, 9, 11), (2, 3, 1500), (4500, 2)], ids=str)
@pytest.mark.parametrize("target", WRITABLE_LAYOUTS)
def test_copy_between_any_two_layouts(target, shape):
    for source, name in itertools.product(LAYOUTS, ["assign", "accumulate"]):
        make = Arrays(FLOAT32, layouts=(target, source))
        check(name, Call((make.finite(*shape), make.finite(*shape)), written=(0,)))


@pytest.mark.parametrize("axis", range(4))
def test_large_parts_of_any_layouts_are_joined(axis):
    make = Arrays(FLOAT32, layouts=tuple(LAYOUTS))
    sizes = [35, 1, 0, 90, 17, 16, 20, 33]
    first, *others = [make.finite(*np.insert([7, 9, 11], axis, size)) for size in sizes]
    check("concatenate", Call((first, axis, *others), terms=0))


@dtypes
def test_a_copy_keeps_denormals(dtype):
    x = np.arange(20_000, dtype=f"i{dtype.itemsize}").view(dtype).reshape(100, 200)
    for view in x, x.T, x[:, ::2], np.broadcast_to(x[:, :1], x.shape):
        target = np.empty(view.shape, dtype)
        _kernels.assign(target, view)
        assert target.tobytes() == view.tobytes()


@pytest.mark.parametrize("axes", list(itertools.permutations(range(4))), ids=str)
def test_results_have_the_memory_order_of_the_largest_operand(axes):
    x = np.arange(9240, dtype=FLOAT32).reshape(7, 10, 11, 12).transpose(axes)
    small = np.ones((*x.shape[:2], 1, 1), FLOAT32)
    results = [
        _kernels.evaluate(small, product, x),
        _kernels.evaluate(np.broadcast_to(small, x.shape), product, x),
        _kernels.evaluate(x, product, np.ones(x.shape, FLOAT32)),
        _kernels.copy(x),
        _kernels.concatenate(np.ones(x[:, :1].shape, FLOAT32), 1, x)[:, 1:],
    ]
    for y in results:
        assert axes_in_memory(y) == axes_in_memory(x)
        np.testing.assert_array_equal(y, x)
    for shape in (-1,), (len(x), -1), (*x.shape[:2], -1), (-1, x.shape[3]), (1, *x.shape):
        expected = x.reshape(shape)
        y = _kernels.reshape(x, expected.shape)
        assert np.shares_memory(y, x) == np.shares_memory(expected, x)
        np.testing.assert_array_equal(y, expected)


def test_a_chain_reuses_one_temporary():
    steps = steps_of(lambda xp, a, b, gy: -gy * a / b / b).steps
    assert [step.result for step in steps] == [4, 4, 4, 0]


def test_a_formula_cannot_branch():
    with pytest.raises(TypeError, match="cannot branch"):
        _kernels.evaluate(np.ones(3), lambda xp, x: x if x > 0 else -x)


@pytest.mark.parametrize(
    "call",
    [
        lambda: _kernels.evaluate(np.ones(3), product, np.ones(4)),
        lambda: _kernels.evaluate(np.ones(3), product, np.ones(3, np.int64)),
        lambda: _kernels.evaluate(np.ones(3), product),
        lambda: _kernels.assign(np.ones((1, 10_000)), np.ones((2, 10_000))),
        lambda: evaluate_and_sum(COPY, [np.ones((2, 3))], ((3,),), 1),
        lambda: evaluate_and_sum(COPY, [np.ones((2, 3))], ((1, 2),), 1),
        lambda: evaluate_and_sum(COPY, [np.ones((2, 3))], (None,), 1),
        lambda: evaluate_and_sum(COPY, [np.ones((0, 3))], ((1, 3),), 1),
        lambda: Program(1, (), [("copy", 0, (2,))]),
        lambda: Program(1, (), [("copy", 1, (1,))]),
        lambda: Program(1, (), [("add", 0, (1,))]),
        lambda: Program(1, (), [("copy", 0, (2,))], 2),
    ],
)
def test_the_driver_refuses_what_does_not_fit(call):
    with pytest.raises(ValueError, match="A native kernel needs"):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 9, 15, 16, 24, 31, 32])
@pytest.mark.parametrize("isa", available_isas())
def test_short_rows(isa, width, dtype):
    set_isa(isa)
    x = np.random.standard_normal((3, 2501, width)).astype(dtype)
    planes = x.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    sliced = np.tile(x, 2)[..., 1 : 1 + width]
    for other in x[0, 0], x[:, :1], x[..., :1], sliced, planes, x > 0, x[..., :1] > 0:
        np.testing.assert_array_equal(
            _kernels.evaluate(x, lambda xp, a, b: a * b, other), x * other
        )
    for source, target in (planes, np.empty_like(x)), (x, np.empty_like(planes)):
        _kernels.assign(target, source)
        np.testing.assert_array_equal(target, x)


@dtypes
@pytest.mark.parametrize("rows", [3, 8, 21, 700])
@pytest.mark.parametrize("isa", available_isas())
def test_each_short_row_has_its_own_sum_and_peak(isa, rows, dtype):
    set_isa(isa)
    for width in 5, 8, 17, 33, 70, 131:
        x = np.random.randint(-99, 99, (rows, width)).astype(dtype)
        x[rows // 2, -1] = np.nan
        np.testing.assert_array_equal(_kernels.scaled_sum(x, (1,), 1.0)[:, 0], x.sum(1))
        np.testing.assert_array_equal(_kernels.extremum(x, (1,), "max")[:, 0], x.max(1))
        (squares,) = _kernels.evaluate_several(x, (product,), ((rows, 1),), x)
        np.testing.assert_array_equal(squares[:, 0], (x * x).sum(1))


@pytest.mark.parametrize("exponent", [0.25, 0.75, 1.5, 3.75, -0.25, -0.5, -0.75, -1.75])
def test_fractional_powers_match_numpys(exponent):
    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, -2, 1e-9, 0.3, 7e8], np.float32)
    with np.errstate(all="ignore"):
        expected = np.array([np.float64(each) ** np.float64(exponent) for each in x])
    np.testing.assert_allclose(_kernels.evaluate(x, lambda xp, x: x**exponent), expected, 1e-6)


def along_rows(xp, x, other):
    y = formulas.softmax(xp, x * other)
    return formulas.softmax_grad(xp, y, other) + formulas.log_softmax_grad(xp, y, x)


@dtypes
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(7,), (3, 40, 2), (30, 5, 1), (2, 3, 50, 17), (3, 5000)], ids=str
)
def test_steps_along_rows_see_whole_rows(shape, layout, dtype):
    x = Arrays(dtype, layouts=(layout,)).finite(*shape)
    for other in Arrays(dtype, 1).finite(*shape), x[..., :1].copy(), dtype.type(0.5):
        check("evaluate", Call((x, along_rows, np.broadcast_to(other, shape)), shape[-1]))


def test_a_step_along_rows_reads_no_input():
    with pytest.raises(ValueError, match="rows that a step has written"):
        Program(1, (), [("softmax", 0, (1,))])
