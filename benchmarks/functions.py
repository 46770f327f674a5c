"""Times forward plus backward of every differentiable function, beside PyTorch's. Needs Linux.

Inputs are float32, and most have three million elements. A call on images runs once in each memory
order, and both frameworks get the same order. An output's gradient lies in memory as that output
does. Where PyTorch lacks the op, nnkit runs alone.

By default the inputs are leaves. nnkit copies a caller's array if an op retains it, and a leaf owns
its gradient, so even a transpose costs a copy, while PyTorch shares the memory. With --inside-net,
the inputs are results of earlier ops on both sides, and the gradients are only handed on.
"""

import argparse
import re
import statistics
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import runners as r
from benchmarks.calls import CALLS, GROUPS, Call

TURNS = 3
PAUSE_SECONDS = 0.03
TARGET = 0.8  # the summary lists the calls that are slower
ROW = "{:<56.56} {:<13} {:>9} {:>9} {:>7}"
HEADER = ROW.format("call", "order", "nnkit ms", "torch ms", "speed")


def calls_named(name: str) -> list[Call]:
    """Returns a group's calls, or those that use a function."""
    using = [call for text, call in CALLS.items() if name in re.findall(r"F\.(\w+)", text)]
    return GROUPS.get(name, using)


def sweep(
    calls: list[Call], inside_net: bool, seconds: float, threads: int | None, avx2: bool
) -> Iterator[dict]:
    with ExitStack() as stack:
        both = r.line_up(r.PEERS[:1], {"call": "-x", "channels_last": False}, stack, threads, avx2)
        for call in calls:
            runners = both if call.theirs else both[:1]
            for channels_last in call.orders():
                job = {"call": call.ours, "channels_last": channels_last, "inside_net": inside_net}
                for runner in runners:
                    runner.prepare(job | {"warm_up": 2})
                r.take_turns(runners, seconds, TURNS, PAUSE_SECONDS)
                times = [runner.result()["ms"] for runner in runners]
                speed = times[1] / times[0] if call.theirs else None
                yield {**job, "runners": r.results_of(runners), "speed": speed}


def format_row(result: dict) -> str:
    ours, *theirs = (f"{runner['ms']:.4g}" for runner in result["runners"].values())
    against = [*theirs, f"{result['speed']:.2f}×"] if theirs else ["", ""]
    order = "channels-last" if result["channels_last"] else "C"
    return ROW.format(result["call"], order, ours, *against)


def parse_arguments() -> argparse.Namespace:
    parser = r.new_parser("functions", __doc__)
    about = f"of functions, or of the groups {', '.join(GROUPS)} (default: all)"
    parser.add_argument("names", nargs="*", help=about)
    about = "time each call between other ops, not on leaves"
    parser.add_argument("--inside-net", action="store_true", help=about)
    r.add_timing_options(parser, seconds=0.12)
    args = parser.parse_args()
    if unknown := [name for name in args.names if not calls_named(name)]:
        parser.error(f"no call uses F.{unknown[0]}, and the groups are {', '.join(GROUPS)}.")
    r.require_linux(parser)
    r.require_packages(parser, "torch")
    return args


def main() -> None:
    args = parse_arguments()
    calls = dict.fromkeys(call for name in args.names or GROUPS for call in calls_named(name))
    print(HEADER, flush=True)
    results = []
    for result in sweep(list(calls), args.inside_net, args.seconds, args.threads, args.avx2):
        results.append(result)
        print(format_row(result), flush=True)
    raced = sorted((result for result in results if result["speed"]), key=lambda of: of["speed"])
    if slow := [result for result in raced if result["speed"] < TARGET]:
        print(f"\nUnder {TARGET}×, {len(slow)} of {len(raced)}:", *map(format_row, slow), sep="\n")
    if speeds := [result["speed"] for result in raced]:
        speed = statistics.geometric_mean(speeds)
        print(f"\nGeometric mean: {speed:.2f}×, lowest: {speeds[0]:.2f}×, on {r.cpu_name()}")
        r.print_setup(raced[0]["runners"])
    r.save(args.json, {"calls": results})


if __name__ == "__main__":
    main()
