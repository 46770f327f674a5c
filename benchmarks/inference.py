"""Times ResNet-18 on one image in nnkit, PyTorch and ONNX Runtime. Needs Linux.

All three are in evaluation mode and record no graph. ONNX Runtime runs PyTorch's net, exported,
with batch norm folded into the convolutions. Nothing here holds it to AVX2, so --avx2 leaves it
out.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import runners as r
from benchmarks.workloads import WORKLOADS

WORKLOAD = "resnet18"
WARM_UP_STEPS = 10


def measure(seconds: float, threads: int | None, avx2: bool) -> dict:
    with ExitStack() as stack:
        peers, job = r.PEERS, {"infer": WORKLOAD, "warm_up": WARM_UP_STEPS}
        if not avx2:
            from benchmarks import torch_side

            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "net.onnx"
            torch_side.export_onnx(WORKLOADS[WORKLOAD], path)
            peers, job = (*peers, "onnxruntime"), job | {"onnx": str(path)}
        runners = r.line_up(peers, job, stack, threads, avx2)
        r.take_turns(runners, seconds)
    return r.compare(r.results_of(runners))


def tables(report: dict) -> str:
    ours = report["runners"]["nnkit"]["ms"]
    rows = [
        [
            f"{r.TITLES[name]} {result['version']}",
            f"{result['ms']:.2f}",
            "" if name == "nnkit" else f"{result['ms'] / ours:.2f}×",
        ]
        for name, result in report["runners"].items()
    ]
    return r.markdown(["ResNet-18, one image", "ms", "nnkit's speed"], rows)


def main() -> None:
    parser = r.new_parser("inference", __doc__)
    r.add_timing_options(parser, seconds=5)
    args = parser.parse_args()
    r.require_linux(parser)
    r.require_packages(parser, "torch", *([] if args.avx2 else ["onnx", "onnxruntime"]))
    report = measure(args.seconds, args.threads, args.avx2)
    print(tables(report))
    print(f"\nAgainst PyTorch's faster format: {report['speed']:.2f}×, on {r.cpu_name()}")
    r.print_setup(report["runners"])
    r.save(args.json, report)


if __name__ == "__main__":
    main()
