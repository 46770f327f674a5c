"""The command line: ``python -m nnkit COMMAND``."""

import argparse
import platform

import numpy as np

from nnkit import _devices
from nnkit._kernels.cpu import runtime
from nnkit._version import __version__


def _gpu_rows() -> dict[str, str]:
    """Returns CuPy's version and the GPUs, or why there are none."""
    rows, gpus = {}, []
    try:
        cupy = _devices.import_cupy()
        rows["CuPy"] = cupy.__version__
        for i in range(_devices.count_gpus()):
            name = cupy.cuda.runtime.getDeviceProperties(i)["name"].decode()
            gpus.append(f"@cupy:{i} ({name})")
    except RuntimeError as error:
        rows["No GPU"] = " ".join(str(error).split())
    return {"Devices": ", ".join(["@numpy (cpu)", *gpus]), **rows}


def info(args: argparse.Namespace) -> None:
    """Print versions, instruction set, threads and devices."""
    rows = {
        "nnkit": __version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "Platform": platform.platform(),
        "Instruction set": runtime.get_isa(),
        "Threads": runtime.get_num_threads(),
        **_gpu_rows(),
    }
    for name, value in rows.items():
        print(f"{name + ':':<17}{value}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m nnkit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("info", help=info.__doc__).set_defaults(run=info)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
