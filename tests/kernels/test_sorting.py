"""The vector code that finds the first few places of a sort."""

import itertools

import numpy as np
import pytest

import nnkit.functions as F
from nnkit._kernels.cpu.isa import available_isas, set_isa


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("isa", available_isas())
def test_topk_orders_special_values(isa, dtype):
    set_isa(isa)
    least, rng = np.finfo(dtype).smallest_subnormal, np.random.RandomState(0)
    ranked = [[-np.inf], [-1], [-least], [0.0, -0.0], [least], [2 * least], [np.inf]]
    ranked.append([np.nan, -np.nan])
    for length, kinds in itertools.product([1, 5, 16, 33, 300], [1, 2, len(ranked)]):
        ranks = (rng.randint(kinds, size=(40, length)) + np.arange(40)[:, None]) % len(ranked)
        x = np.array([[rng.choice(ranked[rank]) for rank in row] for row in ranks], dtype)
        for k, largest in itertools.product({1, min(length, 9), min(length, 64)}, [False, True]):
            order = np.argsort(-ranks if largest else ranks, kind="stable")
            assert F.topk(x, k, largest=largest)[1].tolist() == order[:, :k].tolist()
