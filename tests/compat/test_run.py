"""``python -m nnkit run`` starts a program as Python does."""

import multiprocessing
import os
import subprocess
import sys

import pytest

from tests.kernels.process import ROOT

REPORT = """
import atexit, pickle, sys

class Mine:
    pass

print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(sorted(globals()), type(__loader__).__name__, type(__builtins__))
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine()))) is Mine))
"""

WORKERS = """
import collections, multiprocessing
import chainer.links as L
import numpy as np

def work(link):
    return type(link) is L.Linear and np.float is float and int(np.ones(1)) == 1

if __name__ == "__main__":
    assert np.object is object and np.asscalar(np.ones(1)) == 1 and np.product([2, 3]) == 6
    assert isinstance([], collections.Iterable)
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(method, pool.apply_async(work, [L.Linear(1, 1)]).get(100))
"""


def python(folder, *args):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *args], cwd=folder, env=env, capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("command", "ending", "fails"),
    [
        ("app/train.py --help -- -m x", "", False),
        ("-m app.train -- -h", "sys.exit(3)", True),
        ("app a", "sys.exit('stopped')", True),
        ("./app/train.py", "def f():\n    1 / 0\nf()", True),
        ("-m app", "raise ValueError from KeyError()", True),
        ("app/train.py", "raise KeyboardInterrupt", True),
        ("app/train.py", "print 'old'", True),
        ("-m nothing", "", True),
    ],
)
def test_a_program_cannot_tell_run_from_python(tmp_path, command, ending, fails):
    (tmp_path / "app").mkdir()
    for name in "train.py", "__main__.py":
        (tmp_path / "app" / name).write_text(REPORT + ending + "\n")
    expected = python(tmp_path, *command.split())
    assert bool(expected[0]) == fails
    assert python(tmp_path, "-m", "nnkit", "run", *command.split()) == expected


def test_a_missing_script(tmp_path):
    code, _, error = python(tmp_path, "-m", "nnkit", "run", "nothing.py")
    assert code == 2 and "can't open file" in error and "Traceback" not in error


def test_workers_have_chainer_and_numpys_old_names(tmp_path):
    (tmp_path / "train.py").write_text(WORKERS)
    code, output, error = python(tmp_path, "-m", "nnkit", "run", "train.py")
    assert code == 0, error
    assert output.splitlines() == [f"{way} True" for way in multiprocessing.get_all_start_methods()]
