"""Times forward plus backward of random convolution layers, in nnkit and in PyTorch. Needs Linux.

Backward finds the gradients of the input, the weights and the bias. Each runner has the input and
the output's gradient in its own memory format beforehand. Speed is against PyTorch's faster format
for that layer. A layer reads: input shape → output channels, kernel, stride, pad, dilation, groups.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import runners as r
from benchmarks.layers import Convolution, draw_layers

TURNS = 3
PAUSE_SECONDS = 0.03  # shorter than the race's: no BLAS threads, which spin longest, run here
WORST = 10
ROW = "{:>3} {:<44} {:>7} {:>9} {:>11} {:>14} {:>7}"
HEADER = ROW.format("", "layer", "GFLOP", "nnkit ms", "torch NCHW", "channels-last", "speed")


def sweep(
    layers: dict[int, Convolution], seconds: float, threads: int | None, avx2: bool
) -> Iterator[dict]:
    with ExitStack() as stack:
        runners = []
        for index, layer in layers.items():
            job = {"layer": dataclasses.asdict(layer), "warm_up": 2}
            if runners:
                for runner in runners:
                    runner.prepare(job)
            else:
                runners = r.line_up(r.PEERS, job, stack, threads, avx2)
            r.take_turns(runners, seconds, TURNS, PAUSE_SECONDS)
            result = r.compare(r.results_of(runners))
            del result["memory"]  # a worker's peak is that of its largest layer so far
            yield {"index": index, "name": str(layer), "gflop": layer.gflop, **job, **result}


def format_row(result: dict) -> str:
    times = [f"{runner['ms']:.4g}" for runner in result["runners"].values()]
    gflop, speed = f"{result['gflop']:.3f}", f"{result['speed']:.2f}×"
    return ROW.format(result["index"], result["name"], gflop, *times, speed)


def parse_arguments() -> argparse.Namespace:
    parser = r.new_parser("sweep", __doc__)
    parser.add_argument("indices", nargs="*", type=int, help="of the layers to run (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="of the draw (default: 0)")
    parser.add_argument("--count", type=r.positive(int), default=100, help="(default: 100)")
    parser.add_argument("--list", action="store_true", help="print the layers and time nothing")
    r.add_timing_options(parser, seconds=0.2)
    args = parser.parse_args()
    if outside := [index for index in args.indices if not 0 <= index < args.count]:
        parser.error(f"there is no layer {outside[0]}. Choose from 0 to {args.count - 1}.")
    if not args.list:
        r.require_linux(parser)
        r.require_packages(parser, "torch")
    return args


def main() -> None:
    args = parse_arguments()
    drawn = draw_layers(args.seed, args.count)
    layers = {index: drawn[index] for index in args.indices or range(args.count)}
    if args.list:
        for index, layer in layers.items():
            print(f"{index:>3} {layer!s:<44} {layer.gflop:7.3f} GFLOP {layer.megabytes:5.1f} MB")
        return
    print(HEADER, flush=True)
    results = []
    for result in sweep(layers, args.seconds, args.threads, args.avx2):
        results.append(result)
        print(format_row(result), flush=True)
    if len(results) > WORST:
        worst = sorted(results, key=lambda result: result["speed"])[:WORST]
        print(f"\nThe worst {WORST}:", *map(format_row, worst), sep="\n")
    speeds = [result["speed"] for result in results]
    speed = statistics.geometric_mean(speeds)
    print(f"\nGeometric mean: {speed:.2f}×, lowest: {min(speeds):.2f}×, on {r.cpu_name()}")
    r.print_setup(results[-1]["runners"])
    r.save(args.json, {"seed": args.seed, "speed": speed, "layers": results})


if __name__ == "__main__":
    main()
