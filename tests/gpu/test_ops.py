"""``nnkit.ops`` on CuPy's arrays."""

import pytest

from nnkit import ops
from tests.test_ops import check


@pytest.mark.parametrize("name", ops.__all__)
def test_matches_the_cpu(cupy, name):
    check(name, cupy.asarray, cupy.asnumpy)
