"""The parts of `make check-accuracy` and `make check-memory` that take no time."""

import numpy as np
import pytest

from benchmarks.workloads import Conv
from checks import accuracy, memory
from tests.kernels.process import error_of


def test_accuracy_finds_the_layers_inside_residual_blocks():
    names = accuracy.distinct_layers(["resnet18"])
    assert len(names) == 11
    assert {"16×256×14×14 → 512 k1 s2", "16×512×7×7 → 512 k3 p1"} <= names.keys()


def test_accuracy_measures_both_algorithms():
    pytest.importorskip("torch")
    errors = accuracy.measure(Conv(64, 64, 3, pad=1), (2, 64, 16, 16))
    for algorithm, limit in accuracy.LIMITS.items():
        assert all(1e-8 < errors[algorithm][name]["l2"] < limit for name in accuracy.PASSES)


@pytest.mark.parametrize(("error", "count"), [(1e-6, 0), (3e-6, 1), (3e-5, 2), (np.nan, 2)])
def test_each_algorithm_is_held_to_its_limit(error, count):
    errors = {"forward": accuracy.relative_errors(np.array([1 + error, *[1] * 999]), np.ones(1000))}
    failed = accuracy.failures({"layer": {"direct": errors, "winograd": errors}})
    assert sum("max error" in line for line in failed) == count


def test_accuracy_refuses_a_workload_without_convolutions():
    assert "no convolutions" in error_of("-m", "checks.accuracy", "tiny")


def test_the_memory_check_sees_growth_but_not_the_warm_up():
    flat, rising = [0] + [50] * 19, list(range(20))
    assert memory.growth(flat, flat) == (0, 0)
    assert memory.growth(rising, flat)[0] > memory.MARGIN < memory.growth(flat, rising)[1]


def test_the_memory_check_changes_its_shapes():
    batches = memory.ChangingShapes()
    shapes = [(len(batch), *batch[0][0].shape[1:]) for batch in (batches.next() for _ in range(9))]
    assert all(len(set(sizes)) > 3 for sizes in zip(*shapes))
