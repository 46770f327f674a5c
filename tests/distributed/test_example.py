"""The example, the page's script and the benchmark, on two ranks."""

import json
import re

import numpy as np
import pytest

from examples.make_sample import SAMPLE, write_sample
from nnkit import models
from tests import pages
from tests.distributed.launch import launch
from tests.kernels.process import output_of

PAGE = "docs/distributed.md"


def train(data, out, *options):
    job = launch(2, "examples/train_distributed.py", "--data", data, "--out", out, *options)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("test/main/accuracy") == 1  # one rank prints
    return [entry["test/main/accuracy"] for entry in json.loads((out / "log").read_text())]


def test_the_example_learns_and_resumes(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    write_sample(SAMPLE, tmp_path, 32, 10)
    accuracies = train(tmp_path, whole, "--epochs", 4)
    assert len(accuracies) == 4 and accuracies[-1] > 0.5
    assert (whole / "accuracy.png").read_bytes().startswith(b"\x89PNG")

    train(tmp_path, broken, "--epochs", 1)
    first = json.loads((broken / "log").read_text())[0]
    assert train(tmp_path, broken, "--epochs", 4, "--resume") == accuracies
    assert json.loads((broken / "log").read_text())[0] == first  # its time too, so not run again
    with np.load(whole / "model.npz") as expected, np.load(broken / "model.npz") as resumed:
        np.testing.assert_equal(dict(resumed), dict(expected))


def test_the_pages_script_runs(tmp_path):
    job = launch(2, *pages.python_arguments(pages.blocks_of(PAGE), tmp_path))
    assert job.returncode == 0, job.stderr
    assert json.loads((tmp_path / "result/log").read_text())[-1]["validation/main/accuracy"] > 0.8


def test_the_pages_estimate_follows_its_formula():
    page, count = pages.text_of(PAGE), models.resnet18().count_params()
    assert f"{count:,} parameters" in page
    rows = re.findall(r"^\| (\d+) \|((?: \d+ ms, \d+% \|){4})$", page, re.MULTILINE)
    assert len(rows) == 4
    for machines, cells in rows:
        times = [
            2 * (1 - 1 / int(machines)) * count * bits / (gigabits * 1e6)
            for gigabits in (10, 100)
            for bits in (32, 16)
        ]
        assert cells == "".join(f" {ms:.0f} ms, {334 / (334 + ms):.0%} |" for ms in times)


def test_the_benchmark_runs(tmp_path):
    pytest.importorskip("mpi4py")
    path = tmp_path / "result.json"
    printed = output_of("-m", "benchmarks.distributed", "tiny", "--steps", 3, "--json", path)
    result = json.loads(path.read_text())
    assert result["efficiency"]["together"] == result["ms"]["alone"] / result["ms"]["together"]
    assert f"{result['efficiency']['control']:.0%}" in printed
