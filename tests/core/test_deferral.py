"""Deferred results: fused passes give the values of separate ones, whatever the program does."""

import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels
from nnkit._kernels import fusion
from nnkit.core import deferral, exposure, fused_readers
from nnkit.core.observers import Observer, observing

C = 20
SHAPE = (4, C, 21, 20)


@pytest.fixture(autouse=True)
def small_results_are_deferred(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("nnkit.") and "LEAST_TO_DEFER" in vars(module):
            monkeypatch.setattr(module, "LEAST_TO_DEFER", 1 << 15)


def unfused():
    return observing(Observer())


def image(seed=0, dtype=np.float32):
    x = np.random.default_rng(seed).standard_normal((4, 21, 20, C))
    return x.astype(dtype).transpose(0, 3, 1, 2)


def result(seed=0):
    """An op's result that needs a gradient, and so one that later ops may wait on."""
    y = F.max_pooling_2d(nnkit.Variable(image(seed)), 1)
    assert not is_waiting(y)
    return y


def is_waiting(y):
    return type(y._form) is deferral.Deferred and y._form.known() is None


def assert_near(actual, expected, tolerance=2e-5):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * max(abs(expected).max(), 1e-3))


@pytest.fixture
def passes(monkeypatch):
    """Lists the names of the calls in each pass. A last word in capitals tells of a pass that
    writes SEVERAL results, a SUM, or a PART of a larger array."""
    found = []

    def note(name, last_words):
        def noted(chain, *rest):
            if (outcome := function(chain, *rest)) is not None:
                formulas = [call.formula for call in chain.calls] if name != "one_call" else [chain]
                names = [getattr(formula, "__name__", "layer") for formula in formulas]
                found.append(names + last_words(*rest))
            return outcome

        function = getattr(fusion, name)
        monkeypatch.setattr(fusion, name, noted)

    note("one_call", lambda operands: [])
    note("one_pass", lambda operands: [])
    note("one_pass_for_several", lambda ends, total: ["SUM" if total else "SEVERAL"])
    note("part_of", lambda operands: ["PART"])
    return found


class Layers(nnkit.Chain):
    def __init__(self):
        super().__init__()
        np.random.seed(0)
        with self.init_scope():
            self.conv = L.Convolution2D(C, C, 3, pad=1)
            self.pointwise = L.Convolution2D(C, C, 1, nobias=True)
            self.depthwise = L.Convolution2D(C, C, 3, pad=1, groups=C)
            self.norm, self.other_norm = L.BatchNormalization(C), L.BatchNormalization(C)
            self.group_norm, self.linear = L.GroupNormalization(4, C), L.Linear(C, C)
            self.scale = nnkit.Parameter(1, (C, 1, 1))
        for param in self.params():
            param.array += np.random.normal(0, 0.1, param.shape)


class Doubling(nnkit.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] * 2,)

    def backward(self, indexes, grads):
        return (grads[0] * 2,)


def gated(value, gate):
    return F.tanh(value) * F.sigmoid(gate)


def by_pixels(function, *images):
    pixels = [F.transpose(each, (0, 2, 3, 1)) for each in images]
    return F.transpose(function(*pixels), (0, 3, 1, 2))


OPS = [
    *(lambda m, a, b: m.conv(a), lambda m, a, b: m.pointwise(a), lambda m, a, b: m.depthwise(a)),
    *(lambda m, a, b: m.norm(a), lambda m, a, b: m.group_norm(a), lambda m, a, b: m.scale * a),
    lambda m, a, b: F.relu(m.norm(a)),
    lambda m, a, b: F.relu6(m.other_norm(m.conv(a)) * 4),
    lambda m, a, b: F.clipped_relu(m.other_norm(a), 1.0),
    lambda m, a, b: F.relu(m.norm(m.pointwise(a)) + b),
    lambda m, a, b: F.silu(m.norm(a)),
    lambda m, a, b: m.depthwise(F.relu6(m.other_norm(a))),
    lambda m, a, b: F.gelu(m.linear(a, n_batch_axes=-1)) + b,
    lambda m, a, b: m.conv(a) + m.pointwise(b),
    lambda m, a, b: a * F.sigmoid(F.mean(a, (2, 3), keepdims=True)),
    lambda m, a, b: a * F.relu6(a + 3) / 6,
    lambda m, a, b: F.tanh(a) * F.sigmoid(b),
    lambda m, a, b: F.tile(gated(*F.split_axis(a, 2, 1)), (1, 2, 1, 1)),
    lambda m, a, b: F.concat([F.tanh(each) for each in F.split_axis(a, 2, 1)][::-1]),
    *(lambda m, a, b: a + b, lambda m, a, b: a - b, lambda m, a, b: 1 - a, lambda m, a, b: -a),
    *(lambda m, a, b: F.relu(a), lambda m, a, b: F.leaky_relu(a), lambda m, a, b: F.elu(a)),
    *(lambda m, a, b: F.maximum(a, b), lambda m, a, b: a / (b**2 + 1), lambda m, a, b: abs(a)),
    lambda m, a, b: F.max_pooling_2d(F.relu(a), 3, 1, 1),
    lambda m, a, b: F.max_pooling_2d(F.relu(a) + b, 3, 1, 1),
    *(lambda m, a, b: F.identity(a), lambda m, a, b: a[:, ::-1], lambda m, a, b: F.clip(a, -1, 1)),
    lambda m, a, b: Doubling().apply((a,))[0],
    lambda m, a, b: a / F.sqrt(F.mean(a * a, 1, keepdims=True) + 1),
    lambda m, a, b: b - F.mean(a, (0, 3), keepdims=True),
    lambda m, a, b: b * F.tanh(F.sum((a - b) ** 2, 2, keepdims=True)),
    lambda m, a, b: F.tanh(a[:, :1] - b[:, :, :1]),
    lambda m, a, b: F.concat([a, a * b, b], 3)[..., ::3],
    lambda m, a, b: b + F.sin(m.scale * a) ** 2 / m.scale,
    lambda m, a, b: a - F.logsumexp(a + b, 1)[:, None],
    lambda m, a, b: a[:, :1] * b[:, :, :1] + m.scale,
    lambda m, a, b: F.where(image(3) > 0, m.conv(a), b),
    lambda m, a, b: F.where(image(4)[:1, :, :1] > 0, -1.0, a * b),
    lambda m, a, b: F.where(image(5) > 0, m.scale, F.tanh(a)),
    lambda m, a, b: F.concat([a[:, 1::2] * b[:, ::2], a[:, ::2] - a[:, 1::2]]),
    lambda m, a, b: F.concat([a[..., 1:] * a[..., :-1], b[..., :1]], 3),
    lambda m, a, b: by_pixels(lambda a, b: F.softmax(a * 2 + b, -1) * b, a, b),
    lambda m, a, b: by_pixels(
        lambda a, b: F.log_softmax(a / 3, 3) + m.linear(b, n_batch_axes=3), a, b
    ),
    lambda m, a, b: by_pixels(lambda a, b: F.softmax(-a, -1) + image(6).reshape(a.shape), a, b),
    lambda m, a, b: F.stack([F.tanh(each) for each in F.separate(a)[::-1]]),
]


