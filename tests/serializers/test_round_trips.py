"""What is saved comes back, and a resumed run has the unbroken one's bits."""

import io
import random

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import serializers
from tests.serializers.parts import Values, contents, each_format, lazy_model, lazy_run, train

PUBLIC = [getattr(nnkit.optimizers, name) for name in nnkit.optimizers.__all__]
OPTIMIZERS = [
    kind for kind in PUBLIC if isinstance(kind, type) and issubclass(kind, nnkit.Optimizer)
]


def carry(source, target, save=serializers.save_npz, load=serializers.load_npz, **options):
    file = io.BytesIO()
    save(file, source)
    load(file, target, **options)
    return target


@each_format
def test_values_keep_their_types(save, load):
    values = dict(a=3, b=0.1, c=True, d="né", e="", f=None, g=np.float32(0.1), h=[1, 2], i=b"x")
    blanks = dict(a=0, b=0.0, c=False, d="", e="x", f=1.0, g=np.float32(0), h=[], i=b"")
    loaded = vars(carry(Values(**values), Values(**blanks), save, load))
    assert loaded == values
    assert list(map(type, loaded.values())) == list(map(type, values.values()))


@each_format
@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6, dtype=">i4")[::2],
        np.zeros((0, 3), np.float16),
        np.zeros(1 << 20, np.uint8),
        np.array(2.5),
        np.array(["a", "bé"]),
    ],
)
def test_arrays_load_in_place_or_into_none(save, load, array):
    room = np.empty_like(array)
    loaded = carry(Values(a=array, b=array), Values(a=room, b=None), save, load)
    assert loaded.a is room and loaded.b.flags.carray
    np.testing.assert_array_equal(room, array)
    np.testing.assert_array_equal(loaded.b, array)


@each_format
def test_the_name_is_used_as_given(save, load, tmp_path):
    save(tmp_path / "model", Values(a=1))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    load(str(tmp_path / "model"), target := Values(a=0))
    assert target.a == 1


def test_numpy_reads_every_key_without_pickle(tmp_path):
    serializers.save_npz(tmp_path / "a", lazy_model())
    with np.load(tmp_path / "a", allow_pickle=False) as file:
        arrays = dict(file)
        serializers.NpzDeserializer(file).load(lazy_model())
    assert arrays["__nnkit_format__"] == 2 and "0/W" in arrays["__nnkit_none__"]


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("order", [1, -1], ids=["optimizer first", "model first"])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_resuming_is_bit_equal(kind, order, steps):
    np.random.seed(0)
    run, file = train(lazy_run(kind), steps), io.BytesIO()
    serializers.save_npz(file, run)
    unbroken = contents(train(run, 3))
    resumed = dict(list(lazy_run(kind).items())[::order])
    serializers.load_npz(file, resumed)
    assert contents(train(resumed, 3)) == unbroken


@each_format
def test_resuming_in_float16(save, load):
    def build():
        with nnkit.using_config("dtype", np.float16):
            run = lazy_run()
        run["optimizer"].use_fp32_update()
        run["optimizer"].loss_scaling(interval=4)
        return run

    np.random.seed(0)
    run, file = train(build(), 20), io.BytesIO()
    save(file, run)
    unbroken = contents(train(run, 5))
    assert {"optimizer/0/W/fp32_param", "optimizer/_loss_scale/growth"} <= set(unbroken)
    load(file, resumed := build())
    assert contents(train(resumed, 5)) == unbroken


def test_shared_frozen_unused_and_late_parameters():
    def build():
        shared = L.Linear(None, 3)
        model = nnkit.Chain(a=shared, b=shared, frozen=L.Linear(3, 3), unused=L.Linear(None, 1))
        model.frozen.disable_update()
        optimizer = nnkit.optimizers.Adam().setup(model)
        model.add_link("late", L.Linear(3, 3))
        return {"optimizer": optimizer, "model": model}

    def step(run):
        m = run["model"]
        run["optimizer"].update(lambda: F.sum(m.late(m.frozen(m.b(m.a(np.eye(3, dtype="f")))))))
        return run

    run = build()
    assert contents(carry(run, build())) == contents(run)
    assert run["model"].late.W.update_rule is None and run["model"].a.b.update_rule.state is None
    resumed = carry(step(run), build())
    assert contents(step(resumed)) == contents(step(run))
    assert resumed["model"].frozen.W.update_rule.state is None
    assert not resumed["model"].unused.W.is_initialized


def test_an_earlier_file_takes_the_state_away_again():
    model = L.Linear(2, 2)
    optimizer, file = nnkit.optimizers.Adam().setup(model), io.BytesIO()
    serializers.save_npz(file, optimizer)
    optimizer.update(lambda: F.sum(model(np.ones((1, 2), "f"))))
    serializers.load_npz(file, optimizer)
    assert model.W.update_rule.state is None and optimizer.t == 0


