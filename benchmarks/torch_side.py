"""A workload in PyTorch at its best: in-place ReLU and adds, fused optimizers and a tuned cuDNN."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.utils.checkpoint
from torch import nn

from benchmarks import modern, torch_nets
from benchmarks import workloads as w
from benchmarks.calls import Call, output_gradient
from benchmarks.inference_workloads import Inference
from benchmarks.layers import Convolution

OWN_NAMES = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}
OWN_NAMES |= {"avg_mean": "running_mean", "avg_var": "running_var"}

# The first optimizer imports much more of PyTorch. That is not the memory of training.
torch.optim.SGD([torch.zeros(1)])


class Residual(nn.Module):
    def __init__(self, layer: w.Residual) -> None:
        super().__init__()
        self.body, self.shortcut = build_net(layer.body), build_net(layer.shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x))


class LastState(nn.Module):
    def __init__(self, layer: w.LSTM) -> None:
        super().__init__()
        self.lstm = nn.LSTM(layer.inputs, layer.width, layer.layers, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        _, (states, _) = self.lstm(x)
        return states[-1]


def build_layer(layer: w.Layer) -> nn.Module:
    match layer:
        case w.Conv(inputs, outputs, ksize, stride, pad, groups, bias):
            return nn.Conv2d(inputs, outputs, ksize, stride, pad, groups=groups, bias=bias)
        case w.Deconv(inputs, outputs, ksize, stride, pad, bias):
            return nn.ConvTranspose2d(inputs, outputs, ksize, stride, pad, bias=bias)
        case w.LSTM():
            return LastState(layer)
        case w.Linear(inputs, outputs, flatten):
            linear = nn.Linear(inputs, outputs)
            return nn.Sequential(nn.Flatten(), linear) if flatten else linear
        case w.BatchNorm(channels):
            return nn.BatchNorm2d(channels)
        case w.MaxPool(ksize, stride, pad):
            return nn.MaxPool2d(ksize, stride, pad)
        case w.Residual():
            return Residual(layer)
        case w.ReLU():
            return nn.ReLU(inplace=True)
        case w.Tanh():
            return nn.Tanh()
        case w.GlobalMean():
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    raise TypeError(f"PyTorch's side cannot build {layer}.")


def build_net(layers: list[w.Layer]) -> nn.Sequential:
    return nn.Sequential(*map(build_layer, layers))


def training_step(
    workload: w.Workload, x: np.ndarray, **options: Any
) -> Callable[[np.ndarray], float]:
    """Returns a function that trains on ``x`` with the given labels and returns the loss."""
    torch.manual_seed(0)
    net, rate = build_net(workload.layers), w.LEARNING_RATES[workload.optimizer]
    if workload.optimizer == "adam":
        optimizer = partial(torch.optim.Adam, lr=rate)
    else:
        optimizer = partial(torch.optim.SGD, lr=rate, momentum=w.MOMENTUM)

    def loss_of(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(net(x), labels)

    return stepper(net, loss_of, optimizer, [x], **options)


def modern_step(
    workload: modern.Modern, inputs: list[np.ndarray], **options: Any
) -> Callable[[np.ndarray], float]:
    """``training_step`` for a modern net."""
    torch.manual_seed(0)
    net = getattr(torch_nets, workload.net)(**workload.sizes)
    optimizer = partial(
        torch.optim.AdamW, lr=modern.LEARNING_RATE, weight_decay=modern.WEIGHT_DECAY
    )
    return stepper(net, net, optimizer, inputs, **options)


def stepper(
    net: nn.Module,
    loss_of: Callable,
    new_optimizer: Callable,
    arrays: list[np.ndarray],
    channels_last: bool,
    gpu: int | None = None,
    compiled: bool = False,
) -> Callable[[np.ndarray], float]:
    torch.set_flush_denormal(True)  # as nnkit's kernels do; dead units' momenta would slow it
    torch.backends.cudnn.benchmark = True
    device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    first, *others = (torch.from_numpy(x).to(device) for x in arrays)
    net.to(device)
    if channels_last:
        net.to(memory_format=torch.channels_last)
        first = first.to(memory_format=torch.channels_last)
    optimizer = new_optimizer(net.parameters(), fused=True)
    loss_of = torch.compile(loss_of) if compiled else loss_of

    def step(targets: np.ndarray) -> float:
        optimizer.zero_grad()
        loss = loss_of(first, *others, torch.from_numpy(targets).to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def layer_step(
    layer: Convolution, x: np.ndarray, gy: np.ndarray, channels_last: bool
) -> Callable[[], tuple]:
    """Returns a function that runs forward and backward, and returns the three gradients."""
    sizes = layer.ksize, layer.stride, layer.pad, layer.dilate
    inputs, gradient = torch.from_numpy(x), torch.from_numpy(gy)
    if channels_last and x.ndim == 3:  # PyTorch has no such format in 1-d: use images of one row
        sizes = tuple(zip((1, 1, 0, 1), sizes))
        inputs, gradient = inputs.unsqueeze(2), gradient.unsqueeze(2)
    kind = {3: nn.Conv1d, 4: nn.Conv2d, 5: nn.Conv3d}[inputs.ndim]
    module = kind(layer.inputs, layer.outputs, *sizes, layer.groups)
    if channels_last:
        order = torch.channels_last if inputs.ndim == 4 else torch.channels_last_3d
        module, inputs, gradient = (a.to(memory_format=order) for a in (module, inputs, gradient))
    inputs.requires_grad_()

    def step() -> tuple:
        inputs.grad = module.weight.grad = module.bias.grad = None
        module(inputs).backward(gradient)
        return inputs.grad, module.weight.grad, module.bias.grad

    return step


def call_step(call: Call, variables: dict, constants: dict, inside_net: bool) -> Callable[[], list]:
    """Returns a function that runs forward and backward, and returns outputs and gradients."""
    leaves = {name: torch.from_numpy(array).requires_grad_() for name, array in variables.items()}
    xs = {name: leaf.view_as(leaf) for name, leaf in leaves.items()} if inside_net else leaves
    names = {"F": nn.functional, "torch": torch, "rotate": torch_nets.rotate, **xs}
    names |= {name: torch.from_numpy(array) for name, array in constants.items()}
    code = compile(call.theirs, "call", "eval")

    def forward() -> list[torch.Tensor]:
        outputs = eval(code, names)
        return list(outputs) if isinstance(outputs, tuple | list) else [outputs]

    gys = [torch.from_numpy(output_gradient(y.detach().numpy())) for y in forward()]

    def step_inside_net() -> list:
        ys = forward()
        return [*ys, *torch.autograd.grad(ys, list(xs.values()), gys)]

    def step() -> list:
        for leaf in leaves.values():
            leaf.grad = None
        ys = forward()
        torch.autograd.backward(ys, gys)
        return ys + [leaf.grad for leaf in leaves.values()]

    return step_inside_net if inside_net else step


def copy_weights(ours: Any, theirs: nn.Module) -> None:
    """Fills a net from its twin in nnkit."""
    state = {}
    for path, link in ours.namedlinks():
        arrays = {name: x.array for name, x in vars(link).items() if name in link._params}
        arrays |= {name: vars(link)[name] for name in ("avg_mean", "avg_var") if name in vars(link)}
        for name, array in arrays.items():
            state[".".join([*filter(None, path.split("/")), OWN_NAMES.get(name, name)])] = array
    for name, twin in theirs.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            twin.copy_(torch.from_numpy(state.pop(name)).reshape(twin.shape))
    assert not state, list(state)


def export_onnx(workload: Inference, ours: Any, batch: int, path: Path) -> None:
    """Writes PyTorch's form of a net, which is the one that the runtimes' patterns are made for."""
    net = getattr(torch_nets, workload.net)(**workload.sizes).eval()
    copy_weights(ours, net)
    inputs = tuple(map(torch.from_numpy, workload.inputs(batch)))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The newer exporter would need one more package.
        torch.onnx.export(net, inputs, path, dynamo=False)


def synchronize(gpu: int) -> None:
    torch.cuda.synchronize(gpu)


def peak_gpu_bytes(gpu: int) -> int:
    return torch.cuda.max_memory_reserved(gpu)


def forget_warm_up(gpu: int) -> None:
    """Tuning tries algorithms whose large workspaces training never needs."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(gpu)


def describe(gpu: int | None) -> dict:
    about = {"version": torch.__version__, "threads": torch.get_num_threads()}
    if gpu is None:
        return about | {"isa": torch.backends.cpu.get_cpu_capability().lower()}
    isa = f"cuDNN {torch.backends.cudnn.version()} with TF32 convolutions allowed (its default)"
    return about | {"isa": isa, "gpu": torch.cuda.get_device_name(gpu)}
