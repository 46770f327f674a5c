"""The state of a recurrent link goes where the link goes."""

import numpy as np
import pytest

import nnkit
import nnkit.links as L


@pytest.mark.parametrize("kind", [L.LSTM, L.GRU])
def test_a_sequence_goes_on_after_a_move(kind):
    np.random.seed(0)
    x, staying = np.random.standard_normal((2, 3)).astype(np.float32), kind(3, 4)
    moving = staying.copy("copy")
    first, gradients = nnkit.Variable(x), []
    for layer in staying, moving:
        layer(first)
    moving.to_device(0)
    assert moving.h.device == moving.device != staying.device
    for layer in staying, moving:
        gradients += nnkit.grad([layer(layer.device.send(x))], [first])
    moving.to_cpu()
    np.testing.assert_allclose(moving.h.array, staying.h.array, atol=1e-6)
    np.testing.assert_allclose(gradients[1].array, gradients[0].array, atol=1e-6)


def test_a_state_that_is_set_comes_to_the_links_device():
    layer = L.GRU(3, 4).to_device(0)
    layer.set_state(np.zeros((2, 4), np.float32))
    assert layer.h.device == layer.device