LAZY = {
    "linear": (lambda n: L.Linear(None, n, nobias=True), (2, 4)),
    "convolution": (lambda n: L.Convolution2D(None, 2, n, groups=2), (2, 4, 5, 5)),
    "deconvolution": (lambda n: L.Deconvolution2D(None, 2, n, groups=2), (2, 4, 5, 5)),
    "depthwise": (lambda n: L.DepthwiseConvolution2D(None, 2, n), (2, 4, 5, 5)),
    "deformable": (lambda n: L.DeformableConvolution2D(None, 2, n), (2, 4, 5, 5)),
    "lstm": (lambda n: L.LSTM(None, n), (2, 4)),
    "gru": (lambda n: L.GRU(None, n), (2, 4)),
    "batch": (lambda n: L.BatchNormalization(axis=0), (2, 4)),
    "bare batch": (lambda n: L.BatchNormalization(axis=0, use_gamma=0, use_beta=0), (2, 4)),
    "layer": (lambda n: L.LayerNormalization(), (2, 4)),
    "group": (lambda n: L.GroupNormalization(2), (2, 4, 3)),
    "swish": (lambda n: L.Swish(None), (2, 4)),
}


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_link_works_once_loaded(name):
    build, shape = LAZY[name]
    x, link = np.random.default_rng(0).normal(size=shape).astype("f"), build(3)
    link(x), link(x)  # a GRU's reset gate waits for the second step
    getattr(link, "reset_state", bool)()
    twin, other = build(3), build(2)
    drawn = contents(serializers.GlobalRandomState())
    carry(link, twin)
    assert contents(serializers.GlobalRandomState()) == drawn
    assert str(twin) == str(link) and twin.count_params() == link.count_params()
    assert twin(x).array.tobytes() == link(x).array.tobytes()
    assert contents(twin) == contents(link)
    if name in list(LAZY)[:7]:
        with pytest.raises(ValueError, match="which this link cannot take"):
            carry(link, other)


def test_a_loaded_lstm_can_be_drawn_anew():
    assert carry(L.LSTM(2, 3), L.LSTM(None, 3)).copy("init").lateral.W.array.all()


def test_a_lazy_link_keeps_its_dtype():
    run = train(lazy_run(), 1)
    with nnkit.using_config("dtype", np.float64):
        wide = lazy_run()
    model = train(carry(run, wide), 1)["model"]
    arrays = model[0].W.array, model[1].avg_var, model[0].W.update_rule.state["m"]
    assert [array.dtype for array in arrays] == [np.float64] * 3


@each_format
def test_summaries(save, load):
    summary, other = nnkit.DictSummary(), nnkit.DictSummary()
    other.add({"stale": 1})
    summary.add({"main/loss": 1e9 + 0.1, "b": (2.0, 3)})
    carry(summary, other, save, load)
    for each in summary, other:
        each.add({"main/loss": 1e9 + 0.4})
    assert other.make_statistics() == summary.make_statistics()


@each_format
@pytest.mark.parametrize("draws", [0, 1])  # an odd number leaves a normal value in waiting
def test_random_state(save, load, draws):
    def draw():
        return np.random.normal(), random.gauss(0, 1)

    np.random.seed(1), random.seed(1)
    for _ in range(draws):
        draw()
    save(file := io.BytesIO(), serializers.GlobalRandomState())
    expected = [draw() for _ in range(3)]
    load(file, serializers.GlobalRandomState())
    assert [draw() for _ in range(3)] == expected


@each_format
@pytest.mark.parametrize(
    "options",
    [
        {"strict": False},
        {"ignore_names": ["m/b", "m/c"]},
        {"ignore_names": ["/b", "c"]},
        {"ignore_names": lambda key: key != "m/a"},
    ],
)
def test_loading_a_part(save, load, options):
    source = {"m": Values(a=1, b=2), "other": Values(a=5)}
    assert vars(carry(source, Values(a=0, c=7), save, load, path="m", **options)) == dict(a=1, c=7)


@each_format
def test_a_variable_in_the_place_of_a_parameter_is_saved(save, load):
    layer = L.Linear(1, 1, initialW=3)
    layer.W = layer.W - 1
    assert carry(layer, L.Linear(1, 1), save, load).W.item() == 2


@each_format
@pytest.mark.parametrize("value", [(0.5, "adam"), [["a"], [1]], b"ab\0", "a\0"])
def test_text_that_an_array_would_change_is_refused(save, load, value):
    with pytest.raises(TypeError, match="Cannot save v: an array would change it"):
        save(io.BytesIO(), Values(v=value))


@pytest.mark.parametrize("order", [1, -1])
def test_hdf5_refuses_a_name_for_both_a_value_and_a_branch(order):
    pytest.importorskip("h5py")
    values = Values(**dict([("best", 0.5), ("best/W", 1)][::order]))
    with pytest.raises(ValueError, match=r"best cannot name both.*save_npz"):
        serializers.save_hdf5(io.BytesIO(), values)


def test_ignoring_keys_keeps_the_links_of_a_sequential_in_order():
    source = nnkit.Sequential(*(L.Linear(1, 1, initialW=i) for i in range(4)))
    target = nnkit.Sequential(*(L.Linear(1, 1) for _ in range(3)))
    carry(source, target, strict=False, ignore_names=lambda key: not key.endswith("/W"))
    assert [link.W.item() for link in target] == [0, 1, 2]


def test_a_copied_sequential_loads_chainers_keys_without_a_warning():
    twin = nnkit.Sequential(L.Linear(1, 1, True), L.Linear(1, 1, True)).copy()
    serializers.NpzDeserializer({"0/W": [[1.0]], "1/W": [[2.0]]}).load(twin)
    assert [link.W.item() for link in twin] == [1, 2]


def test_a_lazy_lstm_keeps_what_was_loaded_into_it():
    source = L.LSTM(3, 2, bias_init=0.5)
    target = carry(source, L.LSTM(None, 2), ignore_names="upward/W")
    target(np.ones((1, 5), np.float32))
    np.testing.assert_array_equal(target.lateral.W.array, source.lateral.W.array)
    np.testing.assert_array_equal(target.upward.b.array, source.upward.b.array)
    assert target.upward.W.array.all()
