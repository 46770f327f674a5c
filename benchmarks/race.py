"""Times a training step in nnkit and in PyTorch, side by side. Needs Linux.

Each framework and memory format has a process of its own. They take turns in short slices, so that
a change in the machine's load falls on all alike. Times are medians. Ratios are against PyTorch's
faster format: speed above 1 and memory below 1 are in nnkit's favour. With --device, the batches
are larger and the memory is the GPU's.
"""

import argparse
import importlib.util
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.workloads import WORKLOADS

SLICE_SECONDS = 0.5
PAUSE_SECONDS = 0.25  # long enough for the last runner's threads to stop spinning
THREAD_VARIABLES = "NNKIT_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
AVX2_ONLY = {
    "NNKIT_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
PEERS = "torch-nchw", "torch-channels-last"
ROW = "{:<10} {:>9} {:>11} {:>14} {:>7} {:>9} {:>9} {:>7}"
HEADINGS = "nnkit ms", "torch NCHW", "channels-last", "speed", "nnkit MB", "torch MB", "memory"


class Runner:
    """A worker process, and what it has measured so far."""

    def __init__(self, name: str, job: list[str], env: dict[str, str], stack: ExitStack) -> None:
        self.name, self.times, self.peak_mb = name, [], 0.0
        command = [sys.executable, "-m", "benchmarks.worker", name, *job]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        root = Path(__file__).parent.parent
        self.process = stack.enter_context(subprocess.Popen(command, cwd=root, env=env, **pipes))
        self.description = self._answer()

    def _answer(self) -> dict:
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"The {self.name} process ended with status {self.process.wait()}.")
        return json.loads(line)

    def take_turn(self, seconds: float) -> None:
        time.sleep(PAUSE_SECONDS)
        print(seconds, file=self.process.stdin, flush=True)
        answer = self._answer()
        self.times += answer["times"]
        self.peak_mb = answer["peak_mb"]

    def result(self) -> dict:
        ms = 1000 * statistics.median(self.times)
        return {"ms": ms, "steps": len(self.times), "peak_mb": self.peak_mb, **self.description}


def environment(threads: int | None, avx2: bool) -> dict[str, str]:
    thread_counts = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    return {**os.environ, **thread_counts, **(AVX2_ONLY if avx2 else {})}


def race(workload: str, seconds: float, threads: int | None, avx2: bool, gpu: int | None) -> dict:
    """Returns each runner's result, and nnkit's ratios to the faster peer."""
    peers = PEERS if len(WORKLOADS[workload].input_shape) == 4 else PEERS[:1]
    job = [workload] if gpu is None else [workload, str(gpu)]
    with ExitStack() as stack:
        ours = Runner("nnkit", job, environment(threads, avx2), stack)
        peer_env = environment(ours.description["threads"], avx2)
        runners = [ours, *(Runner(name, job, peer_env, stack) for name in peers)]
        turns = max(1, round(seconds / SLICE_SECONDS))
        for _ in range(turns):
            for runner in runners:
                runner.take_turn(seconds / turns)
    return compare({runner.name: runner.result() for runner in runners})


def compare(runners: dict[str, dict]) -> dict:
    peer = min(runners.keys() - {"nnkit"}, key=lambda name: runners[name]["ms"])
    ours, theirs = runners["nnkit"], runners[peer]
    speed, memory = theirs["ms"] / ours["ms"], ours["peak_mb"] / theirs["peak_mb"]
    return {"runners": runners, "peer": peer, "speed": speed, "memory": memory}


def format_row(workload: str, result: dict) -> str:
    runners = result["runners"]
    times = [f"{runners[name]['ms']:.4g}" if name in runners else "" for name in ("nnkit", *PEERS)]
    peaks = [f"{runners[name]['peak_mb']:.0f}" for name in ("nnkit", result["peer"])]
    speed, memory = f"{result['speed']:.2f}×", f"{result['memory']:.2f}×"
    return ROW.format(workload, *times, speed, *peaks, memory)


def cpu_name() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.race", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=5, help="per runner and workload")
    parser.add_argument("--threads", type=int, help="for both sides (default: nnkit's choice)")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--device", type=int, metavar="ID", help="race on this GPU, not the CPU")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}. Choose from {', '.join(WORKLOADS)}.")
    if not 0 < args.seconds < float("inf") or (args.threads is not None and args.threads < 1):
        parser.error("--seconds and --threads must be positive.")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}.")
    if sys.platform != "linux":
        parser.error("the race reads peak memory from /proc, so it needs Linux.")
    if importlib.util.find_spec("torch") is None:
        parser.error("PyTorch is not installed. `make bench` installs it and runs the race.")
    if args.device is not None:
        import torch

        if not 0 <= args.device < (count := torch.cuda.device_count()):
            parser.error(f"--device {args.device}: PyTorch {torch.__version__} sees {count} GPUs.")
    return args


def main() -> None:
    args = parse_arguments()
    print(ROW.format("workload", *HEADINGS), flush=True)
    results = {}
    for workload in args.workloads or WORKLOADS:
        results[workload] = race(workload, args.seconds, args.threads, args.avx2, args.device)
        print(format_row(workload, results[workload]), flush=True)
    speed = statistics.geometric_mean(result["speed"] for result in results.values())
    gpu = results[workload]["runners"][PEERS[0]].get("gpu")
    print(f"\nGeometric mean of the speeds: {speed:.2f}×, on {gpu or cpu_name()}")
    for name, runner in (("nnkit", "nnkit"), ("PyTorch", PEERS[0])):
        setup = results[workload]["runners"][runner]
        print(name, "{version}, {isa}, threads: {threads}".format(**setup))
    if args.json:
        report = {"cpu": cpu_name(), "gpu": gpu, "speed": speed, "workloads": results}
        args.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
