"""Results that Chainer gives where nnkit gives another, or refuses."""

import numpy as np
import pytest

Y, T, ONES = np.eye(2), np.array([0, -1]), np.ones(2)


def test_the_label_minus_1_counts_as_wrong(chainer):
    F, L = chainer.functions, chainer.links
    assert F.accuracy(Y, T).item() == F.Accuracy()(Y, T).item() == 0.5
    assert F.accuracy(Y, T, ignore_label=-1).item() == 1
    for model in L.Classifier(F.identity), L.Classifier(F.identity, accfun=F.accuracy):
        model(Y, T)
        assert model.accuracy.item() == 0.5


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda F: F.batch_normalization(Y[:1], ONES, ONES), (1, 2)),
        (lambda F: F.group_normalization(Y, 2, ONES, ONES), (2, 2)),
        (lambda F: F.bernoulli_nll(Y[:, :1], ONES, "no"), (2, 2)),
        (lambda F: F.connectionist_temporal_classification([Y, Y], np.zeros((2, 1), int), 0), ()),
    ],
)
def test_doubtful_inputs_only_warn(chainer, call, shape):
    with pytest.warns(UserWarning, match="one value|all pairs|blank symbol"):
        assert call(chainer.functions).shape == shape
