"""Accumulation, the average of the weights, mixup, the clipped norm and TensorBoard's log."""

import functools
import struct
import sys
import weakref

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import optimizers, serializers, training
from nnkit.optimizer_hooks import GradientClipping
from nnkit.training import WeightAverage, accumulate_gradients, extensions
from nnkit.transforms import mixup
from tests.training.scenes import examples, small_trainer
from tests.training.test_resume import state

X = np.random.RandomState(0).standard_normal((7, 2))
T = np.array([0, -1, 1, -1, -1, -1, 2])  # in parts of three, the second has no label


def classifier(lossfun=F.softmax_cross_entropy, dtype=np.float64):
    np.random.seed(0)
    with nnkit.using_config("dtype", dtype):
        return L.Classifier(nnkit.Sequential(L.Linear(2, 4), F.tanh, L.Linear(4, 3)), lossfun)


def weights(model):
    return np.concatenate([param.array.ravel() for param in model.params()])


LOSSES = {
    "labels": F.softmax_cross_entropy,
    "two terms": lambda y, t: F.softmax_cross_entropy(y, t) + F.softmax_cross_entropy(-y, t) / 3,
    "smoothed": functools.partial(F.softmax_cross_entropy, label_smoothing=0.1),
    "examples": lambda y, t: F.mean(y * y),
}


@pytest.mark.parametrize("scale", [None, 64])
@pytest.mark.parametrize("loss", LOSSES)
def test_micro_batches_take_the_large_batchs_steps(tmp_path, loss, scale):
    results = []
    for size in None, 3:
        optimizer = optimizers.MomentumSGD(0.5).setup(classifier(LOSSES[loss]))
        optimizer.add_hook(GradientClipping(0.7))
        iterator = nnkit.iterators.SerialIterator(list(zip(X, T)), 7, shuffle=False)
        updater = training.StandardUpdater(
            iterator, optimizer, loss_scale=scale, micro_batch_size=size
        )
        trainer = training.Trainer(updater, (3, "epoch"), tmp_path)
        trainer.run()
        reported = [
            float(trainer.observation[f"main/{k}"]) for k in ("loss", "accuracy", "grad_norm")
        ]
        results.append([*weights(optimizer.target), *reported, updater.iteration, optimizer.t])
    np.testing.assert_allclose(*results, rtol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float64, 1e-12)])
def test_a_plain_loop_accumulates_with_a_short_last_batch(dtype, tolerance):
    x, order = X.astype(dtype), [slice(3, 6), slice(0, 3), slice(6, 7)]
    whole, parts = (optimizers.SGD(0.5).setup(classifier(dtype=dtype)) for _ in range(2))
    parts.set_loss_scale(1024)
    for _ in range(2):
        whole.update(whole.target, x, T)
        loss = accumulate_gradients(parts, parts.target, ((x[i], T[i]) for i in order))
        parts.update()
    assert loss.dtype == dtype and loss.creator is None
    np.testing.assert_allclose(loss.array, whole.target.loss.array, tolerance)
    np.testing.assert_allclose(weights(parts.target), weights(whole.target), 0, tolerance)


def test_one_parts_graph_is_held_at_a_time():
    model, graphs = L.Linear(2, 1), []

    def lossfun(x):
        assert not any(graph() for graph in graphs)
        loss = F.mean(model(x))
        graphs.append(weakref.ref(loss.creator))
        return loss

    accumulate_gradients(optimizers.SGD().setup(model), lossfun, np.ones((3, 4, 2), "f"))
    assert len(graphs) == 3


