"""The command line: ``python -m nnkit COMMAND``."""

import argparse
import platform
import sys

import numpy as np

from nnkit._base import devices
from nnkit._base.version import __version__
from nnkit._kernels.cpu.isa import get_isa
from nnkit._kernels.cpu.threads import get_num_threads


def _gpu_rows() -> dict[str, str]:
    """Returns CuPy's version and the GPUs, or why there are none."""
    rows, gpus = {}, []
    try:
        cupy = devices.import_cupy()
        rows["CuPy"] = cupy.__version__
        for i in range(devices.count_gpus()):
            name = cupy.cuda.runtime.getDeviceProperties(i)["name"].decode()
            try:
                gpus.append(f"{devices.get_device(i)} ({name})")
            except RuntimeError as error:
                rows[f"Not GPU {i}"] = f"{name}. {error}"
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
        "Instruction set": get_isa(),
        "Threads": get_num_threads(),
        **_gpu_rows(),
    }
    for name, value in rows.items():
        print(f"{name + ':':<17}{value}")


def run(args: argparse.Namespace) -> None:
    """Run a Chainer program on nnkit."""
    from nnkit.compat import _run

    _run.run(args.program, args.arguments, args.is_module)


def check(args: argparse.Namespace) -> None:
    """List the Chainer names that a program uses and nnkit lacks."""
    from nnkit.compat import _check

    sys.exit(_check.check(args.paths))


def _split_after_program(words: list[str]) -> tuple[list[str], list[str]]:
    """Sets a program's own arguments aside, since argparse would act on ``--help`` and ``--``."""
    if words[:1] == ["run"]:
        for i, word in enumerate(words[1:], 1):
            if not word.startswith("-"):
                return words[: i + 1], words[i + 1 :]
    return words, []


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m nnkit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("info", help=info.__doc__).set_defaults(run=info)

    command = commands.add_parser(
        "run", help=run.__doc__, usage="%(prog)s [-h] [-m] PROGRAM [ARGUMENT ...]"
    )
    command.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    command.add_argument(
        "program", metavar="PROGRAM", help="a script, or a folder with __main__.py"
    )
    command.set_defaults(run=run)

    command = commands.add_parser(
        "check",
        help=check.__doc__,
        epilog="Exit code: 1 if a name is missing, else 2 if a file could not be read, else 0.",
    )
    command.add_argument("paths", metavar="PATH", nargs="+", help="a script, notebook or folder")
    command.set_defaults(run=check)
    return parser


def main() -> None:
    words, arguments = _split_after_program(sys.argv[1:])
    args = _parser().parse_args(words, argparse.Namespace(arguments=arguments))
    args.run(args)


if __name__ == "__main__":
    main()
