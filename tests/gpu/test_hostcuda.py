"""The host harness catches the faults that it claims to, and passes what is right."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests import hostcuda
from tests.hostcuda import cache
from tests.kernels.process import output_of

pytestmark = pytest.mark.usefixtures("on_host")


def run_raw(cupy, body, dtype=np.float32):
    """Runs ``body`` on four threads, from x = [1, 2, 3, 4] into four zeros."""
    x, y = cupy.asarray([1, 2, 3, 4], dtype), cupy.zeros(4, dtype)
    cupy.ElementwiseKernel("raw T x", "raw T y", body, "probe")(x, y, size=4)
    return y.get().tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = x[3 - i]", [4, 3, 2, 1]),
        ("y[i] = 9; y[i] += x[i]", [10, 11, 12, 13]),
        ("atomicAdd(&y[i / 2], x[i])", [3, 7, 0, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_right_kernel_runs(cupy, body, expected, dtype):
    assert run_raw(cupy, body, dtype) == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[i] = x[i + 1]", r"probe: index 4 outside \[0, 4\)"),
        ("y[i - 1] = x[i]", "index -1 outside"),
        ("ptrdiff_t at[] = {i + 2}; y[i] = x[at]", "index 5 outside"),
        ("y[i / 2] += x[i]", "two threads wrote one element"),
    ],
)
def test_a_wrong_index_is_caught_and_does_no_lasting_harm(cupy, body, message):
    with pytest.raises(IndexError, match=message):
        run_raw(cupy, body)
    assert run_raw(cupy, "y[i] = x[3 - i]") == [4, 3, 2, 1]


def test_threads_do_not_run_in_the_natural_order(cupy):
    assert run_raw(cupy, "y[i] = x[i] + (i ? y[i - 1] : 0)") != [1, 3, 6, 10]


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("y[i] = x[i] +", np.float32),
        ("y[i] = x[i] > 0 ? x[i] : 0", np.float16),
        ("y[i] = drand48()", np.float32),  # which g++ would accept
        ("__shared__ T big[1 << 16]; big[i] = x[i]; __syncthreads(); y[i] = big[3 - i]", "f"),
    ],
)
def test_nvrtc_must_accept_a_kernel(cupy, body, dtype):
    with pytest.raises(cupy.cuda.compiler.CompileException):
        run_raw(cupy, body, dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fresh_memory_is_nan(cupy, dtype):
    cupy.zeros(5, dtype)  # a pool would hand this out again
    assert np.isnan(cupy.empty(5, dtype).get()).all()


def test_a_host_array_is_refused(cupy):
    with pytest.raises(TypeError):
        cupy.ones(3) + np.ones(3)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: x.sum(axis=0),
        lambda x: x.argmax(axis=1),
        lambda x: x.cumsum(),
        lambda x: x[x > 0],
        lambda x: x.T[:, ::2] @ x[::2],
        lambda x: x.reshape(2, 20, 50) @ x.reshape(2, 50, 20),
        lambda x: x.reshape(2, 20, 50) @ x.T,
    ],
)
def test_barriers_shuffles_and_products_agree_with_numpy(cupy, expression):
    x = np.random.standard_normal((40, 50))
    np.testing.assert_allclose(expression(cupy.asarray(x)).get(), expression(x), atol=1e-12)


def test_transfers_are_counted(cupy):
    before = hostcuda.stats.copy()
    x = cupy.asarray(np.ones(6))
    float(x[0])
    with cupy.cuda.Device(1):
        x.copy()
    spent = hostcuda.stats - before
    assert [spent[kind] for kind in ("h2d", "d2h", "peer")] == [1, 1, 1]
    assert [spent[f"{kind}_bytes"] for kind in ("h2d", "d2h", "peer")] == [48, 8, 48]


def test_a_copy_past_the_end_of_a_block_is_caught(cupy):
    source, target = cupy.ones(4), cupy.ones(3)
    with pytest.raises(IndexError, match="32 bytes at offset 0 of a block of 24"):
        target.data.copy_from_device(source.data, 32)


def test_a_device_cannot_use_the_memory_of_another(cupy):
    x = cupy.ones((2, 2))
    with cupy.cuda.Device(1):
        with pytest.raises(ValueError, match="different from the current device"):
            x + x
        with pytest.raises(ValueError, match="on device 1 was given memory of device 0"):
            x @ x
        y = x.copy()
        assert y.device.id == 1 and (y @ y + y).get().tolist() == [[3, 3], [3, 3]]
    assert cupy.cuda.Device().id == 0
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="invalid device"):
        cupy.cuda.Device(2).use()


def test_workers_build_a_file_once_and_never_see_half_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "directory", lambda: tmp_path)
    builders = []

    def build(path):
        builders.append(threading.get_ident())
        path.write_text("half")
        time.sleep(0.05)
        path.write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda _: cache.cached("file", build).read_text(), range(8)))
    assert (texts, len(builders)) == (["whole"] * 8, 1)


def test_a_failed_build_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "directory", lambda: tmp_path)
    with pytest.raises(RuntimeError, match=r"g\+\+ failed"):
        cache.cached("file", lambda path: cache.gxx("not C++", path))
    assert list(tmp_path.iterdir()) == []


def test_another_process_reuses_a_kernel(cupy):
    cupy.ones(3) * 2
    program = (
        "from tests import hostcuda; hostcuda.install(); import cupy; cupy.ones(3) * 2; "
        "print(hostcuda.stats['launched'] > 0, hostcuda.stats['compiled'])"
    )
    assert output_of("-c", program).split() == ["True", "0"]
