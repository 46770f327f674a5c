"""A slice of ``make fuzz``, and proof that its harness sees each kind of failure."""

import sys

import pytest

from tests.kernels.process import output_of, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

FAULTY_READERS = """
import ctypes, itertools, json, time
from checks.fuzz.formats import loads
from checks.fuzz.harness import outcomes, refuses
from nnkit import serializers
from tests.serializers.parts import Values

def changes_then_refuses(path, target):
    target.a = 1
    path.write_bytes(b"")
    serializers.load_npz(path, target)

for trial in [
    lambda rng, folder: bytearray(1 << 30),
    lambda rng, folder: sum(itertools.repeat(0)),
    lambda rng, folder: ctypes.string_at(0),
    lambda rng, folder: refuses(lambda: json.loads("{"), ""),
    lambda rng, folder: refuses(lambda: serializers.NpzDeserializer({"__nnkit_format__": 0}), "?"),
    lambda rng, folder: loads(changes_then_refuses, folder / "a", Values(a=0)),
]:
    print(*(outcome for _, outcome in outcomes(trial, range(1), seconds=0.3)))
"""


def test_the_harness_catches_each_kind_of_failure():
    signs = ["MemoryError", "hang", "crash", "JSONDecodeError", "name the file", "changed"]
    for sign, line in zip(signs, output_of("-c", FAULTY_READERS).splitlines(), strict=True):
        assert sign in line


def test_a_slice():
    process = run_python("-m", "checks.fuzz", "--scale", 0.025)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count(" 0 failed") == 11
