"""Checks a built wheel's size, tags and contents: ``python -m checks.wheel dist/*.whl``."""

import sys
import zipfile
from pathlib import Path

MAX_BYTES = 5_000_000


def faults(wheel: Path) -> list[str]:
    """Returns what is wrong with the wheel."""
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    extensions = [name for name in names if name.startswith("nnkit/") and name.endswith(".so")]
    stable = all(name.endswith(".abi3.so") for name in extensions)
    rules = {
        f"is over {MAX_BYTES / 1e6:g} MB": wheel.stat().st_size <= MAX_BYTES,
        "is not tagged cp311-abi3": "-cp311-abi3-" in wheel.name,
        "has no compiled kernels": bool(extensions),
        "has kernels that only one Python version can load": stable,
        "lacks py.typed": "nnkit/py.typed" in names,
        "installs more than nnkit": all(name.startswith(("nnkit/", "nnkit-")) for name in names),
    }
    return [fault for fault, is_fine in rules.items() if not is_fine]


def main() -> None:
    (wheel,) = map(Path, sys.argv[1:])
    print(f"{wheel}: {wheel.stat().st_size / 1e6:.2f} MB")
    if found := faults(wheel):
        sys.exit("\n".join(f"The wheel {fault}." for fault in found))


if __name__ == "__main__":
    main()
