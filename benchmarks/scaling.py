"""Measures how a training step scales with threads and with the batch. Needs Linux.

Threads: vgg on two against one, in nnkit and in PyTorch (its faster format for each count).
Cores: each workload's step as predicted for more cores, from the times of its parallel loops' tasks
and the serial time between them. The prediction for two is checked against a run on two.
Batch: each workload at ten times its batch against its own, in nnkit. Memory is the process's peak.
"""

import os
import statistics
from contextlib import ExitStack
from pathlib import Path

from benchmarks import runners as r
from benchmarks.race import NETS
from benchmarks.workloads import WORKLOADS

THREADS_WORKLOAD = "vgg"
CORES = 1, 2, 8, 16, 64
BATCH_FACTOR = 10
MIN_TURNS = 3


def describe_cores(cpus: set[int], root: Path = Path("/")) -> str:
    """Says whether the given logical CPUs are physical cores, as far as the system tells."""
    folder = root / "sys/devices/system/cpu"
    try:
        cores = {(folder / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in cpus}
        is_virtual = "hypervisor" in (root / "proc/cpuinfo").read_text().split()
    except OSError:
        return "The system does not tell whether the CPUs are physical cores."
    kind = "each is a core of its own" if len(cores) == len(cpus) else "some share a core"
    caveat = " This is a virtual machine, whose host may hide shared cores." if is_virtual else ""
    return f"Usable CPUs: {len(cpus)}. By the system's account, {kind}.{caveat}"


def scale_threads(seconds: float, avx2: bool) -> dict:
    with ExitStack() as stack:
        job = {"train": THREADS_WORKLOAD}
        one, two = (r.line_up(r.PEERS, job, stack, threads, avx2) for threads in (1, 2))
        r.take_turns(one + two, seconds, MIN_TURNS)
    one, two = (r.compare(r.results_of(runners)) for runners in (one, two))
    return {
        "nnkit": {"one": one["runners"]["nnkit"], "two": two["runners"]["nnkit"]},
        "PyTorch": {"one": one["runners"][one["peer"]], "two": two["runners"][two["peer"]]},
    }


def predict_cores(workload: str, seconds: float, avx2: bool) -> dict:
    rounds = []
    with ExitStack() as stack:
        runner = r.Runner("nnkit", stack, 2, avx2).prepare({"train": workload, "warm_up": 2})
        for _ in range(MIN_TURNS):
            runner.take_turn(seconds / MIN_TURNS)
            # The first step on more threads takes fresh pages for their scratch.
            rounds.append([[runner.predict(cores) for _ in range(2)][-1] for cores in CORES])
    predicted = {
        str(cores): {key: statistics.median(each[key] for each in steps) for key in steps[0]}
        for cores, steps in zip(CORES, zip(*rounds))
    }
    return {"measured_ms": runner.result()["ms"], "predicted": predicted}


def peak_mb(result: dict) -> float:
    return result["import_mb"] + result["job_mb"]


def scale_batch(workload: str, seconds: float, avx2: bool) -> dict:
    batch = NETS[workload].input_shape[0]
    with ExitStack() as stack:
        runners = [
            r.Runner("nnkit", stack, None, avx2).prepare({"train": workload, "batch": size})
            for size in (batch, BATCH_FACTOR * batch)
        ]
        r.take_turns(runners, seconds, MIN_TURNS)
    own, large = (runner.result() for runner in runners)
    time, memory = large["ms"] / own["ms"], peak_mb(large) / peak_mb(own)
    return {"own": own, "large": large, "time": time, "memory": memory}


def threads_table(threads: dict) -> str:
    rows = [[name, f"{of['one']['ms'] / of['two']['ms']:.2f}×"] for name, of in threads.items()]
    return r.markdown([THREADS_WORKLOAD, "Speed-up from a second thread"], rows)


def cores_table(results: dict) -> str:
    rows = []
    for name, result in results.items():
        one, two, *more = result["predicted"].values()
        times = map(r.figure, (result["measured_ms"], two["ms"], two["serial_ms"]))
        rows.append([name, *times, *(f"{one['ms'] / each['ms']:.1f}×" for each in more)])
    headings = ["Workload", "2 threads, ms", "Predicted, ms", "Serial, ms"]
    return r.markdown([*headings, *(f"{cores} threads" for cores in CORES[2:])], rows)


def batch_table(batches: dict) -> str:
    rows = [
        [
            name,
            f"{result['own']['batch']} → {result['large']['batch']}",
            f"{result['time']:.2f}×",
            f"{result['memory']:.2f}×",
        ]
        for name, result in batches.items()
    ]
    return r.markdown(["Workload", "Batch", "Time", "Peak memory"], rows)


def tables(report: dict) -> str:
    parts = [threads_table(report["threads"]), report["cores"]] if "threads" in report else []
    others = {"predicted": cores_table, "batch": batch_table}
    return "\n\n".join(
        parts + [table(report[key]) for key, table in others.items() if key in report]
    )


def main() -> None:
    parser = r.new_parser("scaling", __doc__)
    r.add_workloads(parser, NETS)
    parser.add_argument("--only", choices=["threads", "cores", "batch"], help="(default: all)")
    r.add_timing_options(parser, seconds=3, threads=False)
    args = parser.parse_args()
    workloads = r.chosen_workloads(parser, args.workloads, NETS)
    r.require_linux(parser)
    report = {}
    if args.only in (None, "threads"):
        r.require_packages(parser, "torch")
        report["cores"] = describe_cores(os.sched_getaffinity(0))
        report["threads"] = scale_threads(args.seconds, args.avx2)
        print(tables(report), end="\n\n", flush=True)
    if args.only in (None, "cores"):
        report["predicted"] = {
            name: predict_cores(name, args.seconds, args.avx2) for name in workloads
        }
        print(cores_table(report["predicted"]), end="\n\n", flush=True)
    if args.only in (None, "batch"):
        workloads = args.workloads or WORKLOADS  # the modern nets would need ten times the memory
        report["batch"] = {name: scale_batch(name, args.seconds, args.avx2) for name in workloads}
        print(batch_table(report["batch"]))
    r.save(args.json, report)


if __name__ == "__main__":
    main()
