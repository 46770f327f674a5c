"""Measures float32 convolutions against PyTorch in float64, and fails if they are too far off.

It runs the three passes of each distinct convolution and deconvolution of the workloads, at their
own batch, on standard normal data, with Winograd off and on. Each entry has two relative errors: in
the L2 norm, and the largest error over the largest value. The limits hold for both. A dash marks a
pass for which allowing Winograd changes no bit. NNKIT_ISA chooses the instruction set.
"""

import sys
from collections.abc import Iterator

import numpy as np

import nnkit
from benchmarks import nnkit_side
from benchmarks import runners as r
from benchmarks import workloads as w
from benchmarks.layers import Convolution

LIMITS = {"direct": 2e-6, "winograd": 2e-5}
PASSES = "forward", "input gradient", "weight gradient"
NORMS = "l2", "max"
ROW = "{:<37} {:<9}" + " {:>17}" * len(PASSES)
Shape = tuple[int, ...]


def convolutions_in(layers: list[w.Layer], shape: Shape) -> Iterator[tuple[w.Layer, Shape]]:
    """Yields each convolution and deconvolution with the shape of its input."""
    for layer in layers:
        if isinstance(layer, w.Residual):
            yield from convolutions_in(layer.body, shape)
            yield from convolutions_in(layer.shortcut, shape)
        elif isinstance(layer, w.Conv | w.Deconv):
            yield layer, shape
        with nnkit.using_config("train", False):
            y = nnkit_side.build_layer(layer)(np.zeros((1, *shape[1:]), np.float32))
        shape = (shape[0], *y.shape[1:])


def name_of(layer: w.Conv | w.Deconv, shape: Shape) -> str:
    sizes = layer.outputs, shape[2:], layer.ksize, layer.stride, layer.pad
    name = str(Convolution(*shape[:2], *sizes, groups=getattr(layer, "groups", 1)))
    return f"{name} deconv" if isinstance(layer, w.Deconv) else name


def distinct_layers(workloads: list[str]) -> dict[str, tuple[w.Layer, Shape]]:
    nets = [w.WORKLOADS[name] for name in workloads]
    found = [pair for net in nets for pair in convolutions_in(net.layers, net.input_shape)]
    return {name_of(*pair): pair for pair in found}


def exact_passes(layer: w.Layer, x: np.ndarray, W: np.ndarray, gy: np.ndarray) -> list[np.ndarray]:
    import torch

    from benchmarks import torch_side

    x, W, gy = (torch.tensor(array, dtype=torch.float64) for array in (x, W, gy))
    module = torch_side.build_layer(layer)
    module.weight, module.bias = torch.nn.Parameter(W), None  # nnkit's bias starts at zero
    y = module(x.requires_grad_())
    y.backward(gy)
    return [y.detach().numpy(), x.grad.numpy(), module.weight.grad.numpy()]


def our_passes(link: nnkit.Link, x: np.ndarray, gy: np.ndarray, winograd: bool) -> list[np.ndarray]:
    inputs = nnkit.Variable(x)
    with nnkit.using_config("winograd", winograd):
        y = link(inputs)
        gx, gW = nnkit.grad([y], [inputs, link.W], [gy])
    return [y.array, gx.array, gW.array]


def relative_errors(actual: np.ndarray, exact: np.ndarray) -> dict[str, float]:
    error = actual - exact
    l2 = np.sqrt(np.square(error).sum() / np.square(exact).sum())
    return {"l2": float(l2), "max": float(np.abs(error).max() / np.abs(exact).max())}


def measure(layer: w.Layer, shape: Shape) -> dict:
    """Returns errors by algorithm, pass and norm. Passes that Winograd leaves alone are absent."""
    np.random.seed(0)
    rng, link = np.random.default_rng(0), nnkit_side.build_layer(layer)
    x = rng.standard_normal(shape, np.float32)
    gy = rng.standard_normal((len(x), *link(x[:1]).shape[1:]), np.float32)
    exact = exact_passes(layer, x, link.W.array, gy)
    direct, default = (our_passes(link, x, gy, winograd) for winograd in (False, True))
    errors = {"direct": {}, "winograd": {}}
    for name, right, plain, fast in zip(PASSES, exact, direct, default):
        errors["direct"][name] = relative_errors(plain, right)
        if not np.array_equal(plain, fast):
            errors["winograd"][name] = relative_errors(fast, right)
    return errors


def failures(layers: dict[str, dict]) -> list[str]:
    return [
        f"{layer}, {algorithm}, {name}: {norm} error {error:.2e}, limit {limit:.0e}"
        for layer, errors in layers.items()
        for algorithm, limit in LIMITS.items()
        for name, by_norm in errors[algorithm].items()
        for norm, error in by_norm.items()
        if not error <= limit  # so that NaN fails too
    ]


def format_worst(errors: list[dict], name: str) -> str:
    """Formats the largest errors of a pass, given several layers' errors under one algorithm."""
    found = [by_pass[name] for by_pass in errors if name in by_pass]
    if not found:
        return "-"
    return " / ".join(f"{np.max([by_norm[norm] for by_norm in found]):.1e}" for norm in NORMS)


def tables(report: dict) -> str:
    rows = []
    for algorithm, limit in LIMITS.items():
        errors = [layer[algorithm] for layer in report["layers"].values()]
        worst = [format_worst(errors, name) for name in PASSES]
        rows.append([algorithm.title(), str(sum(map(bool, errors))), *worst, f"{limit:.0e}"])
    headings = ["Worst error, L2 / max", "Layers", *map(str.capitalize, PASSES), "Limit"]
    return r.markdown(headings, rows)


def main() -> None:
    parser = r.new_parser("accuracy", __doc__, package="checks")
    r.add_workloads(parser)
    args = parser.parse_args()
    layers = distinct_layers(r.chosen_workloads(parser, args.workloads))
    if not layers:
        parser.error(f"there are no convolutions in {', '.join(args.workloads)}.")
    r.require_packages(parser, "torch")
    print(ROW.format("layer", "", *PASSES))
    results = {}
    for title, (layer, shape) in layers.items():
        results[title] = measure(layer, shape)
        for algorithm, errors in results[title].items():
            if errors:
                cells = [format_worst([errors], name) for name in PASSES]
                print(ROW.format(title, algorithm, *cells), flush=True)
    report = {**nnkit_side.describe(None), "layers": results}
    print(f"\n{tables(report)}")
    r.save(args.json, report)
    if failed := failures(results):
        sys.exit("\n".join(["\nOver the limit:", *failed]))


if __name__ == "__main__":
    main()
