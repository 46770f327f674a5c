"""The thread pool, the choice of instruction set, and what kernels leave to their caller."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnkit import _kernels
from nnkit._base.arrays import FLOAT32
from nnkit._kernels.cpu.isa import available_isas, get_isa, set_isa
from nnkit._kernels.cpu.threads import get_num_threads, set_num_threads
from nnkit._kernels.window import Window
from tests.kernels.cases import CASES
from tests.kernels.compare import run
from tests.kernels.process import error_of, output_of

ISAS = ("base", "avx2", "avx512", "amx")
IMPORT = "from nnkit import get_num_threads; from nnkit._kernels.cpu.isa import get_isa; "
PRINT_THREADS = "-c", IMPORT + "print(get_num_threads())"
PRINT_ISA = "-c", IMPORT + "print(get_isa())"


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"NNKIT_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "5"}, 5),
        ({"NNKIT_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"NNKIT_NUM_THREADS": "", "OMP_NUM_THREADS": "5"}, 5),
    ],
)
def test_threads_come_from_the_environment(variables, threads):
    assert int(output_of(*PRINT_THREADS, **variables)) == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_default_to_the_usable_cores():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert output_of("-c", pin + PRINT_THREADS[1]) == "1"


@pytest.mark.parametrize("cap", [*ISAS, None])
def test_isa_is_the_best_at_or_below_the_cap(cap):
    allowed = ISAS[: ISAS.index(cap) + 1] if cap else ISAS
    best = [isa for isa in allowed if isa in available_isas()][-1]
    assert output_of(*PRINT_ISA, **({"NNKIT_ISA": cap} if cap else {})) == best


@pytest.mark.parametrize(
    ("name", "value"),
    [("NNKIT_NUM_THREADS", "many"), ("NNKIT_NUM_THREADS", "0"), ("NNKIT_ISA", "sse9")],
)
def test_a_bad_variable_is_named(name, value):
    error = error_of("-c", IMPORT + "get_num_threads(); get_isa()", **{name: value})
    assert error.startswith("ValueError") and name in error and value in error


def test_another_programs_bad_variable_is_ignored():
    assert output_of(*PRINT_THREADS, OMP_NUM_THREADS="many") == output_of(*PRINT_THREADS)


@pytest.mark.parametrize("count", [0, -1, 2**70, 1.5, "2", None])
def test_a_bad_thread_count_changes_nothing(count):
    set_num_threads(np.int64(3))
    with pytest.raises((ValueError, TypeError), match="set_num_threads"):
        set_num_threads(count)
    assert get_num_threads() == 3


def test_set_isa():
    assert "base" in available_isas()
    for isa in available_isas():
        set_isa(isa)
        with pytest.raises(ValueError, match="sse9"):
            set_isa("sse9")
        assert get_isa() == isa


FORK = """
import os, signal, threading
import numpy as np
from nnkit import _kernels

a = np.random.default_rng(0).standard_normal((400, 400), np.float32)
expected = _kernels.matmul(a, a, None)

def is_right():
    return np.array_equal(_kernels.matmul(a, a, None), expected)

def fork_and_check():
    child = os.fork()
    if child == 0:
        signal.alarm(60)  # a child that hangs must not outlive the test
        os._exit(0 if is_right() else 1)
    return os.waitpid(child, 0)[1] == 0 and is_right()

def keep_busy():
    while not done.is_set():
        is_right()

print(fork_and_check())
done = threading.Event()
threading.Thread(target=keep_busy).start()
print(all(fork_and_check() for _ in range(10)))
done.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_the_pool_has_run_and_while_it_runs():
    assert output_of("-c", FORK, NNKIT_NUM_THREADS="3").split() == ["True", "True"]


def test_python_threads_at_once():
    set_num_threads(3)
    names = ["conv_forward", "conv_grad_input", "conv_grad_weight", "matmul", "channel_moments"]
    jobs = [(getattr(_kernels, name), CASES[name].large_call(0, FLOAT32)) for name in names]

    def bits(job):
        return hash(tuple(result.tobytes() for result in run(*job)))

    expected = list(map(bits, jobs))
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(bits, jobs * 6)) == expected * 6


@pytest.mark.parametrize("threads", [1, 3])
def test_the_callers_floating_point_mode_is_unchanged(threads):
    set_num_threads(threads)
    denormals = np.full(64, 8, np.uint32).view(np.float32)
    for name, cases in CASES.items():
        run(getattr(_kernels, name), cases.large_call(0, FLOAT32))
        # Compared as integers, because a flushing mode would also make 0 equal a denormal.
        assert ((denormals * 2).view(np.uint32) == 16).all(), name


HUGE = 2**26  # its square in float32 is more than any address space holds
ONES = np.ones((1, 1, 3, 3), np.float32)
HUGE_WINDOW = Window.over("test", (3, 3), 3, pad=HUGE)
HUGE_COLUMN = np.broadcast_to(np.float32(1), (HUGE, 1))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("conv_forward", (ONES, ONES, None, HUGE_WINDOW, 1)),
        ("im2col", (ONES, HUGE_WINDOW, 0.0)),
        ("relu", (np.broadcast_to(HUGE_COLUMN, (HUGE, HUGE)),)),
        ("matmul", (HUGE_COLUMN, HUGE_COLUMN.T, None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_call_after_an_impossible_allocation_is_correct(name, args):
    kernel, call = getattr(_kernels, name), CASES[name].large_call(0, FLOAT32)
    (expected,) = run(kernel, call)
    with pytest.raises(MemoryError):
        kernel(*args)
    np.testing.assert_array_equal(run(kernel, call)[0], expected)
