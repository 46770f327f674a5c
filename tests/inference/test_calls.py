"""What ``compile_inference`` copies, and the arguments, results and cache of its calls."""

import collections
import copy
import dataclasses
import gc
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit._graph import compiled
from tests import pages
from tests.inference.comparing import (
    assert_agrees,
    assert_close,
    assert_planned,
    evaluated,
    normal,
    plans_of,
)

GLOBAL = L.Linear(3, 3)


def net():
    model = nnkit.Sequential(
        L.Convolution2D(3, 8, 3, pad=1),
        L.BatchNormalization(8),
        F.relu,
        F.dropout,
        L.Linear(None, 4),
    )
    model(normal(2, 3, 6, 6))
    return model


def through_global(x):
    return GLOBAL(x)


class Holder:
    __slots__ = ("link",)

    def __init__(self, link):
        self.link = link

    def __call__(self, x):
        return self.link(x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda link: link,
        lambda link: link.forward,
        lambda link: link.copy("share"),
        lambda link: lambda x: link(x),
        lambda link: lambda x, layer=link: layer(x),
        lambda link: lambda x, *, layer=link: layer(x),
        lambda link: nnkit.no_backprop_mode()(lambda x: link(x)),
        lambda link: partial(F.linear, W=link.W, b=link.b),
        lambda link: partial(F.linear, W=link.W.array),
        lambda link: nnkit.Sequential(F.tanh, lambda x: link(x) + x),
        lambda link: Holder(link),
        lambda link: Holder({"a": link}.get("a")).__call__,
        lambda _: through_global,
        lambda _: lambda x: through_global(x) * 2,
    ],
)
def test_later_training_has_no_effect(wrap):
    model, x = wrap(GLOBAL), normal(2, 3)
    expected = [evaluated(model, x), evaluated(model, x[:1])]
    predict = nnkit.compile_inference(model)
    GLOBAL.W.array[...] = normal(3, 3)
    assert_close([predict(x), predict(x[:1])], expected)
    assert_planned(predict, 2)


@pytest.mark.parametrize("use", [lambda x: GLOBAL(x), lambda x: F.linear(x, GLOBAL.W)])
def test_weights_that_were_not_copied_are_refused(use):
    class Model(nnkit.Link):
        def forward(self, x):
            return use(x)

    with pytest.raises(ValueError, match=rf"py:{use.__code__.co_firstlineno} uses .* attribute"):
        nnkit.compile_inference(Model())(normal(2, 3))


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (nnkit.Sequential(L.Linear(None, 2)), ValueError, "/0/W has no values yet"),
        (partial(F.linear, W=nnkit.Parameter(name="W")), ValueError, "W has no values yet"),
        (np.ones(2), TypeError, "needs a link or a function"),
        (L.Linear, TypeError, "needs a link or a function"),
    ],
)
def test_bad_models(model, error, message):
    with pytest.raises(error, match=message):
        nnkit.compile_inference(model)


def test_the_copy_holds_each_weight_once_and_nothing_of_the_original():
    model = nnkit.Sequential(L.Linear(3, 3, initialW=normal(3, 3)), L.Linear(3, 3))
    model[1].W.array = model[0].W.array
    optimizer = nnkit.optimizers.Adam().setup(model)
    F.sum(model(normal(2, 3))).backward()
    optimizer.update()
    predict, original = nnkit.compile_inference(model), weakref.ref(model[0].W.array)
    assert len(predict._snapshot.weights) == 3
    assert all(p.grad is None is p.update_rule for p in predict._snapshot.model.params())
    del model, optimizer
    gc.collect()
    assert original() is None


def test_plans_share_constants_that_are_computed_from_weights():
    link = L.Linear(3, 3)
    predict = nnkit.compile_inference(lambda x: F.linear(x, F.tanh(link.W)))
    for batch in 1, 2:
        predict(normal(batch, 3))
    first, second = (entry.plan.ops[0].function.W.data for entry in predict._entries.values())
    assert first is second


Pair = collections.namedtuple("Pair", ["first", "second"])


@dataclasses.dataclass
class Result:
    scores: object
    note: str


