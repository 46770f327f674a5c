"""Every row of the case table, on every dtype that it takes, loads and agrees or is refused."""

import numpy as np
import pytest

import nnkit.functions as F
from nnkit.onnx import ExportError, export
from tests.cases import ROWS
from tests.cases.table import Case
from tests.onnx.runtime import assert_agrees, evaluated, session_of
from tests.onnx.test_cases import UNEXPORTABLE, model_of

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
NOT_FLOATS = [np.dtype(bool), *INTEGERS]
# These compute in floats, whatever they are given.
ROUNDED = ("mean(", "var(", "std(", "norm(", "x ** 1.5(")
# ONNX Runtime's totals of integers are exact only up to 2 ** 53, and those of squares overflow.
TOTALS = ("sum(", "prod(", "cumprod(", "var(", "std(")


def drawn(shape, dtype, rng):
    """Values from the whole range, with its ends, 0 and -1 among them."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    special = np.array([low, high, 0, 1, 3, -1 if low else 2, -7 if low else 7], dtype)
    anywhere = rng.integers(low, high, shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < 0.5, rng.choice(special, shape), anywhere)


def check(model, arrays, path, tolerance=0):
    """Returns whether nnkit takes these arrays at all."""
    try:
        evaluated(model, arrays)
    except (TypeError, ValueError, IndexError, OverflowError):
        return False
    try:
        export(model, arrays, path, fixed_shapes=True)
    except ExportError as error:
        if "Use int64" not in str(error) or not any(x.dtype == np.uint64 for x in arrays):
            raise
    else:
        assert_agrees(session_of(path), model, arrays, tolerance)
    return True


@pytest.mark.parametrize(
    "row",
    [row for row in ROWS if isinstance(row, Case) and not row.id.startswith(UNEXPORTABLE)],
    ids=lambda row: row.id,
)
def test_row(row, tmp_path):
    path, model, rng = tmp_path / "model.onnx", model_of(row), np.random.default_rng(0)
    example = row.arrays(np.float32)
    with np.errstate(all="ignore"):
        assert check(model, row.arrays(np.float16), path, 1e-2)
        for dtype in NOT_FLOATS:
            data = [drawn(x.shape, dtype, rng) if x.dtype.kind == "f" else x for x in example]
            if row.id.startswith(TOTALS) and dtype.kind != "b":
                data = [np.asarray(np.fmod(x, 20)) for x in data]
            check(model, data, path, 2e-5 if row.id.startswith(ROUNDED) else 0)
            if dtype.kind != "b" and any(x.dtype.kind == "i" for x in example):
                labels = [x.astype(dtype) if x.dtype.kind == "i" else x for x in example]
                check(model, labels, path, 2e-5)


ON_INTEGERS = {
    "where": lambda a, b: F.where(np.tri(*a.shape, dtype=bool), a, b),
    "pad": lambda a, b: F.pad(a, 1, "constant", constant_values=1),
    "argmax": lambda a, b: (F.argmax(a, 1), F.argmin(a)),
    "floor division": lambda a, b: a // b,
    "wrapping": lambda a, b: F.cast((a * b + a) // b, np.float32),
    "masks": lambda a, b: (a.array < b.array, a.array >= b.array, a.array != b.array),
    "casts": lambda a, b: [F.cast(F.cast(a, t), np.float32) for t in NOT_FLOATS],
}


@pytest.mark.parametrize("dtype", NOT_FLOATS, ids=str)
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_the_whole_range(name, dtype, tmp_path):
    rng = np.random.default_rng(0)
    arrays = [drawn((40, 9), dtype, rng) for _ in "ab"]
    with np.errstate(all="ignore"):
        assert check(ON_INTEGERS[name], arrays, tmp_path / "model.onnx")


@pytest.mark.parametrize("dtype", [np.complex64, np.float64, np.uint64])
def test_a_dtype_that_the_runtime_lacks_is_refused(dtype, tmp_path):
    with pytest.raises(ExportError, match=f"lacks .*{np.dtype(dtype)}. Use"):
        export(F.absolute, np.ones((1, 2), dtype), tmp_path / "model.onnx")
