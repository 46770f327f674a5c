import numpy as np
import pytest

from nnkit import initializers as I
from nnkit.core.initializers import as_initializer

SHAPE = (8, 3, 3, 2)  # fan_in 18, fan_out 48

DRAWS = [
    (I.Normal(), "normal", 0.05),
    (I.LeCunNormal(2), "normal", 2 * (1 / 18) ** 0.5),
    (I.GlorotNormal(), "normal", (2 / 66) ** 0.5),
    (I.HeNormal(), "normal", (2 / 18) ** 0.5),
    (I.HeNormal(fan_option="fan_out"), "normal", (2 / 48) ** 0.5),
    (I.Uniform(), "uniform", 0.05),
    (I.LeCunUniform(), "uniform", (3 / 18) ** 0.5),
    (I.GlorotUniform(2), "uniform", 2 * (6 / 66) ** 0.5),
    (I.HeUniform(), "uniform", (6 / 18) ** 0.5),
]


def generate(initializer, shape, dtype=None):
    np.random.seed(0)
    return I.generate_array(initializer, shape, np, dtype)


@pytest.mark.parametrize("initializer, distribution, scale", DRAWS)
def test_draws_follow_the_global_seed(initializer, distribution, scale):
    rng = np.random.RandomState(0)
    unit = rng.normal(size=SHAPE) if distribution == "normal" else rng.uniform(-1, 1, SHAPE)
    array = generate(initializer, SHAPE)
    assert array.dtype == np.float32
    np.testing.assert_allclose(array, scale * unit, rtol=1e-6)


def test_a_generator_of_ones_own_leaves_the_global_state_alone():
    array = generate(I.Normal(1, np.float64, rng=np.random.RandomState(5)), 3)
    np.testing.assert_array_equal(array, np.random.RandomState(5).normal(size=3))
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_the_default_scale_of_a_3x3_convolution_on_3_channels():
    assert generate(as_initializer(None), (4000, 3, 3, 3)).std() == pytest.approx(0.192, 0.01)


@pytest.mark.parametrize(
    "initializer, shape, expected",
    [
        (I.Zero(), 2, [0, 0]),
        (I.One(), (), 1),
        (I.NaN(), 1, [np.nan]),
        (as_initializer(np.sqrt(4)), 1, [2]),
        (as_initializer(np.arange(2)), (2, 2), [[0, 1], [0, 1]]),
        (as_initializer(lambda array: array.fill(3)), 1, [3]),
        (I.Identity(2), (2, 2), [[2, 0], [0, 2]]),
        (I.UpsamplingDeconvFilter(), (1, 1, 4), [[[0.25, 0.75, 0.75, 0.25]]]),
        (I.UpsamplingDeconvFilter(), (2, 2, 1, 1), np.eye(2).reshape(2, 2, 1, 1)),
        (I.DownsamplingConvFilter(), (2, 1, 3), [[[0.25, 0.5, 0.25]]] * 2),
    ],
)
def test_fixed_values(initializer, shape, expected):
    np.testing.assert_array_equal(generate(initializer, shape), np.float32(expected), strict=True)


@pytest.mark.parametrize("shape", [(3, 3), (2, 2, 3), (5, 2), (4,), ()])
def test_orthogonal(shape):
    matrix = generate(I.Orthogonal(2), shape, np.float64).reshape(*shape[:1] or [1], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


def test_the_initializers_dtype_comes_first():
    assert generate(I.One(np.float16), 1, np.float64).dtype == np.float16
    assert generate(I.One(), 1, np.float64).dtype == np.float64


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda: generate(I.HeNormal(), 3), ValueError, r"got \(3,\)"),
        (lambda: generate(I.Identity(), (2, 3)), ValueError, "square"),
        (lambda: generate(I.Constant(np.ones((2, 3))), (3, 2)), ValueError, r"\(2, 3\).*\(3, 2\)"),
        (lambda: generate(I.Orthogonal(mode="embedding"), (2, 3)), ValueError, "2 by 3"),
        (lambda: generate(I.UpsamplingDeconvFilter(), (3, 2, 2)), ValueError, "needs a shape"),
        (lambda: I.One(np.float32)(np.empty(1)), TypeError, "float32.*float64"),
        (lambda: I.HeNormal(fan_option="in"), ValueError, "fan_in"),
        (lambda: as_initializer(I.HeNormal), TypeError, r"HeNormal\(\)"),
        (lambda: as_initializer("he"), TypeError, "got str"),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


@pytest.mark.parametrize("shape", [(300, 7, 41), (3, 50_000), (70_001,)])
@pytest.mark.parametrize("name", ["normal", "uniform"])
def test_large_arrays_get_the_values_of_one_draw(name, shape):
    array = np.empty(shape, np.float32)
    getattr(I, name.title())(0.5, rng=np.random.RandomState(0))(array)
    low = 0 if name == "normal" else -0.5
    expected = getattr(np.random.RandomState(0), name)(low, 0.5, shape)
    np.testing.assert_array_equal(array, expected.astype(np.float32))
