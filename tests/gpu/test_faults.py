"""A bad label on a GPU is raised at the next read, and never reaches the weights."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import training
from tests.gpu.test_optimizers import OPTIMIZERS
from tests.kernels.process import run_python

X, GOOD, BAD = np.eye(3, dtype=np.float32), np.int32([0, 1, 1]), np.int32([0, 77, 1])


def raises():
    return pytest.raises(ValueError, match="t holds the label 77,")


def loss_of(model, t):
    return F.softmax_cross_entropy(
        model(model.device.send(X.astype(model.W.dtype))), model.device.send(t)
    )


READS = {
    "array": lambda loss, model, path: loss.array,
    "item": lambda loss, model, path: float(loss),
    "print": lambda loss, model, path: str(loss),
    "as_array": lambda loss, model, path: nnkit.as_array(loss),
    "grad": lambda loss, model, path: model.W.grad,
    "to_cpu": lambda loss, model, path: model.to_cpu(),
    "pickle": lambda loss, model, path: pickle.dumps(model),
    "save": lambda loss, model, path: nnkit.serializers.save_npz(path / "model.npz", model),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_the_next_read_raises_once(read, tmp_path):
    model = L.Linear(3, 2).to_gpu()
    (loss := loss_of(model, BAD)).backward()
    loss_of(model, GOOD)
    with raises():
        read(loss, model, tmp_path)
    read(loss, model, tmp_path)


class OwnRule(nnkit.UpdateRule):
    def update_core(self, param):
        param.array -= param.grad


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("kind", [*OPTIMIZERS, OwnRule])
def test_weights_and_state_stay_as_they_were(kind, dtype):
    with nnkit.using_config("dtype", dtype):
        model = L.Linear(3, 2).to_gpu()
    optimizer = (nnkit.optimizers.SGD if kind is OwnRule else kind)().setup(model)
    if kind is OwnRule:
        model.W.update_rule = OwnRule()

    def values():
        state = model.W.update_rule.state.values()
        return nnkit.cuda.to_cpu([model.W.array, model.b.array, *state])

    optimizer.update(loss_of, model, GOOD)
    before = values()
    with raises():
        for labels in BAD, GOOD:
            optimizer.update(loss_of, model, labels)
        values()
    np.testing.assert_equal(values(), before)
    optimizer.update(loss_of, model, GOOD)
    assert not np.array_equal(values()[-1], before[-1])


def test_weights_on_two_gpus_stay_too(two_devices):
    last, first = model = nnkit.ChainList(L.Linear(3, 2).to_gpu(0), L.Linear(3, 3).to_gpu(1))
    optimizer, before = nnkit.optimizers.SGD().setup(model), [p.array.get() for p in model.params()]
    scores = last(F.copy(first(first.device.send(X)), 0))
    with raises():
        optimizer.update(F.softmax_cross_entropy, scores, nnkit.cuda.to_gpu(BAD, 0))
    np.testing.assert_equal([p.array.get() for p in model.params()], before)


def test_running_statistics_stay_too(cupy):
    model = nnkit.Sequential(L.EmbedID(2, 3), L.BatchNormalization(3)).to_gpu()
    with pytest.raises(ValueError, match="holds 77"):
        model(cupy.asarray(BAD)).array.get()
    assert not model[1].avg_mean.any()


def test_an_evaluator_raises():
    model = L.Classifier(L.Linear(3, 2)).to_gpu()
    with raises():
        training.extensions.Evaluator([list(zip(X, BAD))], model, device=0)()


@pytest.mark.parametrize("function", [lambda x, t: x[t], F.accuracy, F.hinge])
def test_a_compiled_model_raises(cupy, function):
    predict, x = nnkit.compile_inference(lambda x, t: function(F.relu(x), t)), cupy.asarray(X)
    for _ in range(3):
        assert (predict(x, cupy.asarray(GOOD)).get() == function(F.relu(X), GOOD).array).all()
    with pytest.raises((ValueError, IndexError), match="77"):
        predict(x, cupy.asarray(BAD))


def test_debug_mode_and_other_threads_raise_at_once():
    model = L.Linear(3, 2).to_gpu()
    with nnkit.using_config("debug", True), raises():
        loss_of(model, BAD)
    with ThreadPoolExecutor(1) as pool, raises():
        pool.submit(loss_of, model, BAD).result()
    assert np.isfinite(loss_of(model, GOOD).item())


@pytest.mark.parametrize("logs", [False, True])
def test_a_trainer_raises(tmp_path, logs):
    optimizer = nnkit.optimizers.SGD().setup(L.Classifier(L.Linear(3, 2)))
    iterator = nnkit.iterators.SerialIterator(list(zip(X, BAD)), 1)
    updater = training.StandardUpdater(iterator, optimizer, device=0)
    trainer = training.Trainer(updater, (2, "epoch"), tmp_path)
    if logs:
        trainer.extend(training.extensions.LogReport())
    with raises():
        trainer.run()
    assert updater.iteration == (3 if logs else 6)


def test_a_program_that_never_reads_is_told_as_it_ends():
    program = (
        "from tests.gpu import ways; cupy = ways.import_cupy(); import nnkit; "
        "nnkit.functions.one_hot(cupy.full(1, 77), 2)"
    )
    assert "one_hot: t holds 77" in run_python("-c", program).stderr


@pytest.mark.parametrize("value", [np.uint64(2**64 - 1), np.int64(-(2**63)), np.int8(-2)])
def test_the_value_is_exact(cupy, value):
    with pytest.raises(ValueError, match=f"holds {value},"):
        F.one_hot(cupy.asarray([value]), 2, ignore_label=-1).item()
