"""CuPy wraps an index that is out of range, so the functions have to refuse it themselves."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F

CALLS = {
    "embed_id": lambda x, ids: F.embed_id(ids, x),
    "select_item": F.select_item,
    "one_hot": lambda x, ids: F.one_hot(ids, 2),
    "permutate": F.permutate,
    "scatter_add": lambda x, ids: F.scatter_add(x, ids, x),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("value", [2, -3])
def test_out_of_range(cupy, name, value):
    error = IndexError if name == "scatter_add" else ValueError
    with pytest.raises(error, match=rf"^{name}: .*(holds|index) {value}\b"):
        CALLS[name](cupy.ones((2, 2)), cupy.array([0, value])).array.get()


@pytest.mark.parametrize("name", ["embed_id", "select_item"])
def test_ids_on_the_host(cupy, name):
    with pytest.raises(TypeError, match=rf"^{name}: .* on a GPU .* on the host"):
        CALLS[name](cupy.ones((2, 2)), np.array([0, 1]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("axis", [0, 1])
def test_repeats_are_added_in_the_order_of_the_host(cupy, monkeypatch, dtype, axis):
    rng = np.random.default_rng(0)
    ids = rng.integers(-3, 3, 3000)
    index, shape = ((ids,), (3000, 3)) if axis == 0 else ((slice(None), ids), (3, 3000))
    values = (rng.random(shape) * 10 ** rng.uniform(-3, 1, shape)).astype(dtype)

    def sums(xp):
        x, b = nnkit.Variable(xp.zeros((3, 3), dtype)), xp.asarray(values)
        return [F.scatter_add(x, index, b).array, nnkit.grad([x[index]], [x], [b])[0].array]

    expected = sums(np)
    monkeypatch.setattr(cupy, "add", None)  # its `at` is atomic, which only a real GPU would show
    np.testing.assert_array_equal(nnkit.cuda.to_cpu(sums(cupy)), expected)
