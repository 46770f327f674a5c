"""How worker processes start, fail and end."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import nnkit
from nnkit.iterators import MultiprocessIterator
from tests.kernels.process import ROOT, output_of, run_python

pytestmark = [
    pytest.mark.skipif(multiprocessing.get_all_start_methods() == ["spawn"], reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def fork():
    method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(method, force=True)


class Calling:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.function(index)


def iterate(function, **options):
    return MultiprocessIterator(Calling(function), 4, shuffle=False, n_processes=2, **options)


class TwoArguments(Exception):
    def __init__(self, path, line):
        super().__init__(f"{path}:{line}")
        self.line = line


class HoldsLock(Exception):
    def __init__(self):
        super().__init__("locked", threading.Lock())


def local_error():
    class Local(ValueError):
        pass

    return Local("local")


@pytest.mark.parametrize(
    "error, kind",
    [
        (FileNotFoundError(2, "No such file", "a.png"), FileNotFoundError),
        (TwoArguments("a", 3), TwoArguments),
        (HoldsLock(), HoldsLock),
        (local_error(), ValueError),
    ],
)
def test_any_exception_arrives(error, kind):
    def fail(index):
        raise error

    with iterate(fail) as it, pytest.raises(kind, match="item 0 of") as caught:
        it.next()
    assert str(caught.value) == str(error) and "in fail" in str(caught.value.__cause__)


def test_an_unpicklable_item_is_named():
    it = iterate(lambda index: threading.Lock() if index == 3 else index)
    with it, pytest.raises(TypeError, match=r"Item 3 .* cannot be pickled"):
        it.next()


@pytest.mark.parametrize(
    "die, how",
    [(lambda: os._exit(7), "exit code 7"), (lambda: signal.raise_signal(9), "signal 9")],
)
def test_a_dead_worker_is_an_error(die, how):
    with iterate(lambda index: die() if index == 2 else index) as it:
        with pytest.raises(RuntimeError, match=rf"died \({how}.*items \[2, 3\]"):
            it.next()
        assert it.next() == [4, 5, 6, 7]


def test_large_items_arrive_writable():
    with iterate(lambda index: np.full(10**6, index)) as it:
        batch = it.next()
    assert all((item == k).all() and item.flags.writeable for k, item in enumerate(batch))


def test_workers_use_one_thread():
    before = nnkit.get_num_threads()
    nnkit.set_num_threads(2)
    try:
        with iterate(lambda _: nnkit.get_num_threads()) as it:
            assert it.next() == [1] * 4
    finally:
        nnkit.set_num_threads(before)


def test_a_slow_batch_warns_and_still_arrives():
    it = iterate(lambda index: time.sleep(0.1) or index, dataset_timeout=0.001)
    with it, pytest.warns(MultiprocessIterator.TimeoutWarning):
        assert it.next() == [0, 1, 2, 3]


def test_workers_end_when_replaced_and_when_dropped():
    with iterate(lambda _: os.getpid(), maxtasksperchild=2) as it:
        assert not set(it.next()) & set(it.next())
    pids = iterate(lambda _: os.getpid()).next()
    assert not any(map(is_running, pids))


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


STUCK = """
import multiprocessing, sys, time
from nnkit.iterators import MultiprocessIterator

class Stuck:
    def __len__(self): return 4
    def __getitem__(self, index): return index if index < 2 else time.sleep(100)

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    it = MultiprocessIterator(Stuck(), 2, shuffle=False, n_processes=2, dataset_timeout=None)
    try:
        print(it.next(), flush=True)
        if sys.argv[2] != "exit":
            it.next()
    except KeyboardInterrupt:
        print("interrupted at", it.current_position)
"""


@pytest.mark.parametrize(
    "method, ending",
    [("fork", "exit"), ("fork", "kill"), ("fork", "ctrl-c"), ("spawn", "kill")],
)
def test_no_worker_outlives_the_program(method, ending, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    with subprocess.Popen(
        [sys.executable, tmp_path / "stuck.py", method, ending],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job would otherwise inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        assert program.stdout.readline() == "[0, 1]\n"
        if ending == "kill":
            program.kill()
        elif ending == "ctrl-c":
            os.killpg(program.pid, signal.SIGINT)
        # The workers share these pipes, which end only when the last of them has.
        output, errors = program.communicate(timeout=60)
    assert (output, errors) == ("interrupted at 2\n" if ending == "ctrl-c" else "", "")


def test_spawn_with_a_lambda_names_the_fix():
    multiprocessing.set_start_method("spawn", force=True)
    with pytest.raises(Exception, match="top level of a module"):
        iterate(lambda index: index).next()


SPAWNING = """
import multiprocessing
from nnkit.iterators import MultiprocessIterator

multiprocessing.set_start_method("spawn", force=True)

class Shared:
    def __init__(self): self.value = multiprocessing.Value("i", 5)
    def __len__(self): return 1
    def __getitem__(self, index): return self.value.value

if {condition}:
    print(MultiprocessIterator({dataset}, 1, n_processes=1).next())
"""


def test_spawn_passes_shared_values_on(tmp_path):
    script = tmp_path / "shared.py"
    script.write_text(SPAWNING.format(condition="__name__ == '__main__'", dataset="Shared()"))
    assert output_of(script) == "[5]"


def test_spawn_without_a_main_guard_is_an_error_and_not_a_hang(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(SPAWNING.format(condition=True, dataset="[bytes(10**6)]"))
    assert "died (exit code 1)" in run_python(script).stderr.splitlines()[-1]
