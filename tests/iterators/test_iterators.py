"""What all the iterators have in common."""

import copy
import json
import random
import threading
from functools import partial
from itertools import chain

import numpy as np
import pytest

from nnkit import serializers
from nnkit.iterators import (
    MultiprocessIterator,
    MultithreadIterator,
    SerialIterator,
    ShuffleOrderSampler,
)
from nnkit.transforms import get_rng
from tests.iterators.record_chainer import CASES, RECORD, observe

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

KINDS = {
    "serial": SerialIterator,
    "threads": partial(MultithreadIterator, n_threads=3),
    "processes": partial(MultiprocessIterator, n_processes=2, n_prefetch=2),
}


@pytest.fixture(params=KINDS)
def make(request):
    np.random.seed(0)
    return KINDS[request.param]


class Augmented:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index, get_rng().random(), get_rng().random()


class Failing(Augmented):
    def __init__(self, error):
        self.size, self.error = 6, error

    def __getitem__(self, index):
        if index == 3:
            raise self.error
        return index


def take(it, count):
    return [it.next() for _ in range(count)]


def train(it, steps):
    """Draws from the global stream between batches, as dropout does."""
    return [
        (next(it), it.epoch_detail, it.previous_epoch_detail, it.is_new_epoch, np.random.rand())
        for _ in range(steps)
    ]


@pytest.mark.parametrize("number", range(len(CASES)))
def test_serial_gives_chainers_batches_and_leaves_its_random_stream(number):
    assert observe(SerialIterator, *CASES[number]) == json.loads(RECORD.read_text())[number]


@pytest.mark.parametrize("size, batch_size", [(7, 3), (6, 3), (3, 7)])
@pytest.mark.parametrize("shuffle", [True, False])
def test_batches_do_not_depend_on_the_workers(size, batch_size, shuffle):
    others = [partial(MultiprocessIterator, n_processes=3, maxtasksperchild=4), MultithreadIterator]
    runs = []
    for kind in [*KINDS.values(), *others]:
        np.random.seed(0)
        with kind(Augmented(size), batch_size, shuffle=shuffle) as it:
            runs.append(take(it, 6))
    assert all(run == runs[0] for run in runs)
    indices, *draws = zip(*chain(*runs[0]), strict=True)
    assert sorted(indices[size : 2 * size]) == list(range(size))
    assert len(set(chain(*draws))) == 2 * len(indices)


def test_one_pass_then_new_augmentation_after_reset(make):
    with make(Augmented(5), 2, repeat=False, shuffle=False) as it:
        first = list(it)
        assert [[item[0] for item in batch] for batch in first] == [[0, 1], [2, 3], [4]]
        assert (it.epoch_detail, it.is_new_epoch, list(it)) == (1, True, [])
        it.reset()
        assert not set(chain(*first)) & set(chain(*it))


@pytest.mark.parametrize("size, batch_size", [(7, 3), (3, 7)])
@pytest.mark.parametrize("generator", [None, np.random.RandomState, np.random.default_rng])
def test_resuming_at_any_step_gives_the_unbroken_run(make, size, batch_size, generator, tmp_path):
    def build(seed):
        sampler = ShuffleOrderSampler(generator and generator(seed))
        return make(Augmented(size), batch_size, order_sampler=sampler)

    states, unbroken = [], []
    with build(1) as it:
        for step in range(9):
            serializers.save_npz(tmp_path / f"{step}.npz", it)
            states.append(np.random.get_state())
            unbroken += train(it, 1)
    with build(2) as it:  # From the second load on, it has prefetched the wrong batches.
        for step in 3, 0, 1, 2, 4, 5:
            serializers.load_npz(tmp_path / f"{step}.npz", it)
            np.random.set_state(states[step])
            assert train(it, 9 - step) == unbroken[step:]


@pytest.mark.parametrize("order_key", ["order", "_order"])
def test_loads_chainers_keys(make, order_key, tmp_path):
    saved = {"current_position": 2, "epoch": 3, "is_new_epoch": False, order_key: [4, 2, 0, 1, 3]}
    np.savez(tmp_path / "it.npz", previous_epoch_detail=3.0, **saved)
    with make(range(5), 2) as it:
        take(it, 2)
        serializers.load_npz(tmp_path / "it.npz", it)
        assert (it.epoch_detail, it.previous_epoch_detail, it.next()) == (3.4, 3.0, [0, 1])


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_failed_load_changes_nothing(make, shuffle, tmp_path):
    other = SerialIterator(range(20), 15, shuffle=shuffle)
    other.next()
    serializers.save_npz(tmp_path / "it.npz", other)
    runs = []
    for loads in False, True:
        np.random.seed(0)
        with make(Augmented(7), 3, shuffle=shuffle) as it:
            take(it, 2)
            if loads:
                with pytest.raises(ValueError, match=r"order|same data set"):
                    serializers.load_npz(tmp_path / "it.npz", it)
            runs.append(train(it, 5))
    assert runs[0] == runs[1]


