"""Whole nets, compiled."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from benchmarks import nnkit_nets
from benchmarks.modern import MODERN
from nnkit import models
from nnkit._graph import following
from tests.inference.comparing import (
    assert_agrees,
    assert_close,
    assert_planned,
    evaluated,
    normal,
)
from tests.test_benchmarks import reduced


def scores(y, *_):
    return y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", MODERN)
def test_modern_nets(name, dtype, monkeypatch):
    for loss in "softmax_cross_entropy", "mean_squared_error":
        monkeypatch.setattr(F, loss, scores)

    def batch():
        _, inputs, targets = reduced(name)
        return [x.astype(dtype) if x.dtype.kind == "f" else x for x in (*inputs, targets)]

    workload, *_ = reduced(name)
    with nnkit.using_config("dtype", dtype):
        net = getattr(nnkit_nets, workload.net)(**workload.sizes)
    for param in net.params():
        param.array += np.random.normal(0, 0.1, param.shape)  # zeros and ones would hide faults
    net(*batch())  # moves the running statistics
    predict = nnkit.compile_inference(net)
    for _ in range(2):
        assert_agrees(predict, net, *batch())
    assert_planned(predict)


@pytest.mark.parametrize("make", [models.resnet18, models.mobilenet_v2])
def test_pretrained_models(make):
    model = make(num_classes=5)
    model(normal(4, 3, 64, 48))
    predict = nnkit.compile_inference(model)
    for batch in 1, 1, 3:
        assert_agrees(predict, model, normal(batch, 3, 64, 48))
    assert_planned(predict, 2)


def test_predict_follows_the_weights(tmp_path):
    stage = nnkit.Sequential(nnkit.links.Convolution2D(3, 4, 3), nnkit.links.BatchNormalization(4))
    model = models.ImageClassifier([stage], nnkit.Sequential(lambda x: F.mean(x, axis=(2, 3))), 4)
    model.replace_head(3)
    model.preprocess = nnkit.transforms.CenterCrop(6)
    images = [np.random.rand(3, size, 8).astype(np.float32) for size in (6, 9)]
    x, optimizer = np.stack(list(map(model.preprocess, images))), nnkit.optimizers.SGD(1)
    nnkit.serializers.save_npz(tmp_path / "first.npz", model)
    changes = [
        lambda: None,
        lambda: optimizer.setup(model).update(lambda: F.sum(model(x)[:, 0])),
        lambda: model(x + 1),  # only the running statistics
        lambda: model.head.W.array.put(5, 2),
        lambda: setattr(stage[1], "eps", 1.0),
        lambda: stage.append(F.relu),
        lambda: nnkit.serializers.load_npz(tmp_path / "first.npz", model),
        lambda: model.replace_head(2),
    ]
    for change in changes:
        change()
        assert_close(model.predict(images), F.softmax(evaluated(model, x)))
        compiled = following._latest[model]
        assert_planned(compiled)
        assert following.up_to_date(model) is compiled
    with pytest.raises(ValueError, match=r"pass \[image\]"):
        model.predict(images[0])
