"""What the evaluator reports does not depend on the size of its batches."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.datasets import TupleDataset
from nnkit.iterators import SerialIterator
from nnkit.training.extensions import Evaluator

SCORES = np.random.RandomState(0).standard_normal((7, 2, 3))
LABELS = np.array(
    [[0, 1, -1], [1, 0, 1], [-1, -1, -1], [-1, -1, -1], [1, -1, -1], [0, 1, 0], [-1, 0, 0]]
)
entropy = F.softmax_cross_entropy

MEASURES = {
    "loss": entropy,
    "array": lambda y, t: entropy(y, t).array,
    "flattened": lambda y, t: entropy(y.swapaxes(1, 2).reshape(-1, 2), t.ravel()) / 2,
    "class weights": lambda y, t: entropy(y, t, class_weight=np.array([0.0, 3])),
    "per example": lambda y, t: entropy(y, t, normalize=False),
    "sigmoid": lambda y, t: F.sigmoid_cross_entropy(y[:, 0], t),
    "masked": lambda y, t: F.mean_squared_error(y[:, 0][t >= 0], y[:, 1][t >= 0]),
    "accuracy": F.accuracy,
    "error": lambda y, t: 100 * (1 - F.binary_accuracy(y[:, 0], t)),
    "tasks": lambda y, t: sum(entropy(y[..., i], t[:, i]) * (i + 1) for i in range(3)),
    "penalized": lambda y, t: -entropy(y, t) - F.mean(y * y),
    "pair": lambda y, t: (np.nan if (t < 0).all() else t[t >= 0].mean(), (t >= 0).sum()),
}


class Measuring(nnkit.Link):
    def __init__(self, measure):
        super().__init__()
        self.measure = measure

    def forward(self, y, t):
        nnkit.report({"value": self.measure(y, t)}, self)


def evaluated(model, size, labels=LABELS):
    return Evaluator(SerialIterator(TupleDataset(SCORES, labels), size, False, False), model)()


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
def test_a_mean_is_that_of_a_single_batch(measure, size):
    whole = measure(SCORES, LABELS)
    expected = float(whole[0] if isinstance(whole, tuple) else whole)
    assert evaluated(Measuring(measure), size) == {"main/value": pytest.approx(expected, 1e-12)}


@pytest.mark.parametrize("size", [2, 4, 7])
def test_a_loop_over_the_examples_weighs_them_equally(size):
    def measure(ys, ts):
        return sum(entropy(y.T, t) for y, t in zip(ys, ts)) / len(ys)

    expected = measure(SCORES, LABELS).item()
    assert evaluated(Measuring(measure), size)["main/value"] == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize("labels", [LABELS, np.full_like(LABELS, -1)])
def test_a_classifier_with_its_own_ignored_label(labels, size):
    model = L.Classifier(F.identity, lambda y, t: entropy(y, t, ignore_label=255))
    expected = {
        "main/loss": entropy(SCORES, labels).item(),
        "main/accuracy": F.accuracy(SCORES, labels).item(),
    }
    assert evaluated(model, size, labels.astype(np.uint8)) == pytest.approx(expected, 1e-12)
