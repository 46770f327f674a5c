"""Records what the programs here log under Chainer 7.8.1, in ``recorded.json``.

Run it with a Python that has Chainer: ``python tests/compat/programs/record.py``.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECORDED = HERE / "recorded.json"

# Dropout is off, since the two toolkits draw different masks from one seed.
ARGUMENTS = {
    "v1_bars.py": ["--dropout", "0"],
    "convnet.py": [],
    "trainer.py": [],
    "gan.py": [],
    "language_model.py": ["--dropout", "0"],
    "swish.py": [],
}
TRANSLATIONS = {"v1_bars.py": "v1_bars_in_v7.py"}  # for what Chainer 7 cannot run


def logged(output, folder):
    """The series that a run printed as ``name=value``, or that its trainer wrote to the log."""
    pairs = re.findall(r"(\w+)=([^\s,]+)", output)
    log = Path(folder, "result", "log")
    if log.exists():
        pairs = [pair for entry in json.loads(log.read_text()) for pair in entry.items()]
    series = {}
    for name, value in pairs:
        if name != "elapsed_time":
            series.setdefault(name, []).append(round(float(value), 6))
    return series


def record(program):
    command = [sys.executable, HERE / TRANSLATIONS.get(program, program), *ARGUMENTS[program]]
    with tempfile.TemporaryDirectory() as folder:
        return logged(subprocess.check_output(command, cwd=folder, text=True), folder)


if __name__ == "__main__":
    lines = [f'"{program}": {json.dumps(record(program))}' for program in ARGUMENTS]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
