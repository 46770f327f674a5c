"""The links, functions and distributions that exist only under the name chainer."""

from unittest import mock

import numpy as np
import pytest

from tests.compat.test_layers_recording import CASES, RECORDED, ints, normal


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_matches_chainer(chainer, case):
    if case.__name__ == "prepare":
        pytest.importorskip("PIL")
    with np.load(RECORDED) as file:
        recorded = [file[key] for key in file if key.startswith(case.__name__ + "/")]
    for i, (actual, expected) in enumerate(zip(case(chainer), recorded, strict=True)):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), i
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=str(i))
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=str(i))


@pytest.mark.parametrize("root", ["CHAINER_DATASET_ROOT", "NNKIT_DATASET_ROOT"])
def test_auto_names_the_missing_file_and_then_loads_it(chainer, root, tmp_path, monkeypatch):
    for name in "CHAINER_DATASET_ROOT", "NNKIT_DATASET_ROOT":
        monkeypatch.setenv(name, str(tmp_path / name))
    path = tmp_path / root / "pfnet/chainer/models/bvlc_googlenet.npz"
    with pytest.raises(FileNotFoundError) as error:
        chainer.links.GoogLeNet()
    assert str(path) in str(error.value)
    path.parent.mkdir(parents=True)
    path.touch()
    loaded = []
    monkeypatch.setattr(chainer.links.GoogLeNet, "_load", lambda _, path: loaded.append(path))
    chainer.links.GoogLeNet()
    assert loaded == [path]


def test_a_model_loads_its_file_and_gives_the_layers_asked_for(chainer, tmp_path):
    pytest.importorskip("PIL")
    model, images = chainer.links.GoogLeNet(None), [np.full((8, 8, 3), 200)]
    chainer.serializers.save_npz(tmp_path / "model.npz", model, compression=False)
    twin = chainer.links.GoogLeNet(tmp_path / "model.npz")
    outputs = twin.extract(images, ["loss1_fc2", "prob"], test=True, volatile="on")
    assert {k: v.shape for k, v in outputs.items()} == {"loss1_fc2": (1, 1000), "prob": (1, 1000)}
    assert outputs["prob"].creator is None
    expected = model.predict(images, oversample=False).array
    np.testing.assert_allclose(outputs["prob"].array, expected, rtol=1e-4, atol=1e-9)
    with pytest.raises(ValueError, match=r"no \['fc7'\]"):
        model(normal(1, 3, 8, 8), layers=["fc7"])


def test_caffe_imports_and_refuses(chainer):
    from chainer.exporters import caffe
    from chainer.functions.caffe import CaffeFunction
    from chainer.links.caffe.caffe_function import _layer

    assert CaffeFunction is chainer.links.caffe.CaffeFunction
    convert = chainer.links.VGG16Layers.convert_caffemodel_to_npz
    for refusing in CaffeFunction, caffe.export, _layer, convert:
        with pytest.raises(NotImplementedError, match="Caffe") as error:
            refusing("model.caffemodel")
        assert refusing._unsupported in str(error.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.utils.WalkerAlias([0, 0]), "not all of them 0"),
        (lambda c: c.links.NegativeSampling(3, [1], 1)(normal(2, 3), ints(0)), "N integers"),
        (lambda c: c.links.BinaryHierarchicalSoftmax(3, (0, 1, 2)), "pair"),
        (lambda c: c.links.BinaryHierarchicalSoftmax(3, (0, 1))(normal(1, 3), ints(-1)), "0 to 1"),
        (lambda c: c.links.CRF1d(3).argmax([normal(1, 3), normal(2, 3)]), "longest first"),
        (lambda c: c.functions.local_convolution_2d(normal(1, 1, 3, 3), normal(2, 2)), "suit"),
        (lambda c: c.distributions.Normal(normal(2)), "scale or log_scale"),
    ],
)
def test_bad_input(chainer, call, message):
    with pytest.raises(ValueError, match=message):
        call(chainer)


def test_mul(chainer):
    from chainer.functions.math.basic_math import mul

    x = chainer.Variable(normal(3))
    np.testing.assert_array_equal(mul(x, x).array, x.array * x.array)


