"""Containers and splits."""

import numpy as np
import pytest

from nnkit import datasets, iterators, serializers
from nnkit import datasets as D
from tests.kernels.process import output_of

TEN = list(range(10))


def listed(value):
    return value if isinstance(value, int) else [listed(item) for item in value]


# Each expected value is what the same call gives in Chainer 7.8.1.
@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (D.split_dataset_n, [3], [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        (D.split_dataset_n_random, [3, 0], [[2, 8, 4], [9, 1, 6], [7, 3, 0]]),
        (D.split_dataset_random, [3, 0], [[2, 8, 4], [9, 1, 6, 7, 3, 0, 5]]),
        (
            D.get_cross_validation_datasets,
            [4],
            [
                [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]],
                [[7, 8, 9, 0, 1, 2, 3, 4], [5, 6]],
                [[5, 6, 7, 8, 9, 0, 1], [2, 3, 4]],
                [[2, 3, 4, 5, 6, 7, 8, 9], [0, 1]],
            ],
        ),
        (
            D.get_cross_validation_datasets_random,
            [3, 0],
            [
                [[2, 8, 4, 9, 1, 6], [7, 3, 0, 5]],
                [[7, 3, 0, 5, 2, 8, 4], [9, 1, 6]],
                [[9, 1, 6, 7, 3, 0, 5], [2, 8, 4]],
            ],
        ),
    ],
)
def test_splits_are_chainers(function, args, expected):
    assert listed(function(TEN, *args)) == expected


def test_a_split_without_a_seed_follows_numpy():
    np.random.seed(0)
    assert listed(D.split_dataset_random(TEN, 3)) == listed(D.split_dataset_random(TEN, 3, 0))


UNSEEDED = """
import nnkit._base.seeding, nnkit.compat
{first}
with nnkit._base.seeding.seeded(1):
    pass
for _ in range(2):
    print(nnkit.datasets.split_dataset_random(range(99), 20)[0][:])
"""


@pytest.mark.parametrize(("first", "distinct"), [("", 2), ("nnkit.compat.install()", 4)])
def test_with_no_seed_at_all_only_chainers_splits_differ_between_runs(first, distinct):
    runs = [output_of("-c", UNSEEDED.format(first=first)).splitlines() for _ in range(2)]
    assert len({*runs[0], *runs[1]}) == distinct


def split_twice(data):
    rest, test = D.split_dataset_random(data, 30)
    return [*D.split_dataset_random(rest, 20), test]


@pytest.mark.parametrize(
    "split",
    [
        lambda data: D.split_dataset_random(data, 30),
        lambda data: D.split_dataset_n_random(data, 3),
        lambda data: sum(D.get_cross_validation_datasets_random(data, 3), ()),
        split_twice,
    ],
)
def test_loading_an_iterator_restores_every_part_of_its_split(tmp_path, split):
    def start(seed):
        np.random.seed(seed)
        parts = split(range(40))
        train = D.TransformDataset(D.ConcatenatedDataset(parts[0]), abs)
        return parts, iterators.SerialIterator(train, 4)

    parts, it = start(1)
    serializers.save_npz(tmp_path / "it.npz", it)
    others, resumed = start(2)
    with iterators.MultithreadIterator(others[-1], 3, shuffle=False) as ahead:
        ahead.next()
        serializers.load_npz(tmp_path / "it.npz", resumed)
        assert listed(others) == listed(parts) and resumed.next() == it.next()
        assert ahead.next() == parts[-1][3:6]


def test_a_damaged_split_is_refused(tmp_path):
    train, valid = D.split_dataset_random(TEN, 6)
    it, before = iterators.SerialIterator(train, 2), listed([train, valid])
    serializers.save_npz(tmp_path / "it.npz", it)
    with np.load(tmp_path / "it.npz") as file:
        np.savez(tmp_path / "bad.npz", **{**file, "split_0": np.zeros(10, int)})
    with pytest.raises(ValueError, match="split_0 is not an order"):
        serializers.load_npz(tmp_path / "bad.npz", it)
    assert listed([train, valid]) == before


@pytest.mark.parametrize(
    ("data", "examples"),
    [
        (D.TupleDataset("abc", np.arange(3)), [("a", 0), ("b", 1), ("c", 2)]),
        (D.DictDataset(x="ab", t=[0, 1]), [{"x": "a", "t": 0}, {"x": "b", "t": 1}]),
        (D.TransformDataset([1, 2, 3], str), ["1", "2", "3"]),
        (D.ConcatenatedDataset([], [1, 2], [], [3], []), [1, 2, 3]),
        (D.SubDataset(TEN, 2, 5), [2, 3, 4]),
        (D.split_dataset(TEN, 8, TEN[::-1])[1], [1, 0]),
    ],
)
def test_a_dataset_is_indexed_like_a_list(data, examples):
    assert len(data) == len(examples) and list(data) == examples
    for index in 0, -1, np.int32(1), slice(1, None), slice(None, None, -1), slice(0, 0):
        assert data[index] == examples[index]
    for index in len(examples), -len(examples) - 1:
        with pytest.raises(IndexError):
            data[index]


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (D.TupleDataset, [], "one or more"),
        (D.TupleDataset, [TEN, [1]], r"\[10, 1\]"),
        (D.TransformDataset, [str, TEN], "must be a function"),
        (D.SubDataset, [TEN, 5, 4], "finish must be from 5 to 10"),
        (D.SubDataset, [TEN, 0, 1, [0]], "order has 1"),
        (D.split_dataset, [TEN, 11], "got 11"),
        (D.split_dataset_random, [TEN, 0.8], "share"),
        (D.split_dataset_n, [TEN, 0], "from 1 to 10"),
        (D.get_cross_validation_datasets, [TEN, 11], "n_folds"),
    ],
)
def test_a_bad_argument_is_explained(function, args, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(*args)


@pytest.mark.parametrize("join", [datasets.TupleDataset, lambda x: datasets.DictDataset(x=x)])
def test_an_index_error_inside_does_not_end_a_loop(join):
    with pytest.raises(IndexError):
        list(join(datasets.TransformDataset([[1], [], [3]], lambda row: row[0])))
