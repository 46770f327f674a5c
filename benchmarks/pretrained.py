"""Races published models against transformers on PyTorch. It downloads them, 360 MB in all.

MiniLM is fine-tuned as a classifier, with dropout and AdamW. SmolLM2 continues 16 tokens by 64,
greedily, and the time for each includes its share of the prompt's. Both compute in float32.
"bfloat16" is transformers with the weights as they are published, which halves what it reads.
"""

from contextlib import ExitStack

from benchmarks import limits
from benchmarks import runners as r

JOBS = {
    "MiniLM, 16 texts of 64 to 128 tokens": {"tune": [16, 64, 128]},
    "MiniLM, 16 texts of 128": {"tune": [16, 128, 128]},
    "MiniLM, 32 texts of 16 to 32": {"tune": [32, 16, 32]},
    "SmolLM2, a token": {"decode": 1},
    "SmolLM2, a token of 4 texts": {"decode": 4},
}
DECODER_BYTES = 4 * 134_515_008


def race(job: dict, seconds: float, threads: int | None, avx2: bool) -> dict[str, dict]:
    peers = ["transformers", "transformers+untrimmed"] + ["transformers-bfloat16"] * (
        "decode" in job
    )
    with ExitStack() as stack:
        runners = r.line_up(
            peers, job | {"warm_up": 2 if "tune" in job else 1}, stack, threads, avx2
        )
        r.take_turns(runners, seconds)
        return r.results_of(runners)


def main() -> None:
    parser = r.new_parser("pretrained", __doc__)
    r.add_timing_options(parser, seconds=2)
    args = parser.parse_args()
    r.require_linux(parser)
    r.require_packages(parser, "torch", "transformers")
    results = {name: race(job, args.seconds, args.threads, args.avx2) for name, job in JOBS.items()}
    rows = []
    for name, result in results.items():
        ours, half = result["nnkit"]["ms"], result.get("transformers-bfloat16")
        theirs = min(result[peer]["ms"] for peer in ("transformers", "transformers+untrimmed"))
        times = r.figure(ours), r.figure(theirs), f"{theirs / ours:.2f}×"
        rows.append([name, *times, r.figure(half["ms"]) if half else ""])
    print(r.markdown(["Job", "nnkit ms", "transformers ms", "Speed", "bfloat16 ms"], rows))
    floor = 1000 * DECODER_BYTES / limits.bytes_read_per_second()
    print(f"\nReading SmolLM2's weights once takes {r.figure(floor)} ms.")
    r.save(args.json, {"jobs": results, "read_ms": floor})


if __name__ == "__main__":
    main()
