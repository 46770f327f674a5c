"""One model, used from several threads, and the evaluation mode that reaches them."""

import asyncio
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from tests.kernels import process

ONES = np.ones((2, 50), np.float32)


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def settings(_=None):
    return nnkit.config.train, nnkit.config.enable_backprop


POOLS = {
    "executor": lambda: ThreadPoolExecutor(2),
    "pool": lambda: ThreadPool(2),
    "process executor": lambda: ProcessPoolExecutor(1, get_context("spawn")),
    "process pool": lambda: get_context("spawn").Pool(1),
}


@pytest.mark.parametrize("make_pool", POOLS.values(), ids=POOLS)
def test_a_task_takes_the_settings_of_who_gave_it(make_pool):
    with nnkit.using_config("train", False):
        pool = make_pool()
        assert set(pool.map(settings, range(4))) == {(False, True)}
    with pool:
        assert set(pool.map(settings, range(4))) == {(True, True)}
        with nnkit.using_config("train", False), nnkit.no_backprop_mode():
            results = pool.map(settings, range(4))
        assert set(results) == {(False, False)}


def test_a_thread_takes_the_mode_at_its_start_and_no_later_one():
    seen, go = {}, threading.Event()

    def note(name):
        go.wait()
        seen[name] = nnkit.config.train

    threads = [threading.Thread(target=note, args=[name]) for name in ("before", "inside")]
    threads[0].start()
    with nnkit.using_config("train", False):
        threads[1].start()
        go.set()
        for thread in threads:
            thread.join()
    assert seen == {"before": True, "inside": False}


class Net(nnkit.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.norm = L.BatchNormalization(50, eps=1e-12)
            self.noise = nnkit.Sequential(F.dropout)

    def forward(self, x):
        return F.dropout(self.noise(self.norm(x)))

    def predict(self, x):
        return F.dropout(x)

    def stream(self, x):
        while True:
            x = yield F.dropout(x)


class CalledNet(Net):
    def __call__(self, x):
        return F.dropout(x)


ENTRIES = {
    "call": lambda net: net(ONES),
    "forward": lambda net: net.forward(x=ONES),
    "method": lambda net: net.predict(ONES),
    "generator": lambda net: next(net.stream(ONES)),
    "child": lambda net: net.norm(ONES),
    "copy": lambda net: net.copy()(ONES),
    "pickle": lambda net: pickle.loads(pickle.dumps(net))(ONES),
}


@pytest.mark.parametrize("kind", [Net, CalledNet])
@pytest.mark.parametrize("enter", ENTRIES.values(), ids=ENTRIES)
def test_eval_holds_in_any_thread_until_train(kind, enter):
    net = kind().eval()
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_allclose(pool.submit(enter, net).result().array, ONES)
        assert pool.submit(settings).result() == (True, True)
    assert not net.norm.avg_mean.any()
    assert not enter(net.train()).array.all()


def test_a_part_can_be_in_another_mode_than_the_whole():
    net = Net()
    net.norm.eval()
    assert not net(ONES).array.all() and not net.norm.avg_mean.any()
    net.eval().noise.train()
    assert set(net(ONES).array.round().flat) == {0, 2}
    with nnkit.using_config("train", False):
        np.testing.assert_allclose(net(ONES).array, ONES)


def test_a_generator_keeps_the_mode_to_itself():
    stream = Net().eval().stream(ONES)
    next(stream)
    assert nnkit.config.train
    np.testing.assert_array_equal(stream.send(2 * ONES).array, 2 * ONES)
    stream.close()


def test_backward_from_many_threads_loses_nothing(eager_switching):
    link, x = L.Linear(300, 300), np.ones((1, 300), np.float32)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: F.sum(link(x)).backward(), range(200)))
    assert (link.W.grad == 200).all() and (link.b.grad == 200).all()


LAZY = {
    "linear": lambda: L.Linear(None, 300),
    "convolution": lambda: L.Convolution2D(None, 64, 3),
    "depthwise": lambda: L.DepthwiseConvolution2D(None, 8, 3),
    "lstm": lambda: L.StatelessLSTM(None, 100),
    "batch norm": lambda: L.BatchNormalization(
        axis=(0, 2, 3), initial_gamma=nnkit.initializers.Normal()
    ).eval(),
}


def output_of(link, x):
    return (link(None, None, x)[1] if isinstance(link, L.StatelessLSTM) else link(x)).array


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_lazy_link_is_shaped_once(make, eager_switching):
    x, barrier = np.ones((1, 40, 4, 4), np.float32), threading.Barrier(8)

    def call(link):
        barrier.wait()
        return output_of(link, x)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            link = make()
            for y in list(pool.map(call, [link] * 8)):
                np.testing.assert_array_equal(y, output_of(link, x))


class Predicting:
    def predict(self):
        return nnkit.config.train

    def __call__(self):
        return nnkit.config.train


class Unusual(Predicting, nnkit.Link):
    activation = F.relu

    def renamed(this):
        return nnkit.config.train

    async def serve(self):
        await asyncio.sleep(0)
        return nnkit.config.train


ENTRIES = {
    "mixin": lambda link: link.predict(),
    "mixin's call": lambda link: link(),
    "self renamed": lambda link: link.renamed(),
    "self by keyword": lambda link: Unusual.predict(self=link),
    "coroutine": lambda link: asyncio.run(link.serve()),
}


@pytest.mark.parametrize("enter", ENTRIES.values(), ids=ENTRIES)
def test_eval_holds_in_any_kind_of_method(enter):
    assert (enter(Unusual()), enter(Unusual().eval())) == (True, False)
    assert Unusual.activation is F.relu


def test_a_mixin_keeps_its_place_among_the_bases():
    class Doubling(Predicting):
        def predict(self):
            return [super().predict()] * 2

    class Both(Unusual, Doubling):
        pass

    assert Both().eval().predict() == [False, False]


def modes():
    return nnkit.config.train, nnkit.config.enable_backprop


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_does_not_keep_the_modes_of_its_first_task():
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        with nnkit.using_config("train", False), nnkit.no_backprop_mode():
            assert pool.submit(modes).result() == (False, False)
        assert pool.submit(modes).result() == (True, True)


@pytest.mark.parametrize(
    "call",
    [
        "import concurrent.futures as f; print(f.ThreadPoolExecutor().submit(read, 0).result())",
        "import multiprocessing.pool as p; print(*p.ThreadPool(1).map(read, [0]))",
    ],
)
def test_a_pool_that_is_imported_later_takes_the_settings_too(call):
    start = "import sys, nnkit; nnkit.config.train = False; read = lambda _: nnkit.config.train"
    program = f"{start}; print('multiprocessing' in sys.modules); {call}"
    assert process.output_of("-c", program).split() == ["False", "False"]
