"""Trains models of ChainerCV, ChainerRL and chainer-chemistry through ``nnkit run``.

It fails if a loss is over 1e-3 of itself from Chainer's. The libraries are downloaded once, into
``build/chainer-libraries``. ``--record PYTHON`` takes the losses from that Python's Chainer, which
also needs SciPy and Pillow.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

LIMIT = 1e-3
ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "build" / "chainer-libraries"
PROGRAM = ROOT / "checks" / "libraries" / "train.py"
RECORDED = PROGRAM.with_name("losses.json")

CHAINERCV = "0.13.1"
LIBRARIES = ["chainerrl==0.8.0", "chainer-chemistry==0.7.1", "gym==0.17.3"]
THEIR_IMPORTS = ["cached-property", "cloudpickle", "filelock", "six", "tqdm"]


def environment(*paths: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def install() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tools, target = scratch / "tools", scratch / "libraries"

        def pip(command: str, *args: object) -> None:
            line = [sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *map(str, args)]
            subprocess.run(line, env=environment(tools), check=True)

        pip("install", "--target", tools, "setuptools==75.8.0")  # ChainerCV needs pkg_resources
        pip("install", "--target", target, *LIBRARIES, *THEIR_IMPORTS)

        # ChainerCV's one C file does not compile on Python 3.11. It serves only the GPU.
        pip("download", "--no-build-isolation", "--dest", scratch, f"chainercv=={CHAINERCV}")
        with tarfile.open(scratch / f"chainercv-{CHAINERCV}.tar.gz") as archive:
            archive.extractall(scratch, filter="data")
        for part in "chainercv", "chainercv.egg-info":
            shutil.move(scratch / f"chainercv-{CHAINERCV}" / part, target)
        (target / "chainercv/utils/bbox/_nms_gpu_post.py").write_text("_nms_gpu_post = None\n")

        FOLDER.parent.mkdir(exist_ok=True)
        shutil.move(target, FOLDER)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", metavar="PYTHON")
    oracle = parser.parse_args().record
    if not FOLDER.exists():
        install()
    if oracle:
        return subprocess.run([oracle, PROGRAM, RECORDED], env=environment(FOLDER)).returncode

    results = FOLDER / "losses.json"
    command = [sys.executable, "-m", "nnkit", "run", str(PROGRAM), str(results)]
    subprocess.run(command, env=environment(ROOT, FOLDER), check=True)
    losses, errors = json.loads(results.read_text()), []
    for name, expected in json.loads(RECORDED.read_text()).items():
        errors.append(np.abs(np.divide(losses[name], expected) - 1).max())
        print(
            f"{name:24} last loss {losses[name][-1]:.6f}, at most {errors[-1]:.1e} from Chainer's"
        )
    return 0 if all(error <= LIMIT for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
