"""Removed idioms and old habits. Literal values are those of Chainer 1.24.0 or 7.8.1."""

import copy
import importlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnkit

pytestmark = pytest.mark.filterwarnings("ignore:wscale multiplies")

X = np.arange(6, dtype="f").reshape(2, 3)
IMAGES = np.random.default_rng(0).normal(size=(2, 1, 5, 5)).astype("f")


@pytest.fixture
def F(chainer):
    return chainer.functions


@pytest.fixture
def L(chainer):
    return chainer.links


def test_plain_nnkit_takes_none_of_it():
    with pytest.raises(TypeError):
        nnkit.Variable(X, volatile=True)
    with pytest.raises(TypeError):
        nnkit.links.Linear(3, 2, wscale=2)
    assert nnkit.links.Linear(3, 2).W.grad is None


def test_volatile_spreads_and_records_no_graph(chainer, F, L):
    layer = L.Linear(3, 2)
    for flag in (True, "on", "ON", 1, chainer.ON):
        for x in (chainer.Variable(X, flag), chainer.Variable(X, volatile=flag)):
            y = F.relu(layer(x)) * 2
            assert y.creator is None
            assert y.volatile is chainer.flag.ON
    for flag in (False, "off", "auto", None, chainer.OFF, chainer.AUTO):
        x = chainer.Variable(X, volatile=flag)
        assert x.volatile == flag
        assert x.volatile != "on"
        assert layer(x).creator is not None
    with pytest.raises(ValueError, match="volatile must be"):
        chainer.Variable(X, "x")
    with pytest.raises(ValueError, match="neither"):
        bool(chainer.AUTO)


def test_volatile_is_not_test_mode(chainer, F):
    np.random.seed(0)
    assert F.dropout(chainer.Variable(np.ones(99), "on")).data.max() == 2


def test_train_and_test_win_over_the_config(chainer, F, L):
    np.random.seed(0)
    ones, norm, stack = np.ones(99), L.BatchNormalization(3), L.NStepGRU(2, 3, 9, 0.5, False)
    assert F.dropout(ones, train=False).data.max() == F.dropout(ones, 0.5, False).data.max() == 1
    for y in (norm(X, test=True), norm(X, True), norm(X, True, True)):
        assert_allclose(y.data, X, rtol=1e-4)
    assert not norm.avg_mean.any()
    quiet = stack(None, [X], train=False)[0].data
    with chainer.using_config("train", False):
        assert_array_equal(stack(None, [X])[0].data, quiet)
        assert (stack(None, [X], True)[0].data != quiet).any()
        assert F.dropout(ones, train=True).data.max() == 2
        norm(X, False, True)
        assert not chainer.config.train
    assert_allclose(norm.avg_mean, X.mean(0))


def test_replacing_a_parameter_by_a_variable_warns(chainer, L):
    with pytest.warns(UserWarning, match="assign to .W.data"):
        L.Linear(3, 2).W = chainer.Variable(X)


def test_wscale_names_both_of_its_meanings(L):
    with pytest.warns(UserWarning, match="square root.*wscale itself"):
        L.Linear(3, 2, wscale=4)
    assert_array_equal(L.Linear(3, 2, 0, X).W.data, X)  # no program scaled by 0


def test_wscale_scales_the_variance_and_bias_yields(L):
    for layer in (
        L.Linear(2, 1, wscale=4, initialW=3),
        L.Linear(2, 1, 4, 0, False, np.full((1, 2), 3, "f")),
        L.Convolution2D(1, 1, 1, 1, 0, 4, initialW=3),
        L.Deconvolution2D(1, 1, 1, wscale=4, initialW=3, use_cudnn=False),
        L.DilatedConvolution2D(1, 1, 1, wscale=4, initialW=3),
        L.Maxout(2, 1, 2, wscale=4, initialW=3).linear,
        L.MLPConvolution2D(1, (1, 1), 1, wscale=4, conv_init=3)[1],
    ):
        assert (layer.W.data == 6).all()
    np.random.seed(0)
    assert L.Linear(100, 100, wscale=4).W.data.std() == pytest.approx(0.2, rel=0.05)
    assert L.Linear(2, 1, bias=3).b.data == 3
    assert L.Linear(2, 1, bias=3, initial_bias=2).b.data == 2


def test_values_settle_the_order(F, L):
    assert L.Linear(3, 2, True).b is None
    assert L.Linear(3, 2, 0.5).b is not None
    assert L.Linear(3, 2, 1, nobias=True).b is None
    assert L.Convolution2D(1, 1, 3, 1, 0, 1, 0, True).b is None
    assert L.Convolution1D(1, 1, 3, 1, 0, True).b is None
    assert_allclose(F.softmax(X, 0).data.sum(0), 1, rtol=1e-6)
    assert_allclose(F.softmax(X, False).data.sum(1), 1, rtol=1e-6)
    t = np.array([0, -1])
    mean = F.softmax_cross_entropy(X, t).data
    assert F.softmax_cross_entropy(X, t, True).data == mean
    assert F.softmax_cross_entropy(X, t, use_cudnn=False, normalize=False).data == mean / 2


