"""Models whose Python does more than apply ops give the plain results, or name the line."""

import copy
import datetime
import inspect
import itertools
import os
import random
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests.inference.comparing import (
    assert_agrees,
    assert_close,
    assert_planned,
    evaluated,
    normal,
    plans_of,
)

CALLS, LOG, SCALE = 0, [], 2.0


def place_of(function):
    """Returns the line that ends in ``# here``, or else the first."""
    lines, first = inspect.getsourcelines(function)
    marked = [i for i, line in enumerate(lines) if line.rstrip().endswith("# here")]
    return f"{__file__}:{first + [*marked, 0][0]}"


def checking(x):
    if np.isnan(x.array).any():  # here
        raise ValueError("not a number")
    return x


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x if x.array.sum() > 0 else -x,
        lambda x: x * np.exp(x.array),
        lambda x: x * float(F.sum(x)),
        lambda x: x - np.asarray(x).mean(),
        lambda x: x[int(x.array.argmax()) % 2],
        lambda x: F.relu(x).array.argmax(1),
        lambda x: (x, F.sum(x).item()),
        lambda x: (x, x.array.tolist()),
        checking,
    ],
)
def test_reading_values(model):
    predict = nnkit.compile_inference(model)
    for _ in range(6):
        assert_agrees(predict, model, nnkit.Variable(normal(2, 3)))
    assert f"reads values outside any op at {place_of(model)}" in str(predict)


def test_masks_and_sizes_are_not_reads():
    def model(x, ids):
        mask = (ids != 0)[:, :, None]
        return F.where(mask, x / float(len(x)), np.zeros_like(x)) + np.arange(x.shape[2], dtype="f")

    predict = nnkit.compile_inference(model)
    for _ in range(3):
        assert_agrees(predict, model, normal(2, 4, 3), np.random.randint(2, size=(2, 4)))
    assert_planned(predict)


class Noisy(nnkit.Link):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw
        self.legacy, self.modern = np.random.RandomState(1), np.random.default_rng(2)
        self.python, self.bound = random.Random(3), np.random.default_rng(4).normal

    def forward(self, x):
        return F.relu(x) + self.draw(self, x)


@pytest.mark.parametrize(
    "draw",
    [
        lambda link, x: np.random.rand(),
        lambda link, x: float(np.random.rand() > 2),
        lambda link, x: random.gauss(0, 1),
        lambda link, x: link.legacy.rand(),
        lambda link, x: link.modern.random(),
        lambda link, x: link.python.random(),
        lambda link, x: link.bound(),
        lambda link, x: F.gaussian(x, x),
    ],
)
def test_draws_are_those_of_the_plain_model(draw):
    model, x, results = Noisy(draw), normal(3), []
    for call in nnkit.compile_inference(model), model:
        np.random.seed(0)
        random.seed(0)
        results.append([call(x) for _ in range(4)] + [np.random.rand(), random.random()])
        assert call is model or f"draws random numbers at {place_of(draw)}" in str(call)
    assert_close(*results)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: F.relu(x) * float(time.time() > 0), "reads the clock"),
        (lambda x: F.relu(x) * float(datetime.datetime.now().year > 0), "reads the clock"),
        (lambda x: F.relu(x) * float(np.random.default_rng().random() < 2), "draws random numbers"),
    ],
)
def test_the_clock_and_fresh_generators(model, reason):
    predict = nnkit.compile_inference(model)
    assert_agrees(predict, model, normal(3))
    assert f"{reason} at {place_of(model)}" in str(predict)


class Stateful(nnkit.Chain):
    total = 0

    def __init__(self, step):
        super().__init__()
        with self.init_scope():
            self.lstm, self.attention = L.LSTM(4, 4), L.MultiHeadAttention(4, n_heads=2)
        self.step, self.count, self.previous, self.items = step, 0, None, {"all": []}
        self.cache, self.helper = L.KeyValueCache(), types.SimpleNamespace(count=0)
        self.array, self.ticks = np.zeros(4, np.float32), itertools.count()

    def forward(self, x):
        return self.step(self, F.tanh(x))


def tenth_call(link, x):
    link.count += 1  # here
    return -x if link.count == 10 else x


