"""What the case table cannot say about recurrent functions and links."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import _kernels
from nnkit._kernels.cpu.isa import available_isas, get_isa, set_isa
from nnkit.core.graph import functions_behind


def normal(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def sequences(*lengths):
    return [nnkit.Variable(normal(length, 3)) for length in lengths]


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def test_a_sequence_gives_the_same_alone_as_in_a_batch():
    layer, xs, hx = L.NStepBiGRU(2, 3, 4, 0), sequences(2, 5, 0, 5, 1), normal(4, 5, 4)
    hy, ys = layer(hx, xs)
    for i, x in enumerate(xs):
        h, (y,) = layer(hx[:, i : i + 1], [x])
        np.testing.assert_allclose(hy.array[:, i], h.array[:, 0], atol=1e-6)
        np.testing.assert_allclose(ys[i].array, y.array, atol=1e-6)


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("lengths", [(0,), (2, 0)])
def test_an_empty_sequence_keeps_its_state(lengths, is_recorded):
    layer, hx = L.NStepBiLSTM(2, 3, 4, 0), nnkit.Variable(normal(4, len(lengths), 4))
    hy, _, ys = layer(hx, None, sequences(*lengths))
    assert ys[-1].shape == (0, 8)
    np.testing.assert_array_equal(hy.array[:, -1], hx.array[:, -1])
    F.sum(hy).backward(enable_double_backprop=is_recorded)
    np.testing.assert_array_equal(hx.grad[:, -1], 1)


def test_time_steps_without_sequences_give_empty_outputs():
    layer, xs = L.NStepBiGRU(1, 3, 4, 0), sequences(2, 0, 0)
    _, ys = F.n_step_bigru(1, 0, normal(2, 2, 4), layer.ws, layer.bs, xs)
    assert [y.shape for y in ys] == [(2, 8), (0, 8), (0, 8)]
    F.sum(ys[0]).backward(enable_double_backprop=True)
    assert [x.grad.shape for x in xs] == [x.shape for x in xs]


def test_the_graph_does_not_grow_with_the_sequences():
    def ops(*lengths):
        hy, cy, ys = L.NStepLSTM(2, 3, 4, 0)(None, None, sequences(*lengths))
        return len(functions_behind([y.node for y in (hy, cy, *ys)]))

    assert ops(2, 3) == ops(*range(1, 30))


def test_recorded_gradients_when_the_state_comes_from_the_input():
    layer, (x,) = L.NStepGRU(1, 3, 3, 0), sequences(4)

    def gradient(is_recorded):
        hy, _ = layer(layer(None, [x])[0], [x])
        return nnkit.grad([hy], [x], enable_double_backprop=is_recorded)[0].array

    np.testing.assert_allclose(gradient(True), gradient(False), atol=1e-6)


def test_dropout_acts_between_layers_and_only_in_training():
    layer, xs = L.NStepRNNTanh(2, 3, 16, 0.5), sequences(4, 3)
    trained, _ = layer(None, xs)
    with nnkit.using_config("train", False):
        evaluated, _ = layer(None, xs)
    np.testing.assert_array_equal(trained.array[0], evaluated.array[0])
    assert abs(trained.array[1] - evaluated.array[1]).max() > 0.1
    layer.dropout = 0
    np.testing.assert_array_equal(layer(None, xs)[0].array, evaluated.array)


def test_a_sharing_copy_trains_its_own_parameters():
    layer = L.NStepGRU(1, 3, 4, 0)
    twin = layer.copy()
    F.sum(twin(None, sequences(2))[0]).backward()
    assert all(p.grad is not None for p in twin.params())
    assert all(p.grad is None for p in layer.params())


def test_a_fresh_copy_of_an_lstm_uses_its_initializers():
    layer = L.LSTM(3, 4, lateral_init=np.eye(4))
    twin = layer.copy("init")
    np.testing.assert_array_equal(twin.lateral.W.array, np.tile(np.eye(4), (4, 1)))
    np.testing.assert_array_equal(twin.upward.b.array, [0, 0, 1, 0] * 4)
    assert twin.upward.W.array.all() and (twin.upward.W.array != layer.upward.W.array).all()


def test_a_stateful_lstm_goes_on_from_the_state_that_was_set():
    stateful, stateless = L.LSTM(3, 4), L.StatelessLSTM(3, 4)
    stateless.copyparams(stateful)
    c, h, x = normal(2, 4), normal(2, 4), normal(2, 3)
    stateful.set_state(c, h)
    np.testing.assert_array_equal(stateful(x).array, stateless(c, h, x)[1].array)


@pytest.mark.parametrize("kind", [L.LSTM, L.GRU])
def test_a_larger_batch_is_refused_and_the_state_is_kept(kind):
    layer = kind(3, 4)
    h = layer(normal(2, 3))
    with pytest.raises(ValueError, match=r"h has shape \(2, 4\).*\(5, 3\).*reset_state"):
        layer(normal(5, 3))
    assert layer.h is h
    layer.reset_state()
    assert layer(normal(5, 3)).shape == (5, 4)


def n_step_rnn(**changes):
    layer = L.NStepRNNTanh(1, 3, 4, 0)
    given = {"hx": normal(1, 2, 4), "ws": layer.ws, "bs": layer.bs, "xs": sequences(2, 1)}
    return F.n_step_rnn(**{"n_layers": 1, "dropout_ratio": 0, **given, **changes})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.lstm(normal(2, 3), normal(2, 9)), ValueError, r"lstm: .*\(2, 9\).*4 \* H"),
        (lambda: F.lstm(normal(2, 3), normal(3, 12)), ValueError, "M <= N"),
        (lambda: F.lstm(np.ones((2, 3)), normal(2, 12)), TypeError, "c_prev is float64"),
        (lambda: n_step_rnn(xs=sequences(2, 3)), ValueError, r"grows from 2 to 3 at xs\[1\]"),
        (lambda: n_step_rnn(xs=[]), ValueError, "xs is empty"),
        (lambda: n_step_rnn(xs=[normal(2, 5)]), ValueError, r"xs\[0\] .* needs \(batch, 3\)"),
        (lambda: n_step_rnn(hx=normal(2, 4)), ValueError, r"hx .* needs \(1, 2, 4\)"),
        (lambda: n_step_rnn(hx=np.ones((1, 2, 4))), TypeError, "hx is float64"),
        (lambda: n_step_rnn(n_layers=2), ValueError, "ws must be 2 lists of 2 arrays"),
        (lambda: n_step_rnn(ws=[[normal(4, 3)] * 2]), ValueError, r"ws\[0\]\[1\] .* \(4, 4\)"),
        (lambda: n_step_rnn(activation="gelu"), ValueError, "'tanh' or 'relu'"),
        (lambda: n_step_rnn(dropout_ratio=1), ValueError, "n_step_rnn: dropout_ratio"),
        (lambda: L.NStepGRU(1, 3, 4, 0)(None, normal(2, 5, 3)), TypeError, r"F\.separate"),
        (lambda: L.NStepGRU(1, None, 4, 0), TypeError, "NStepGRU: in_size"),
        (lambda: L.LSTM(3, 4)(normal(3)), ValueError, r"LSTM: .*x\[None\]"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_native_activations_keep_their_relative_accuracy(dtype):
    sizes = np.geomspace(1e-30, 80, 3000)
    x = np.concatenate([sizes, -sizes, [0, np.inf, -np.inf, np.nan]]).astype(dtype)
    zeros = np.zeros((4, 1), dtype)
    arguments = x[:, None].repeat(4, 1), zeros, zeros[:, 0], np.zeros((len(x), 2), dtype)
    chosen, rtol, exact = get_isa(), 4 * np.finfo(dtype).eps, x.astype(np.float64)
    try:
        for isa in available_isas():
            set_isa(isa)
            *_, saved = _kernels.recur(*arguments, "lstm", ((0, len(x)),))
            np.testing.assert_allclose(saved[:, 2], 1 / (1 + np.exp(-exact)), rtol, err_msg=isa)
            np.testing.assert_allclose(saved[:, 4], np.tanh(exact), rtol, err_msg=isa)
    finally:
        set_isa(chosen)


def test_a_lazy_lstm_draws_only_what_has_not_been_set():
    layer = L.LSTM(None, 1)
    layer.upward.b.array[0] = 0.5
    layer(np.ones((1, 2), np.float32))
    assert layer.upward.b.array.tolist() == [0.5, 0, 1, 0]
