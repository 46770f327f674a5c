"""Times a training step in nnkit and in PyTorch, side by side. Needs Linux.

Each framework and memory format has a process of its own. They take turns in short slices, so that
a change in the machine's load falls on all alike. Times are medians. Ratios are against PyTorch's
faster format: speed above 1 and memory below 1 are in nnkit's favour. The workloads form two
families, "classic" and "modern". Each has its own mean, and its name chooses all its workloads.

--tuned adds peers, each in both formats: PyTorch with glibc's heap trimming turned off, and that
with torch.compile too, which takes minutes to compile each net. "Lead" is over the fastest of all.

Memory has two parts, in MB: the process's peak after importing its framework, and the peak of
training above that. The ratio is that of the second parts. With --device, the batches are larger
and the memory is the GPU's.
"""

import argparse
from contextlib import ExitStack

from benchmarks import runners as r

NETS = {name: net for family in r.FAMILIES.values() for name, net in family.items()}
ROW = "{:<12} {:>9} {:>11} {:>14} {:>7} {:>7} {:>13} {:>9} {:>13} {:>9} {:>7}"
TIME_HEADINGS = "nnkit ms", "torch NCHW", "channels-last", "speed", "lead"
MEMORY_HEADINGS = "nnkit import", "training", "torch import", "training", "memory"


def race(workload: str, args: argparse.Namespace) -> dict:
    """Returns each runner's result, and nnkit's ratios to the faster peer."""
    peers = r.PEERS if len(NETS[workload].input_shape) == 4 else r.PEERS[:1]
    peers += tuple(f"{peer}+{tuning}" for tuning in args.tuned for peer in peers)
    with ExitStack() as stack:
        job = {"train": workload, "gpu": args.device}
        runners = r.line_up(peers, job, stack, args.threads, args.avx2)
        r.take_turns(runners, args.seconds)
    return r.compare(r.results_of(runners))


def format_row(workload: str, result: dict) -> str:
    runners = result["runners"]
    times = [
        f"{runners[name]['ms']:.4g}" if name in runners else "" for name in ("nnkit", *r.PEERS)
    ]
    ratios = [f"{result[ratio]:.2f}×" for ratio in ("speed", "lead")]
    return ROW.format(workload, *times, *ratios, *r.memory_figures(result))


def parse_arguments() -> argparse.Namespace:
    parser = r.new_parser("race", __doc__)
    r.add_workloads(parser, NETS)
    r.add_timing_options(parser, seconds=5)
    parser.add_argument("--device", type=int, metavar="ID", help="race on this GPU, not the CPU")
    parser.add_argument("--tuned", nargs="+", choices=r.TUNINGS, default=[], help="more peers")
    args = parser.parse_args()
    names = [name for given in args.workloads for name in r.FAMILIES.get(given, [given])]
    args.workloads = r.chosen_workloads(parser, names, NETS)
    r.require_linux(parser)
    r.require_packages(parser, "torch")
    if args.device is not None:
        import torch

        if not 0 <= args.device < (count := torch.cuda.device_count()):
            parser.error(f"--device {args.device}: PyTorch {torch.__version__} sees {count} GPUs.")
    return args


def main() -> None:
    args = parse_arguments()
    print(ROW.format("workload", *TIME_HEADINGS, *MEMORY_HEADINGS), flush=True)
    results = {}
    for workload in args.workloads:
        results[workload] = race(workload, args)
        print(format_row(workload, results[workload]), flush=True)
    speeds = {family: r.mean_speed(members) for family, members in r.by_family(results).items()}
    means = ", ".join(f"{family} {speed:.2f}×" for family, speed in speeds.items())
    gpu = results[workload]["runners"][r.PEERS[0]].get("gpu")
    print(f"\nGeometric mean of the speeds: {means}, on {gpu or r.cpu_name()}")
    for family, members in r.by_family(results).items() if args.tuned else ():
        print(f"Over the fastest peer, {family}: {r.mean_speed(members, 'lead'):.2f}×")
    print("Memory is in MB: the peak after import, and the peak of training above it.")
    r.print_setup(results[workload]["runners"])
    r.save(args.json, {"gpu": gpu, "speeds": speeds, "workloads": results})


if __name__ == "__main__":
    main()