def in_helper(link, x):
    link.helper.count += 1  # here
    return x * (link.helper.count // 10)


def in_container(link, x):
    link.items["all"].append(x)  # here
    return sum(link.items["all"])


def previous_array(link, x):
    y = x if link.previous is None else x + link.previous
    link.previous = x.array  # here
    return y


def if_absent(link, x):
    y = x + link.seen if hasattr(link, "seen") else x
    link.seen = x  # here
    return y


def skipped_write(link, x):
    if link.count < 3:
        link.count, link.previous = link.count + 1, x  # here
    return x + link.previous


def in_class(link, x):
    type(link).total += 1  # here
    return x * (link.total // 10)


def in_global(link, x):
    global CALLS
    CALLS += 1  # here
    return x * (CALLS // 10)


def in_global_list(link, x):
    LOG.append(0)  # here
    return x * (len(LOG) // 10)


def in_default(link, x, seen=LOG):
    seen.append(0)  # here
    return x * (len(seen) // 10)


def in_iterator(link, x):
    return x * (next(link.ticks) // 10)  # here


def in_lstm(link, x):
    return link.lstm(x)  # here


def in_cache(link, x):
    return link.attention(x[:, None], causal=True, cache=link.cache)  # here


@pytest.mark.parametrize(
    "step",
    [
        *(tenth_call, in_helper, in_container, previous_array, if_absent, skipped_write, in_class),
        *(in_global, in_global_list, in_default, in_iterator, in_lstm, in_cache),
    ],
)
def test_state(step):
    inputs, results = [normal(2, 4) for _ in range(12)], []
    for is_compiled in True, False:
        np.random.seed(0)
        globals()["CALLS"], Stateful.total, LOG[:] = 0, 0, []
        model = nnkit.compile_inference(Stateful(step)) if is_compiled else Stateful(step)
        results.append([evaluated(model, inputs[0])])
        assert not is_compiled or place_of(step) in str(model), str(model)
        results[-1] += [evaluated(model, x) for x in inputs[1:]]
    assert_close(*results)


def test_state_in_a_closure():
    def make():
        count, total = 0, np.zeros(3, np.float32)

        def model(x):
            nonlocal count, total
            count, total = count + 1, total + x
            return F.relu(total) * (count // 10 + 1)

        return model

    predict, model = nnkit.compile_inference(make()), make()
    for _ in range(12):
        assert_agrees(predict, model, normal(3))


def into_own_array(link, x):
    link.array += 1  # here
    return x + link.array


def into_weights(link, x):
    link.lstm.upward.W.array[...] = 0  # here
    return x


@pytest.mark.parametrize("step", [into_own_array, into_weights])
def test_writing_into_an_array_is_an_error(step):
    with pytest.raises(ValueError, match=f"writes into .* at {place_of(step)}"):
        nnkit.compile_inference(Stateful(step))(normal(2, 4))


def test_writing_into_an_input_is_an_error():
    def model(x, state):
        state += x  # here
        return F.relu(state)

    state = np.zeros(3, np.float32)
    with pytest.raises(ValueError, match=f"writes into .* at {place_of(model)}"):
        nnkit.compile_inference(model)(normal(3), state)
    assert not state.any()


def appending(x, state):
    state.setdefault("all", []).append(F.tanh(x))
    return sum(state["all"])


def counting(x, state):
    state.count += 1
    return F.relu(x) * state.count


@pytest.mark.parametrize(
    ("model", "state"),
    [
        (appending, {}),
        (counting, types.SimpleNamespace(count=0)),
        (
            lambda x, cache, layer=L.MultiHeadAttention(4, 2): layer(x, cache=cache),  # noqa: B008
            L.KeyValueCache(),
        ),
    ],
)
def test_state_in_an_argument(model, state):
    predict = nnkit.compile_inference(model)
    for _ in range(2):
        ours, theirs = copy.deepcopy(state), copy.deepcopy(state)
        for _ in range(6):
            x = normal(2, 1, 4)
            assert_close(predict(x, ours), evaluated(model, x, theirs))


class Memory(nnkit.Link):
    def forward(self, x, stores=False):
        if stores:
            self.memory = F.tanh(x)
            return x
        return recall(self, x)


def recall(link, x):
    return link.memory + x


def test_a_write_that_only_another_signature_reads():
    predict = nnkit.compile_inference(model := Memory())
    for stores in [True, True, False, False] * 6:
        assert_agrees(predict, model, normal(3), stores=stores)


class Remembering(nnkit.Link):
    mask = None

    def forward(self, x):
        if self.mask is None:
            self.mask = np.tri(3, dtype=np.float32)
        self.last_attention = w = F.softmax(x * self.mask)
        self.h = w * 2
        return F.tanh(self.h)


def test_unread_writes_and_a_cache_that_is_filled_once_keep_the_plan():
    predict = nnkit.compile_inference(model := Remembering())
    for _ in range(4):
        assert_agrees(predict, model, normal(3, 3))
    assert_planned(predict)


def test_a_global_that_is_changed_between_calls(monkeypatch):
    options = {"shift": 0.0}

    def model(x):
        return F.relu(x) * SCALE + options["shift"]

    predict = nnkit.compile_inference(model)
    for scale, options["shift"] in (2.0, 0.0), (3.0, 0.0), (3.0, 1.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        for _ in range(2):
            assert_agrees(predict, model, normal(3))
        assert_planned(predict)


class Cube(nnkit.Function):
    def forward(self, inputs):
        self.square = inputs[0] ** 2
        return (self.square * inputs[0],)


class Positives(nnkit.FunctionNode):
    def forward(self, inputs):
        return (inputs[0][inputs[0] > 0],)


def test_own_functions_are_python_steps():
    def model(x):
        y = Positives().apply((Cube()(F.tanh(x)),))[0]
        return y / len(y)

    predict = nnkit.compile_inference(model)
    for x in [1, 2, -1], [3, -2, 1], [1, -1, -2]:
        assert_agrees(predict, model, np.array(x, np.float32))
    assert_planned(predict)
    assert "Cube (Python)" in str(predict)


@pytest.mark.parametrize("use", [lambda x, kept: x * kept, lambda x, kept: x * np.exp(kept)])
def test_a_function_that_gets_values_past_its_inputs(use):
    class Scale(nnkit.Function):
        def __init__(self, kept):
            self.kept = kept

        def forward(self, inputs):
            return (use(inputs[0], self.kept),)

    def model(x):
        return Scale(F.tanh(x).array)(x)

    predict = nnkit.compile_inference(model)
    for _ in range(3):
        assert_agrees(predict, model, normal(3))


def test_a_model_that_takes_a_gradient():
    def model(x):
        with nnkit.force_backprop_mode():
            x = nnkit.Variable(x)
            return nnkit.grad([F.sum(F.sin(x))], [x])

    predict = nnkit.compile_inference(model)
    for _ in range(3):
        assert_agrees(predict, model, normal(3))
    assert not plans_of(predict)


class Masking(nnkit.Function):
    def forward(self, inputs):
        if not hasattr(self, "mask"):
            self.mask = inputs[0] > 0
        return (inputs[0] * self.mask,)


class Doubling(nnkit.Function):
    def forward(self, inputs):
        inputs[0][...] *= 2
        return inputs


def detected(x):
    kept = F.tanh(x)[x > 0]
    return F.max(kept) if len(kept) else np.float32(0) * F.sum(x)


def left_on(base, keep, read):
    """A model that reads what its op has kept of the largest value."""

    class Keeping(base):
        def __init__(self):
            self.log = []

        def forward(self, inputs):
            keep(self, inputs[0].max())
            return (inputs[0] + 1,)

    def model(x):
        op = Keeping()
        return (op(x) if base is nnkit.Function else op.apply((x,))[0]) * read(op)

    return model


KEEPINGS = [
    (lambda op, top: setattr(op, "top", top), lambda op: op.top),
    (lambda op, top: setattr(op, "top", int(top)), lambda op: op.top),
    (lambda op, top: setattr(op, "top", {"a": top}), lambda op: op.top["a"]),
    (lambda op, top: op.log.append(top), lambda op: op.log[0]),
]


@pytest.mark.parametrize("blank", [True, False])
@pytest.mark.parametrize(
    "model",
    [
        detected,
        lambda x: F.sum(x) / max(F.tanh(x)[x > 0].shape[0], 1),
        lambda x: F.tanh(x) * len(Positives().apply((x,))[0]),
        lambda x: Masking()(F.tanh(x)),
        lambda x: Doubling()(h := F.tanh(x)) + h,
        lambda x: F.tanh(x) if type(x) is np.ndarray else F.sin(x),
        *[
            left_on(base, *each)
            for base in (nnkit.Function, nnkit.FunctionNode)
            for each in KEEPINGS
        ],
    ],
)
def test_the_first_input_leaves_no_mark(model, blank):
    predict = nnkit.compile_inference(model)
    for x in [0, 0, 0] if blank else [-1, -2, -3], [1, 5, -1], [3, 2, 7], [-1, 2, -2]:
        assert_agrees(predict, model, np.array(x, np.float32))


def test_the_memory_order_and_the_environment_are_not_frozen(monkeypatch):
    models = (
        lambda x: F.tanh(x) * (2 if x.flags.c_contiguous else 3),
        lambda x: F.tanh(x) * float(os.environ["GAIN"]),
    )
    for model in models:
        predict = nnkit.compile_inference(model)
        for gain, x in ("2", normal(3, 3)), ("3", normal(3, 3).T):
            monkeypatch.setenv("GAIN", gain)
            assert_agrees(predict, model, x)


def test_a_function_that_only_checks_still_runs():
    class Finite(nnkit.Function):
        def forward(self, inputs):
            return (np.asarray_chkfinite(inputs[0]),)

    predict = nnkit.compile_inference(lambda x: (Finite()(x), F.tanh(x))[1])
    predict(normal(3))
    assert_planned(predict)
    with pytest.raises(ValueError, match="NaN"):
        predict(np.float32([1, np.nan, 2]))


def test_threads_do_not_share_a_function():
    barriers = []

    class Keeping(nnkit.Function):
        def forward(self, inputs):
            self.y = inputs[0] + 1
            if barriers:
                barriers[0].wait()
            return (self.y,)

    predict = nnkit.compile_inference(lambda x: Keeping()(x))
    predict(normal(3))
    (entry,) = predict._entries.values()
    barriers.append(threading.Barrier(2, timeout=60))
    xs = normal(2, 3)
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(lambda x: entry.plan.run([x])[0], xs)), list(xs + 1))
