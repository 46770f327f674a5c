"""The parts of `make gpu-check` that can run with no GPU."""

import json
import time

import pytest

from checks import gpu_check
from tests.kernels.process import output_of, run_python


@pytest.mark.parametrize(
    ("second", "seconds", "status"),
    [("pass", 60, "passed"), ("1 / 0", 60, "failed"), ("while 1: pass", 1, "out of time")],
)
def test_a_step_is_as_bad_as_its_worst_process(second, seconds, status):
    step = gpu_check.run("", [["-c", "pass"], ["-c", second]], time.monotonic() + seconds)
    assert step.status == status
    assert ("ZeroDivisionError" in step.output) == (status == "failed")


def test_the_host_does_not_pass_for_a_gpu(on_host, tmp_path):
    assert run_python("-m", "checks.gpu_check", OUT=str(tmp_path)).returncode == 1
    assert "A real GPU and pytest: failed" in (tmp_path / "gpu-check.md").read_text()
    process = run_python("-m", "pytest", __file__, "--require-gpu", "--collect-only")
    assert process.returncode == 1 and "--require-gpu, but" in process.stderr


def test_shards_hold_every_test_once():
    def collected(*options):
        output = output_of("-m", "pytest", "tests/test_cli.py", "--collect-only", "-q", *options)
        return [line for line in output.splitlines() if "::" in line]

    assert sorted(collected("--shard=0/2") + collected("--shard=1/2")) == sorted(collected()) != []


def test_nnkits_side_of_the_race_runs_on_the_device():
    requests = '{"train": "tiny", "gpu": 0}\n{"seconds": 0}'
    program = (
        "import io, sys; from tests.gpu import ways; ways.import_cupy(); "
        f"from benchmarks import worker; sys.stdin = io.StringIO({requests!r}); "
        "worker.main('nnkit')"
    )
    description, turn = map(json.loads, output_of("-c", program).splitlines())
    assert description["isa"].startswith("CuPy") and len(turn["times"]) == 1
