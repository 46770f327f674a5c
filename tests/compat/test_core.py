"""Chainer's core under the compatibility layer, against outcomes recorded from Chainer."""

import json

import numpy as np
import pytest

from tests.compat import core_cases

EXPECTED = json.loads(core_cases.RESULTS.read_text())


def test_each_case_is_recorded():
    assert list(EXPECTED) == list(dict.fromkeys(core_cases.CASES))


@pytest.mark.parametrize("group", core_cases.GROUPS)
def test_outcomes_are_chainers(chainer, group):
    cases, names = core_cases.GROUPS[group].strip().splitlines(), core_cases.names()
    outcomes = {case: core_cases.outcome(case, dict(names)) for case in cases}
    assert outcomes == {case: EXPECTED[case] for case in cases}


def test_a_gradient_that_nobody_cleared_or_read_counts_as_zeros(chainer):
    link = chainer.Chain(used=chainer.links.Linear(1, 1), idle=chainer.links.Linear(1, 1))
    optimizer = chainer.optimizers.SGD(1).setup(link)
    optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(10))
    chainer.functions.sum(link.used(np.ones((1, 1), np.float32))).backward()
    optimizer.update()
    assert (link.used.b.item(), link.idle.b.item()) == (-1, 0)


def test_a_failed_load_leaves_a_plain_link_as_it_was(chainer):
    link = chainer.links.Linear(None, 1)
    arrays = {"W": np.ones((1, 2), np.float32), "b": np.ones(3, np.float32)}
    with pytest.raises(ValueError, match="shape"):
        chainer.serializers.NpzDeserializer(arrays).load(link)
    assert link.W.array is None


def test_chainers_environment_variables_set_the_defaults(monkeypatch, request):
    monkeypatch.setenv("CHAINER_DTYPE", "float64")
    monkeypatch.setenv("CHAINER_TYPE_CHECK", "0")
    chainer = request.getfixturevalue("chainer")
    assert chainer.links.Linear(1, 1).W.dtype == np.float64 and not chainer.config.type_check
