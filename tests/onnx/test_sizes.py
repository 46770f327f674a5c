"""Formulas of free sizes against Python's own arithmetic and NumPy's slices."""

import operator
import random

import numpy as np
import pytest

from nnkit._graph import shapes, sizes
from nnkit.onnx import export
from tests.onnx.runtime import assert_agrees, session_of

N, M = (sizes.extent(None, 0, name, [name]) for name in "nm")
STEPS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "lt")}
STEPS |= {"min": lambda a, b: min(a, b), "max": lambda a, b: max(a, b)}  # a trace shadows these


def drawn(rng, depth):
    """Returns a function of two sizes, and of the table of functions to compute with."""
    if not depth:
        leaf = rng.choice(["n", "n", "m", -3, 1, 2, 4, 7])
        return lambda n, m, steps: {"n": n, "m": m}.get(leaf, leaf)
    name, a, b = rng.choice(list(STEPS)), drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    if name in ("floordiv", "mod"):  # an odd number is never 0
        return lambda n, m, steps: steps[name](a(n, m, steps), 2 * b(n, m, steps) + 1)
    return lambda n, m, steps: steps[name](a(n, m, steps), b(n, m, steps))


def test_a_formula_has_the_value_and_keeps_to_its_bounds():
    rng = random.Random(0)
    for function in (drawn(rng, 3) for _ in range(400)):
        size = function(N, M, sizes.FORMULAS)
        low, high = sizes.bounds(size)
        for n, m in (1, 1), (2, 9), (7, 3), (100, 64):
            assert low <= sizes.evaluated(size, {"n": n, "m": m}) == function(n, m, STEPS) <= high


def test_the_file_computes_formulas_as_python_does(tmp_path):
    rng = random.Random(1)
    functions = [drawn(rng, 3) for _ in range(60)]

    def model(x):
        return [x[0, :1] + function(*x.shape, STEPS) * 1 for function in functions]

    path = tmp_path / "model.onnx"
    export(model, np.zeros((2, 3), np.int64), path, dynamic_axes={"input": [1]})
    session = session_of(path)
    for shape in (1, 1), (2, 9), (7, 3), (100, 64):
        assert_agrees(session, model, [np.zeros(shape, np.int64)])


@pytest.mark.parametrize(
    ("size", "plain"),
    [
        (N * (M + 1) * 64 // (N * M * 4 + N * 4), 16),
        ((N + 2 - 3) // 2 - (N - 1) // 2, 0),
        (2 * N % 2, 0),
        ((N - 1) // N, 0),
        (sizes.minimum(N, 1), 1),
        (N // 2 >= 0, 1),
    ],
)
def test_what_is_the_same_at_all_sizes_is_a_plain_number(size, plain):
    assert (type(size), size) == (int, plain)


@pytest.mark.parametrize("step", [None, 3, -1, -2])
def test_the_length_of_a_slice(step):
    ends = [None, 0, 2, 9, -1, -4, M - 3]
    for part in (slice(start, stop, step) for start in ends for stop in ends):
        length = shapes._slice_length(part, N)
        for known in ({"n": n, "m": m} for n in (1, 3, 12) for m in (1, 3, 8)):
            start, stop = (sizes.evaluated(end, known) for end in (part.start, part.stop))
            assert sizes.evaluated(length, known) == len(range(known["n"])[start:stop:step])
