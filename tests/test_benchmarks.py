import importlib.util
import json
import sys

import numpy as np
import pytest

from benchmarks import nnkit_side, runners
from benchmarks.workloads import CLASSES, LSTM, WORKLOADS
from tests.kernels.process import error_of, output_of

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def small_batch(workload):
    return np.random.default_rng(0).standard_normal((2, *workload.input_shape[1:]), np.float32)


@pytest.mark.parametrize("name", WORKLOADS)
def test_nnkit_trains_the_workload(name):
    np.random.seed(0)
    step = nnkit_side.training_step(WORKLOADS[name], small_batch(WORKLOADS[name]))
    losses = [step(np.array([3, 7])) for _ in range(3)]
    assert min(losses[1:]) < losses[0]


@needs_torch
@pytest.mark.parametrize("name", WORKLOADS)
def test_both_sides_have_the_same_parameters_and_shapes(name):
    import torch

    from benchmarks import torch_side

    workload = WORKLOADS[name]
    ours = small_batch(workload)
    theirs = torch.tensor(ours)
    for layer in workload.layers:
        link, module = nnkit_side.build_net([layer]), torch_side.build_net([layer])
        ours, theirs = link(ours), module(theirs)
        assert ours.shape == theirs.shape, layer
        our_shapes = sorted(param.shape for param in link.params())
        if isinstance(layer, LSTM):  # PyTorch stacks the four gates in each parameter
            our_shapes = [(4 * rows, *rest) for rows, *rest in our_shapes[::4]]
        assert our_shapes == sorted(tuple(param.shape) for param in module.parameters()), layer
    assert ours.shape == (2, CLASSES)


def test_ratios_are_against_the_faster_format():
    result = runners.compare(
        {
            "nnkit": {"ms": 10, "peak_mb": 100},
            "torch-nchw": {"ms": 30, "peak_mb": 200},
            "torch-channels-last": {"ms": 20, "peak_mb": 400},
        }
    )
    assert (result["peer"], result["speed"], result["memory"]) == ("torch-channels-last", 2, 0.25)


@needs_linux
def test_nnkits_process_never_imports_torch():
    program = (
        "import io, sys; from benchmarks import worker; "
        """sys.stdin = io.StringIO('{"train": "tiny"}'); """
        "worker.main('nnkit'); print('torch' in sys.modules)"
    )
    assert output_of("-c", program).splitlines()[-1] == "False"


@needs_torch
@needs_linux
def test_the_race_runs(tmp_path):
    report = tmp_path / "race.json"
    options = "--seconds", 0.05, "--threads", 1, "--avx2", "--json", report
    assert "tiny" in output_of("-m", "benchmarks.race", "tiny", *options)
    results = json.loads(report.read_text())["workloads"]["tiny"]["runners"]
    assert list(results) == ["nnkit", "torch-nchw"]
    for runner in results.values():
        assert runner["ms"] > 0 and runner["peak_mb"] > 0
        assert runner["threads"] == 1 and runner["isa"] != "avx512"


def test_an_unknown_workload_is_refused():
    assert "small-cnn" in error_of("-m", "benchmarks.race", "smallcnn")
