"""Measures the efficiency of two one-thread ranks against one, with the same batch on each rank.

Three ways to step take turns, so that all meet the same noise: rank 0 alone while rank 1 sleeps,
both ranks together, and, as a control, both at once with no exchange. Efficiency is the time alone
over the time of the slower rank. What the control loses is due to the machine, not to the exchange.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import nnkit
import nnkit.functions as F
from benchmarks import runners as r
from benchmarks import workloads as w
from benchmarks.nnkit_side import build_net
from nnkit import distributed

RANKS = 2
WARM_UP = 2  # turns: the first exchange compares the models, and the second reuses its buffers
WAYS = {"alone": "One rank", "together": "Two ranks", "control": "Two ranks, no exchange"}


def training_step(workload: w.Workload, comm: distributed.Communicator | None) -> Callable:
    """Returns a function that takes a step, and returns the seconds in all and in ``update``."""
    net, rate = build_net(workload.layers), w.LEARNING_RATES[workload.optimizer]
    if workload.optimizer == "adam":
        optimizer = nnkit.optimizers.Adam(rate)
    else:
        optimizer = nnkit.optimizers.MomentumSGD(rate, w.MOMENTUM)
    if comm is not None:
        optimizer = distributed.create_multi_node_optimizer(optimizer, comm)
    optimizer.setup(net)
    x = np.random.standard_normal(workload.input_shape).astype(np.float32)

    def step() -> tuple[float, float]:
        labels = np.random.randint(w.CLASSES, size=len(x), dtype=np.int32)
        start = time.perf_counter()
        net.cleargrads()
        F.softmax_cross_entropy(net(x), labels).backward()
        middle = time.perf_counter()
        optimizer.update()
        end = time.perf_counter()
        return end - start, end - middle

    return step


def measure(comm: distributed.Communicator, workload: w.Workload, steps: int) -> dict:
    np.random.seed(comm.rank)
    takers = {way: training_step(workload, comm if way == "together" else None) for way in WAYS}
    totals, updates = ({way: [] for way in WAYS} for _ in range(2))
    for _ in range(WARM_UP + steps):
        for way, step in takers.items():
            comm.barrier()
            takes_part = way != "alone" or comm.rank == 0
            everyones = comm.allgather_obj(step() if takes_part else None)
            in_all, in_update = zip(*filter(None, everyones))
            totals[way].append(max(in_all))
            updates[way].append(min(in_update))  # the rank that comes last waits for no other
    ms, update_ms = (
        {way: 1000 * statistics.median(seconds[way][WARM_UP:]) for way in WAYS}
        for seconds in (totals, updates)
    )
    return {
        "ms": ms,
        "efficiency": {way: ms["alone"] / ms[way] for way in WAYS},
        "exchange_ms": update_ms["together"] - update_ms["control"],
    }


def show(result: dict) -> None:
    ms, efficiency, exchange = result["ms"], result["efficiency"], result["exchange_ms"]
    rows = [[title, r.figure(ms[way]), f"{efficiency[way]:.0%}"] for way, title in WAYS.items()]
    print(r.markdown([result["workload"], "Step, ms", "Efficiency"], rows))
    print(f"\nThe exchange takes {exchange:.1f} ms, {exchange / ms['together']:.1%} of a step.")


def main() -> None:
    parser = r.new_parser("distributed", __doc__)
    parser.add_argument("workload", nargs="?", default="vgg", help="(default: vgg)")
    parser.add_argument("--steps", type=r.positive(int), default=8, help="each way (default: 8)")
    parser.add_argument("--as-rank", action="store_true", help="run as one of mpiexec's ranks")
    args = parser.parse_args()
    (name,) = r.chosen_workloads(parser, [args.workload])
    if args.as_rank:
        comm = distributed.create_communicator()
        if comm.size != RANKS:
            parser.error(f"--as-rank needs a job of {RANKS} ranks, got {comm.size}.")
        result = {"workload": name, "cpu": r.cpu_name()}
        result |= measure(comm, w.WORKLOADS[name], args.steps)
        if comm.rank == 0:
            show(result)
            r.save(args.json, result)
        return

    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (mpiexec := shutil.which("mpiexec", path=search)) is None:
        parser.error("there is no mpiexec. `pip install mpi4py mpich` installs one.")
    command = [mpiexec, "-n", str(RANKS), sys.executable, "-m", "benchmarks.distributed"]
    env = os.environ | {"NNKIT_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    sys.exit(subprocess.run([*command, "--as-rank", *sys.argv[1:]], env=env).returncode)


if __name__ == "__main__":
    main()
