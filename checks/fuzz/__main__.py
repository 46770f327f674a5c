"""The command line. The same seed gives the same input."""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

from checks.fuzz import datasets, formats, snapshots
from checks.fuzz.harness import attempt, outcomes

INPUTS = {
    datasets.idx: 3000,
    datasets.cifar_archive: 1000,
    datasets.cifar_folder: 400,
    datasets.label_list: 3000,
    formats.npz_zip: 1000,
    formats.npy_header: 1000,
    formats.hdf5_structure: 300,
    formats.hdf5_bytes: 500,
    formats.safetensors: 1000,
    snapshots.snapshot_npz: 400,
    snapshots.snapshot_hdf5: 30,
}
ENOUGH_TO_EXPECT_BOTH = 100


def main():
    trials = {trial.__name__: trial for trial in INPUTS}
    parser = argparse.ArgumentParser(prog="python -m checks.fuzz", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=trials, default=list(trials))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of inputs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first input")
    parser.add_argument("--replay", type=Path, metavar="DIR", help="run one input, uncapped, here")
    args = parser.parse_args()
    warnings.simplefilter("error")
    failures = 0
    for name in args.only:
        if args.replay:
            print(attempt(trials[name], args.seed, args.replay / name))
            continue
        count, tally = max(1, round(INPUTS[trials[name]] * args.scale)), Counter()
        for seed, outcome in outcomes(trials[name], range(args.seed, args.seed + count)):
            tally[outcome if outcome in ("read", "refused") else "failed"] += 1
            if outcome not in ("read", "refused"):
                print(f"--only {name} --seed {seed}: {outcome}", flush=True)
        kinds = ", ".join(f"{tally[kind]} {kind}" for kind in ("read", "refused", "failed"))
        print(f"{name}: {count} inputs, {kinds}", flush=True)
        failures += tally["failed"]
        if count >= ENOUGH_TO_EXPECT_BOTH and not (tally["read"] and tally["refused"]):
            print(f"{name}: a sound reader takes some of these inputs, and refuses others.")
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
