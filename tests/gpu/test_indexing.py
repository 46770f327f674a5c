"""CuPy wraps an index that is out of range, so the functions have to refuse it themselves."""

import numpy as np
import pytest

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
        CALLS[name](cupy.ones((2, 2)), cupy.array([0, value]))


@pytest.mark.parametrize("name", ["embed_id", "select_item"])
def test_ids_on_the_host(cupy, name):
    with pytest.raises(TypeError, match=rf"^{name}: .* on a GPU .* on the host"):
        CALLS[name](cupy.ones((2, 2)), np.array([0, 1]))