def test_trees_keep_their_form():
    def model(xs, pair, *, named):
        assert isinstance(xs[0], np.ndarray) and isinstance(pair.first, nnkit.Variable)
        y = F.concat(xs) * pair.first + named["b"]
        return {"y": Pair(y, [None, 3, "text", xs[0]]), "z": (Result(-y, pair.second),)}

    predict = nnkit.compile_inference(model)
    for _ in range(2):
        args = [normal(2, 1), normal(2, 2)], Pair(nnkit.Variable(normal(2, 3)), "note")
        named = {"b": normal(3)}
        result, expected = predict(*args, named=named), model(*args, named=named)
        assert type(result["y"]) is Pair and type(result["y"].second) is list
        assert_close([result["y"], vars(*result["z"])], [expected["y"], vars(*expected["z"])])
    assert_planned(predict)


@pytest.mark.parametrize(
    "values",
    [
        (1, 1.0, True, np.float32(1)),
        (0.0, -0.0, float("nan")),
        ((1, 2), [1, 2], [1, 2.0]),
        ({1: 2}, {True: 2}, {1}, slice(1)),
        (F.relu, F.tanh, None),
    ],
)
def test_each_plain_argument_has_its_own_plan(values):
    predict = nnkit.compile_inference(lambda x, option: (F.relu(x), repr(option)))
    for value in values * 2:
        assert predict(normal(2), value)[1] == repr(value)
    assert_planned(predict, len(values))


def test_an_argument_that_changes_between_calls():
    class Options:
        scale = 2.0

    def model(x, options):
        return F.relu(x) * (options[0] if type(options) is list else options.scale)

    predict, x, options, scales = nnkit.compile_inference(model), normal(3), Options(), [2.0]
    for options.scale in 2.0, 3.0:
        scales[0] = options.scale
        assert_agrees(predict, model, x, options)
        assert_agrees(predict, model, x, scales)
    assert "is given an object of type Options" in str(predict)


def test_one_array_given_twice():
    def model(a, b):
        return F.relu(a) if a is b else F.add(a, b)

    predict, a, b = nnkit.compile_inference(model), normal(4), normal(4)
    for args in [(a, a), (a, b), (b, b), (b, a)]:
        assert_agrees(predict, model, *args)
    assert_planned(predict, 2)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i1", "u1", "i4", "i8", "?"])
@pytest.mark.parametrize("batch", [0, 3])
def test_dtypes_and_empty_batches(dtype, batch):
    layers = net()

    def model(x):
        return layers(F.cast(x, np.float32)), F.transpose(x)

    predict = nnkit.compile_inference(model)
    for order in "CF":
        assert_agrees(
            predict, model, np.random.uniform(0, 4, (batch, 3, 6, 6)).astype(dtype, order)
        )
    assert_planned(predict)


@pytest.mark.parametrize("is_planned", [True, False])
def test_results_belong_to_the_caller(is_planned):
    link = L.Linear(3, 3)

    def model(x):
        y = link(x) if is_planned or x.sum() < 100 else None
        return y, y, x, link.W

    predict, x = nnkit.compile_inference(model), normal(2, 3)
    before, results = x.copy(), [predict(x) for _ in range(3)]
    for y in (*results[0], *results[1]):
        y[...] = 7
    assert_close([results[2], predict(x), x], [model(before), model(before), before])
    assert plans_of(predict) == is_planned


def test_values_that_a_plan_leaves_to_the_model():
    model = nnkit.Sequential(L.EmbedID(5, 4), L.LayerNormalization(4))
    predict = nnkit.compile_inference(model)
    for stray in 5, -1, 5:
        with pytest.raises(ValueError, match=f"holds {stray}, but must be from 0 to 4"):
            predict(np.array([1, stray]))
        assert_agrees(predict, model, np.array([4, 0]))
    predict = nnkit.compile_inference(model[1])
    for scale in 1e30, 1, 1e30:
        assert_agrees(predict, model[1], normal(2, 4) * np.float32(scale))
    assert_planned(predict)


def test_a_plan_that_gives_another_result_is_not_used(monkeypatch):
    monkeypatch.setattr(compiled.NativePlan, "run", lambda self, arrays: [arrays[0] * 1.01])
    predict = nnkit.compile_inference(F.identity)
    for _ in range(2):
        assert_agrees(predict, F.identity, normal(3))
    assert "its plan gave another result" in str(predict)


