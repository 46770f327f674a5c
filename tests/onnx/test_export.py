"""Whole models, what must be refused, and what an export must leave alone."""

import sys

import numpy as np
import onnx
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.onnx import ExportError, _writing, export
from tests import pages
from tests.onnx.runtime import assert_agrees, session_of


def normal(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def ids(*shape):
    return np.random.randint(-1, 4, shape).astype(np.int32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


class ConvNet(nnkit.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv, self.fc = L.Convolution2D(3, 4, 3, pad=1), L.Linear(4 * 5 * 5, 3)
            self.bn = L.BatchNormalization(4, initial_avg_mean=normal(4), initial_avg_var=2)

    def forward(self, x):
        h = F.max_pooling_2d(F.relu(self.bn(self.conv(x))), 3, 2, 1)
        return self.fc(F.dropout(h.reshape(len(h), -1)))

    def inputs(self, n):
        return [normal(n, 3, 8, 8)]


class Transformer(nnkit.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.embed, self.norm = L.EmbedID(4, 8, ignore_label=-1), L.LayerNormalization(8)
            self.attention, self.fc = L.MultiHeadAttention(8, 2), L.Linear(8, 8)

    def forward(self, tokens, mask):
        h = self.embed(tokens)
        h += self.attention(self.norm(h), mask=mask, causal=True)
        h += F.gelu(self.fc(h, n_batch_axes=2))
        return F.linear(h, self.embed.W, n_batch_axes=2)

    def inputs(self, n):
        return [ids(n, 5), normal(n, 1, 5) > 0]


class UNet(nnkit.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.down, self.norm = L.Convolution2D(3, 4, 3, 2, 1), L.GroupNormalization(2, 4)
            self.up = L.Deconvolution2D(4, 2, 3, 2, 1, outsize=(6, 6))

    def forward(self, x, style):
        h = F.silu(self.norm(self.down(F.spatial_concat(x, style))))
        joined = F.concat([x, self.up(h), F.resize_images(h, (6, 6), align_corners=False)])
        return {"pixels": joined, "code": [F.normalize(F.mean(h, (2, 3))), style]}

    def inputs(self, n):
        return [normal(n, 2, 6, 6), normal(n, 1)]


class Reader(nnkit.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.lstm, self.gru = L.LSTM(2, 3), L.GRU(3, 3)

    def forward(self, x):
        self.lstm.reset_state()
        self.gru.reset_state()
        return [self.gru(self.lstm(x[:, t])) for t in range(x.shape[1])][-1]

    def inputs(self, n):
        return [normal(n, 3, 2)]


@pytest.mark.parametrize("kind", [ConvNet, Transformer, UNet, Reader])
def test_a_model_runs_at_any_batch_size(kind, path):
    model = kind()
    export(model, [np.zeros_like(x) for x in model.inputs(1)], path)
    onnx.checker.check_model(path, full_check=True)
    session = session_of(path)
    assert {port.shape[0] for port in session.get_inputs() + session.get_outputs()} == {"batch"}
    for n in 1, 2, 7:
        assert_agrees(session, model, model.inputs(n))


class Twice(F.activation.ReLU):
    def forward(self, inputs):
        return (inputs[0] * 2,)


REFUSED = {
    "drawn": (lambda x: x + np.float32(np.random.rand()), "random"),
    "random": (lambda x: F.gaussian(x, x), r"F.gaussian\) in layer /0.*at random"),
    "squeeze": (F.squeeze, "give it an axis"),
    "loop": (lambda x: F.stack([F.relu(row) for row in F.separate(x)]), "fixed_shapes=True"),
    "drawn to a size": (lambda x: x + np.random.rand(len(x), 1).astype("f"), "the batch size"),
    "attribute": (lambda x: F.leaky_relu(x, 1 / len(x)), "LeakyReLU.*fixed number.*batch size"),
    "own op": (lambda x: Twice().apply((x,))[0], r"Twice in layer /0 \(Layer\).*no ONNX rule"),
    "float64": (lambda x: F.exp(F.cast(x, np.float64)), "Exp.*Use float32"),
}


class Layer(nnkit.Link):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_place_and_keeps_the_old_file(name, path):
    function, message = REFUSED[name]
    path.write_bytes(b"old")
    with pytest.raises(ExportError, match=message):
        export(nnkit.Sequential(Layer(function)), np.zeros((1, 3), np.float32), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"
    assert sys.getprofile() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one batch size"),
        ({"unbatched": "z"}, "must be among"),
        ({"input_names": ["a", "a"]}, "2 different strings"),
        ({"output_names": ["a", "b"], "fixed_shapes": True}, "1 different strings"),
        ({"output_names": "input_0", "fixed_shapes": True}, "both 'input_0'"),
    ],
)
def test_bad_arguments(options, message, path):
    with pytest.raises(ExportError, match=message):
        export(F.add, (normal(2, 3), normal(3)), path, **options)


def test_names_and_shared_weights(path):
    model = Transformer()
    export(model, dict(zip(["tokens", "mask"], model.inputs(2))), path, output_names="logits")
    graph = onnx.load(path).graph
    assert [port.name for port in [*graph.input, *graph.output]] == ["tokens", "mask", "logits"]
    assert [w.name for w in graph.initializer if list(w.dims) == [4, 8]] == ["embed.W"]
    assert "attention.query.W" in [w.name for w in graph.initializer]


def test_shared_key_heads_and_a_cache_within_one_call(path):
    layer = L.MultiHeadAttention(8, 4, n_key_heads=2)

    def model(x):
        cache = L.KeyValueCache()
        return F.concat([layer(part, causal=True, cache=cache) for part in (x[:, :3], x[:, 3:])])

    export(model, normal(2, 4, 8), path)
    x, session = normal(3, 4, 8), session_of(path)
    (y,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(y, layer(x, causal=True).array, atol=1e-5)


def test_float16(path):
    with nnkit.using_config("dtype", np.dtype(np.float16)):
        model = ConvNet()
    export(model, normal(1, 3, 8, 8).astype(np.float16), path)
    assert_agrees(session_of(path), model, [normal(7, 3, 8, 8).astype(np.float16)], 1e-2)


@pytest.mark.parametrize("as_function", [False, True])
def test_the_model_is_left_as_it_was(as_function, path):
    model = nnkit.Sequential(L.LSTM(2, 3), L.BatchNormalization(3))
    F.sum(model(normal(4, 2))).backward()
    state, grad, mean = model[0].h, model[0].upward.W.grad, model[1].avg_mean.copy()
    x, saved_grad = normal(7, 2), grad.copy()
    np.random.seed(1)
    export((lambda x: model(x)) if as_function else model, x[:1], path)
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert model[0].h is state
    assert model[0].upward.W.grad is grad
    np.testing.assert_array_equal(grad, saved_grad)
    np.testing.assert_array_equal(model[1].avg_mean, mean)
    assert nnkit.config.train
    assert nnkit.config.enable_backprop
    model[0].reset_state()
    assert_agrees(session_of(path), model, [x])


@pytest.mark.parametrize("as_function", [False, True])
def test_a_lazy_model_is_refused_and_stays_lazy(as_function, path):
    model = L.Linear(None, 3)
    with pytest.raises(ExportError, match="/W: this parameter has no values"):
        export((lambda x: model(x)) if as_function else model, normal(1, 2), path)
    assert model.W.array is None


def test_too_many_weights_are_refused(path, monkeypatch):
    monkeypatch.setattr(_writing, "MOST_BYTES", 35)
    with pytest.raises(ExportError, match=r"36 bytes.*2 GB"):
        export(L.Linear(2, 3), normal(1, 2), path)
    assert not path.exists()


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages.run(pages.blocks_of("docs/onnx.md"))
    assert [port.shape for port in session_of("encoder.onnx").get_inputs()] == [
        ["batch", 5],
        [5, 5],
    ]
