import dataclasses
import importlib.util
import json
import sys

import numpy as np
import pytest

import nnkit
from benchmarks import (
    account,
    calls,
    functions,
    layers,
    nnkit_nets,
    nnkit_side,
    report,
    runners,
    scaling,
    worker,
)
from benchmarks.inference_workloads import INFERENCE, onnx_file, weights_file
from benchmarks.modern import EFFICIENTNET_B0, MODERN
from benchmarks.workloads import CLASSES, LSTM, WORKLOADS
from nnkit._kernels.window import Window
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


# Each modern net's input shape, and the sizes that change. The frameworks' dropout masks differ.
REDUCED = {
    "gpt2": ((2, 9), {"length": 9, "width": 24, "depth": 2, "dropout": 0}),
    "llama": ((2, 11), {"width": 48, "hidden": 20, "depth": 2}),
    "vit": ((2, 3, 16, 16), {"size": 16, "width": 24, "depth": 2}),
    "unet": ((2, 3, 8, 12), {"widths": [16, 24, 32]}),
    "convnext": ((2, 3, 32, 48), {"widths": [8, 12, 16], "dropout": 0}),
    "efficientnet": ((2, 3, 32, 24), {"stages": EFFICIENTNET_B0[:3], "features": 24}),
    "diffusion": ((2, 3, 8, 12), {"width": 16}),
    "tcn": ((2, 1, 21), {"width": 6, "depth": 4}),
}


def reduced(name):
    np.random.seed(0)
    shape, sizes = REDUCED[name]
    workload = dataclasses.replace(MODERN[name], sizes=MODERN[name].sizes | sizes)
    return workload, workload.inputs(shape), workload.targets(shape)


@pytest.mark.parametrize("side", ["nnkit", pytest.param("torch", marks=needs_torch)])
@pytest.mark.parametrize("name", MODERN)
def test_both_sides_train_the_modern_net(name, side):
    workload, inputs, targets = reduced(name)
    if side == "nnkit":
        step = nnkit_side.modern_step(workload, inputs)
    else:
        import torch

        from benchmarks import torch_side

        step = torch_side.modern_step(workload, inputs, channels_last=inputs[0].ndim == 4)
        torch.set_flush_denormal(False)  # other tests share this thread
    assert step(targets) > step(targets)


@needs_torch
@pytest.mark.parametrize("name", MODERN)
def test_both_sides_find_the_same_loss_and_gradients_of_a_modern_net(name):
    import torch

    from benchmarks import torch_nets

    workload, inputs, targets = reduced(name)
    batch = [x.astype(float) if x.dtype.kind == "f" else x for x in (*inputs, targets)]
    with nnkit.using_config("dtype", np.float64):
        ours = getattr(nnkit_nets, workload.net)(**workload.sizes)
    theirs = getattr(torch_nets, workload.net)(**workload.sizes).double()
    twins, pairs = dict(theirs.named_parameters()), {}
    for path, param in ours.namedparams():
        *links, own = path.split("/")[1:]
        own = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}.get(own, own)
        _, twin = pairs[path] = param, twins.pop(".".join([*links, own]))
        param.array += np.random.normal(0, 0.1, param.shape)  # zeros and ones would hide faults
        twin.data = torch.tensor(param.array).reshape(twin.shape)
    assert not twins
    our_loss, their_loss = ours(*batch), theirs(*map(torch.from_numpy, batch))
    our_loss.backward()
    their_loss.backward()
    np.testing.assert_allclose(our_loss.array, their_loss.item(), rtol=1e-10)
    for path, (param, twin) in pairs.items():
        expected = twin.grad.reshape(param.shape)
        np.testing.assert_allclose(param.grad, expected, rtol=1e-7, atol=1e-10, err_msg=path)


def test_each_family_has_its_own_mean():
    speeds = {"vgg": 2, "gpt2": 1, "mlp": 8, "unet": 9}
    race = {"workloads": {name: {"speed": speed} for name, speed in speeds.items()}}
    means = {"classic, geometric mean": 4, "modern, geometric mean": 3}
    assert report.speeds_of(race) == pytest.approx(speeds | means)


def test_ratios_are_against_the_faster_format():
    result = runners.compare(
        {
            "nnkit": {"ms": 10, "job_mb": 100},
            "torch-nchw": {"ms": 30, "job_mb": 200},
            "torch-channels-last": {"ms": 20, "job_mb": 400},
            "torch-nchw+compiled": {"ms": 15, "job_mb": 900},
        }
    )
    assert (result["fastest"], result["lead"]) == ("torch-nchw+compiled", 1.5)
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
        assert runner["ms"] > 0 and 0 < runner["job_mb"] < runner["import_mb"] / 4  # a tiny net
        assert runner["threads"] == 1 and runner["isa"] not in ("avx512", "amx")


