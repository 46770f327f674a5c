"""Free lengths and image sizes: whole nets, single idioms, and what must be refused."""

import math
import re
from types import FunctionType

import numpy as np
import onnx
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.onnx import ExportError, export
from tests.onnx.runtime import assert_agrees, line_of, session_of

LENGTH, IMAGE = {1: "length"}, {2: "height", 3: "width"}


def normal(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def tokens(n, length):
    return np.random.randint(0, 9, (n, length)).astype(np.int32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


class Net(nnkit.Chain):
    """``sizes`` are arguments of ``inputs``: the example's, and then those to test at."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.build()


class Bert(Net):
    axes = ({1: "length"}, {1: "length"})
    sizes = ((1, 16), (1, 1), (3, 7), (2, 13))  # the example has all the positions

    def build(self):
        self.words, self.places = L.EmbedID(9, 8), L.EmbedID(16, 8)
        self.norm, self.qkv = L.LayerNormalization(8), L.Linear(8, 24, last_axis=True)

    def forward(self, ids, mask):
        n, length = ids.shape
        if length > 16:
            raise ValueError("too long")
        h = self.words(ids) + self.places(np.arange(length)) + self.places.W[:length]
        h = self.norm(h + self.places(np.cumsum(mask.array, axis=1) - 1))
        q, k, v = F.separate(self.qkv(h).reshape(n, length, 3, 2, -1).transpose(2, 0, 3, 1, 4))
        scores = F.matmul(q, k, transb=True) / math.sqrt(q.shape[-1])
        weights = F.cast(mask, np.float32)
        y = F.softmax(scores + (weights[:, None, None, :] - 1) * 1e4, 3) @ v
        y += F.scaled_dot_product_attention(q, k, v, mask.array[:, None, None, :] != 0)
        h = y.transpose(0, 2, 1, 3).reshape(n, length, -1)
        return h, F.sum(h * weights[:, :, None], 1) / mask.array.sum(1, keepdims=True).astype("f")

    def inputs(self, n, length):
        mask = np.arange(length) <= np.random.randint(length, size=(n, 1))
        return [tokens(n, length), mask.astype(np.int32)]


class Gpt(Net):
    axes = (LENGTH,)
    sizes = ((1, 1), (1, 1), (3, 7), (2, 12), (2, 41))

    def build(self):
        self.words = L.EmbedID(9, 8)
        self.attention = L.MultiHeadAttention(8, 4, n_key_heads=2, rotary_base=100)
        self.add_persistent("allowed", np.tri(12, dtype=bool))

    def forward(self, ids):
        h = self.words(ids[:, -12:])
        steps = h.shape[1]
        angles = np.arange(steps)[:, None] / 100 ** np.linspace(0, 1, 4)
        waves = np.zeros((steps, 8), np.float32)
        waves[:, 0::2], waves[:, 1::2] = np.sin(angles), np.cos(angles)
        h += self.attention(h + waves, causal=True, cache=L.KeyValueCache())
        h += self.attention(h, mask=np.tri(steps, dtype=bool))
        h += self.attention(h, mask=self.allowed[:steps, :steps])
        h += self.attention(h, mask=np.triu(np.full((steps, steps), -np.inf, np.float32), 1))
        return F.linear(h[:, -1], self.words.W), h[:, steps - 1], h[:, -1:], h[:, 1:] - h[:, :-1]

    def inputs(self, n, length):
        return [tokens(n, length)]


class Decoder(Net):
    axes = ({1: "queries"}, {1: "keys"})
    sizes = ((2, 4, 4), (1, 1, 1), (3, 1, 7), (2, 5, 11), (2, 9, 2))

    def build(self):
        self.attention = L.MultiHeadAttention(8, 2, rotary_base=100)

    def forward(self, x, memory):
        both = F.concat([memory, x])
        return self.attention(x, memory) + self.attention(x, both, causal=True), both

    def inputs(self, n, queries, keys):
        return [normal(n, queries, 8), normal(n, keys, 8)]


class ImageNet(Net):
    axes = (IMAGE,)

    def inputs(self, n, height, width):
        return [normal(n, 2, height, width)]


class ConvNet(ImageNet):
    sizes = ((1, 8, 8), (1, 1, 1), (3, 7, 18), (2, 37, 5), (1, 50, 41))  # 8 ends as one pixel

    def build(self):
        self.first, self.norm = L.Convolution2D(2, 4, 3, 2, 1), L.GroupNormalization(2, 4)
        self.main, self.skip = L.Convolution2D(4, 4, 3, 2, 1), L.Convolution2D(4, 4, 1, 2)
        self.gate, self.fc = L.Linear(4, 4), L.Linear(4, 3)

    def forward(self, x):
        h = F.max_pooling_2d(F.relu(self.norm(self.first(x))), 3, 2, 1)
        main, skip = self.main(h), self.skip(h)
        h = main + skip if main.shape == skip.shape else main
        gate = F.sigmoid(self.gate(F.mean(h, (2, 3))))
        h = h * F.broadcast_to(gate[:, :, None, None], h.shape)
        return self.fc(F.average_pooling_2d(h, h.shape[2:])), F.max_pooling_2d(h, h.shape[2:]), h


class UNet(ImageNet):
    sizes = ((1, 8, 8), (1, 1, 1), (3, 7, 18), (2, 21, 5))

    def build(self):
        self.down, self.up = L.Convolution2D(2, 2, 3, 2, 1), L.Deconvolution2D(2, 2, 4, 2, 1)

    def forward(self, x):
        height, width = size = x.shape[2:]
        h = self.down(x)
        deep = F.max_pooling_2d(h, 2)
        h += F.unpooling_2d(deep, 2, outsize=h.shape[2:])
        doubled = F.resize_images(h, (h.shape[2] * 2, h.shape[3] * 2), mode="nearest")
        return F.concat(
            [
                x,
                (self.up(h) + doubled)[:, :, :height, :width],
                F.deconvolution_2d(h, self.down.W, self.down.b, 2, 1, outsize=size),
                F.resize_images(deep, size),
                F.resize_images(deep, size, align_corners=False),
            ]
        )


class StrictUNet(ImageNet):
    sizes = ((1, 24, 8), (1, 8, 8), (2, 16, 56))  # only multiples of 8

    def build(self):
        self.up = L.Deconvolution2D(2, 2, 2, 2)

    def forward(self, x, depth=3):
        if not depth:
            return x
        return x + self.up(self.forward(F.average_pooling_2d(x, 2), depth - 1))


class Vit(ImageNet):
    sizes = ((1, 6, 6), (1, 3, 3), (3, 9, 6), (2, 14, 22))

    def build(self):
        self.patches, self.attention = L.Convolution2D(2, 8, 3, 3), L.MultiHeadAttention(8, 2)
        self.token, self.grid = (
            nnkit.Parameter(normal(1, 1, 8)),
            nnkit.Parameter(normal(1, 8, 2, 2)),
        )

    def forward(self, x):
        h = self.patches(x)
        n, c, rows, columns = h.shape
        h += F.resize_images(self.grid, (rows, columns), mode="bicubic", align_corners=False)
        h = F.swapaxes(h.reshape(n, c, rows * columns), 1, 2)
        h = self.attention(F.concat([F.broadcast_to(self.token, (n, 1, c)), h]))
        return h[:, 0], h[:, 1:].reshape(n, x.shape[2] // 3, x.shape[3] // 3, -1)


class Wave(Net):
    axes = ([2],)
    sizes = ((1, 20), (1, 5), (3, 6), (2, 47))

    def build(self):
        self.first = L.Convolution1D(1, 2, 3, dilate=2)
        self.second = L.Convolution1D(2, 2, 3, 2, 1, cover_all=True)

    def forward(self, x):
        h = self.second(F.pad(self.first(x), [(0, 0), (0, 0), (2, 0)], "constant"))
        return F.max(h, 2), F.average_pooling_1d(h, 3, 2, 1, pad_value=None)

    def inputs(self, n, length):
        return [normal(n, 1, length)]


@pytest.mark.parametrize("kind", [Bert, Gpt, Decoder, ConvNet, UNet, StrictUNet, Vit, Wave])
def test_a_net_runs_at_sizes_that_were_never_traced(kind, path):
    model, names = kind(), "ab"[: len(kind.axes)]
    example, *others = [model.inputs(*sizes) for sizes in kind.sizes]
    export(model, example, path, list(names), dynamic_axes=dict(zip(names, kind.axes)))
    session = session_of(path)
    for arrays in others:
        assert_agrees(session, model, arrays, 1e-4)


@pytest.mark.parametrize("kind", [L.NStepBiLSTM, L.NStepGRU, L.NStepBiRNNReLU, L.NStepRNNTanh])
def test_recurrent_layers_take_sequences_of_any_lengths(kind, path):
    layer = kind(2, 3, 4, 0.5, initial_bias=nnkit.initializers.Normal(1))
    states = [normal(len(layer), 2, 4) for _ in range(1 + (kind is L.NStepBiLSTM))]

    def model(a, b):
        return layer(*states, [a, b])

    axes = {"a": {0: "first"}, "b": {0: "second"}}
    export(model, {"a": normal(4, 3), "b": normal(4, 3)}, path, dynamic_axes=axes)
    session = session_of(path)
    for first, second in (1, 1), (3, 19), (11, 2):
        assert_agrees(session, model, [normal(first, 3), normal(second, 3)], 1e-4)


def padded(mode):
    return lambda x: F.pad(x, [(0, 0), (0, 0), (3, -x.shape[2] % 4), (x.shape[3] // 2, 0)], mode)


def grid(x):
    rows, columns = np.linspace(-1, 1, x.shape[2]), np.arange(1, 2 * x.shape[3], 2)
    return x + np.outer(rows, columns).astype("f") + np.eye(*x.shape[2:], k=1, dtype="f")


FILTERS = np.linspace(-1, 1, 48, dtype=np.float32).reshape(2, 2, 3, 4)
IDIOMS = {
    **{mode: padded(mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")},
    "grid": grid,
    "crop": lambda x: x[:, :, (x.shape[2] - 3) // 2 :, : x.shape[3] - 4],
    "backwards": lambda x: x[:, :, ::-2, x.shape[3] - 6 : 0 : -1].reshape(-1),
    "halves": lambda x: F.split_axis(x, [x.shape[3] // 2], 3),
    "tile": lambda x: F.tile(F.repeat(x[:, :, :1], x.shape[3], 2), (x.shape[2], 1)),
    "strips": lambda x: F.average_pooling_2d(x, (x.shape[2], 3), 1, (0, 1)),
    "wide stride": lambda x: F.max_pooling_2d(-abs(x), 3, 3, 1, cover_all=False),
    "columns": lambda x: F.col2im(F.im2col(x, 3, 2, 1), 3, 2, 1, outsize=x.shape[2:]),
    "shuffle": lambda x: F.space2depth(F.depth2space(F.tile(x, (2, 1, 1)), 2), 2),
    "broadcast": lambda x: F.broadcast(x[:, :, :1], x[:, :1, :, :1]),
    "instance norm": lambda x: x - F.sum(x, (2, 3), True) / np.prod(x.shape[2:]),
    "scaled": lambda x: F.resize_images(x, [int(n * 1.5) for n in x.shape[2:]], mode="nearest"),
    "style": lambda x: F.spatial_concat(x, F.mean(x, (2, 3))),
    "scatter": lambda x: F.scatter_add(x, (..., 0), x[..., -1]),
    "same": lambda x: [F.convolution_2d(x, FILTERS, stride=s, pad="same") for s in (1, 2, 3)],
    "same, transposed": lambda x: F.deconvolution_2d(x, FILTERS, stride=2, pad="same"),
    "same, pooled": lambda x: (
        F.max_pooling_2d(-abs(x), 3, 2, "same"),
        F.average_pooling_2d(x, 2, 2, "same", pad_value=None),
    ),
    "adaptive": lambda x: (
        F.adaptive_average_pooling_2d(x, (3, None)).sum(2),
        F.adaptive_max_pooling_2d(x, 2).reshape(len(x), 8),
        F.adaptive_average_pooling_2d(x, 1),
    ),
    "sorted": lambda x: (F.sort(x, 2), F.topk(x, (x.shape[3] + 1) // 2)[0].ravel()),
    "rolled": lambda x: F.tril(F.roll(x, (1, x.shape[3] // 2), (2, 3)), x.shape[2] - 3),
    "spread": lambda x: (x.std((1, 2), ddof=1), F.norm(x, axis=3), x.var(3, ddof=1)),
    "masks": lambda x: F.where((x > 0).any(2, keepdims=True), x, x.shape[3]),
    "compared": lambda x: ((x > 0).cumsum(3) < x.shape[3] - 2, x > 1 / x.shape[2]),
    "remainder": lambda x: x[..., divmod(x.shape[3], 3)[1] :] * divmod(9, x.shape[2])[0],
    "angles": lambda x: x + np.arange(x.shape[2], dtype="f")[:, None] @ FILTERS[0, 0, :1, :1],
    "gram": lambda x: (lambda h: h @ F.swapaxes(h, 1, 2))(x.reshape(len(x), 2, -1)),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom(name, path):
    export(IDIOMS[name], normal(1, 2, 8, 8), path, dynamic_axes={"input": IMAGE})
    session = session_of(path)
    for shape in (1, 2, 1, 1), (3, 2, 2, 5), (2, 2, 19, 3), (1, 2, 7, 22):
        assert_agrees(session, IDIOMS[name], [normal(*shape)], 1e-4)


def test_an_axis_of_its_own_name_may_broadcast(path):
    def model(a, b):
        return (a * b + a) / (a * b).shape[1]

    example = {"a": normal(2, 3), "b": normal(2, 3)}
    export(model, example, path, dynamic_axes={"a": [1], "b": [1]})
    for a, b in (1, 5), (5, 1), (4, 4):
        assert_agrees(session_of(path), model, [normal(2, a), normal(2, b)])


DENSE = L.Linear(2 * 4 * 2, 3)


def ragged(x):
    if x.shape[3] % 2:  # here
        x = x[..., 1:]
    return x


REFUSED = {
    "loop": lambda x: F.stack([x[..., i] for i in range(x.shape[3])]),
    "separate": lambda x: F.separate(x, 3)[0],
    "branch": lambda x: -x if x.shape[3] > 1000 else x,
    "branch after a stride": lambda x: -x if F.max_pooling_2d(x, 99).shape[3] > 1 else x,
    "parity": ragged,
    "like by chance": lambda x: -x if x[..., ::2].shape != x[..., 1::2].shape else x,
    "dense": lambda x: DENSE(F.max_pooling_2d(x, 2)),
    "dense after one pixel": lambda x: F.linear(F.max_pooling_2d(x, 4), DENSE.W[:, :4]),
    "reshape": lambda x: x.reshape(len(x), 64),
    "fixed table": lambda x: x + np.ones(4, np.float32),
    "squeeze": lambda x: F.squeeze(F.max_pooling_2d(x, (1, 99))),
    "window": lambda x: F.average_pooling_2d(x, (1, x.shape[3] // 2)),
    "closed table": (lambda table: lambda x: x + table[: x.shape[3]])(np.ones(99, np.float32)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_axis_the_line_and_the_fix(name, path):
    model, x = REFUSED[name], normal(2, 2, 8, 4)
    with pytest.raises(ExportError, match=line_of(model)) as caught:
        export(model, x, path, dynamic_axes={"input": {3: "width"}}, fixed_shapes=True)
    assert re.search("size of 'width'.*leave 'width' out of dynamic_axes", str(caught.value), re.S)
    assert not path.exists()
    export(model, x, path, fixed_shapes=True)
    assert_agrees(session_of(path), model, [x])


@pytest.mark.parametrize(
    "function",
    [lambda x: -x if x.shape[1] % 2 else x, lambda x: x + np.float32(x.shape[1] // 1000)],
    ids=["a test", "a plain number"],
)
def test_a_size_that_one_of_nnkits_own_functions_loses_is_noticed(function, path):
    """Neither shows at 8 or at 4, the first other size that is tried."""
    ours = FunctionType(function.__code__, {"__name__": "nnkit.functions.new", "np": np})
    with pytest.raises(ExportError, match="size of 'length' in a way that the file cannot follow"):
        export(ours, normal(2, 8), path, dynamic_axes={"input": LENGTH})


def shapes_in(path):
    graph = onnx.load(path).graph
    ports = [port.type.tensor_type.shape.dim for port in [*graph.input, *graph.output]]
    return [[axis.dim_param or axis.dim_value for axis in port] for port in ports]


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        (
            {"dynamic_axes": {"a": {-1: "t"}, "b": {1: "t"}}},
            [["batch", "t"], ["batch", "t"], ["batch", "output_size_1"]],
        ),
        (
            {"dynamic_axes": {"a": {0: "n", 1: "t"}, "b": {0: "n", 1: "t"}, "output": {1: "u"}}},
            [["n", "t"], ["n", "t"], ["n", "u"]],
        ),
        (
            {"dynamic_axes": {"a": [0, 1], "b": [1]}},
            [["batch", "a_size_1"], ["batch", "b_size_1"], ["batch", "output_size_1"]],
        ),
        (
            {"dynamic_axes": {"a": LENGTH, "b": LENGTH}, "fixed_shapes": True},
            [[2, "length"], [2, "length"], [2, "output_size_1"]],
        ),
    ],
)
def test_the_names_of_the_axes(options, shapes, path):
    def model(a, b):
        return F.concat([a * b, b])

    export(model, {"a": normal(2, 3), "b": normal(2, 3)}, path, **options)
    assert shapes_in(path) == shapes
    assert_agrees(session_of(path), model, [normal(2, 5), normal(2, 5)])


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([1], "must be a dict such as {'a'"),
        ({"c": [1]}, r"names 'c', but the inputs are \['a', 'b'\]"),
        ({"a": 1}, "or a list of axes, got 1"),
        ({"a": [2]}, "'a' has 2 axes, and no axis 2"),
        ({"a": {1: 7}}, "must be a string"),
        ({"a": LENGTH, "b": LENGTH}, r"'length' need one size above 0, got {'a\[1\]': 3"),
    ],
)
def test_bad_axes(axes, message, path):
    with pytest.raises(ExportError, match=message):
        export(lambda a, b: a, {"a": normal(2, 3), "b": normal(2, 4)}, path, dynamic_axes=axes)


def test_the_model_keeps_its_tables_and_no_formula_stays_in_a_cache(path):
    model, net = Gpt(), ConvNet()
    allowed, before = model.allowed, (math.sqrt, np.broadcast_shapes)
    export(lambda ids: model(ids), model.inputs(2, 4), path, dynamic_axes={"input": LENGTH})
    assert model.allowed is allowed
    x = normal(2, 2, 8, 8)
    net(x)  # which fills the caches of geometry
    export(net, x, path, dynamic_axes={"input": IMAGE})
    assert {type(n) for n in net(x)[0].creator.inputs[0].shape} == {int}
    assert before == (math.sqrt, np.broadcast_shapes)
    assert_agrees(session_of(path), net, [normal(1, 2, 30, 11)], 1e-4)
