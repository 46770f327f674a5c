"""A workload in nnkit, with default settings. On a GPU it allows TF32 where PyTorch does."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
import nnkit.optimizers  # now, or its import would count as the memory of training
from benchmarks import inference_nets, modern, nnkit_nets
from benchmarks import workloads as w
from benchmarks.calls import Call, output_gradient
from benchmarks.inference_workloads import Inference
from benchmarks.layers import Convolution
from nnkit._kernels.cpu.isa import get_isa
from nnkit._kernels.cpu.threads import get_num_threads, simulating


class Residual(nnkit.Chain):
    def __init__(self, layer: w.Residual) -> None:
        super().__init__()
        with self.init_scope():
            self.body = build_net(layer.body)
            self.shortcut = build_net(layer.shortcut) if layer.shortcut else None

    def forward(self, x: nnkit.Variable) -> nnkit.Variable:
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


class LastState(nnkit.Chain):
    def __init__(self, layer: w.LSTM) -> None:
        super().__init__()
        with self.init_scope():
            self.lstm = L.NStepLSTM(layer.layers, layer.inputs, layer.width, dropout=0)

    def forward(self, x: np.ndarray) -> nnkit.Variable:
        states, _, _ = self.lstm(None, None, list(x))
        return states[-1]


def build_layer(layer: w.Layer) -> Callable:
    match layer:
        case w.Conv(inputs, outputs, ksize, stride, pad, groups, bias):
            return L.Convolution2D(inputs, outputs, ksize, stride, pad, not bias, groups=groups)
        case w.Deconv(inputs, outputs, ksize, stride, pad, bias):
            return L.Deconvolution2D(inputs, outputs, ksize, stride, pad, not bias)
        case w.LSTM():
            return LastState(layer)
        case w.Linear(inputs, outputs):
            return L.Linear(inputs, outputs)  # flattens by itself
        case w.BatchNorm(channels):
            return L.BatchNormalization(channels)
        case w.MaxPool(ksize, stride, pad):
            return partial(F.max_pooling_2d, ksize=ksize, stride=stride, pad=pad, cover_all=False)
        case w.Residual():
            return Residual(layer)
        case w.ReLU():
            return F.relu
        case w.Tanh():
            return F.tanh
        case w.GlobalMean():
            return partial(F.mean, axis=(2, 3))
    raise TypeError(f"nnkit's side cannot build {layer}.")


def build_net(layers: list[w.Layer]) -> nnkit.Sequential:
    return nnkit.Sequential(*map(build_layer, layers))


def parts(workload: w.Workload | modern.Modern) -> tuple[nnkit.Link, Callable, nnkit.Optimizer]:
    """Returns the net, the function from inputs and targets to the loss, and the optimizer."""
    if isinstance(workload, modern.Modern):
        net, rate = getattr(nnkit_nets, workload.net)(**workload.sizes), modern.LEARNING_RATE
        return net, net, nnkit.optimizers.AdamW(rate, weight_decay_rate=rate * modern.WEIGHT_DECAY)
    net, rate = build_net(workload.layers), w.LEARNING_RATES[workload.optimizer]
    if workload.optimizer == "adam":
        optimizer = nnkit.optimizers.Adam(rate)
    else:
        optimizer = nnkit.optimizers.MomentumSGD(rate, w.MOMENTUM)
    return net, lambda x, labels: F.softmax_cross_entropy(net(x), labels), optimizer


def training_step(
    workload: w.Workload, x: np.ndarray, gpu: int | None = None
) -> Callable[[np.ndarray], float]:
    """Returns a function that trains on ``x`` with the given labels and returns the loss."""
    return stepper(*parts(workload), [x], gpu)


def modern_step(
    workload: modern.Modern, inputs: list[np.ndarray], gpu: int | None = None
) -> Callable[[np.ndarray], float]:
    """``training_step`` for a modern net."""
    return stepper(*parts(workload), inputs, gpu)


def stepper(
    net: nnkit.Link,
    loss_of: Callable,
    optimizer: nnkit.Optimizer,
    inputs: list[np.ndarray],
    gpu: int | None,
) -> Callable[[np.ndarray], float]:
    if gpu is not None:
        nnkit.global_config.use_tf32 = "convolution"  # the precision of PyTorch's defaults
        net, inputs = net.to_device(gpu), [nnkit.cuda.to_gpu(x, gpu) for x in inputs]
    optimizer.setup(net)

    def step(targets: np.ndarray) -> float:
        if gpu is not None:
            targets = nnkit.cuda.to_gpu(targets, gpu)
        net.cleargrads()
        loss = loss_of(*inputs, targets)
        loss.backward()
        optimizer.update()
        return float(loss.array)

    return step


def channels_last(x: np.ndarray) -> np.ndarray:
    """The same array, in the memory order in which nnkit's layers pass images on."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def layer_step(layer: Convolution, x: np.ndarray, gy: np.ndarray) -> Callable[[], tuple]:
    """Returns a function that runs forward and backward, and returns the three gradients."""
    sizes = layer.inputs, layer.outputs, layer.ksize, layer.stride, layer.pad
    link = L.ConvolutionND(len(layer.size), *sizes, dilate=layer.dilate, groups=layer.groups)
    inputs, gy = nnkit.Variable(channels_last(x)), channels_last(gy)

    def step() -> tuple:
        link.cleargrads()
        inputs.cleargrad()
        y = link(inputs)
        y.grad = gy
        y.backward()
        return inputs.grad, link.W.grad, link.b.grad

    return step


