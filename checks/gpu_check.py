"""Runs the parity suite and the race on a real GPU, within eight minutes, and writes a report.

It uses the packages of the Python that runs it and installs nothing. The report goes to $OUT if
that is set, and to result/ if not.
"""

import argparse
import contextlib
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.gpu import ways

ROOT = Path(__file__).parent.parent
# Seconds from the start by which each step must end. What one leaves unused goes to the next.
BUILD_DEADLINE, PARITY_DEADLINE, RACE_DEADLINE = 180, 330, 460
MAX_SHARDS = 8
NEEDED_FOR = {
    "tqdm": "the example is not tested",
    "torch": "there is no race",
}


class Step(NamedTuple):
    title: str
    status: str  # "passed", "failed", "out of time" or "not run"
    output: str


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def run(title: str, commands: list[list[str]], deadline: float) -> Step:
    """Runs Python on each command, all at once, and stops what is left at the deadline."""
    statuses, outputs = set(), []
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in commands]
        processes = []
        for command, log in zip(commands, logs):
            options = {"cwd": ROOT, "stdout": log, "stderr": log, "start_new_session": True}
            processes.append(subprocess.Popen([sys.executable, "-u", *command], **options))
            stack.callback(stop, processes[-1])
        for process, log in zip(processes, logs):
            try:
                code = process.wait(max(0, deadline - time.monotonic()))
                statuses.add("failed" if code else "passed")
            except subprocess.TimeoutExpired:
                stop(process)
                statuses.add("out of time")
            log.seek(0)
            outputs.append(log.read().strip())
    worst = next(status for status in ("failed", "out of time", "passed") if status in statuses)
    return Step(title, worst, "\n\n".join(outputs))


def stop(process: subprocess.Popen) -> None:
    """Ends a process and the workers that it started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def find_gpu() -> Step:
    way = ways.choose()
    lines = [f"Python {platform.python_version()}. Tests would run: {way.description}."]
    lines += [
        f"No {name}, so {loss}." for name, loss in NEEDED_FOR.items() if not is_installed(name)
    ]
    if not is_installed("pytest"):
        lines.append("No pytest, which this check needs.")
    ready = way.name == "gpu" and is_installed("pytest")
    return Step("A real GPU and pytest", "passed" if ready else "failed", "\n".join(lines))


def build(deadline: float) -> Step:
    if is_installed("Cython") and is_installed("setuptools"):  # compiles only what has changed
        return run("Build", [["setup.py", "--quiet", "build_ext", "--inplace"]], deadline)
    step = run("Build", [["-c", "import nnkit"]], deadline)
    note = "Without Cython and setuptools, nnkit/_ext must already hold the compiled kernels."
    return step._replace(output=f"{note}\n{step.output}")


def parity(deadline: float) -> Step:
    # Most of the time goes to compiling kernels, which uses one core per process.
    shards = min(MAX_SHARDS, len(os.sched_getaffinity(0)))
    command = ["-m", "pytest", "tests/gpu", "--require-gpu", "-q", "-rfEs", "--tb=short"]
    return run("Parity", [[*command, f"--shard={i}/{shards}"] for i in range(shards)], deadline)


def race(deadline: float, results: Path) -> Step:
    if not is_installed("torch"):
        return Step("Race", "not run", "PyTorch is not installed.")
    options = ["classic", "gpt2", "--device", "0", "--seconds", "1", "--json", str(results)]
    return run("Race", [["-m", "benchmarks.race", *options]], deadline)


def main() -> None:
    argparse.ArgumentParser("python -m checks.gpu_check", description=__doc__).parse_args()
    start = time.monotonic()
    folder = Path(os.environ.get("OUT") or ROOT / "result").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    report, steps = folder / "gpu-check.md", []
    report.write_text("# GPU check\n")

    def passes(step: Step) -> bool:
        steps.append(step)
        heading = f"{step.title}: {step.status}, {time.monotonic() - start:.0f} s from the start"
        print(heading, step.output, "", sep="\n", flush=True)
        with report.open("a") as file:
            file.write(f"\n## {heading}\n\n```\n{step.output}\n```\n")
        return step.status == "passed"

    if passes(find_gpu()) and passes(build(start + BUILD_DEADLINE)):
        passes(parity(start + PARITY_DEADLINE))
        passes(race(start + RACE_DEADLINE, folder / "gpu-race.json"))
    print(*(f"{step.title}: {step.status}." for step in steps), f"The report is {report}")
    sys.exit(any(step.status in ("failed", "out of time") for step in steps))


if __name__ == "__main__":
    main()
