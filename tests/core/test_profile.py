"""``nnkit.profile``: names, counts and FLOPs. The times are checked on a clock that is faked."""

import itertools
import threading
import weakref

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit._inspect import profile
from nnkit._kernels.cpu.threads import simulating
from nnkit.core.observers import watching


def ones(*shape):
    return np.ones(shape, np.float32)


def counts(profile):
    return {(row.layer, row.op, row.phase): (row.calls, row.flops) for row in profile.rows}


class Block(nnkit.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.inner = L.Linear(4, 4)

    def __call__(self, x):
        return F.relu(self.inner(x)) + x


class Net(nnkit.Chain):
    def __init__(self, forget=False):
        super().__init__()
        self.forget = forget
        with self.init_scope():
            self.first = L.Linear(3, 4)
            self.blocks = nnkit.Sequential(Block())

    def forward(self, x):
        h = self.first(x)
        return F.forget(self.blocks, h) if self.forget else self.blocks(h)


def train(net, optimizer):
    optimizer.update(lambda: F.softmax_cross_entropy(net(ones(5, 3)), np.zeros(5, np.int32)))


@pytest.mark.parametrize("debug", [False, True])
def test_a_training_step(debug):
    net = Net()
    optimizer = nnkit.optimizers.Adam().setup(net)
    with nnkit.using_config("debug", debug), nnkit.profile() as p:
        train(net, optimizer)
        train(net, optimizer)
    assert counts(p) == {
        ("/first", "MatMul", "forward"): (2, 240),
        ("/first", "MatMul", "backward"): (2, 240),  # x needs no gradient
        ("/blocks/0/inner", "MatMul", "forward"): (2, 320),
        ("/blocks/0/inner", "MatMul", "backward"): (2, 640),
        ("/blocks/0", "ReLU", "forward"): (2, 0),
        ("/blocks/0", "ReLU", "backward"): (2, 0),
        ("/blocks/0", "Add", "forward"): (2, 0),
        ("/blocks/0", "Add", "backward"): (2, 0),
        ("", "SoftmaxCrossEntropy", "forward"): (2, 0),
        ("", "SoftmaxCrossEntropy", "backward"): (2, 0),
        ("", "Sum of gradients", "backward"): (2, 0),
        ("", "Adam", "update"): (2, 0),
    }


def test_profiling_changes_no_result():
    plain = Net()
    watched = plain.copy("copy")
    train(plain, nnkit.optimizers.SGD().setup(plain))
    with nnkit.profile():
        train(watched, nnkit.optimizers.SGD().setup(watched))
    for a, b in zip(plain.params(), watched.params()):
        np.testing.assert_array_equal(a.array, b.array)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes", "multiply_adds"),
    [
        (lambda a, b: F.matmul(a, b, True, True), [(2, 3, 4), (2, 5, 3)], 2 * 4 * 3 * 5),
        (
            lambda x, W: F.convolution_2d(x, W, stride=2, pad=1, groups=2),
            [(2, 4, 8, 6), (6, 2, 3, 3)],
            (2 * 6 * 4 * 3) * (2 * 3 * 3),
        ),
        (
            lambda x, W: F.deconvolution_1d(x, W, stride=2),
            [(2, 4, 5), (4, 3, 2)],
            (2 * 4 * 5) * (3 * 2),
        ),
    ],
)
def test_each_gradient_costs_as_much_as_the_product(function, shapes, multiply_adds, recorded):
    inputs = [nnkit.Variable(ones(*shape)) for shape in shapes]
    with nnkit.profile() as p:
        nnkit.grad([function(*inputs)], inputs, enable_double_backprop=recorded)
    flops = {row.phase: row.flops for row in p.rows if row.flops}
    assert flops == {"forward": 2 * multiply_adds, "backward": 4 * multiply_adds}


def test_second_derivatives_keep_their_layer():
    net, x = nnkit.Sequential(L.Convolution1D(2, 3, 2, nobias=True)), nnkit.Variable(ones(1, 2, 5))
    with nnkit.profile() as p:
        (gW,) = nnkit.grad([net(x)], [net[0].W], enable_double_backprop=True)
        nnkit.grad([gW], [x])
    assert counts(p)["/0", "ConvolutionGradWeight", "backward"] == (1, 2 * (3 * 4) * (2 * 2))


@pytest.mark.parametrize("recorded", [False, True])
def test_a_recurrence(recorded):
    lstm = L.NStepLSTM(1, 3, 2, dropout=0)
    with nnkit.profile() as p:
        h, _, _ = lstm(None, None, [ones(4, 3), ones(1, 3)])
        F.sum(h).backward(enable_double_backprop=recorded)
    projection, recurrence = 2 * 5 * 8 * 3, 2 * 5 * 8 * 2
    assert {key: value for key, value in counts(p).items() if value[1]} == {
        ("/", "Recurrence", "forward"): (1, projection + recurrence),
        ("/", "Recurrence", "backward"): (1, projection + 2 * recurrence),
    }