class EarlierOp(nnkit.FunctionNode):
    """Stands for the op that made an array, and keeps the gradient that it is handed."""

    def __init__(self, result: np.ndarray) -> None:
        self.result, self.grad = result, None

    def forward(self, inputs: tuple) -> tuple:
        return (self.result,)

    def backward(self, indexes: tuple, grads: tuple) -> tuple:
        self.grad = grads[0].array
        return (None,)

    def cleargrad(self) -> None:
        self.grad = None


def call_step(call: Call, variables: dict, constants: dict, inside_net: bool) -> Callable[[], list]:
    """Returns a function that runs forward and backward, and returns outputs and gradients."""
    if inside_net:
        ends = list(map(EarlierOp, variables.values()))
        xs = [op.apply((nnkit.Variable(np.zeros(())),))[0] for op in ends]
    else:
        ends = xs = list(map(nnkit.Variable, variables.values()))
    names = {"F": F, "np": np, "CooMatrix": nnkit.utils.CooMatrix, **constants}
    names.update(zip(variables, xs))
    code = compile(call.ours, "call", "eval")

    def forward() -> list[nnkit.Variable]:
        outputs = eval(code, names)
        return list(outputs) if isinstance(outputs, tuple | list) else [outputs]

    gys = [nnkit.Variable(output_gradient(y.array)) for y in forward()]

    def step() -> list:
        for end in ends:
            end.cleargrad()
        ys = forward()
        nnkit.backward(ys, gys)
        return [y.array for y in ys] + [end.grad for end in ends]

    return step


def predictor(workload: Inference, weights: Path, compiled: bool = True) -> Callable:
    net = inference_nets.new_net(workload)
    nnkit.serializers.load_safetensors(weights, net)

    def plain(*inputs: np.ndarray) -> np.ndarray:
        with nnkit.using_config("train", False), nnkit.no_backprop_mode():
            return net(*inputs).array

    return nnkit.compile_inference(net) if compiled else plain


def predicted(step: Callable[[], float], threads: int) -> dict:
    """One step's predicted ms on so many threads, and the part of it between parallel loops."""
    with simulating(threads) as simulation:
        start, wall_start = simulation.clock(), time.perf_counter()
        timed = step()
        untimed = time.perf_counter() - wall_start - timed  # drawing the labels
        seconds, loops = simulation.clock() - start - untimed, simulation.loops()
    return {"ms": 1000 * seconds, "serial_ms": 1000 * (seconds - loops.span), "loops": loops.loops}


def synchronize(gpu: int) -> None:
    nnkit.cuda.cupy.cuda.Device(gpu).synchronize()


def peak_gpu_bytes(gpu: int) -> int:
    with nnkit.cuda.cupy.cuda.Device(gpu):
        return nnkit.cuda.cupy.get_default_memory_pool().total_bytes()  # the pool only grows


def describe(gpu: int | None) -> dict:
    isa = get_isa() if gpu is None else f"CuPy {nnkit.cuda.cupy.__version__}"
    return {"version": nnkit.__version__, "isa": isa, "threads": get_num_threads()}


def tuning_step(name: str, ids: np.ndarray, mask: np.ndarray) -> Callable:
    model = nnkit.models.from_pretrained(name, num_classes=2).train()
    optimizer = nnkit.optimizers.AdamW(lr=2e-5, weight_decay=0.01).setup(model)

    def step(labels: np.ndarray) -> float:
        model.cleargrads()
        loss = F.softmax_cross_entropy(model(ids, mask), labels)
        loss.backward()
        optimizer.update()
        return float(loss.array)

    return step


def decoding_step(name: str, ids: np.ndarray, count: int) -> Callable:
    model = nnkit.models.from_pretrained(name)
    return lambda: model.generate(ids, count, stop_ids=[])
