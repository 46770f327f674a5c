#!/usr/bin/env python
# ruff: noqa: I001, UP008, UP032
"""Classifies points on three spirals."""

import argparse
import os

import numpy as np
import chainer
import chainer.functions as F
import chainer.links as L
import chainerx
from chainer import training
from chainer.training import extensions, triggers


class Spirals(chainer.dataset.DatasetMixin):
    def __init__(self, n, seed):
        rng = np.random.RandomState(seed)
        self.labels = rng.randint(3, size=n)
        self.radii = rng.uniform(0.2, 1, n)

    def __len__(self):
        return len(self.labels)

    def get_example(self, i):
        r, label = self.radii[i], self.labels[i]
        angle = 2 * np.pi * label / 3 + 2 * r
        return np.array([r * np.cos(angle), r * np.sin(angle)], np.float), np.int32(label)


def transform(example):
    x, t = example
    return (2 * x).astype(chainer.get_dtype()), t


class MLP(chainer.Chain):
    def __init__(self, n_units, n_out):
        super(MLP, self).__init__()
        with self.init_scope():
            self.l1 = L.Linear(2, n_units, nobias=True)
            self.bn = L.BatchNormalization(n_units)
            self.l2 = L.Linear(n_units, n_units)
            self.l3 = L.Linear(n_units, n_out)

    def __call__(self, x):
        return self.l3(F.tanh(self.l2(F.relu(self.bn(self.l1(x))))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batchsize", "-b", type=int, default=16)
    parser.add_argument("--epoch", "-e", type=int, default=6)
    parser.add_argument("--device", "-d", type=str, default="-1")
    parser.add_argument("--loaderjob", "-j", type=int, default=2)
    parser.add_argument("--out", "-o", default="result")
    parser.add_argument("--resume", "-r", default="", help="Resume the training from snapshot")
    parser.add_argument("--plot", action="store_true")
    args = parser.parse_args()

    device = chainer.get_device(args.device)
    if device.xp is chainerx:
        parser.error("ChainerX is not supported")
    print("Chainer {}, device {}".format(chainer.__version__, device))

    np.random.seed(0)
    model = L.Classifier(MLP(16, 3))
    model.to_device(device)
    device.use()
    optimizer = chainer.optimizers.Adam(alpha=0.02)
    optimizer.setup(model)
    optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(1e-4))

    dataset = chainer.datasets.TransformDataset(Spirals(96, seed=1), transform)
    train, test = chainer.datasets.split_dataset_random(dataset, 64, seed=2)
    train_iter = chainer.iterators.MultiprocessIterator(
        train, args.batchsize, n_processes=args.loaderjob, shared_mem=1000
    )
    test_iter = chainer.iterators.SerialIterator(test, args.batchsize, repeat=False, shuffle=False)

    updater = training.updaters.StandardUpdater(train_iter, optimizer, device=device)
    trainer = training.Trainer(updater, (args.epoch, "epoch"), out=args.out)

    @training.make_extension(trigger=(1, "epoch"), priority=training.PRIORITY_WRITER)
    def weight_norm(trainer):
        link = trainer.updater.get_optimizer("main").target.predictor.l3
        chainer.report({"norm": float(link.xp.linalg.norm(link.W.data))})

    trainer.extend(weight_norm)
    trainer.extend(extensions.Evaluator(test_iter, model, device=device))
    trainer.extend(extensions.ExponentialShift("alpha", 0.8), trigger=(2, "epoch"))
    trainer.extend(extensions.observe_lr(), trigger=(1, "epoch"))
    trainer.extend(extensions.dump_graph("main/loss"))
    trainer.extend(extensions.snapshot(), trigger=(3, "epoch"))
    trainer.extend(
        extensions.snapshot_object(model, "best.npz"),
        trigger=triggers.MaxValueTrigger("validation/main/accuracy"),
    )
    trainer.extend(extensions.LogReport())
    if args.plot and extensions.PlotReport.available():
        trainer.extend(extensions.PlotReport(["main/loss"], "epoch", file_name="loss.png"))
    entries = ["epoch", "main/loss", "validation/main/loss", "main/accuracy", "lr", "elapsed_time"]
    trainer.extend(extensions.PrintReport(entries))
    trainer.extend(extensions.ProgressBar(update_interval=10))

    if args.resume:
        chainer.serializers.load_npz(args.resume, trainer)
    trainer.run()

    chainer.serializers.save_npz(os.path.join(args.out, "model.npz"), model)
    chainer.serializers.save_hdf5(os.path.join(args.out, "model.h5"), model)


if __name__ == "__main__":
    main()