def test_two_meanings_are_refused(F, L):
    for call, old, new in (
        (lambda: L.Linear(3, 2, 1), "wscale=1", "nobias=1"),
        (lambda: L.Convolution2D(1, 1, 3, 1, 0, 1), "wscale=1", "nobias=1"),
    ):
        with pytest.raises(TypeError, match=f"{old} in Chainer 1, but {new} in Chainer 7"):
            call()
    with pytest.raises(TypeError, match="neither"):
        L.Linear(3, 2, "big")


def test_function_set(chainer, F, L):
    model = chainer.FunctionSet(a=F.Linear(3, 1, initialW=1), f=F.ReLU(), g=F.relu)
    model.b = F.Parameter(np.ones(1, "f"))
    assert F.Linear is L.Linear
    model = pickle.loads(pickle.dumps(model))
    optimizer = chainer.optimizers.SGD(1)
    optimizer.setup(model.collect_parameters())
    optimizer.zero_grads()
    F.sum(model.f(model.g(model.a(X)))).backward()
    assert [g.shape for g in model.gradients] == [(1, 3), (1,), (1,)]
    assert optimizer.compute_grads_norm() == pytest.approx(87**0.5)
    optimizer.clip_grads(87**0.5 / 2)
    optimizer.weight_decay(0.5)
    optimizer.update()
    assert_allclose(model.parameters[0], [[-1, -2, -3]], rtol=1e-6)
    with pytest.raises(ValueError, match="shapes"):
        model.copy_parameters_from([X])


def test_function_classes(chainer, F):
    pool = F.MaxPooling2D(2, 2, use_cudnn=False)
    y = pool(IMAGES)
    assert_array_equal(y.data, F.max_pooling_2d(IMAGES, 2).data)
    assert_array_equal(y.data, F.MaxPoolingND(2, 2).apply((IMAGES,))[0].data)
    back = F.upsampling_2d(y, pool.indexes, pool.kh, pool.sy, pool.ph, (5, 5)).data
    assert_array_equal(back[back != 0], IMAGES[back != 0])
    assert F.AveragePooling2D(2, 2, 0, False)(IMAGES).shape == (2, 1, 2, 2)
    assert F.Reshape((6,))(X).shape == (6,)
    assert F.Concat(0)(X, X).shape == (4, 3)

    class Doubled(F.ReLU):
        def backward_cpu(self, inputs, grads):
            return (2 * super().backward_cpu(inputs, grads)[0],)

    x = chainer.Variable(X - 2.5)
    y = Doubled()(x)
    F.sum(y).backward()
    assert isinstance(y.creator, Doubled)
    assert_array_equal(x.grad, [[0, 0, 0], [2, 2, 2]])
    with pytest.raises(NotImplementedError, match="FunctionNode"):
        Doubled().apply((x,))


def test_subclasses_of_layers(chainer, L):
    for base, sizes, x in ((L.Linear, (2,), X), (L.Convolution2D, (2, 3), IMAGES)):

        class Gained(base):
            def _initialize_params(self, size):
                super()._initialize_params(size)
                with self.init_scope():
                    self.gain = chainer.Parameter(1, size)

        lazy = Gained(None, *sizes)
        assert lazy.has_uninitialized_params
        lazy(x)
        assert not lazy.has_uninitialized_params
        assert lazy.gain.shape == Gained(x.shape[1], *sizes).gain.shape == (x.shape[1],)
    assert (lazy.ksize, lazy.stride, lazy._device_id, lazy._cpu) == (3, (1, 1), None, True)
    stack = L.NStepBiRNNReLU(1, 3, 2, 0)
    assert (stack.n_cells, stack.use_bi_direction) == (1, True)
    h, _ = stack.rnn(1, 0, stack.init_hx([X]), stack.ws, stack.bs, [X[:1], X[1:]])
    assert_allclose(h.data, stack(None, [X])[0].data)


def test_a_childs_own_to_cpu_is_called_once(chainer):
    calls = []

    class Own(chainer.Chain):
        def to_cpu(self):
            calls.append(self.name)
            return super().to_cpu()

    model = Own(middle=chainer.Chain(leaf=Own()))
    assert model.to_cpu() is model.to_device(-1) is model
    assert calls == [None, "leaf"] * 2


def test_link_hooks(chainer, L):
    seen = []

    class Hook(chainer.LinkHook):
        def forward_postprocess(self, args):
            seen.append(args.out.shape)

    layer = L.Linear(3, 1)
    with Hook():
        layer(X)
    layer(X)
    layer.add_hook(Hook())(X[:1])
    layer.delete_hook("LinkHook")
    layer(X)
    assert seen == [(2, 1), (1, 1)]