def test_an_unknown_workload_is_refused():
    assert "small-cnn" in error_of("-m", "benchmarks.race", "smallcnn")


def test_the_draw_is_seeded_and_spans_its_ranges():
    drawn = layers.draw_layers(0, 100)
    assert drawn[:10] == layers.draw_layers(0, 10) != layers.draw_layers(1, 10)
    for layer in drawn:
        assert min(layer.output_shape) > 0 and 7 <= min(layer.size) <= max(layer.size) <= 224
        assert layer.inputs % layer.groups == layer.outputs % layer.groups == 0
        assert layer.gflop <= layers.MAX_GFLOP and layer.megabytes <= layers.MAX_MB
    for field, ends in {"batch": (1, 128), "inputs": (1, 512), "outputs": (1, 512)}.items():
        values = [getattr(layer, field) for layer in drawn]
        assert (min(values), max(values)) == ends
    assert {layer.ksize for layer in drawn} == set(range(1, 8))
    assert {len(layer.size) for layer in drawn} == {1, 2, 3}


@needs_torch
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [(11,), (9, 8), (7, 9, 8)])
def test_both_sides_find_the_same_gradients_of_a_layer(size, channels_last):
    from benchmarks import torch_side

    layer = layers.Convolution(2, 6, 4, size, ksize=3, stride=2, pad=1, dilate=2, groups=2)
    x, gy = worker.random_array(layer.input_shape), worker.random_array(layer.output_shape)
    steps = nnkit_side.layer_step(layer, x, gy), torch_side.layer_step(layer, x, gy, channels_last)
    steps[0]()  # were gradients to add up from step to step, these would now differ
    for _ in range(2):
        steps[1]()
    (our_gx, *ours), (their_gx, *theirs) = (step() for step in steps)
    assert our_gx.size == their_gx.numel() == x.size  # its values depend on each side's weights
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our, their.reshape(our.shape), rtol=1e-4, atol=1e-4)


@needs_torch
@needs_linux
def test_the_sweep_runs_the_chosen_layers(tmp_path):
    output_of("-m", "benchmarks.sweep", 52, 41, "--seconds", 0.01, "--json", tmp_path / "s.json")
    sweep, drawn = json.loads((tmp_path / "s.json").read_text()), layers.draw_layers(0, 100)
    for result, index in zip(sweep["layers"], [52, 41], strict=True):
        assert result["name"] == str(drawn[index])
        assert [runner["batch"] for runner in result["runners"].values()] == [
            drawn[index].batch
        ] * 3
    assert f"{sweep['speed']:.2f}×" in report.sweep_table(sweep, "Layers").splitlines()[2]


def test_every_differentiable_function_has_a_call():
    without = {name for name in nnkit.functions.__all__ if not functions.calls_named(name)}
    rounding = {"ceil", "fix", "floor", "sign"}
    places = {"argmax", "argmin", "argsort"}
    assert without == {"accuracy", "binary_accuracy", "one_hot", *places, *rounding}


@needs_torch
@pytest.mark.parametrize("call", calls.CALLS.values(), ids=calls.CALLS)
@pytest.mark.parametrize("inside_net", [False, True], ids=["leaves", "inside"])
def test_both_sides_of_a_call_agree(call, inside_net):
    from benchmarks import torch_side

    np.random.seed(0)
    arrays = *call.arrays(call.orders()[-1], 2, 8, 12), inside_net
    step = nnkit_side.call_step(call, *arrays)
    step()  # were gradients to add up from step to step, they would now differ
    ours = step()
    assert all(np.isfinite(result).all() for result in ours)
    if call.theirs:
        for our, their in zip(ours, torch_side.call_step(call, *arrays)(), strict=True):
            assert our.shape == their.shape
            if call not in calls.RANDOM:
                np.testing.assert_allclose(our, their.detach(), atol=1e-4 * abs(our).max(), rtol=0)


@needs_torch
@needs_linux
def test_the_functions_are_timed_in_both_orders(tmp_path):
    options = "--seconds", 0.01, "--json", tmp_path / "f.json"
    output_of("-m", "benchmarks.functions", "relu", "hinge", "--inside-net", *options)
    results = json.loads((tmp_path / "f.json").read_text())["calls"]
    assert [(of["call"], of["channels_last"], len(of["runners"])) for of in results] == [
        ("F.relu(x)", False, 2),
        ("F.relu(x)", True, 2),
        ("F.hinge(a, labels)", False, 1),
    ]
    ours, theirs = results[0]["runners"].values()
    assert results[0]["speed"] == theirs["ms"] / ours["ms"]