def run_program(seed, train, record):
    """Applies random ops to earlier results, and forgets, reads and overwrites some of those."""
    random, seen = Random(seed), []
    with nnkit.using_config("dtype", np.float64):
        model = Layers()
    x = nnkit.Variable(image(seed, np.float64))
    live = [x, F.max_pooling_2d(x, 1)]
    with nnkit.using_config("train", train), nnkit.using_config("enable_backprop", record):
        for _ in range(random.randint(3, 12)):
            a = live[-1] if random.random() < 0.7 else random.choice(live)
            live.append(random.choice(OPS)(model, a, random.choice(live)))
            if random.random() < 0.7 and len(live) > 2:
                del live[random.randrange(1, len(live) - 1)]
            if random.random() < 0.1:
                seen.append(random.choice(live).array.copy())
            if random.random() < 0.15 and not record:
                random.choice([*live, *model.params()]).array[...] *= 0.5
            del a
        loss = sum([F.sum(y * image(i, np.float64)) for i, y in enumerate(live[1:])])
        last = live[-1] if random.random() < 0.5 else x
        del live
    for _ in range(random.choice([1, 2]) if record else 0):
        loss.backward(retain_grad=random.random() < 0.2)
    grads = [each.grad for each in (x, *model.params()) if each.grad is not None]
    return [loss.array, last.array, *seen, *grads, model.norm.avg_var]


@pytest.mark.parametrize("record", [False, True], ids=["no graph", "graph"])
@pytest.mark.parametrize("train", [False, True], ids=["evaluation", "training"])
@pytest.mark.parametrize("fuses_sums", [False, True], ids=["as it is", "with float32's sums"])
def test_random_programs(fuses_sums, train, record, monkeypatch):
    if fuses_sums:
        monkeypatch.setattr(fused_readers, "SUMMED_DTYPES", (np.float64,))
    for seed in range(60):
        with unfused():
            expected = run_program(seed, train, record)
        for ours, theirs in zip(run_program(seed, train, record), expected, strict=True):
            assert_allclose(ours, theirs, 0, 1e-9 * max(abs(theirs).max(), 1), err_msg=str(seed))


def test_evaluation_puts_norm_sum_and_activation_in_the_epilogue(passes):
    model, x = Layers(), result()
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        y = F.silu(F.dropout(model.norm(model.conv(x))) + x)
        assert y.shape == SHAPE and is_waiting(y) and type(y) is nnkit.Variable
        fused = y.array
        assert passes == [["layer", "normalize", "add", "silu"]]
        with unfused():
            assert_near(fused, F.silu(model.norm(model.conv(x)) + x).array)


def test_a_result_that_two_ops_read_is_computed_once(passes):
    with nnkit.no_backprop_mode():
        h = Layers().conv(result())
        F.relu(h).array, F.tanh(h).array
    assert passes == [["layer"], ["relu"], ["tanh"]]


def test_a_gate_takes_one_pass_and_its_gradients_land_in_their_concatenation(passes):
    x, found = nnkit.Variable(np.tile(image(), (4, 1, 1, 1))), []
    for context in nullcontext(), unfused():
        with context:
            y = gated(*F.split_axis(F.max_pooling_2d(x, 1), 2, 1))
            found.append([y.array, nnkit.grad([y], [x], [y.array.copy()])[0].array])
    assert passes[0] == ["tanh", "sigmoid", "multiply", "SEVERAL"]
    assert passes[1:] == [["multiply", f"{name}_grad", "PART"] for name in ("tanh", "sigmoid")]
    assert_array_equal(found[0][0], found[1][0])
    assert_array_equal(found[0][1], found[1][1])


