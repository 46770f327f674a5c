"""Links, hooks, optimizers, initializers and distributions, against Chainer's recorded results."""

import json

import pytest

from tests.compat.layer_cases import RECORDED, difference, outcome, read_cases

RESULTS = dict(json.loads(RECORDED.read_text()))


@pytest.mark.parametrize("case", read_cases(), ids=lambda case: case[:60])
def test_matches_chainer(chainer, case):
    assert difference(outcome(chainer, case), RESULTS[case]) is None


@pytest.mark.parametrize("other", ["a(3) * 1.01", "a(3)[::-1]", "a(3).astype('d')", "a(3)[9]"])
def test_a_difference_is_noticed(chainer, other):
    assert difference(outcome(chainer, other), outcome(chainer, "a(3)")) is not None
