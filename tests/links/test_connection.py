"""How ``Bilinear`` starts. Chainer's refuses float64, so the case table cannot compare that."""

import numpy as np
import pytest

import nnkit.links as L


def test_bilinear_draws_its_parameters_in_chainers_order():
    np.random.seed(0)
    layer = L.Bilinear(2, 3, 4)
    draws = np.random.RandomState(0).standard_normal(44)
    np.testing.assert_allclose(layer.W.array.ravel(), draws[:24] / 12**0.5, rtol=1e-6)
    np.testing.assert_allclose(layer.V1.array.ravel(), draws[24:32] / 2, rtol=1e-6)
    np.testing.assert_allclose(layer.V2.array.ravel(), draws[32:] / 2, rtol=1e-6)
    assert not layer.b.array.any()


def test_bilinear_takes_three_initial_biases():
    layer = L.Bilinear(1, 1, 1, initialW=4, initial_bias=(1, 2, 3))
    assert [p.array.item() for p in (layer.V1, layer.V2, layer.b, layer.W)] == [1, 2, 3, 4]
    with pytest.raises(ValueError, match=r"Bilinear: initial_bias .* \(V1, V2, b\)"):
        L.Bilinear(1, 1, 1, initial_bias=0)
