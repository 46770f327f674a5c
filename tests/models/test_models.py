import copy
import json
import pickle
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest

import nnkit
import nnkit.functions as F
from nnkit import models, serializers
from tests.models.published import RECORDED, scores, write_checkpoint
from tests.models.weights import CLASSES, images_for

X = images_for("resnet18")[0]
EXPECTED = RECORDED["resnet18/torchvision/0"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "library"),
    [
        *((name, "timm") for name in ("resnet18", "resnet34", "resnet50")),
        *((n, library) for n in ("vgg16", "mobilenet_v2") for library in ("torchvision", "timm")),
    ],
)
def test_logits_match_pytorch(tmp_path, name, library):
    path = write_checkpoint(tmp_path / "weights.safetensors", name, library)
    np.random.seed(0)
    model = getattr(models, name)(path)
    path.unlink()
    assert np.random.rand() == np.random.RandomState(0).rand(), "weights were drawn in vain"
    if name.startswith("resnet"):  # one file serves for both
        assert RECORDED[f"{name}/torchvision/shapes"] == RECORDED[f"{name}/timm/shapes"]
    for i, x in enumerate(images_for(name)):
        expected = RECORDED[f"{name}/{library}/{i}"]
        assert abs(expected[0] - expected[1]).max() > 0.5, "the image hardly matters"
        assert_close(scores(model, x), expected)


def test_the_recording_tells_the_default_eps_from_pytorchs(checkpoint):
    model = models.resnet18(checkpoint)
    model.stages[0].bn1.eps = 2e-5
    assert abs(scores(model, X) - EXPECTED).max() > 1e-3


@pytest.mark.parametrize(
    ("make", "params", "width"),
    [(models.resnet18, 11_689_512, 512), (models.mobilenet_v2, 3_504_872, 1280)],
)
def test_a_new_model_can_be_saved_copied_and_exported(tmp_path, make, params, width):
    np.random.seed(0)
    model = make()
    assert model.count_params() == params
    assert model.features(X).shape == (2, width, 2, 2) and model.embed(X).shape == (2, width)
    model.replace_head(3)
    model.freeze_backbone(except_last=1)
    expected = scores(model, X)
    assert expected.shape == (2, 3) and expected.std() > 0
    serializers.save_safetensors(tmp_path / "a.safetensors", model)
    serializers.save_npz(tmp_path / "a.npz", model, compression=False)
    twins = make(tmp_path / "a.safetensors"), make(str(tmp_path / "a.npz"), num_classes=3)
    for twin in *twins, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        np.testing.assert_array_equal(scores(twin, X), expected)
    nnkit.onnx.export(model, X[:1], tmp_path / "a.onnx", ["x"])
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert_close(session.run(None, {"x": X})[0], expected)


def test_num_classes_replaces_only_the_head(checkpoint, tmp_path):
    whole = models.resnet18(checkpoint, CLASSES)
    assert_close(scores(whole, X), EXPECTED)
    left_out = "fc.weight", "fc.bias", "tracked"
    headless = write_checkpoint(tmp_path / "headless", "resnet18", without=left_out)
    for path in checkpoint, headless:
        model = models.resnet18(path, num_classes=3)
        assert model.head.W.shape == (3, 512) and 0.005 < model.head.W.array.std() < 0.008
        np.testing.assert_array_equal(scores(model.embed, X), scores(whole.embed, X))
    with pytest.raises(ValueError, match=r"has no head\. Pass num_classes="):
        models.resnet18(headless)


def test_frozen_stages_stay_and_record_no_graph(checkpoint):
    model = models.resnet18(checkpoint)
    optimizer = nnkit.optimizers.SGD(1e-3).setup(model)

    def state():
        parts = [*model.stages, model.head]
        weights = [next(part.params()).array.copy() for part in parts]
        norms = [next(k for k in stage.links() if hasattr(k, "avg_var")) for stage in model.stages]
        return weights, [norm.avg_var.copy() for norm in norms]

    for frozen, change in [
        (5, model.freeze_backbone),
        (4, lambda: model.freeze_backbone(except_last=1)),
        (0, model.unfreeze_backbone),
    ]:
        change()
        before = state()
        optimizer.update(lambda: F.softmax_cross_entropy(model(X), np.array([0, 1])))
        for old, new in zip(before, state()):
            assert [np.array_equal(a, b) for a, b in zip(old, new)] == [
                i < frozen for i in range(len(old))
            ]
        for i, stage in enumerate(model.stages):
            assert {param.grad is None for param in stage.params()} == {i < frozen}
        h = model.embed(X)
        assert (h.creator is None) == (not h.requires_grad) == (frozen == 5)


def test_preprocess_follows_the_config(checkpoint, tmp_path):
    image = np.full((3, 50, 80), 0.5, np.float32)
    default = models.resnet18(checkpoint).preprocess
    assert (default.transforms[0].size, default.transforms[0].interpolation) == (256, "bilinear")
    assert default(image).shape == (3, 224, 224)
    assert_close(default(image)[:, 0, 0], [0.015 / 0.229, 0.044 / 0.224, 0.094 / 0.225])

    shutil.copy(checkpoint, tmp_path)
    settings = {"input_size": [3, 64, 64], "crop_pct": 0.9, "interpolation": "bicubic"}
    config = {"architecture": "resnet18", "pretrained_cfg": settings | {"mean": 0, "std": 0.25}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    given = models.resnet18(tmp_path).preprocess
    assert (given.transforms[0].size, given.transforms[0].interpolation) == (71, "bicubic")
    assert_close(given(image), np.full((3, 64, 64), 2))

    for text, message in [
        ('{"architecture": "resnetblur18"}', "are a resnetblur18, not a resnet18"),
        ('{"pretrained_cfg": {"crop_pct": 0}}', "Cannot use .*config.json"),
        ("<html>", "Cannot use .*config.json"),
    ]:
        (tmp_path / "config.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            models.resnet18(tmp_path)


def test_bad_arguments_are_explained(checkpoint, tmp_path):
    (tmp_path / "cut").write_bytes(checkpoint.read_bytes()[:100_000])
    with zipfile.ZipFile(tmp_path / "a.pth", "w") as archive:
        archive.writestr("a/data.pkl", "")
    for error, message, call in [
        (ValueError, "(?s)not hold a resnet34.*layer1.2", lambda: models.resnet34(checkpoint)),
        (ValueError, "not hold a mobilenet_v2", lambda: models.mobilenet_v2(checkpoint)),
        (ValueError, "cut as safetensors", lambda: models.resnet18(tmp_path / "cut")),
        (ValueError, "pth files can run code", lambda: models.resnet18(tmp_path / "a.pth")),
        (FileNotFoundError, "model.safetensors", lambda: models.resnet18(tmp_path)),
        (TypeError, "num_classes=", lambda: models.resnet18(10)),
        (ValueError, "num_classes", lambda: models.resnet18(num_classes=0)),
        (ValueError, "5 stages", lambda: models.resnet18(checkpoint).freeze_backbone(6)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_enable_update_unfreezes():
    model = nnkit.models.mobilenet_v2(num_classes=2)
    model.freeze_backbone()
    model.enable_update()
    nnkit.functions.sum(model(np.ones((2, 3, 33, 33), np.float32))).backward()
    assert all(param.grad is not None for param in model.params())
