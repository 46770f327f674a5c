"""Times three cases of hard use against their limits. Run it on a quiet machine.

Two trainings on the same cores should each be about half as fast, denormal weights and momenta
should cost little, and Ctrl-C should stop a training within a second.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

import numpy as np

import nnkit
import nnkit.functions as F
from benchmarks import workloads as w
from benchmarks.nnkit_side import build_net

DENORMAL = 1e-40
SPAWN = multiprocessing.get_context("spawn")


def training(name: str) -> tuple[Callable[[], None], nnkit.Link]:
    """Returns a warmed-up step of a workload, and its net."""
    workload = w.WORKLOADS[name]
    images = np.random.rand(*workload.input_shape).astype(np.float32)
    labels = np.random.randint(w.CLASSES, size=len(images))
    net = build_net(workload.layers)
    optimizer = nnkit.optimizers.MomentumSGD(1e-4).setup(net)

    def step() -> None:
        optimizer.update(lambda: F.softmax_cross_entropy(net(images), labels))

    step()
    return step, net


def seconds_per_step(seconds: float, everyone: Barrier) -> float:
    step, _ = training("small-cnn")
    everyone.wait(60)
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        steps += 1
    return (time.perf_counter() - start) / steps


def sharing(seconds: float) -> float:
    """How much longer a step of the slower of two trainings takes than that of one alone."""

    def slowest(count: int) -> float:
        with SPAWN.Manager() as manager, ProcessPoolExecutor(count, SPAWN) as pool:
            barriers = [manager.Barrier(count)] * count
            return max(pool.map(seconds_per_step, [seconds] * count, barriers))

    return slowest(2) / slowest(1)


def denormals(seconds: float) -> float:
    """How much longer a step takes if every other weight, and every momentum, is denormal."""
    step, net = training("small-cnn")
    times: dict[float, list[float]] = {DENORMAL: [], 1e-3: []}
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop:
        for value, taken in times.items():
            for param in net.params():
                param.array.flat[::2] = value
                param.update_rule.state["v"].fill(value)
            start = time.perf_counter()
            step()
            taken.append(time.perf_counter() - start)
    return statistics.median(times[DENORMAL]) / statistics.median(times[1e-3])


def press_ctrl_c(pid: int, when: float) -> None:
    time.sleep(max(when - time.monotonic(), 0))
    os.kill(pid, signal.SIGINT)


def interrupts(seconds: float) -> float:
    """The longest wait, in seconds, from SIGINT to KeyboardInterrupt while vgg trains."""
    step, _ = training("vgg")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    waits = []
    with ProcessPoolExecutor(1, SPAWN) as finger:  # a thread would have to wait for the GIL
        finger.submit(int).result()  # waits for it to start
        for delay in np.random.uniform(0.05, 0.15, 10) * seconds:
            when = time.monotonic() + delay
            try:
                finger.submit(press_ctrl_c, os.getpid(), when)
                while True:
                    step()
            except KeyboardInterrupt:
                waits.append(time.monotonic() - when)
    return max(waits)


CASES = [
    ("Two trainings on the same cores: {:.2f} times as long", sharing, 3.0),
    ("Denormal weights and momenta: {:.2f} times as long", denormals, 1.5),
    ("Ctrl-C: {:.3f} s at worst", interrupts, 1.0),
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m checks.hard_use", description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each timing (default: 5)")
    seconds, missed = parser.parse_args().seconds, False
    for line, measure, limit in CASES:
        figure = measure(seconds)
        print(line.format(figure), f"(limit {limit})", flush=True)
        missed |= figure > limit
    if missed:
        sys.exit("A limit was missed.")


if __name__ == "__main__":
    main()
