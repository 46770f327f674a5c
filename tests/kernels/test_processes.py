"""A training process among others: quotas, Python threads and Ctrl-C."""

import os
import signal
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit._base.cores import cgroup_quota, default_threads, usable_cores
from nnkit._kernels.cpu.threads import set_num_threads
from tests.kernels.process import output_of

OLD_QUOTA, OLD_PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/on/the/host", {"cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/", {OLD_QUOTA: "200000", OLD_PERIOD: "100000"}, 2),
        ("3:cpu,cpuacct:/", {OLD_QUOTA: "-1", OLD_PERIOD: "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_a_container_on_a_64_core_host(membership, files, threads, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quota = cgroup_quota(tmp_path, tmp_path / "membership")
    monkeypatch.setattr("nnkit._base.cores.cgroup_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert usable_cores() == threads


@pytest.mark.parametrize(
    ("cpus", "per_core", "quota", "threads"),
    [(16, 2, 99, 8), (16, 1, 99, 16), (2, 2, 99, 2), (6, 2, 99, 4), (64, 2, 6, 6), (8, 0, 99, 8)],
)
def test_hyperthreads_get_no_thread_of_their_own(
    cpus, per_core, quota, threads, tmp_path, monkeypatch
):
    for cpu in range(cpus if per_core else 0):  # 0: the system does not tell
        (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        first = cpu - cpu % per_core
        (folder / "thread_siblings_list").write_text(f"{first}-{first + per_core - 1}\n")
    monkeypatch.setattr("nnkit._base.cores.cgroup_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)), raising=False)
    assert default_threads(tmp_path) == threads


RNG = np.random.default_rng(0)
X, W = (RNG.standard_normal(shape, np.float32) for shape in [(4, 16, 16, 16), (16, 16, 3, 3)])


def gradient():
    weights, ones = nnkit.Variable(W), np.ones(16, np.float32)
    h = F.batch_normalization(F.convolution_2d(X, weights, pad=1), ones, ones)
    F.sum(F.max_pooling_2d(F.relu(h), 2)).backward()
    return weights.grad.tobytes()


def test_python_threads_have_their_own_config_and_the_same_gradients():
    set_num_threads(3)
    everyone = threading.Barrier(4, timeout=60)

    def work(train):
        with nnkit.using_config("train", train):
            everyone.wait()
            result = nnkit.config.train, gradient()
            everyone.wait()
        return result

    modes = [True, False, False, True]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(work, modes)) == [(train, gradient()) for train in modes]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("threads", [1, 3])
def test_the_step_after_an_interrupt_is_correct(threads):
    set_num_threads(threads)
    expected = gradient()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)  # what Ctrl-C runs
    try:
        for delay in RNG.uniform(1e-4, 5e-3, 30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(10_000):
                    gradient()
            assert gradient() == expected
            assert nnkit.config.enable_backprop
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_the_kernels_leave_a_free_threaded_python_without_its_gil():
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("needs a free-threaded Python")
    program = "import sys, nnkit._kernels.cpu; print(sys._is_gil_enabled())"
    assert output_of("-c", program) == "False"
