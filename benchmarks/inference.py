"""Times trained nets in compiled nnkit, ONNX Runtime and OpenVINO, in float32. Needs Linux.

The two runtimes get the same weights, in a file that PyTorch has exported for that batch size, and
all results must agree. "Plain" is nnkit's evaluation mode without compiling. Speed is against the
faster runtime. Two more cases have names of their own: "start" is a new process up to ResNet-50's
first prediction, and "lengths" is BERT on text whose length changes with every call.
"""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import runners as r
from benchmarks.inference_workloads import INFERENCE, onnx_file, weights_file

OURS, RUNTIMES = ("nnkit", "nnkit-plain"), ("onnxruntime", "openvino")
CASES = (*INFERENCE, "start", "lengths")
STARTS = 5


def write_files(name: str, batch: int, folder: Path) -> None:
    import safetensors.numpy

    import nnkit
    from benchmarks import inference_nets, torch_side

    if not onnx_file(folder, name, batch).exists():
        net = inference_nets.build_net(INFERENCE[name])
        nnkit.serializers.save_safetensors(weights := weights_file(folder, name), net)
        # Published weights have no checksums, and nor has an ONNX file.
        safetensors.numpy.save_file(safetensors.numpy.load_file(weights), weights)
        torch_side.export_onnx(INFERENCE[name], net, batch, onnx_file(folder, name, batch))


def race(name: str, batch: int, folder: Path, seconds: float, threads: int | None) -> dict:
    write_files(name, batch, folder)
    job = {"infer": name, "batch": batch, "folder": str(folder), "warm_up": 2}
    with ExitStack() as stack:
        runners = r.line_up((OURS[1], *RUNTIMES), job, stack, threads, avx2=False)
        r.take_turns(runners, seconds, min_turns=3, pause=0.1)
    results = r.results_of(runners)
    expected = np.load(folder / f"{RUNTIMES[0]}.npy")
    for runner in results:
        error = abs(np.load(folder / f"{runner}.npy") - expected).max() / abs(expected).max()
        if not error < 1e-3:
            sys.exit(f"{name}: {runner} differs from {RUNTIMES[0]} by {error:.1e} of the result.")
    speed = min(results[peer]["ms"] for peer in RUNTIMES) / results["nnkit"]["ms"]
    return {"name": name, "batch": batch, "runners": results, "speed": speed}


def time_lengths(folder: Path, seconds: float, threads: int | None) -> dict:
    write_files("bert", 1, folder)
    job = {"infer": "bert", "batch": 1, "folder": str(folder), "lengths": True, "warm_up": 1}
    with ExitStack() as stack:
        runners = r.line_up(OURS[1:], job, stack, threads, avx2=False)
        r.take_turns(runners, seconds, min_turns=3)
    return r.results_of(runners)


def time_starts(folder: Path, threads: int | None) -> dict:
    """Returns each runner's median seconds and peak MB, with its files in the system's cache."""
    import nnkit

    write_files("resnet50", 1, folder)
    compileall.compile_dir(Path(nnkit.__file__).parent, quiet=1)  # as installing it does
    env = r.environment(threads or nnkit.get_num_threads())
    runs = {runner: [] for runner in ("nnkit", *RUNTIMES)}
    for _ in range(STARTS):
        for runner, figures in runs.items():
            command = sys.executable, "-m", "benchmarks.first_prediction", runner, folder
            start = time.time()
            done, megabytes = subprocess.check_output(command, cwd=r.ROOT, env=env).split()
            figures.append((float(done) - start, float(megabytes)))
    return {
        runner: dict(zip(("seconds", "mb"), map(statistics.median, zip(*figures))))
        for runner, figures in runs.items()
    }


def speed_table(batch: int, races: list[dict]) -> str:
    rows = [
        [
            INFERENCE[each["name"]].title,
            *(r.figure(each["runners"][runner]["ms"]) for runner in (*OURS, *RUNTIMES)),
            f"{each['speed']:.2f}×",
        ]
        for each in races
    ]
    mean = statistics.geometric_mean(each["speed"] for each in races)
    headings = [f"Batch {batch}, ms", "Compiled", "Plain", *map(r.TITLES.get, RUNTIMES), "Speed"]
    return r.markdown(headings, [*rows, ["geometric mean", "", "", "", "", f"{mean:.2f}×"]])


def tables(report: dict) -> str:
    batches = dict.fromkeys(each["batch"] for each in report["races"])
    parts = [speed_table(n, [of for of in report["races"] if of["batch"] == n]) for n in batches]
    if start := report.get("start"):
        rows = [[r.TITLES[name], *map(r.figure, of.values())] for name, of in start.items()]
        parts.append(r.markdown(["To ResNet-50's first prediction", "Seconds", "Peak MB"], rows))
    if lengths := report.get("lengths"):
        row = ["BERT, 16 to 128 tokens", *(r.figure(lengths[runner]["ms"]) for runner in OURS)]
        parts.append(r.markdown(["A new length at each call, ms", "Compiled", "Plain"], [row]))
    return "\n\n".join(parts)


def parse_arguments() -> argparse.Namespace:
    parser = r.new_parser("inference", __doc__)
    r.add_workloads(parser, CASES)
    r.add_timing_options(parser, seconds=2, avx2=False)
    about = "sizes (default: 1 16)"
    parser.add_argument("--batch", type=r.positive(int), nargs="+", default=[1, 16], help=about)
    about = "keep the exported files here, and use those that are there"
    parser.add_argument("--folder", type=Path, help=about)
    args = parser.parse_args()
    args.workloads = r.chosen_workloads(parser, args.workloads, CASES)
    r.require_linux(parser)
    r.require_packages(parser, "torch", "onnx", "safetensors", *RUNTIMES)
    return args


def main() -> None:
    args, report = parse_arguments(), {"races": []}
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.folder or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for batch in args.batch:
            for name in filter(INFERENCE.get, args.workloads):
                last = race(name, batch, folder, args.seconds, args.threads)
                report["races"].append(last)
                print(f"{name}, batch {batch}: {last['speed']:.2f}×", file=sys.stderr)
        if "start" in args.workloads:
            report["start"] = time_starts(folder, args.threads)
        if "lengths" in args.workloads:
            report["lengths"] = time_lengths(folder, args.seconds, args.threads)
    print(tables(report))
    for each in report["races"][:1]:
        versions = [f"{r.TITLES[name]} {each['runners'][name]['version']}" for name in RUNTIMES]
        about = "nnkit {version}, {isa}, threads: {threads}".format(**each["runners"]["nnkit"])
        print(f"\n{r.cpu_name()}. {about}. {', '.join(versions)}.")
    r.save(args.json, report)


if __name__ == "__main__":
    main()
