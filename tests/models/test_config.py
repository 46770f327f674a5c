"""timm's config.json, in each of its forms."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from nnkit import models, serializers
from tests.models.published import scores
from tests.models.weights import images_for

X = images_for("resnet18")[0]
IMAGE = np.random.RandomState(0).rand(3, 50, 80).astype(np.float32)
SETTINGS = {"input_size": [3, 64, 64], "crop_pct": 0.9, "mean": [0, 0.5, 1], "std": [1, 2, 4]}


@pytest.fixture
def load(checkpoint, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(checkpoint)

    def load(**config):
        (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18"} | config))
        return models.resnet18(tmp_path)

    return load


@pytest.mark.parametrize(
    "config",
    [
        {"pretrained_cfg": SETTINGS},
        SETTINGS | {"num_classes": 20, "labels": ["a"], "pool_size": [2, 2], "classifier": "fc"},
        SETTINGS | {"architecture": "resnet18.a1_in1k", "pretrained_cfg": None},
    ],
)
def test_each_form_sets_the_preprocessing(load, config):
    preprocess = load(**config).preprocess
    assert (preprocess.transforms[0].size, preprocess.transforms[0].interpolation) == (
        71,
        "bicubic",
    )
    assert_allclose(preprocess(IMAGE * 0 + 1)[:, 63, 63], [1, 0.25, 0], atol=1e-6)


@pytest.mark.parametrize(
    "mode, image, resized",
    [
        ("center", (50, 80), (80, 128)),
        ("center", (90, 30), (120, 40)),
        ("squash", (9, 8), (80, 40)),
    ],
)
def test_an_oblong_input_is_resized_as_timm_does(load, mode, image, resized):
    preprocess = load(input_size=[3, 40, 20], crop_pct=0.5, crop_mode=mode).preprocess
    image = np.zeros((3, *image), np.float32)
    assert preprocess.transforms[0](image).shape[1:] == resized
    assert preprocess(image).shape == (3, 40, 20)


@pytest.mark.parametrize(
    "config, share_of_max",
    [
        ({"model_args": {"output_stride": 32, "act_layer": "relu", "aa_layer": None}}, 0),
        ({"model_args": {"num_classes": 20, "drop_path_rate": 0.1}, "global_pool": "avg"}, 0),
        ({"model_args": {"global_pool": "max"}, "pretrained_cfg": SETTINGS}, 1),
        ({"global_pool": "avgmax"}, 0.5),
    ],
)
def test_the_pooling_is_the_configs(load, config, share_of_max):
    model = load(**config)
    maps = scores(model.features, X)
    expected = share_of_max * maps.max(axis=(2, 3)) + (1 - share_of_max) * maps.mean(axis=(2, 3))
    assert_allclose(scores(model.embed, X), expected, atol=1e-5)


def test_grey_images_and_dropout(load, checkpoint, tmp_path):
    arrays = load_file(checkpoint)
    arrays["conv1.weight"] = arrays["conv1.weight"].sum(axis=1, keepdims=True)
    (tmp_path / "model.safetensors").unlink()
    save_file(arrays, tmp_path / "model.safetensors")
    model = load(model_args={"in_chans": 1, "drop_rate": 0.25}, pretrained_cfg=SETTINGS)
    assert model.dropout == 0.25 and model.preprocess(IMAGE[:1]).shape == (1, 64, 64)
    expected = scores(models.resnet18(checkpoint), X[:, :1].repeat(3, axis=1))
    assert_allclose(scores(model, X[:, :1]), expected, atol=1e-4)


@pytest.mark.parametrize(
    "config, message",
    [
        ({"model_args": {"output_stride": 8}}, "output_stride=8, which nnkit cannot build"),
        ({"model_args": {"act_layer": "silu", "avg_down": True}}, "'silu', avg_down=True"),
        ({"model_args": {"aa_layer": "blur"}, "pretrained_cfg": SETTINGS}, "aa_layer='blur'"),
        ({"model_args": {"drop_rate": 2}}, "drop_rate"),
        ({"model_args": ["output_stride"]}, "Cannot use"),
        ({"global_pool": "catavgmax"}, "global_pool='catavgmax'"),
        ({"crop_mode": "border"}, "crop_mode"),
        ({"crop_pct": 1.15}, "crop_pct"),
        ({"input_size": [3, 40, 20], "interpolation": "random"}, "interpolation"),
    ],
)
def test_what_cannot_be_built_is_refused(load, config, message):
    with pytest.raises(ValueError, match=message):
        load(**config)


@pytest.mark.parametrize("save", [serializers.save_npz, serializers.save_safetensors])
def test_saved_weights_keep_their_pooling(load, tmp_path, save):
    save(tmp_path / "saved", model := load(global_pool="max"))
    assert_array_equal(scores(models.resnet18(tmp_path / "saved"), X), scores(model, X))


@pytest.mark.parametrize("save", [serializers.save_npz, serializers.save_safetensors])
@pytest.mark.parametrize("size", [[3, 64, 64], [3, 40, 20]])
def test_saved_weights_keep_their_preprocessing(load, tmp_path, save, size):
    save(tmp_path / "saved", model := load(**SETTINGS | {"input_size": size}))
    twin = models.resnet18(tmp_path / "saved")
    assert_array_equal(twin.preprocess(IMAGE), model.preprocess(IMAGE))


def test_a_file_without_one_and_a_failed_load_leave_the_preprocessing(load, checkpoint, tmp_path):
    model, plain = load(**SETTINGS), models.resnet18(checkpoint)
    serializers.save_safetensors(tmp_path / "plain", plain)
    serializers.load_safetensors(tmp_path / "plain", model)
    serializers.save_npz(tmp_path / "saved", model, compression=False)
    plain.replace_head(3)
    with pytest.raises(ValueError, match="head/W"):
        serializers.load_npz(tmp_path / "saved", plain)
    assert [each.preprocess.transforms[0].size for each in (model, plain)] == [71, 256]