@pytest.mark.parametrize("activation", [F.relu, F.relu6, F.silu])
@pytest.mark.parametrize("has_residual", [False, True])
def test_training_gives_the_same_bits(activation, has_residual):
    def step(context):
        model, x = Layers(), nnkit.Variable(image())
        x.array[0, 0, 0, 0] = 1e4
        with context:
            h = model.norm(model.conv(x) * 1)
            y = model.depthwise(activation(h + model.pointwise(x) if has_residual else h))
            del h
            F.sum(y * image(1)).backward()
        return y.array, x.grad, model.norm.gamma.grad, model.norm.beta.grad, model.conv.W.grad

    with nnkit.using_config("winograd", False):
        for ours, theirs in zip(step(nullcontext()), step(unfused())):
            assert_array_equal(ours, theirs)


@pytest.mark.parametrize("activation", [F.relu, F.silu])
@pytest.mark.parametrize("samples", [1, 4])
@pytest.mark.parametrize("size", [1, 1e30], ids=["usual", "squares out of range"])
def test_group_norm_and_its_activation_share_a_pass(activation, samples, size, passes):
    def step(context):
        model, x = Layers(), nnkit.Variable(image().reshape(samples, C, -1, 20) * size)
        with context:
            y = activation(model.group_norm(F.max_pooling_2d(x, 1)))
            F.sum(y * image(1).reshape(y.shape)).backward()
        return y.array, x.grad, model.group_norm.gamma.grad, model.group_norm.beta.grad

    for ours, theirs in zip(step(nullcontext()), step(unfused())):
        assert_array_equal(ours, theirs)
    assert any(each[:2] == ["normalize", activation.__name__] for each in passes) == (size == 1)


@pytest.mark.parametrize("activation", [F.relu, F.relu6])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_gradient_of_fixed_statistics_and_a_clip_is_one_pass(activation, is_frozen, passes):
    def step(context):
        norm, x = Layers().norm, result()
        norm.avg_mean += np.linspace(-1, 1, C)
        norm.gamma.requires_grad = norm.beta.requires_grad = not is_frozen
        inputs = [x] if is_frozen else [x, norm.gamma, norm.beta]
        with context, nnkit.using_config("train", False):
            y = activation(norm(x))
            return [each.array for each in nnkit.grad([y], inputs, [image(1)])]

    expected = step(unfused())
    for ours, theirs in zip(step(nullcontext()), expected):
        assert_near(ours, theirs, 1e-6)
    clip = "relu" if activation is F.relu else "clip"
    assert passes == [["normalize", clip], [f"{clip}_grad", "multiply"]]


def test_a_gates_whole_gradient_joins_the_next_pass(passes):
    def step(context):
        x, gates = result(), nnkit.Variable(image(1)[:, :, :1, :1].copy())
        with context:
            return nnkit.grad([F.tanh(x) * gates], [x, gates], [image(2)])

    for ours, theirs in zip(step(nullcontext()), step(unfused())):
        assert_array_equal(ours.array, theirs.array)
    assert ["multiply", "tanh_grad"] in passes


@pytest.mark.parametrize("activation", [F.relu, F.relu6])
@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("settings", "is_fused"),
    [
        ({"ksize": 3, "pad": 1}, True),
        ({"ksize": 3, "stride": 2, "nobias": True}, True),
        ({"ksize": (7, 5), "stride": (3, 1), "pad": (8, 2)}, True),
        ({"ksize": (3, 7), "stride": (4, 2), "pad": "same"}, True),
        ({"ksize": 3, "dilate": 2}, False),
        ({"ksize": 4}, False),
    ],
)
def test_a_depthwise_layer_normalizes_as_it_reads(
    activation, threads, settings, is_fused, passes, monkeypatch
):
    def step(context):
        model, x = Layers(), nnkit.Variable(image())
        conv = L.Convolution2D(C, C, groups=C, **settings)
        with context:
            y = conv(activation(model.norm(F.max_pooling_2d(x, 1))))
            F.sum(y**2).backward()
        return y.array, x.grad, conv.W.grad, model.norm.gamma.grad

    monkeypatch.setattr(_kernels.background, "LEAST_WORK", 0)
    before = nnkit.get_num_threads()
    nnkit.set_num_threads(threads)
    try:
        for ours, theirs in zip(step(nullcontext()), step(unfused())):
            assert_array_equal(ours, theirs)
    finally:
        nnkit.set_num_threads(before)
    assert all(each[0] != "normalize" for each in passes) == is_fused


