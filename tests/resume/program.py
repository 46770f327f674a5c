"""Trains with everything that a resumed run has to pick up: program.py OUT ITERATOR [KILL_AT].

With KILL_AT it kills itself when half of that iteration's snapshot is on the disk.
"""

import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import datasets, iterators, serializers, training, transforms
from nnkit.training import extensions


def die_while_writing(size):
    """The system cuts the write short at ``size`` bytes, and its signal ends the process."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def main(out, iterator, kill_at=None):
    rng = np.random.default_rng(0)
    data = datasets.TupleDataset(rng.random((50, 3, 8, 8), np.float32), rng.integers(3, size=50))
    augment = transforms.Compose([transforms.RandomCrop(8, 2), transforms.RandomFlip()])
    is_resumed = any(Path(out).glob("snapshot*"))
    np.random.seed(os.getpid() if is_resumed else 0)

    net = nnkit.Sequential(
        L.Convolution2D(None, 16, 3),
        L.BatchNormalization(axis=(0, 2, 3)),
        F.relu,
        F.dropout,
        L.Linear(None, 3),
    )
    model = L.Classifier(net)
    optimizer = nnkit.optimizers.Adam(0.01).setup(model)
    batches = getattr(iterators, iterator)(datasets.TransformDataset(data, augment), 8)
    trainer = training.Trainer(training.StandardUpdater(batches, optimizer), (5, "epoch"), out)
    test_batches = iterators.SerialIterator(data, 16, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(test_batches, model))
    trainer.extend(extensions.ExponentialShift("alpha", 0.9), trigger=(3, "iteration"))
    trainer.extend(extensions.observe_value("alpha", lambda _: optimizer.alpha))
    trainer.extend(extensions.LogReport())

    def save(path, target):
        if str(trainer.updater.iteration) == kill_at:
            die_while_writing(next(Path(out).glob("snapshot*")).stat().st_size // 2)
        serializers.save_npz(path, target)

    snapshot = extensions.snapshot(save, n_retains=1, autoload=True)
    trainer.extend(snapshot, trigger=(4, "iteration"))
    trainer.run()
    serializers.save_npz(Path(out) / "end.npz", {"model": model, "optimizer": optimizer})


if __name__ == "__main__":
    main(*sys.argv[1:])