def test_the_norm_before_clipping_is_kept():
    model, clipping = L.Linear(1, 1), GradientClipping(1)
    optimizer = optimizers.SGD().setup(model)
    optimizer.add_hook(clipping)
    with nnkit.Reporter():  # which does not know the model
        optimizer.update(lambda: 4 * F.sum(model(np.float32([[0.75]]))))
    assert clipping.norm == 5


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_average_of_weights_and_statistics(dtype):
    with nnkit.using_config("dtype", dtype):
        model = nnkit.Sequential(L.Linear(3), L.BatchNormalization(axis=0))
        optimizer, seen = optimizers.SGD(0.01).setup(model), []
        average = WeightAverage(model, 0.99)
        for _ in range(60):
            optimizer.update(lambda: F.mean(F.exp(model(X.astype(dtype)))))
            average.update()
            seen.append([*weights(model), *model[1].avg_var])
    expected = np.average(np.float64(seen), 0, 0.99 ** np.arange(60)[::-1])
    y = average.model(X.astype(dtype))  # which must not move the statistics
    np.testing.assert_allclose(average.model[1].avg_var, expected[-3:], 1e-6)
    got = weights(average.model)
    np.testing.assert_allclose(got, expected[:-3], {2: 5e-4, 4: 1e-6}[got.itemsize], 1e-7)
    assert got.dtype == dtype and y.creator is None and model[0].W.requires_grad


def test_the_average_keeps_ties_and_leaves_the_optimizer_behind():
    model = nnkit.ChainList(L.Linear(2, 2), L.Linear(2, 2))
    model[1].W = model[0].W
    optimizers.Adam().setup(model).update(lambda: F.sum(model[0](X.astype("f"))))
    (average := WeightAverage(model)).update()
    W = average.model[0].W
    assert W is average.model[1].W and W.update_rule is None and W.grad is None
    assert not np.shares_memory(W.array, model[0].W.array)
    model.append(L.Linear(2, 2))
    with pytest.raises(ValueError, match="gained or lost /2/W"):
        average.update()


def test_mixup_blends_examples_and_labels_alike():
    x, t = np.eye(4, dtype=np.float32), np.array([0, 1, 2, -1])
    np.random.seed(1)
    mixed, soft = mixup(x, t, 3, alpha=4)
    np.random.seed(1)
    ratio = np.random.beta(4, 4)
    np.testing.assert_allclose(mixed, ratio * x + (1 - ratio) * x[[3, 0, 1, 2]], 1e-6)
    np.testing.assert_array_equal(soft, mixed[:, :3], strict=True)
    np.testing.assert_array_equal(mixup(x, x, alpha=0), [x, x])
    assert mixup(x, np.zeros((4, 5, 6), int), 3)[1].shape == (4, 3, 5, 6)