def test_later_shapes_are_planned_only_when_they_recur():
    predict = nnkit.compile_inference(F.tanh)
    for length in range(1, 50):
        assert_agrees(predict, F.tanh, normal(length))
    assert plans_of(predict) == compiled.PLANNED_AT_ONCE
    for _ in range(compiled.RECURRENCES):
        predict(normal(70))
    assert plans_of(predict) == compiled.PLANNED_AT_ONCE + 1


@pytest.mark.parametrize(("limit", "value"), [("MOST_PLANS", 2), ("MOST_ARENA_BYTES", 200_000)])
def test_the_cache_drops_the_plan_that_was_used_longest_ago(monkeypatch, limit, value):
    monkeypatch.setattr(compiled, limit, value)
    predict = nnkit.compile_inference(F.tanh)
    for length in 10_000, 10_001, 10_000, 10_002:
        predict(normal(length))
    assert plans_of(predict) == 2 and "For float32 (10001,)" not in str(predict)


def test_settings_that_change_results_get_their_own_plans():
    def model(x):
        return F.cast(x, nnkit.get_dtype()) * getattr(nnkit.config, "loudness", 1)

    predict = nnkit.compile_inference(model)
    for setting in ("train", True), ("dtype", np.float64), ("loudness", 2), ("loudness", 3):
        with nnkit.using_config(*setting):
            assert_agrees(predict, model, normal(3))
    assert_planned(predict, 4)


def test_the_mode_of_the_caller_is_ignored():
    model, x = net().train(), normal(2, 3, 6, 6)
    predict, results = nnkit.compile_inference(model), []
    nnkit.Sequential(lambda x: results.append(predict(x))).eval()(x)
    assert_close([*results, predict(x)], [evaluated(model, x)] * 2)
    assert_planned(predict)


def test_profiles_and_debug_mode_see_each_op():
    model, x = net(), normal(2, 3, 6, 6)
    predict = nnkit.compile_inference(model)
    for _ in range(2):
        with nnkit.profile() as profile:
            y = predict(x)
        assert "Convolution" in str(profile)
        with nnkit.using_config("debug", True), pytest.raises(RuntimeError, match="NaN"):
            predict(x * np.float32("nan"))
        assert_close([y, predict(x)], [evaluated(model, x)] * 2)


def test_a_compiled_model_inside_another():
    inner = nnkit.compile_inference(model := net())
    predict = nnkit.compile_inference(lambda x: F.softmax(inner(x)))
    for _ in range(3):
        assert_agrees(predict, lambda x: F.softmax(model(x)), normal(2, 3, 6, 6))


def test_copies_and_pickles():
    predict = nnkit.compile_inference(model := net())
    assert nnkit.compile_inference(predict) is predict
    assert_agrees(copy.deepcopy(predict), model, normal(1, 3, 6, 6))
    with pytest.raises(TypeError, match="call compile_inference where it is loaded"):
        pickle.dumps(predict)


def test_threads_share_first_calls_beside_eager_code():
    predict = nnkit.compile_inference(model := net())
    inputs = [normal(1 + i % 6, 3, 6, 6) for i in range(60)]
    with ThreadPoolExecutor(6) as pool:
        calls = [(pool.submit(predict, x), pool.submit(evaluated, model, x)) for x in inputs]
    for result, expected in calls:
        assert_close(result.result(), expected.result())
    assert_planned(predict, 6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_traces():
    layers, is_tracing, may_end = net(), threading.Event(), threading.Event()

    def model(x):
        if len(x) == 3:
            is_tracing.set()
            may_end.wait()
        return layers(x)

    predict = nnkit.compile_inference(model)
    predict(normal(1, 3, 6, 6))
    (thread := threading.Thread(target=predict, args=[normal(3, 3, 6, 6)])).start()
    is_tracing.wait()
    if not (child := os.fork()):
        status = 1
        try:
            threading.Timer(20, os._exit, [2]).start()
            for batch in 1, 2:
                assert_agrees(predict, layers, normal(batch, 3, 6, 6))
            status = 0
        finally:
            os._exit(status)
    may_end.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_guide(capsys):
    pages.run(pages.blocks_of("docs/inference.md"))
    printed = capsys.readouterr().out
    assert "Convolution + " in printed and "reads values outside any op" in printed
