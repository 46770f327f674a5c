"""Trainers on several ranks: their snapshots, their output and their triggers."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import serializers, training
from tests.distributed.launch import launch


def run(ranks, folder, what):
    return launch(ranks, "-m", "tests.distributed.snapshot_ranks", folder, what)


def names(folder):
    return {path.name for path in folder.glob("[!.]*")}


@pytest.fixture(scope="module", params=[2, 3])
def job(request, tmp_path_factory):
    """A job is killed in mid-save, and another resumes it. The ranks compare the bits."""
    folder = tmp_path_factory.mktemp("job")
    killed = run(request.param, folder, "die")
    assert killed.returncode != 0
    saved = {name for name in names(folder / "rank0/killed") if name.startswith("snapshot")}
    assert saved == {"snapshot_iter_3", "snapshot_iter_6"}, killed.stderr
    resumed = run(request.param, folder, "check")
    assert resumed.returncode == 0, resumed.stderr
    return request.param, folder


def test_only_rank_0_writes(job):
    _, folder = job
    assert {path.relative_to(folder).parts[0] for path in folder.rglob("*") if path.is_file()} == {
        "rank0"
    }
    assert names(folder / "rank0/unbroken") >= {"log", "cg.dot", "model", "snapshot_iter_12"}
    assert names(folder / "rank0/guarded") == {"log", "best", "snapshot_iter_2"}
    assert names(folder / "rank0/loop") == {"job.4", "job.6"}


def test_one_process_can_load_the_model_but_not_the_job(job):
    ranks, folder = job
    file = folder / "rank0/unbroken/snapshot_iter_12"
    net = nnkit.Sequential(L.Linear(4), L.BatchNormalization(4), F.dropout, L.Linear(3))
    model = L.Classifier(net)
    serializers.load_npz(file, model, path="updater/model:main/")
    with np.load(file) as arrays:
        np.testing.assert_array_equal(net[0].W.array, arrays["updater/model:main/predictor/0/W"])
        assert [key for key in arrays if key.endswith("0/W")] == [
            "updater/model:main/predictor/0/W"
        ]
    iterator = nnkit.iterators.SerialIterator([0], 1)
    trainer = training.Trainer(
        training.StandardUpdater(iterator, nnkit.optimizers.Adam().setup(model))
    )
    with pytest.raises(ValueError, match=f"job of {ranks} ranks, but this one has 1"):
        serializers.load_npz(file, trainer)


@pytest.mark.parametrize("job", [3], indirect=True)
def test_another_number_of_ranks_is_refused(job):
    result = run(2, job[1], "load")
    assert result.returncode != 0
    assert "job of 3 ranks, but this one has 2" in result.stderr