def test_idle_parameters_decay_and_frozen_gradients_count(chainer, L):
    layer = L.Linear(1, 1, initialW=1)
    optimizer = chainer.optimizers.SGD(0.1).setup(layer)
    optimizer.add_hook(chainer.optimizer.WeightDecay(1))
    layer.cleargrads()
    optimizer.update()
    assert_allclose(layer.W.data, 0.9)

    layer = L.Linear(1, 1, initialW=1)
    optimizer = chainer.optimizers.SGD(0.1).setup(layer)
    optimizer.add_hook(chainer.optimizer.GradientClipping(1))
    layer.W.update_rule.enabled = False
    layer.W.grad[...], layer.b.grad[...] = 3, 4
    optimizer.update()
    assert_allclose([layer.W.item(), layer.b.item()], [1, -0.08], rtol=1e-6)


def test_a_new_gradient_takes_a_loss_scale(chainer, F, L):
    layer = L.Linear(3, 1, initialW=0)
    optimizer = chainer.optimizers.SGD(1).setup(layer)
    F.sum(layer(X)).backward(loss_scale=8)
    optimizer.update()
    assert_allclose(layer.W.data, [[-3, -5, -7]])


def test_an_optimizer_written_for_chainer_1(chainer, L):
    class Summing(chainer.GradientMethod):
        def __init__(self):
            pass

        def init_state(self, param, state):
            state["sum"] = np.zeros_like(param.data)

        def update_one_cpu(self, param, state):
            state["sum"] += param.grad
            param.data -= state["sum"]

    layer = L.Linear(1, 1)
    optimizer = Summing().setup(layer)
    layer.b.grad[...] = 1
    optimizer.update()
    optimizer.update()
    assert layer.b.item() == -3


def test_files_with_other_keys(chainer, F, L, tmp_path):
    def saved(obj, without, **more):
        chainer.serializers.save_npz(path := tmp_path / "file.npz", obj)
        with np.load(path) as file:
            kept = {key: file[key] for key in file if not key.endswith(without)}
        np.savez(path, **kept, **more)
        return path

    model = chainer.Chain(norm=L.BatchNormalization(3))
    twin = copy.deepcopy(model)
    optimizer = chainer.optimizers.Adam().setup(model)
    for _ in range(2):
        optimizer.update(lambda: F.sum(model.norm(X) ** 2))
    with pytest.warns(UserWarning, match="spare"):
        chainer.serializers.load_npz(saved(model, "/N", spare=X), twin)
    assert_array_equal(twin.norm.avg_mean, model.norm.avg_mean)
    chainer.serializers.load_npz(saved(optimizer, "/t"), chainer.optimizers.Adam().setup(twin))
    assert twin.norm.gamma.update_rule.t == 2
    assert_array_equal(
        twin.norm.gamma.update_rule.state["m"], model.norm.gamma.update_rule.state["m"]
    )
    with pytest.raises(KeyError, match="avg_var"):
        chainer.serializers.load_npz(saved(model, "/avg_var"), twin)


def test_settings_and_deep_names(chainer):
    with chainer.using_config("use_cudnn", "never"), chainer.using_config("autotune", True):
        assert chainer.config.use_cudnn == "never"
    assert chainer.global_config.use_cudnn == "auto"
    assert not chainer.cuda.cudnn_enabled
    assert not chainer.backends.cuda.cudnn_enabled
    module = importlib.import_module("chainer.optimizers.rmsprop")
    assert type(module.RMSprop().create_update_rule()) is module.RMSpropRule
    assert chainer.functions.pooling.pooling_2d.Pooling2D(3).sy == 3
    assert chainer.functions.activation.relu.ReLU is chainer.functions.ReLU
    assert chainer.functions.noise.dropout.dropout is chainer.functions.dropout
    assert chainer.functions.activation.relu.relu is chainer.functions.relu


def test_setup_drops_the_hooks(chainer, L):
    optimizer = chainer.optimizers.SGD(0.1)
    for _ in range(2):
        optimizer.setup(layer := L.Linear(1, 1, initialW=1))
        optimizer.add_hook(chainer.optimizer.WeightDecay(1))
    optimizer.update()
    assert_allclose(layer.W.data, 0.9)


def test_nodes_lead_to_living_variables(chainer, F):
    x = chainer.Variable(X)
    (node,) = F.relu(x).creator.inputs
    assert node.get_variable() is x
    assert node.data is X
    del x
    assert node.data is None


def test_a_parameter_announced_before_its_shape_is_known(chainer):
    link = chainer.Link()
    link.add_uninitialized_param("W")
    assert link.has_uninitialized_params
    link.add_param("W", (2,))
    assert not link.has_uninitialized_params


def test_numpy_sums_a_list_of_losses_with_their_graph(chainer):
    x = chainer.Variable(np.array(2, "f"))
    np.sum([x * x, 3 * x]).backward()
    assert x.grad == 7


def test_numpy_reduces_one_variable_by_its_methods(chainer):
    x = chainer.Variable(np.array([1, 2], "f"))
    (np.sum(x) + np.mean(x)).backward()
    assert x.grad.tolist() == [1.5, 1.5]
