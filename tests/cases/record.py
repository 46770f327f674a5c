"""Records what the oracles give for the rows of some families, into ``recorded/FAMILY.npz``.

Run it from the repository's root, with a Python that has Chainer 7.8.1 or PyTorch:

    python -m tests.cases.record convolution pooling

Rows whose oracle this Python lacks keep their recordings.
"""

import argparse
import importlib
import importlib.util

import numpy as np

from tests.cases import families, recorded, recording_path


def oracle_results(row):
    if row.oracle is None:
        return {}
    if importlib.util.find_spec(row.oracle) is None:
        kept = recorded(row)
        if not kept:
            print(f"{row.id} still needs a run with {row.oracle}")
        return kept
    toolkit = importlib.import_module(row.oracle)
    return row.run_torch(toolkit) if row.oracle == "torch" else row.run(toolkit)


def main():
    table = families()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", choices=sorted(table))
    for family in parser.parse_args().families:
        arrays = {
            f"{row.seed}:{name}": array
            for row in table[family]
            for name, array in oracle_results(row).items()
        }
        np.savez_compressed(recording_path(family), **arrays)


if __name__ == "__main__":
    main()