def test_layers_keep_their_paths_under_forget():
    net = Net(forget=True)
    with nnkit.profile() as p:
        F.sum(net(ones(5, 3))).backward()
    assert counts(p)["/blocks/0/inner", "MatMul", "forward"] == (1, 160)
    assert counts(p)["/", "Forget", "backward"] == (1, 160)  # the repeated call
    assert counts(p)["/blocks/0/inner", "MatMul", "backward"] == (1, 320)


def test_several_models_are_told_apart():
    with nnkit.profile() as p:
        for model in Block(), Block(), L.Linear(4, 4):
            model(ones(1, 4))
    layers = {row.layer for row in p.rows if row.op == "MatMul"}
    assert layers == {"Block/inner", "Block#2/inner", "Linear/"}


def test_links_that_are_added_later_or_never():
    hidden = L.Linear(4, 4)
    net = nnkit.Sequential(lambda x: hidden(x))
    with nnkit.profile() as p:
        net(ones(1, 4))
        net.append(L.Linear(4, 1))
        net(ones(1, 4))
    assert counts(p) == {("/", "MatMul", "forward"): (2, 64), ("/0", "MatMul", "forward"): (1, 8)}


def test_each_thread_has_its_own():
    found = []

    def work():
        F.relu(ones(1))
        with nnkit.profile() as own:
            F.exp(ones(1))
        found.append(own)

    with nnkit.profile() as p:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        F.log(ones(1))
    assert [[row.op for row in each.rows] for each in (p, *found)] == [["Log"], ["Exp"]]


def test_an_error_ends_the_profile_and_keeps_its_rows():
    with pytest.raises(ValueError, match="singular"), nnkit.profile() as p:
        F.inv(ones(2, 2))
    F.relu(ones(1))
    assert not watching
    assert counts(p) == {("", "Inv", "forward"): (1, 0)}


def test_profiles_do_not_nest():
    with nnkit.profile() as p:
        with pytest.raises(RuntimeError, match="open already"), nnkit.profile():
            pass
        F.relu(ones(1))
    assert list(counts(p)) == [("", "ReLU", "forward")]


def test_a_profile_keeps_no_model_alive():
    net = Net()
    with nnkit.profile() as p:
        net(ones(1, 3))
    reference = weakref.ref(net)
    del net
    assert p.rows and reference() is None


def test_the_table(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(profile, "perf_counter", lambda: next(ticks) / 1000)
    layer = L.Linear(100, 100)
    with nnkit.profile() as p:
        layer(ones(100, 100))
    assert p.table(by="layer").splitlines() == [
        "Layer  Op           Phase    Calls     ms   Share  GFLOP/s",
        "/      MatMul       forward      1  1.000   33.3%      2.0",
        "       Outside ops                  2.000   66.7%",
        "       Total                        3.000  100.0%",
    ]


def test_print_adds_up_each_op_and_shows_the_slowest(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(profile, "perf_counter", lambda: next(ticks) / 1000)
    model = nnkit.Sequential(*(L.Linear(100, 100) for _ in range(30)), F.relu, F.tanh)
    with nnkit.profile() as p:
        model(ones(100, 100))
    assert len(str(p).splitlines()) == 6 and len(p.table("layer", top=None).splitlines()) == 35
    assert p.table(top=1).splitlines()[:3] == [
        "Op           Phase    Calls      ms   Share  GFLOP/s",
        "MatMul       forward     30  30.000   46.2%      2.0",
        "2 more rows               2   2.000    3.1%",
    ]


def test_a_prediction_cuts_this_threads_work_for_more_cores_and_changes_no_result():
    x = np.random.default_rng(0).standard_normal((512, 256), np.float32)
    threads, seen = nnkit.get_num_threads(), []
    with nnkit.profile(threads=48) as p:
        y = F.matmul(x, x.T).array
        other = threading.Thread(target=lambda: seen.append(nnkit.get_num_threads()))
        other.start()
        other.join()
        seen.append(nnkit.get_num_threads())
    assert [*seen, nnkit.get_num_threads()] == [threads, 48, threads]
    np.testing.assert_array_equal(y, F.matmul(x, x.T).array)
    assert str(p).startswith("Predicted for 48 threads") and p.rows[0].seconds > 0


@pytest.mark.parametrize("threads", [1, 4, 64])
def test_a_simulated_loop_takes_at_least_its_share_of_the_work(threads):
    x = np.ones((512, 256), np.float32)
    with simulating(threads) as simulation:
        np.testing.assert_array_equal(F.matmul(x, x.T).array, 256)
    loops = simulation.loops()
    assert loops.tasks >= threads and 0 < loops.work / threads <= loops.span
    assert loops.span == loops.work if threads == 1 else loops.span < loops.work


@pytest.mark.parametrize("threads", [0, 2.5, 5000])
def test_a_prediction_needs_a_thread_count(threads):
    with pytest.raises((TypeError, ValueError), match="threads"), nnkit.profile(threads):
        pass
