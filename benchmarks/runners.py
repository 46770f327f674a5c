"""What the benchmarks share: worker processes that take turns, tables and the command line."""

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
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.modern import MODERN
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
FAMILIES = {"classic": WORKLOADS, "modern": MODERN}
PEERS = "torch-nchw", "torch-channels-last"
TITLES = {
    "nnkit": "nnkit",
    "torch-nchw": "PyTorch (NCHW)",
    "torch-channels-last": "PyTorch (channels-last)",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}
# A peer's name may end in "+" and one of these. Both keep freed memory, as nnkit does.
TUNINGS = "untrimmed", "compiled"
UNTRIMMED = {
    "GLIBC_TUNABLES": f"glibc.malloc.trim_threshold={16 << 30}:glibc.malloc.mmap_max=0"
    f":glibc.malloc.top_pad={256 << 20}"
}
SLICE_SECONDS = 0.5
PAUSE_SECONDS = 0.25  # long enough for the last runner's threads to stop spinning
THREAD_VARIABLES = "NNKIT_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
AVX2_ONLY = {
    "NNKIT_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def environment(threads: int | None, avx2: bool = False) -> dict[str, str]:
    thread_counts = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    return {**os.environ, **thread_counts, **(AVX2_ONLY if avx2 else {})}


class Runner:
    """A worker process, and what it has measured of its current job."""

    def __init__(self, name: str, stack: ExitStack, threads: int | None, avx2: bool) -> None:
        self.name, self.times, self.memory, self.description = name, [], {}, {}
        env = environment(threads, avx2) | (UNTRIMMED if "+" in name else {})
        command = [sys.executable, "-m", "benchmarks.worker", name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=env, **pipes))

    def _ask(self, request: dict) -> dict:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"The {self.name} process ended with status {self.process.wait()}.")
        return json.loads(line)

    def prepare(self, job: dict) -> "Runner":
        """Has the worker build and warm up a job, in the form that ``worker`` describes."""
        self.times, self.description = [], self._ask(job)
        return self

    def take_turn(self, seconds: float) -> None:
        answer = self._ask({"seconds": seconds})
        self.times += answer["times"]
        self.memory = answer["memory"]

    def predict(self, threads: int) -> dict:
        return self._ask({"predict": threads})

    def result(self) -> dict:
        ms = 1000 * statistics.median(self.times)
        return {"ms": ms, "steps": len(self.times), **self.memory, **self.description}


def line_up(
    peers: Sequence[str], job: dict, stack: ExitStack, threads: int | None, avx2: bool
) -> list[Runner]:
    """Starts nnkit and then its peers on a job, all with nnkit's number of threads."""
    ours = Runner("nnkit", stack, threads, avx2).prepare(job)
    threads = ours.description["threads"]
    return [ours, *(Runner(name, stack, threads, avx2).prepare(job) for name in peers)]


def take_turns(
    runners: Sequence[Runner], seconds: float, min_turns: int = 1, pause: float = PAUSE_SECONDS
) -> None:
    """Runs each for ``seconds`` in all, in slices of at least one step."""
    turns = max(min_turns, round(seconds / SLICE_SECONDS))
    for _ in range(turns):
        for runner in runners:
            time.sleep(pause)
            runner.take_turn(seconds / turns)


def results_of(runners: Sequence[Runner]) -> dict[str, dict]:
    return {runner.name: runner.result() for runner in runners}


def compare(results: dict[str, dict]) -> dict:
    """Adds nnkit's ratios to PyTorch in its faster format, and its speed over the fastest peer's.

    The ratio of memory leaves imports out.
    """
    peer = min(results.keys() & PEERS, key=lambda name: results[name]["ms"])
    ours, theirs = results["nnkit"], results[peer]
    speed, memory = theirs["ms"] / ours["ms"], ours["job_mb"] / theirs["job_mb"]
    fastest = min(results.keys() - {"nnkit"}, key=lambda name: results[name]["ms"])
    best = {"fastest": fastest, "lead": results[fastest]["ms"] / ours["ms"]}
    return {"runners": results, "peer": peer, "speed": speed, "memory": memory, **best}


def by_family(results: dict[str, dict]) -> dict[str, dict[str, dict]]:
    """Sorts the workloads' results into the families that have any."""
    families = {
        family: {name: result for name, result in results.items() if name in members}
        for family, members in FAMILIES.items()
    }
    return {family: members for family, members in families.items() if members}


def mean_speed(results: dict[str, dict], ratio: str = "speed") -> float:
    return statistics.geometric_mean(result[ratio] for result in results.values())


def memory_figures(result: dict) -> list[str]:
    """The import's and the job's memory of nnkit, then of its faster peer, and the jobs' ratio."""
    both = result["runners"]["nnkit"], result["runners"][result["peer"]]
    parts = [figure(side[key]) for side in both for key in ("import_mb", "job_mb")]
    return [*parts, f"{result['memory']:.2f}×"]


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    return names[0] if names else platform.machine()


def print_setup(results: dict[str, dict]) -> None:
    for name, runner in ("nnkit", "nnkit"), ("PyTorch", PEERS[0]):
        print(name, "{version}, {isa}, threads: {threads}".format(**results[runner]))


def figure(value: float) -> str:
    """Three significant digits, or the whole number if it has more."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown(headings: list[str], rows: list[list[str]]) -> str:
    """A table that also reads well as plain text. All columns but the first align right."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in (headings, rule, *rows)
    ]
    return "\n".join(f"| {line} |" for line in lines)


def save(path: Path | None, report: dict) -> None:
    if path:
        path.write_text(json.dumps({"cpu": cpu_name(), **report}, indent=2) + "\n")


def positive(kind: type):
    """An argparse type for a finite ``int`` or ``float`` above zero."""

    def positive_number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be positive and finite, got {text}.")
        return value

    return positive_number


def new_file(text: str) -> Path:
    """An argparse type that refuses now a path that could not be written at the end."""
    path = Path(text)
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}.")
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is a folder. Name a file.")
    return path


def new_parser(name: str, description: str, package: str = "benchmarks") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {package}.{name}", description=description)
    parser.add_argument("--json", type=new_file, metavar="FILE", help="also write the results here")
    return parser


def add_timing_options(
    parser: argparse.ArgumentParser, seconds: float, threads: bool = True, avx2: bool = True
) -> None:
    about = f"to time each runner on each job (default: {seconds})"
    parser.add_argument("--seconds", type=positive(float), default=seconds, help=about)
    if avx2:
        parser.add_argument("--avx2", action="store_true", help="hold nnkit and PyTorch to AVX2")
    if threads:
        about = "for all runners (default: nnkit's choice)"
        parser.add_argument("--threads", type=positive(int), help=about)


def require_packages(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            target = "bench" if name == "torch" else "bench-all"
            parser.error(f"{name} is not installed. `make {target}` installs it.")


def require_linux(parser: argparse.ArgumentParser) -> None:
    if sys.platform != "linux":
        parser.error("the workers read their peak memory from /proc, so they need Linux.")


def chosen_workloads(
    parser: argparse.ArgumentParser, names: list[str], known: Collection[str] = WORKLOADS
) -> list[str]:
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no workload is called {unknown[0]}. Choose from {', '.join(known)}.")
    return names or list(known)


def add_workloads(parser: argparse.ArgumentParser, known: Collection[str] = WORKLOADS) -> None:
    parser.add_argument("workloads", nargs="*", help=f"from {', '.join(known)} (default: all)")
