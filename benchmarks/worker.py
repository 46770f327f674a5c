"""One runner of the race, in a process that imports one framework only.

It warms up and describes itself. Then, for each number of seconds read from standard input, it
trains for that long and answers with the steps' times. Each answer is one line of JSON.
"""

import json
import math
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.workloads import CLASSES, WORKLOADS

WARM_UP_STEPS = 3


def peak_memory_mb() -> float:
    # Unlike getrusage, VmHWM does not inherit the parent's peak.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def time_step(step: Callable[[np.ndarray], float], batch: int) -> float:
    # New labels each time: a net that had learnt its one batch would have no gradients left.
    labels = np.random.randint(CLASSES, size=batch, dtype=np.int64)
    start = time.perf_counter()
    loss = step(labels)
    seconds = time.perf_counter() - start
    if not math.isfinite(loss):
        sys.exit(f"The loss is {loss}, so the times would mean nothing.")
    return seconds


def main(runner: str, name: str, device: str | None = None) -> None:
    np.random.seed(0)
    workload, gpu = WORKLOADS[name], None if device is None else int(device)
    shape = workload.input_shape if gpu is None else (workload.gpu_batch, *workload.input_shape[1:])
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    if runner == "nnkit":
        from benchmarks import nnkit_side as side

        train = side.training_step(workload, x, gpu)
    else:
        from benchmarks import torch_side as side

        train = side.training_step(workload, x, runner == "torch-channels-last", gpu)

    def step(labels: np.ndarray) -> float:
        loss = train(labels)
        if gpu is not None:
            side.synchronize(gpu)  # or the clock would stop while the GPU is still at work
        return loss

    for _ in range(WARM_UP_STEPS):
        time_step(step, len(x))
    if gpu is not None and runner != "nnkit":
        side.forget_warm_up(gpu)
    print(json.dumps(side.describe(gpu) | {"batch": len(x)}), flush=True)

    for line in sys.stdin:
        deadline = time.perf_counter() + float(line)
        times = [time_step(step, len(x))]
        while time.perf_counter() < deadline:
            times.append(time_step(step, len(x)))
        peak_mb = peak_memory_mb() if gpu is None else side.peak_gpu_bytes(gpu) / 1e6
        print(json.dumps({"times": times, "peak_mb": peak_mb}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
