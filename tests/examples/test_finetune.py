"""The example and its page, on random weights."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import nnkit
from tests import pages
from tests.examples.clothes import write_photos
from tests.kernels.process import error_of, output_of
from tests.models.published import scores, write_checkpoint

*TRAINING, DEPLOYING = pages.blocks_of("docs/finetune.md")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    write_checkpoint(folder / "model.safetensors", "resnet18")
    config = {"pretrained_cfg": {"input_size": [3, 32, 32], "interpolation": "bicubic"}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def check_deployment(model, photos):
    """Runs the page's last block on the files in the current folder, and returns its accuracy."""
    assert "nnkit" not in DEPLOYING
    deployed = pages.run([DEPLOYING])
    x, _ = nnkit.dataset.concat_examples(photos[:])
    assert abs(np.stack([deployed["prepare"](path) for path in photos.paths]) - x).mean() < 0.01
    (exported,) = deployed["session"].run(["scores"], {"images": x})
    np.testing.assert_allclose(exported, scores(model, x), rtol=1e-4, atol=1e-4)
    names = deployed["classify"](photos.paths)
    return np.mean([name == Path(path).parent.name for name, path in zip(names, photos.paths)])


def test_the_example_learns_and_deploys(weights, tmp_path, monkeypatch):
    options = "--weights", weights, "--size", 32, "--epochs", 10, "--out", tmp_path
    printed = output_of("examples/finetune.py", write_photos(tmp_path / "photos", 20), *options)
    head, last_stage = map(float, re.findall(r"accuracy ([\d.]+)%", printed))
    assert head > 70 and last_stage > 70
    assert (tmp_path / "predictions.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.chdir(tmp_path)
    unseen = write_photos(tmp_path / "unseen", 10, start=100)
    photos = nnkit.datasets.ImageFolder(unseen, nnkit.models.resnet18(weights).preprocess)
    assert check_deployment(nnkit.models.resnet18("weights.safetensors"), photos) > 0.7


def test_the_page_runs(weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", 5)
    np.random.seed(0)
    blocks = [block.replace('"timm/resnet18.a1_in1k"', "weights") for block in TRAINING]
    page = pages.run(blocks, weights=weights)
    check_deployment(page["model"], page["photos"])


def test_a_missing_folder_is_named(weights, tmp_path):
    folder = tmp_path / "missing"
    options = "--weights", weights, "--out", tmp_path
    assert str(folder) in error_of("examples/finetune.py", folder, *options)