def test_cross_entropy_is_the_mean_surprise(chainer):
    p, q = np.float32([0.5, 0.5, 0]), np.float32([0.25, 0.5, 0.25])
    y = chainer.cross_entropy(*map(chainer.distributions.Categorical, (p, q)))
    np.testing.assert_allclose(y.array, -(p * np.log(q)).sum(), rtol=1e-6)


def test_certain_outcomes_have_a_log_probability_of_zero(chainer):
    D, p = chainer.distributions, np.float32([0, 1])
    with np.errstate(divide="ignore"):
        assert D.Bernoulli(p).log_prob(p).array.tolist() == [0, 0]
        assert D.OneHotCategorical(p).log_prob(p).array == 0


@pytest.mark.parametrize("name", ["BatchNormalization", "GroupNormalization"])
def test_normalizations_have_float32_parameters_under_mixed16(chainer, name):
    with chainer.using_config("dtype", chainer.mixed16):
        link = getattr(chainer.links, name)(2)
        y = link(normal(3, 2, 4).astype("e"))
    assert (link.gamma.dtype, link.beta.dtype, y.dtype) == ("f", "f", "e")


def test_a_visitor_sees_the_state_of_a_recurrent_link(chainer):
    link, visitor = chainer.links.StatefulMGU(3, 2), mock.Mock()
    y = link(normal(4, 3))
    link.device_resident_accept(visitor)
    seen = [call.args[0] for call in visitor.visit_variable.call_args_list]
    assert list(map(id, seen)) == list(map(id, [*link.params(), y]))
    assert link.to_device("@numpy").h is y


@pytest.mark.parametrize(("name", "n_states"), [("NStepBiLSTM", 2), ("NStepGRU", 1)])
def test_an_n_step_subclass_has_its_rnn_called(chainer, name, n_states):
    class Doubled(getattr(chainer.links, name)):
        def rnn(self, *args):
            *states, ys = super().rnn(*args)
            return *states, [2 * y for y in ys]

    plain, doubled = getattr(chainer.links, name)(2, 3, 4, 0), Doubled(2, 3, 4, 0)
    doubled.copyparams(plain)
    random = np.random.default_rng(0).random
    xs = [random((length, 3), np.float32) for length in (2, 1, 3)]
    given = [random((len(plain), 3, 4), np.float32), None][:n_states]
    (*states, ys), (*expected, halves) = doubled(*given, xs), plain(*given, xs)
    for actual, wanted in zip([*states, *ys], [*expected, *(2 * y for y in halves)], strict=True):
        np.testing.assert_allclose(actual.array, wanted.array, atol=1e-6)


def test_an_embedding_id_that_is_too_large_is_an_index_error(chainer):
    model = chainer.Sequential(chainer.links.EmbedID(3, 2))
    with pytest.raises(IndexError, match=r"(?s)holds 5.*In the layer /0") as caught:
        model(np.array([5], np.int32))
    assert isinstance(caught.value, ValueError)


def test_a_row_fills_a_bias(chainer):
    link = chainer.links.Linear(3, 2, initial_bias=np.array([[1, 2]]))
    assert link.b.array.tolist() == [1, 2]
    with pytest.raises(ValueError, match="does not fit"):
        chainer.links.Linear(3, 2, initial_bias=np.ones((2, 2)))


@pytest.mark.parametrize("cell", ["rnn", "gru", "lstm"])
def test_a_stack_may_derive_from_a_base_class(chainer, cell):
    base = getattr(getattr(chainer.links.rnn, f"n_step_{cell}"), f"NStep{cell.upper()}Base")
    function = staticmethod(getattr(chainer.functions, f"n_step_bi{cell}"))
    members = {"use_bi_direction": True, "rnn": function} | (
        {"n_weights": 2} if cell == "rnn" else {}
    )
    mine = type("Mine", (base,), members)(2, 3, 4, 0)
    plain = getattr(chainer.links, "NStepBi" + cell.upper().replace("RNN", "RNNTanh"))(2, 3, 4, 0)
    mine.copyparams(plain)
    args = *[None] * plain.n_cells, [np.ones((length, 3), np.float32) for length in (1, 2)]
    for actual, wanted in zip(mine(*args)[-1], plain(*args)[-1], strict=True):
        np.testing.assert_allclose(actual.array, wanted.array, atol=1e-6)