def test_soft_labels_count_as_their_likeliest_class():
    model = L.Classifier(F.identity)
    model(np.eye(3), np.array([[0.7, 0.3, 0], [0.6, 0.4, 0], [0, 0, 0]]))
    assert model.accuracy.item() == 0.5
    with pytest.raises(TypeError, match="must be integers"):
        L.Classifier(F.identity, F.mean_squared_error)(np.eye(3), np.eye(3))


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda _: mixup(X, T), TypeError, "number of classes"),
        (lambda _: mixup(X, T, 2), ValueError, "label 2"),
        (lambda _: mixup(X[0], T[:1], 3), ValueError, "not on one example"),
        (lambda _: mixup(T, T, 3), TypeError, "must hold floats"),
        (lambda o: WeightAverage(o), TypeError, "needs the model"),
        (lambda o: WeightAverage(o.target, 1), ValueError, "decay must"),
        (lambda o: accumulate_gradients(o.target, o, [X]), ValueError, "needs an optimizer"),
        (lambda o: accumulate_gradients(o, o.target, []), ValueError, "no batch"),
        (lambda o: accumulate_gradients(o, o.target, [1]), TypeError, "must be an array"),
        (lambda o: accumulate_gradients(o, F.sum, [X]), ValueError, "nothing would be trained"),
        (lambda o: accumulate_gradients(o, o.target.predictor, [X]), ValueError, "one number"),
        (lambda o: training.StandardUpdater([], o, micro_batch_size=0), ValueError, "at least 1"),
        (
            lambda o: training.StandardUpdater(iter([(X, T)]), o, micro_batch_size=1).update(),
            TypeError,
            "as a list",
        ),
    ],
)
def test_misuse_is_explained(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(optimizers.SGD().setup(classifier()))


def points(folder):
    """Each (step, name, value) of the event files. A record has 12 bytes before it and 4 after."""
    found = []
    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found += [(event.step, each.tag, each.simple_value) for each in event.summary.value]
    return found


def recipe(out, seed, dtype="float32", stop=6, device=None):
    np.random.seed(seed)
    with nnkit.using_config("dtype", dtype):
        net = nnkit.Sequential(L.Linear(2, 8), L.BatchNormalization(8), F.dropout, L.Linear(8, 2))
    if dtype == "float32":
        net[0] = L.Linear(8, nobias=True)  # lazy. Adam would blow up a bias's rounding errors
    model = L.Classifier(net, functools.partial(F.softmax_cross_entropy, label_smoothing=0.1))
    optimizer = optimizers.AdamW(lr=0.05, weight_decay=0.1).setup(model)
    optimizer.add_group(optimizers.norms_and_biases, weight_decay=0)
    optimizer.add_group(net[0], lr_scale=0.5)
    optimizer.add_hook(GradientClipping(0.5))
    optimizer.loss_scaling()
    data = [(x.astype(dtype), t) for x, t in examples()]
    updater = training.StandardUpdater(
        nnkit.iterators.SerialIterator(data, 5),
        optimizer,
        loss_func=lambda x, t: model(*mixup(x, t, 2)),
        micro_batch_size=3,
        device=device,
    )
    trainer = training.Trainer(updater, (stop, "iteration"), out)
    average, held_out = (
        WeightAverage(model, 0.9),
        nnkit.iterators.SerialIterator(data, 4, False, False),
    )
    trainer.extend(extensions.Evaluator(held_out, average.model, device=device))
    trainer.extend(average)
    trainer.extend(
        lambda t: net[3].disable_update(),
        trigger=training.triggers.ManualScheduleTrigger(3, "iteration"),
    )
    trainer.extend(extensions.WarmupShift("lr", 0.001, 3, 0.05))
    trainer.extend(extensions.CosineShift("alpha", 6))
    trainer.extend(extensions.observe_lr(), trigger=(1, "iteration"))
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.TensorBoardReport(trigger=(2, "iteration")))
    trainer.extend(extensions.snapshot(), trigger=(1, "iteration"))
    return trainer


def bits(trainer):
    return {k: v for k, v in state(trainer).items() if k != "extensions/TensorBoardReport/_log"}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_whole_recipe_resumes_from_every_iteration(tmp_path, dtype):
    (whole := recipe(tmp_path, 0, dtype)).run()
    expected, logged = bits(whole), points(tmp_path / "tensorboard")
    assert [step for step, name, _ in logged if name == "main/grad_norm"] == [2, 4, 6]
    assert expected["log"][0]["lr"] == pytest.approx(0.001 + 0.049 / 6)  # the warm-up holds
    for start in range(1, 6):
        resumed = recipe(tmp_path, start, dtype)
        serializers.load_npz(tmp_path / f"snapshot_iter_{start}", resumed)
        resumed.run()
        assert bits(resumed) == expected, start
        assert points(tmp_path / "tensorboard") == logged, start


def test_an_evaluator_sees_the_latest_average(tmp_path):
    (trainer := recipe(tmp_path, 0, stop=2)).run()
    last = trainer.observation["validation/main/loss"]
    assert last == trainer.get_extension("validation")()["validation/main/loss"]


def test_tensorboard_keeps_an_earlier_runs_points_apart(tmp_path):
    for length, resumes in (3, False), (2, False), (4, True):
        trainer = small_trainer(nnkit, tmp_path, (length, "iteration"))
        trainer.extend(extensions.TensorBoardReport("main/loss", (1, "iteration")))
        trainer.extend(
            extensions.snapshot(filename="last", autoload=resumes), trigger=(1, "iteration")
        )
        trainer.run()
    steps = {
        str(folder.parent.relative_to(tmp_path)): [s for s, k, _ in points(folder) if k != "epoch"]
        for folder in tmp_path.rglob("tensorboard")
    }
    assert steps == {".": [1, 2, 3, 4], "earlier_1": [1, 2, 3]}


def test_tensorboard_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match="pip install tensorboardX"):
        extensions.TensorBoardReport()