def test_a_copy_is_independent(make):
    with make(Augmented(9), 2, repeat=False) as it:
        it.next()
        with copy.copy(it) as twin:
            rest = list(twin)
        assert len(rest) == 4 and list(it) == rest


def test_the_position_and_batch_size_may_be_set(make):
    with make(range(9), 2, shuffle=False) as it:
        take(it, 2)
        it.current_position, it.batch_size = 1, 3
        assert take(it, 2) == [[1, 2, 3], [4, 5, 6]]


def test_finalize_stops_threads_and_keeps_the_position(make):
    before = set(threading.enumerate())
    it = make(range(9), 2, shuffle=False)
    for expected in [0, 1], [2, 3]:
        it.finalize()
        assert it.next() == expected
        it.finalize()
        assert set(threading.enumerate()) <= before


def test_a_sampler_sees_the_last_order_and_may_choose_a_subset(make):
    calls = []

    def sampler(order, position):
        calls.append((order.tolist(), position))
        return order[:3] + 1

    with make(range(50), 2, order_sampler=sampler) as it:
        assert take(it, 3) == [[1, 2], [3, 2], [3, 4]] and it.epoch_detail == 2
    assert calls[:3] == [(list(range(50)), 0), ([1, 2, 3], 2), ([2, 3, 4], 1)]


def test_an_exception_names_the_item_and_its_batch_is_passed_over(make):
    with make(Failing(KeyError("lost")), 2, shuffle=False) as it:
        assert it.next() == [0, 1]
        with pytest.raises(KeyError, match="item 3 of") as caught:
            it.next()
        assert "raise self.error" in str(caught.getrepr())
        assert it.next() == [4, 5]
    assert get_rng() is np.random.mtrand._rand


def test_stop_iteration_in_the_data_set_does_not_end_the_loop_silently(make):
    with make(Failing(StopIteration()), 2) as it, pytest.raises(RuntimeError, match="Item 3"):
        take(it, 3)


def test_an_interrupted_batch_comes_again():
    it = SerialIterator(Failing(KeyboardInterrupt()), 4, shuffle=False)
    with pytest.raises(KeyboardInterrupt):
        it.next()
    it.dataset = range(6)
    assert it.next() == [0, 1, 2, 3]


def test_an_empty_data_set(make):
    it = make([], 2, repeat=False)
    assert (list(it), it.epoch_detail) == ([], 0)
    with pytest.raises(ValueError, match="empty"):
        make([], 2).next()


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.0}, TypeError, "batch_size"),
        ({"batch_size": True}, TypeError, "batch_size"),
        ({"dataset": iter([1])}, TypeError, "indexing"),
        ({"shuffle": False, "order_sampler": ShuffleOrderSampler()}, ValueError, "leave shuffle"),
        ({"order_sampler": lambda order, _: order / 2}, ValueError, "integers"),
        ({"order_sampler": lambda order, _: order[1:]}, ValueError, "same number"),
    ],
)
def test_bad_arguments(make, arguments, error, message):
    with pytest.raises(error, match=message):
        make(**{"dataset": range(3), "batch_size": 2} | arguments).next()


class Legacy(Augmented):
    def __getitem__(self, index):
        return np.random.rand(), random.random()


def test_processes_seed_the_global_generators_for_each_item():
    runs = []
    for n_processes in 1, 3:
        np.random.seed(0)
        with MultiprocessIterator(Legacy(4), 4, shuffle=False, n_processes=n_processes) as it:
            runs.append(take(it, 3))
    assert runs[0] == runs[1] and len(np.unique(runs[0])) == 24


class Announcing(Augmented):
    def __getitem__(self, index):
        if index == 2:
            self.reached.set()
        return index


def test_the_next_batch_loads_in_the_background():
    data = Announcing(8)
    data.reached = threading.Event()
    with MultithreadIterator(data, 2, shuffle=False) as it:
        it.next()
        assert data.reached.wait(60)


def test_a_replaced_dataset_is_served_after_reset(make):
    with make([1, 2], 2, shuffle=False) as iterator:
        assert next(iterator) == [1, 2]
        iterator.dataset = [10, 20]
        iterator.reset()
        assert next(iterator) == [10, 20]