@pytest.mark.parametrize("activation", [F.relu, F.relu6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("settings", "is_fused"),
    [
        ({"ksize": 2}, True),
        ({"ksize": 3, "stride": 2, "pad": 1, "cover_all": False}, True),
        ({"ksize": (1, 5), "stride": (4, 1)}, True),
        ({"ksize": 17}, False),
        ({"ksize": 3, "stride": 1}, False),
    ],
)
def test_max_pooling_normalizes_as_it_reads(activation, dtype, settings, is_fused):
    def step(context):
        norm = L.BatchNormalization(C, dtype=dtype, initial_gamma=np.linspace(-9, 9, C))
        x = nnkit.Variable(image(dtype=dtype))
        norm.beta.array[3] = np.nan
        with context:
            h = activation(norm(x * 1))
            y = F.max_pooling_2d(h, **settings)
            is_written = not is_waiting(h)
            F.sum(y**2).backward()
        return is_written, y.array, y.creator.taps, x.grad, norm.gamma.grad

    (is_written, *ours), (_, *theirs) = step(nullcontext()), step(unfused())
    assert is_written != is_fused
    for actual, expected in zip(ours, theirs):
        assert_array_equal(actual, expected)


def test_the_graph_keeps_neither_a_norms_result_nor_its_activation(passes):
    model = Layers()
    h = F.relu(model.norm(result()))
    loss = F.sum(model.conv(h))
    array = weakref.ref(h._array)
    del h
    assert array() is None
    loss.backward()
    assert passes == [["normalize", "relu"], ["layer"], ["normalize", "relu"]]


@pytest.mark.parametrize("shortcut", ["identity", "norm"])
@pytest.mark.parametrize("written", [None, 0, 1, 2])
def test_backward_lets_go_of_every_other_residual_blocks_result(shortcut, written):
    def two_passes(context):
        model, x = Layers(), nnkit.Variable(image())
        with context:
            hs = [F.max_pooling_2d(x, 1)]
            for _ in range(3):
                other = hs[-1] if shortcut == "identity" else model.other_norm(hs[-1] * 2)
                hs.append(F.relu(model.norm(model.pointwise(hs[-1])) + other))
            loss = F.sum(model.pointwise(hs[-1]) * image(1))
            arrays = [weakref.ref(h._array) for h in hs[1:]]
            target = None if written is None else hs[written]
            del hs, other
            assert all(each() is not None for each in arrays)
            loss.backward()
            kept, first = [each() is not None for each in arrays], x.grad.copy()
            if target is not None:
                target.array[...] *= -1
            loss.backward()
        return kept, first, x.grad, model.pointwise.W.grad

    (kept, *ours), (_, *theirs) = two_passes(nullcontext()), two_passes(unfused())
    for actual, expected in zip(ours, theirs):
        assert_array_equal(actual, expected)
    if written is None:
        assert kept == [False, shortcut == "identity", False]


def test_a_residual_block_keeps_no_shortcut_of_its_own():
    model, h = Layers(), result()
    shortcut = F.average_pooling_2d(h, 3, 1, 1)
    array = weakref.ref(shortcut._array)
    y = F.relu(model.norm(model.pointwise(h)) + shortcut)
    loss, value = F.sum(model.pointwise(y)), weakref.ref(y._array)
    del shortcut, y
    assert array() is None
    loss.backward()
    assert value() is not None


@pytest.mark.parametrize("written", [0, 1, 2], ids=["shortcut", "norm's input", "result"])
def test_a_residual_block_is_not_redone_from_what_was_written_to(written):
    def gradient(context):
        model, x = Layers(), nnkit.Variable(image())
        with context:
            hs = [h := F.max_pooling_2d(x, 1), z := model.pointwise(h)]
            hs.append(F.relu(model.norm(z) + h))
            loss = F.sum(model.pointwise(hs[-1]) * image(1))
            hs[written].array[...] *= -1
            del hs, h, z
            loss.backward()
            loss.backward()
        return x.grad, model.pointwise.W.grad

    for ours, theirs in zip(gradient(nullcontext()), gradient(unfused())):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("width", [3, 64])
@pytest.mark.parametrize("term", [lambda d: d**2, F.square, abs], ids=["**", "square", "abs"])
def test_pairwise_differences_are_never_written(term, width, passes):
    def distances(context):
        a, b = (nnkit.Variable(image(i).ravel()[: 130 * width].reshape(130, -1)) for i in (0, 1))
        with context:
            y = F.sum(terms := term(d := a[:, None] - b), -1)
            gradients = nnkit.grad([y], [a, b], [y.array.copy()])
        return is_waiting(d) and is_waiting(terms), y, *gradients

    (is_unwritten, *ours), (_, *theirs) = distances(nullcontext()), distances(unfused())
    assert is_unwritten and [each[-1] for each in passes] == ["SUM"] * 3
    for actual, expected in zip(ours, theirs):
        assert_array_equal(actual.array, expected.array)


def test_a_mean_writes_dear_terms_in_its_own_pass(passes):
    y = F.silu(result() + 1)
    mean = F.mean(y, (2, 3))
    assert not is_waiting(y) and passes == [["add", "silu", "SUM"]]
    assert_near(mean.array, y.array.mean((2, 3)))


def test_what_is_cheap_to_make_from_a_written_result_is_not_written():
    sine = F.sin(result() * result(1))
    square = sine**2
    y = F.exp(square / result(2)[:1, :, :1, :1])
    assert_near(y.array, np.exp(np.sin(image() * image(1)) ** 2 / image(2)[:1, :, :1, :1]))
    assert is_waiting(square) and not is_waiting(sine)


def test_a_shared_layer_is_computed_first_and_the_rest_in_one_pass(passes):
    h = Layers().conv(result())
    assert_near((h + F.tanh(F.sin(h))).array, h.array + np.tanh(np.sin(h.array)))
    assert passes == [["layer"], ["<lambda>", "tanh", "add", "SEVERAL"]]


@pytest.mark.parametrize("layer", ["conv", "linear"])
def test_a_bias_gradient_is_summed_by_the_pass_that_makes_the_gradient(layer, passes, monkeypatch):
    def gradients(context):
        link, x = getattr(Layers(), layer), F.max_pooling_2d(image(), 1)
        with context:
            y = F.tanh(link(x if layer == "conv" else x.reshape(-1, C)))
            loss = F.sum(y * image(1).reshape(y.shape))
            passes.clear()
            loss.backward()
        return link.W.grad, link.b.grad

    expected = gradients(unfused())
    monkeypatch.setattr(_kernels, "channel_sum", None)
    for ours, theirs in zip(gradients(nullcontext()), expected):
        assert_array_equal(ours, theirs)
    assert passes == [["multiply", "tanh_grad", "SUM"]]


@pytest.mark.parametrize("window", [(2, 2), (3, 2, 1)], ids=str)
def test_a_bias_gradient_is_summed_before_max_pooling_spreads_it(window, monkeypatch):
    def gradient(context):
        conv = Layers().conv
        with context:
            F.sum(F.max_pooling_2d(F.relu(conv(x)), *window) ** 2).backward()
        return conv.b.grad

    x = np.tile(image(), (4, 1, 1, 1))
    expected, sizes, channel_sum = gradient(unfused()), [], _kernels.channel_sum
    monkeypatch.setattr(_kernels, "channel_sum", lambda x: sizes.append(x.size) or channel_sum(x))
    assert_near(gradient(nullcontext()), expected, 1e-6)
    assert 0 < 3 * max(sizes) < x.size


@pytest.mark.parametrize("axis", range(4))
def test_parts_are_computed_straight_into_their_concatenation(axis):
    def joined(context):
        with context:
            parts = [F.relu(Layers().norm(result())), image(1), result(2) * result(3) + 1]
            return F.concat(parts, axis).array, is_waiting(parts[0]) and is_waiting(parts[2])

    (ours, is_unwritten), (theirs, _) = joined(nullcontext()), joined(unfused())
    assert is_unwritten and ours.strides == theirs.strides
    assert_array_equal(ours, theirs)


def test_a_users_array_is_read_at_once_in_the_pass_of_the_other_operand(passes):
    def difference(context):
        target = image(1)
        with context:
            y = Layers().norm(result()) * 2 - target
            target[...] = 0
            return F.sum(y**2).array

    assert difference(nullcontext()) == difference(unfused())
    assert passes == [["normalize", "multiply", "subtract"], ["square", "SUM"]]


@pytest.mark.parametrize("frozen", [(), (0,), (1,), (2,), (0, 2), (1, 2)], ids=str)
@pytest.mark.parametrize("batch", [(), (3, 2), (4, 21, 20)], ids=str)
def test_a_linear_layer_on_the_last_axis_is_one_op(batch, frozen):
    def derivatives(context):
        rng, shapes = np.random.default_rng(0), [(*batch, 7), (C, 7), (C,)]
        xs = [nnkit.Variable(rng.standard_normal(shape, "f")) for shape in shapes]
        free = [x for i, x in enumerate(xs) if i not in frozen]
        with context:
            y = F.linear(*[x.array if i in frozen else x for i, x in enumerate(xs)], -1)
            loss = F.sum(F.tanh(y))
            first = nnkit.grad([loss], free, enable_double_backprop=True)
            second = nnkit.grad([sum([F.sum(g**2) for g in first])], free)
            return y.creator.label, y, *nnkit.grad([loss], free), *second

    (label, *ours), (other_label, *theirs) = derivatives(nullcontext()), derivatives(unfused())
    assert (label, other_label) == ("MatMul", "Reshape")
    for actual, expected in zip(ours, theirs):
        assert_near(actual.array, expected.array, 1e-6)


@pytest.mark.parametrize("record", [False, True], ids=["no graph", "graph"])
@pytest.mark.parametrize("part", [lambda x: x[:, :C], lambda x: F.split_axis(x, 2, 1)[0]])
def test_only_a_few_results_of_slices_keep_the_whole_alive(part, record):
    wholes, kept = [], []
    with nnkit.using_config("enable_backprop", record):
        for _ in range(deferral._MOST_WAITING + 3):
            x = F.concat([result(), result(1)])
            wholes.append(weakref.ref(x._array))
            kept += [y := F.relu(part(x)) * 2, F.mean(y)]
    assert [each() for each in wholes[:3]] == [None] * 3


def test_a_float64_sum_has_the_same_bits_whether_or_not_its_terms_were_read():
    y = F.tanh(F.max_pooling_2d(image(dtype=np.float64), 1)) * 3
    assert is_waiting(y)
    assert_array_equal(F.sum(y, (0, 2)).array, F.sum(y.array, (0, 2)).array)


@pytest.mark.parametrize("level", [0, 1e4, -1e30])
def test_the_gradient_of_a_large_logsumexp_is_the_softmax(level):
    x = nnkit.Variable(np.tile(image(), (2, 1, 1, 1)) + np.float32(level))
    y = F.logsumexp(x, (1, 3))
    y.array[...] = 0
    F.sum(y).backward()
    powers = np.exp(x.array - x.array.max((1, 3), keepdims=True), dtype=np.float64)
    assert_allclose(x.grad, powers / powers.sum((1, 3), keepdims=True), 2e-6)


def test_slices_of_a_result_are_fused_too():
    x = F.concat([result(), result(1)])
    assert is_waiting(x[:, :C] * F.sigmoid(x[:, C:]))


@pytest.mark.parametrize("shape", [SHAPE, (21, 20), (4, 1, 1, 20)], ids=str)
def test_a_mask_joins_the_pass_each_way(shape, passes):
    def step(context):
        x, mask = result(), np.random.default_rng(0).random(shape) < 0.7
        x._array[np.broadcast_to(~mask, SHAPE)] = np.nan
        with context:
            y = F.where(mask, x * 0.5, -np.inf)
            mask[...] = False
            return y.array, nnkit.grad([y], [x], [image(1)])[0].array

    for ours, theirs in zip(step(nullcontext()), step(unfused())):
        assert_array_equal(ours, theirs)
        assert not np.isnan(ours).any() and ours.any()
    assert passes == [["multiply", "choose"], ["choose", "multiply"]]


@pytest.mark.parametrize("softmax", [F.softmax, F.log_softmax])
@pytest.mark.parametrize("keys", [16, 49, 3000])
def test_softmax_takes_its_scale_bias_and_mask_into_one_pass_each_way(softmax, keys, passes):
    def step(context):
        rng, shape = np.random.default_rng(0), (5, 8000 // keys + 1, keys)
        x, bias = (nnkit.Variable(rng.standard_normal(s, "f")) for s in (shape, shape[1:]))
        scores, gy = F.concat([x]), rng.standard_normal(shape, "f")
        with context:
            y = softmax(F.where(rng.random((5, 1, keys)) < 0.8, scores / 0.02 + bias, -1e9), -1)
            return y, *nnkit.grad([y], [scores, bias], [gy])

    for ours, theirs in zip(step(nullcontext()), step(unfused())):
        assert_array_equal(ours.array, theirs.array)
    name = softmax.__name__
    assert passes[:2] == [["divide", "add", "choose", name], [f"{name}_grad", "choose", "SUM"]]


def test_a_mask_is_never_taken_for_the_result():
    x = result()
    F.sum(F.where(x > 0, x, 0.0) * 2).backward(retain_grad=True)
    joined = F.concat([F.where(x > 0, 2.0, result(1)[:, :, :1, :1]), x])
    assert_array_equal(x.grad, 2 * (image() > 0))
    assert_array_equal(joined.array[:, :C], np.where(image() > 0, 2, image(1)[:, :, :1, :1]))


S = np.s_
PICKS = {
    "halves": [S[:, :C], S[:, C:]],
    "a half twice": [S[:, :C], S[:, C:], S[:, :C]],
    "interleaved": [S[..., ::2], S[..., 1::2]],
    "with a gap": [S[1], S[3, None]],
    "overlapping": [S[:, :, 1:], S[:, :, :-1], S[:, :, 1:]],
    "corners": [S[:, :, ::2, ::2], S[:, :, 1::2, 1::2], S[::-1, :, :1]],
    "with an element": [S[:, :C], S[0, 0, 0, 0]],
    "with indices": [S[:, :C], S[[0, 0, 1]], S[:, :C]],
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("picks", PICKS.values(), ids=PICKS)
def test_the_gradients_of_slices(picks, dtype):
    x = F.tile(F.cast(F.concat([result(), result(1)]), dtype), (1, 1, 2, 1))
    expected, loss = np.zeros(x.shape), 0
    for seed, pick in enumerate(picks):
        factor = np.random.default_rng(seed).integers(-2, 3, x[pick].shape).astype(dtype)
        np.add.at(expected, pick, 2 * factor)
        loss += F.sum(F.cast(x[pick] * 2 * factor, np.float32))
    assert_array_equal(nnkit.grad([loss], [x])[0].array, expected)


@pytest.mark.parametrize("cut", [F.separate, lambda x: [x[i] for i in range(3)]])
def test_the_gradient_of_parts_is_written_once_and_lies_as_their_whole_did(cut, passes):
    rows = F.concat([F.reshape(result(i), (-1, 1, C)) * 1 for i in range(3)])
    whole = F.transpose(rows, (1, 0, 2))
    parts = [F.tanh(part) for part in cut(whole)]
    gys = [part.array.copy() for part in parts]
    passes.clear()
    (gradient,) = nnkit.grad(parts, [whole], gys)
    assert passes == [["tanh_grad", "PART"]] * 3
    assert gradient.array.strides == whole.array.strides
    assert_near(gradient.array, np.array([gy * (1 - gy**2) for gy in gys]))


@pytest.mark.parametrize("first", [0, 1])
def test_the_gradient_of_a_slice_is_computed_before_a_users_op_writes(first):
    class Clearing(Doubling):
        def backward(self, indexes, grads):
            factor.array[...] = 0
            return super().backward(indexes, grads)

    x, factor = F.concat([result(), result(1)]), F.max_pooling_2d(image(2), 1)
    terms = F.sum(x[:, :C] * factor), F.sum(F.identity(Clearing().apply((x,))[0]))
    loss = terms[first] + terms[1 - first]  # which decides the order of their backward steps
    assert_array_equal(nnkit.grad([loss], [x])[0].array[:, :C], image(2) + 2)


def test_gradients_are_summed_and_masked_in_one_pass(passes):
    model, h = Layers(), F.relu(result())
    loss = F.sum(model.conv(h)) + F.sum(model.pointwise(h))
    passes.clear()
    loss.backward()
    assert passes == [["add", "relu_grad"]]


@pytest.mark.parametrize("is_users", [False, True])
def test_a_gradient_is_overwritten_only_if_nothing_else_holds_it(is_users, monkeypatch):
    reused, run_map = [], fusion._run_map

    def spy(chain, operands, spare):
        reused.append(spare is not None)
        return run_map(chain, operands, spare)

    h = F.relu(result())
    y = h if is_users else F.average_pooling_2d(h, 1)
    y.grad = gy = _kernels.copy(image(1))
    monkeypatch.setattr(fusion, "_run_map", spy)
    y.backward()
    assert reused == [not is_users]
    assert_array_equal(gy, image(1))


@pytest.mark.parametrize("window", [(2,), (3, 2, 1)])
@pytest.mark.parametrize("written", [None, "input", "result"])
def test_a_relus_mask_is_applied_before_the_scatter_of_max_pooling(window, written, monkeypatch):
    def gradient(context):
        x = nnkit.Variable(np.tile(image() - 1, (4, 1, 1, 1)))
        with context:
            arrays = {"input": (h := F.relu(x)), "result": (y := F.max_pooling_2d(h, *window))}
            loss = F.sum(y * np.arange(y.size, dtype="f").reshape(y.shape))
            if written:
                overwrite(arrays[written].array)
            loss.backward()
        return x.grad

    expected, masked, relu_grad = gradient(unfused()), [], _kernels.relu_grad
    monkeypatch.setattr(_kernels, "relu_grad", lambda *a: masked.append(a[0]) or relu_grad(*a))
    assert_array_equal(gradient(nullcontext()), expected)
    assert [y.size < expected.size for y in masked] == ([] if written else [True])


def overwrite(array):
    array[...] = 0


class Clearing(nnkit.FunctionNode):
    def forward(self, inputs):
        overwrite(inputs[0])
        return inputs


WRITES = {
    "array": lambda x: overwrite(x.array),
    "data": lambda x: overwrite(x.data),
    "as_array": lambda x: overwrite(nnkit.as_array(x)),
    "asarray": lambda x: overwrite(np.asarray(x)),
    "view": lambda x: overwrite(x[1:].array),
    "identity": lambda x: overwrite(F.identity(x).array),
    "shallow copy": lambda x: overwrite(copy.copy(x).array),
    "copydata": lambda x: x.copydata(nnkit.Variable(np.zeros(x.shape, x.dtype))),
    "user's op": lambda x: Clearing().apply((x,)),
    "assignment": lambda x: setattr(x, "array", np.zeros(x.shape, x.dtype)),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("record", [False, True])
def test_a_later_write_to_an_input_changes_nothing(write, record):
    x, expected = result(), np.tanh(image() + 1)
    with nnkit.using_config("enable_backprop", record):
        y = F.tanh(middle := x + 1)
    assert is_waiting(y)
    for each in x, middle:
        WRITES[write](each)
    assert_near(y.array, expected)


@pytest.mark.parametrize("take", [lambda x: x.array, lambda x: x[0].array, np.from_dlpack])
def test_an_array_that_a_user_holds_is_read_at_once(take):
    x = result()
    array, y = take(x), x * 2
    assert not is_waiting(y) and not is_waiting(F.relu(image()))
    del array


def step_by_optimizer(link):
    link.W.grad = np.ones_like(link.W._array)
    nnkit.optimizers.SGD(1).setup(link).update()


def step_by_rule(link):
    link.W.grad = np.ones_like(link.W._array)
    nnkit.optimizers.SGD(1).create_update_rule().update(link.W)


CHANGES = {
    **{name: lambda link, write=write: write(link.W) for name, write in WRITES.items()},
    "bias": lambda link: overwrite(link.b.array),
    "optimizer": step_by_optimizer,
    "rule": step_by_rule,
    "copyparams": lambda link: link.copyparams(L.Convolution2D(C, C, 3)),
    "load": lambda link: nnkit.serializers.NpzDeserializer(
        {"W": np.zeros((C, C, 3, 3), "f"), "b": np.zeros(C, "f")}
    ).load(link),
    "shared copy": lambda link: overwrite(link.copy("share").W.array),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("record", [False, True])
def test_a_later_change_of_the_weights_changes_nothing(change, record):
    conv = Layers().conv
    with nnkit.no_backprop_mode():
        expected = conv(result()).array
    with nnkit.using_config("enable_backprop", record):
        y = conv(result())
    assert is_waiting(y)
    CHANGES[change](conv)
    assert_near(y.array, expected)
    assert not exposure.weight_readers


KEPT = {
    "the graph": lambda y, W: y,
    "a graph with a view": lambda y, W: F.sum(F.square(W.T)),
    "the array": lambda y, W: W.array,
    "a view": lambda y, W: W.array[0],
}


@pytest.mark.parametrize("kept", KEPT)
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("logs_weights", [False, True])
def test_what_is_kept_from_the_last_step_changes_no_bit(logs_weights, is_frozen, kept):
    def last_output(keep):
        np.random.seed(0)
        net = nnkit.ChainList(L.Convolution2D(C, 66, 3, pad=1), L.Convolution2D(66, C, 1))
        optimizer, x, held = nnkit.optimizers.SGD(1e-4).setup(net), image(), []
        x[:, :, 5, 5] *= 300  # fused, Winograd's algorithm gives up whole tiles
        if is_frozen:
            net[0].disable_update()
        for _ in range(2):
            y = F.relu(net[0](nnkit.Variable(x) * 1))
            if logs_weights:
                net[0].W.array.sum()
            y = net[1](y)
            net.cleargrads()
            F.mean(y).backward()
            optimizer.update()
            output = y.array.copy()
            held[:] = [keep(y, net[0].W)]
            del y
        return output

    assert_array_equal(last_output(lambda y, W: None), last_output(KEPT[kept]))


def test_weights_that_only_graphs_hold_are_read_late():
    layer = L.Convolution2D(C, 200, 3, pad=1)
    earlier = [F.sum(layer(result())), F.sum(layer(result())) + F.sum(F.square(layer.W))]
    y = layer(result())
    assert y._form.operands[1] is layer.W._array
    expected = layer(result()).array
    earlier[0].creator.inputs[0].creator.get_retained_inputs()[1].array[...] = 0
    assert not is_waiting(y)
    assert_array_equal(y.array, expected)
    assert not layer.W.array.any()


@pytest.mark.parametrize("take", [lambda W: W.array, lambda W: W.array[0]])
def test_weights_that_a_user_holds_are_copied(take):
    conv = Layers().conv
    expected, held = conv(result()).array, take(conv.W)
    y = conv(result())
    held[...] = 0
    assert is_waiting(y)
    assert_array_equal(y.array, expected)


def test_a_layer_whose_weights_are_dear_to_copy_never_waits():
    with nnkit.no_backprop_mode():
        assert not is_waiting(L.Linear(64, 4096)(np.ones((16, 64), "f")))


def test_backward_sees_the_input_that_forward_saw():
    def gradient(context):
        model, x = Layers(), result()
        with context:
            loss = F.sum(model.conv(F.relu(model.norm(x))))
        overwrite(x.array)
        loss.backward()
        return model.conv.W.grad

    assert_array_equal(gradient(nullcontext()), gradient(unfused()))


def test_a_gradient_is_read_before_it_is_clipped():
    W = nnkit.Parameter(image())
    F.sum(F.tanh(W * 1)).backward()
    doubled, expected = W.grad_var * 2, 2 * (1 - np.tanh(image()) ** 2)
    optimizer = nnkit.optimizers.SGD().setup(link := nnkit.Link())
    with link.init_scope():
        link.W = W
    optimizer.add_hook(nnkit.optimizer_hooks.GradientClipping(1e-3))
    optimizer.update()
    assert_near(doubled.array, expected)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_have_the_values(clone):
    assert_array_equal(clone(result() * 2).array, image() * 2)


def test_few_results_wait_and_long_chains_end():
    with nnkit.no_backprop_mode():
        sums = [result(1) + result(2) for _ in range(30)]
        assert sum(map(is_waiting, sums)) == 12
        y = result()
        for _ in range(3000):
            y = y + 1
    assert_near(y.array, image() + 3000, 1e-4)


def test_nothing_is_left_for_the_garbage_collector():
    model = Layers()
    gc.collect()
    gc.disable()
    try:
        x = result()
        array = weakref.ref(x._array)
        F.sum(model.conv(F.relu(model.norm(x)))).backward()
        del x
        assert array() is None
    finally:
        gc.enable()


def test_threads_get_one_array():
    conv = Layers().conv
    with ThreadPoolExecutor(4) as pool, nnkit.no_backprop_mode():
        for _ in range(20):
            y = F.relu(conv(result()))
            first, *others = pool.map(lambda each: each.array, [y] * 4)
            assert all(other is first for other in others)


class Negating(nnkit.Function):
    def forward(self, inputs):
        return (-inputs[0],)

    def backward(self, inputs, grads):
        return (np.negative(grads[0]),)


class ReusingItsResult(nnkit.Function):
    def forward(self, inputs):
        self.y = np.exp(inputs[0])
        return (self.y,)

    def backward(self, inputs, grads):
        self.y *= grads[0]
        return (self.y,)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, w: Negating()(F.relu(x)) * w,
        lambda x, w: F.sin(F.cast(F.relu(x * w), np.float16)),
        lambda x, w: F.tanh(ReusingItsResult()(x) * w),
    ],
)
def test_gradients_beside_arrays_that_numpy_made(model):
    found = []
    for context in nullcontext(), unfused():
        x, w = (nnkit.Variable(image(seed).copy()) for seed in range(2))
        with context:
            F.sum(model(x, w)).backward()
        found.append((x.grad, w.grad))
    for ours, plain in zip(*found):
        assert_near(ours, plain)


def step_by_hand(W):
    W.grad = np.ones(W.shape, np.float32)
    nnkit.optimizers.SGD(1).create_update_rule().update_core(W)


def fill_pickled_buffer(W):
    pickle.dumps(W, 5, buffer_callback=lambda raw: np.asarray(raw).fill(0))


@pytest.mark.parametrize(
    "write",
    [
        lambda W: W.T.array.fill(0),
        lambda W: F.separate(W)[0].array.fill(0),
        lambda W: F.flip(W, 0).array.fill(0),
        step_by_hand,
        fill_pickled_buffer,
    ],
)
def test_rare_ways_to_write_to_weights(write):
    layer = L.Convolution2D(C, C, 1)
    expected = layer(result()).array
    y = layer(result())
    assert is_waiting(y)
    write(layer.W)
    assert_array_equal(y.array, expected)


def test_a_result_of_a_small_part_does_not_keep_the_whole():
    whole = F.max_pooling_2d(np.ones((8, *SHAPE[1:-1], 80), np.float32), 1)
    assert is_waiting(whole * 2) and not is_waiting(F.separate(whole)[0] * 2)
