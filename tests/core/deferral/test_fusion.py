"""Which ops share a pass, and which results are never written."""

import weakref
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels
from nnkit._kernels import fusion
from nnkit.core import deferral
from tests.core.deferral.parts import (
    SHAPE,
    C,
    Doubling,
    Layers,
    assert_near,
    gated,
    image,
    is_waiting,
    overwrite,
    result,
    unfused,
)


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
@pytest.mark.parametrize(("threads", "channels"), [(1, C), (2, C), (5, C), (2, 256)])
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
    activation, threads, channels, settings, is_fused, passes, monkeypatch
):
    def step(context):
        np.random.seed(0)
        x = nnkit.Variable(image(channels=channels))
        gamma, beta = np.random.normal(1, 0.5, (2, channels)).astype(np.float32)
        norm = L.BatchNormalization(channels, initial_gamma=gamma, initial_beta=beta)
        conv = L.Convolution2D(channels, channels, groups=channels, **settings)
        with context:
            y = conv(activation(norm(F.max_pooling_2d(x, 1))))
            F.sum(y**2).backward()
        return y.array, x.grad, conv.W.grad, norm.gamma.grad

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


def test_a_mask_of_floats_joins_the_pass_each_way(passes):
    x = result()
    y = x * (x > 0).astype(x.dtype)
    assert_array_equal(y.array, np.maximum(image(), 0))
    assert_array_equal(nnkit.grad([y], [x], [image(1)])[0].array, image(1) * (image() > 0))
    assert passes == [["choose", "multiply"]] * 2


def test_a_later_write_to_a_mask_does_not_reach_its_floats():
    x = result()
    mask = x > 0
    y = x * mask.astype(x.dtype)
    assert is_waiting(y)
    mask.array[...] = False
    assert_array_equal(y.array, np.maximum(image(), 0))
    assert_array_equal(nnkit.grad([y], [x], [image(1)])[0].array, image(1) * (image() > 0))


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
