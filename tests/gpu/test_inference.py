"""``compile_inference`` on a GPU model."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit._graph import objects
from tests.inference.comparing import assert_agrees, assert_close, assert_planned, evaluated, normal
from tests.inference.test_calls import net


@pytest.fixture(autouse=True)
def the_stand_in_is_part_of_cupy(monkeypatch):
    """Its allocator is Python with state, which would pass for the model's."""
    is_users = objects.is_users
    monkeypatch.setattr(
        objects, "is_users", lambda name: "hostcuda" not in str(name) and is_users(name)
    )


def test_a_plan_folds_and_keeps_its_weights(cupy):
    predict = nnkit.compile_inference(model := net().to_gpu())
    inputs = [cupy.asarray(normal(2, 3, 6, 6)) for _ in range(2)]
    expected = [evaluated(model, x) for x in inputs]
    model[0].W.array[...] = 0
    assert_close(list(map(predict, inputs)), expected)
    assert_planned(predict)
    assert "Convolution + FixedBatchNormalization" in str(predict)


def test_text(cupy):
    embed, attention = L.EmbedID(9, 8).to_gpu(), L.MultiHeadAttention(8, 2).to_gpu()

    def model(ids):
        return attention(embed(ids) + cupy.arange(8, dtype="f"), mask=(ids != 0)[:, None])

    predict = nnkit.compile_inference(model)
    for _ in range(2):
        assert_agrees(predict, model, cupy.asarray(np.random.randint(9, size=(2, 5))))
    assert_planned(predict)
    with pytest.raises(ValueError, match="holds -1"):
        predict(cupy.full((2, 5), -1))


class Summing(nnkit.Link):
    def forward(self, x):
        self.total += 1
        return F.relu(x) + self.total


def test_writes_are_noticed_without_read_only_arrays(cupy):
    model, x = Summing(), cupy.ones(3, "f")
    model.total = cupy.zeros(3, "f")
    predict = nnkit.compile_inference(model)
    for _ in range(3):
        assert_agrees(predict, model, x)
    with pytest.raises(ValueError, match="writes into an input"):
        nnkit.compile_inference(lambda x: x.fill(2))(x)
    assert (x.get() == 1).all()