@needs_torch
@pytest.mark.parametrize("name", ["resnet18", "mobilenet", "bert"])
def test_onnx_runtime_runs_the_same_net(name, tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    from benchmarks import inference, onnxruntime_side

    inference.write_files(name, 1, tmp_path)
    inputs = INFERENCE[name].inputs(1)
    theirs = onnxruntime_side.load(onnx_file(tmp_path, name, 1))(*inputs)
    ours = nnkit_side.predictor(INFERENCE[name], weights_file(tmp_path, name))(*inputs)
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())


@needs_linux
def test_scaling_multiplies_the_batch():
    result = scaling.scale_batch("tiny", 0.01, avx2=False)
    assert (result["own"]["batch"], result["large"]["batch"]) == (32, 320)
    assert f"{result['large']['ms'] / result['own']['ms']:.2f}×" in scaling.tables(
        {"batch": {"tiny": result}}
    )


@pytest.mark.parametrize(
    ("siblings", "flags", "ending"),
    [
        (["0", "1"], "fpu", "a core of its own."),
        (["0-1", "0-1"], "fpu", "share a core."),
        (["0", "1"], "fpu hypervisor", "may hide shared cores."),
        ([], "fpu", "whether the CPUs are physical cores."),
    ],
)
def test_cores_are_described_as_the_system_tells(tmp_path, siblings, flags, ending):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(f"flags : {flags}\n")
    for cpu, text in enumerate(siblings):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(text)
    assert scaling.describe_cores({0, 1}, tmp_path).endswith(ending)


def test_the_report_shows_the_races_figures(tmp_path):
    pytest.importorskip("matplotlib")
    setup = {"version": "1", "isa": "avx2", "threads": 2}
    for name, ms in ("race", 25), ("race-avx2", 17):
        ours = {"ms": 10, "import_mb": 40, "job_mb": 100, **setup}
        theirs = {"ms": ms, "import_mb": 300, "job_mb": 400, **setup}
        result = runners.compare({"nnkit": ours, "torch-nchw": theirs})
        runners.save(tmp_path / f"{name}.json", {"workloads": {"mlp": result}})
    chart = tmp_path / "chart.svg"
    lines = output_of("-m", "benchmarks.report", tmp_path, "--chart", chart).splitlines()
    assert [line.replace("|", "").split() for line in lines if "mlp" in line] == [
        ["mlp", "10.0", "25.0", "2.50×", "1.70×"],
        ["mlp", "40.0", "100", "300", "400", "0.25×"],
    ]
    assert all(text in chart.read_text() for text in ("mlp", "2.50×", "1.70×"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", 100], "0 to 99"),
        (["sweep", "--count", 0], "positive"),
        (["functions", "rellu"], "F.rellu"),
        (["inference", "--seconds", "nan"], "positive"),
        (["scaling", "--json", "no-such-folder/a.json"], "no folder"),
        (["report", "no-such-folder"], "make bench-all"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    assert message in error_of("-m", f"benchmarks.{arguments[0]}", *arguments[1:])


@pytest.mark.parametrize(
    ("size", "ksize", "stride", "per_output"),
    [((8, 8), 3, 1, 36 / 16), ((20, 20), 3, 2, 121 / 25), ((20,), 2, 1, 6 / 5)],
)
def test_the_account_counts_winograds_own_multiplications(size, ksize, stride, per_output):
    window = Window.over("test", size, ksize, stride)
    given = {"window": window, "x": np.empty((2, 4, *size)), "W": np.empty((8, 4, *window.ksize))}
    flops = 2 * 2 * 4 * 8 * np.prod(window.out_size)
    assert account._flops("conv_forward", given, set()) == flops * window.taps
    by_winograd = account._flops("conv_forward", given, {"nnkit._ext.winograd"})
    assert by_winograd == pytest.approx(flops * per_output)


def test_the_account_counts_no_product_with_a_zero():
    assert account._flops("matmul", {"a": np.eye(8), "b": np.ones((8, 3))}, set()) == 2 * 8 * 3
    given = {
        "window": Window.over("test", (10,), 3),
        "gy": np.eye(8)[None],
        "W": np.ones((8, 5, 3)),
    }
    assert account._flops("conv_grad_input", given, {"nnkit._ext.sparse_conv"}) == 2 * 8 * 5 * 3
