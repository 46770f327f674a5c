"""The device API with no GPU. ``tests/gpu/test_devices.py`` has the rest."""

import importlib.util
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import backend, cuda
from tests.kernels.process import ROOT, error_of, output_of

HOST = backend.CpuDevice()


@pytest.mark.parametrize("spec", [-1, -2, np.int32(-1), "-1", "@numpy", HOST])
def test_names_of_the_host(spec):
    device = nnkit.get_device(spec)
    assert {device, HOST, pickle.loads(pickle.dumps(device))} == {HOST}
    assert (device.xp, device.name, str(device)) == (np, "@numpy", "@numpy")


@pytest.mark.parametrize("spec", ["", "cuda:0", "@cupy", "@cupy:-1", "@numpy:0", None, 0.0, True])
def test_what_names_no_device(spec):
    with pytest.raises(ValueError if isinstance(spec, str) else TypeError, match="@cupy:0"):
        nnkit.get_device(spec)


def test_sending_to_the_host_copies_nothing():
    x = np.ones(2)
    assert cuda.to_cpu(x) is x
    assert cuda.to_cpu(None) is None
    assert cuda.to_cpu(np.float32(2)).shape == ()
    for kind in list, tuple:
        sent = HOST.send(kind([x, None]))
        assert type(sent) is kind and sent[0] is x and sent[1] is None
    assert F.copy(x, -1).array is x
    layer = L.Linear(2, 2)
    weights = layer.W.array
    assert layer.to_cpu() is layer and layer.W.array is weights


def test_the_dummy_device_stands_for_the_host():
    x = np.ones(2)
    found = [cuda.get_device(), cuda.get_device(x), cuda.get_device(None, -1)]
    found += [cuda.get_device_from_id(None), cuda.get_device_from_array(x)]
    assert found == [cuda.DummyDevice] * 5
    with cuda.get_device_from_id(-1) as device, nnkit.using_device(-1):
        assert device.id == int(device) == -1
    assert backend.get_device_from_array(nnkit.Variable(x)) == HOST
    assert cuda.get_array_module(nnkit.Variable(x), None) is np


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: cuda.to_cpu(nnkit.Variable(np.ones(1))),
            TypeError,
            r"Variable\. Pass its \.array",
        ),
        (lambda: cuda.to_gpu(np.ones(1), -1), ValueError, "to_gpu: -1 is the CPU"),
        (lambda: L.Linear(1).to_gpu("@numpy"), ValueError, "is the CPU.*to_device"),
        (lambda: cuda.copy(np.ones(1)), TypeError, "needs a CuPy array"),
        (lambda: backend.copyto([0], np.ones(1)), TypeError, "dst must be"),
        (lambda: backend.GpuDevice(0), TypeError, "from_device_id"),
        (lambda: cuda.set_max_workspace_size(-1), ValueError, "at least 1"),
        (lambda: cuda.set_max_workspace_size("1G"), TypeError, "an integer"),
        (lambda: cuda.cudnn, AttributeError, "cudnn"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_workspace_size_is_the_setting():
    with nnkit.using_config("max_workspace_size", 1, nnkit.global_config):
        cuda.set_max_workspace_size(4096)
        assert cuda.get_max_workspace_size() == nnkit.config.max_workspace_size == 4096


ASK_FOR_A_GPU = """
import numpy as np, nnkit
from nnkit import cuda
from nnkit.cuda import cupy

x = np.ones(2)
assert not cuda.available and cupy is not np and not isinstance(x, cuda.ndarray)
messages = set()
for ask in [
    cuda.check_cuda_available,
    lambda: nnkit.get_device("@cupy:0"),
    lambda: cuda.get_device_from_id(0),
    lambda: cuda.to_gpu(x),
    lambda: cuda.elementwise("T x", "T y", "y = x", "same"),
    lambda: nnkit.functions.copy(x, 0),
    nnkit.Variable(x).to_gpu,
    nnkit.links.Linear(2).to_gpu,
]:
    try:
        messages.add(ask())
    except RuntimeError as error:
        messages.add(str(error))
(message,) = messages
print(message)
"""


@pytest.fixture
def only_numpy(tmp_path):
    """Variables with which ``python -S`` finds nnkit, NumPy and nothing else."""
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / path.name).symlink_to(path)
    return {"PYTHONPATH": f"{ROOT}:{tmp_path}"}


def test_without_cupy(only_numpy):
    message = output_of("-S", "-c", ASK_FOR_A_GPU, **only_numpy)
    for part in "CuPy, which is not installed", "cupy-cuda12x", "cupy-cuda13x", '".[cuda13]"':
        assert part in message
    for use in "cupy.ones(1)", "Device(0)":
        assert message in error_of("-S", "-c", f"from nnkit.cuda import *; {use}", **only_numpy)
    assert message in output_of("-S", "-m", "nnkit", "info", **only_numpy)


def test_with_a_broken_cupy(only_numpy, tmp_path):
    (tmp_path / "cupy.py").write_text("import part_of_cuda")
    message = output_of("-S", "-c", ASK_FOR_A_GPU, **only_numpy)
    assert "fails to import (No module named 'part_of_cuda')" in message


def test_with_an_old_cupy(only_numpy, tmp_path):
    classes = "class ndarray: pass\nclass cuda:\n    class Device: pass\n"
    (tmp_path / "cupy.py").write_text(f"__version__ = '13.6.0'\n{classes}")
    message = output_of("-S", "-c", ASK_FOR_A_GPU, **only_numpy)
    assert "CuPy 14 or later, and 13.6.0 cannot compile" in message
    assert message in error_of("-S", "-c", "import nnkit._kernels.gpu", **only_numpy)


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy")
def test_with_cupy_but_no_driver_or_no_gpu():
    message = output_of("-c", ASK_FOR_A_GPU, CUDA_VISIBLE_DEVICES="")
    fault = "no GPU is visible" if shutil.which("nvidia-smi") else "driver is missing"
    assert fault in message and "nvidia-smi" in message


def test_the_example_explains_a_bad_device():
    assert "names no device" in error_of("examples/train_cnn.py", "--device", "cuda")
