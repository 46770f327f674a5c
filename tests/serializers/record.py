"""Wrote the files in chainer/ (with Chainer 7.8.1) and in version1/ and version2/ (with nnkit).

    python tests/serializers/record.py chainer|nnkit FOLDER

The files of each version stand for users' old files: never record them again.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

X = np.cos(np.arange(24, dtype=np.float32)).reshape(8, 3)


def build(kit):
    L = kit.links
    layers = L.Linear(None, 4, nobias=True), kit.functions.tanh, L.BatchNormalization(axis=0)
    model = kit.Chain(net=kit.Sequential(*layers, L.Linear(None, 2)), unused=L.Linear(None, 2))
    return model, kit.optimizers.Adam(0.01, amsgrad=True).setup(model)


def step(kit, model, optimizer):
    optimizer.update(lambda: kit.functions.sum((model.net(X) - X[:, :2]) ** 2))


def build_trainer(kit, iterations, out):
    layers = kit.links.Linear(None, 4), kit.functions.dropout, kit.links.Linear(None, 2)
    model = kit.links.Classifier(kit.Sequential(*layers))
    dataset = kit.datasets.TupleDataset(X, np.arange(8, dtype=np.int32) % 2)
    optimizer = kit.optimizers.MomentumSGD(0.1).setup(model)
    updater = kit.training.StandardUpdater(kit.iterators.SerialIterator(dataset, 3), optimizer)
    trainer = kit.training.Trainer(updater, (iterations, "iteration"), out=str(out))
    trainer.extend(kit.training.extensions.ExponentialShift("lr", 0.9))
    trainer.extend(kit.training.extensions.LogReport(trigger=(3, "iteration"), log_name=None))
    return trainer, model


def save(kit, folder, **objects):
    for name, obj in objects.items():
        kit.serializers.save_npz(str(folder / f"{name}.npz"), obj)
        kit.serializers.save_hdf5(str(folder / f"{name}.hdf5"), obj)


def weights(model):
    """By position in the Sequential, which does not depend on how its links are named."""
    layers = enumerate(model.net if hasattr(model, "net") else model.predictor)
    links = [(i, layer) for i, layer in layers if hasattr(layer, "namedparams")]
    return {f"{i}{path}": p.array.copy() for i, link in links for path, p in link.namedparams()}


def record_model(kit, folder):
    model, optimizer = build(kit)
    for _ in range(2):
        step(kit, model, optimizer)
    save(kit, folder, model=model, optimizer=optimizer)
    np.savez(folder / "at_save.npz", **weights(model), avg_var=model.net[2].avg_var)
    step(kit, model, optimizer)
    np.savez(folder / "one_step_on.npz", **weights(model))


def record_trainer(kit, folder):
    for iterations in 4, 9:
        np.random.seed(0)
        trainer, model = build_trainer(kit, iterations, folder)
        trainer.run()
        if iterations == 4:
            save(kit, folder, trainer=trainer)
    np.savez(folder / "trainer_at_end.npz", **weights(model))


def record_safetensors(kit, folder):
    model, _ = build(kit)
    kit.serializers.load_npz(folder / "model.npz", model)
    kit.serializers.save_safetensors(folder / "model.safetensors", model)


if __name__ == "__main__":
    np.random.seed(0)
    kit, folder = importlib.import_module(sys.argv[1]), Path(sys.argv[2])
    record_model(kit, folder)
    if sys.argv[1] == "nnkit":
        record_trainer(kit, folder)
        record_safetensors(kit, folder)
