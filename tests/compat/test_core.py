"""Chainer's core under the compatibility layer, against outcomes recorded from Chainer."""

import json
import multiprocessing
import os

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


def test_a_mode_decorates_a_function(chainer):
    is_recording = chainer.no_backprop_mode()(lambda: chainer.config.enable_backprop)
    assert not is_recording() and not is_recording() and chainer.config.enable_backprop


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["Adam", "AMSGrad", "MomentumSGD", "RMSprop"])
def test_a_forked_workers_update_lands_in_shared_arrays(chainer, name):
    def shared(array):
        return np.frombuffer(multiprocessing.RawArray("f", array.ravel()), "f").reshape(array.shape)

    def step(optimizer):
        optimizer.update(lambda: chainer.functions.sum(optimizer.target.w**2))

    alone, together = (getattr(chainer.optimizers, name)() for _ in range(2))
    for optimizer in alone, together:
        (link := chainer.Link()).add_param("w", 3, initializer=1)
        optimizer.setup(link)
    w, rule = together.target.w, together.target.w.update_rule
    rule._state = {}
    rule.init_state(w)
    w.array = shared(w.array)
    rule.state.update({key: shared(array) for key, array in rule.state.items()})
    worker = multiprocessing.get_context("fork").Process(target=step, args=[together])
    worker.start()
    worker.join()
    step(alone)
    np.testing.assert_equal(w.array, alone.target.w.array)
    np.testing.assert_equal(rule.state, alone.target.w.update_rule.state)


def test_a_name_outlives_its_variable(chainer):
    h = chainer.functions.exp(chainer.Variable(np.ones(2), name="x"))
    h.name = "h"
    y = h * 2
    del h
    picture = chainer.computational_graph.build_computational_graph([y]).dump()
    assert "x: (2,)" in picture and "h: (2,)" in picture
    y.creator.inputs[0].name = "renamed"
    assert y.creator.inputs[0].get_variable().name == "renamed" and y.name is None


def test_concat_examples_is_a_converter(chainer):
    dataset = chainer.dataset
    Mine = type("Mine", (dataset.Converter,), {})
    for each in dataset.concat_examples, dataset.converter()(len), Mine():
        assert isinstance(each, dataset.Converter)
    assert not isinstance(len, dataset.Converter) and not isinstance(dataset.concat_examples, Mine)


def test_a_walk_finds_what_built_in_functions_kept(chainer):
    F, x = chainer.functions, np.array([[[[-1.0, 2], [3, 0]]]])
    pooling = F.max_pooling_2d(F.relu(chainer.Variable(x)), 2).creator
    assert pooling.indexes.tolist() == [[[[2]]]]
    np.testing.assert_equal(pooling.inputs[0].data, np.maximum(x, 0))
