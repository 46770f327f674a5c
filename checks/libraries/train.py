"""Trains a model from each of three Chainer libraries, and writes the losses to the given file.

It runs on nnkit and on Chainer alike. ``python -m checks.chainer_libraries`` starts it.
"""

import collections.abc
import json
import random
import sys
import tempfile
from unittest import mock

import chainer
import numpy as np

if chainer.Variable.__module__.startswith("chainer."):  # the oracle's Python lacks these too
    collections.Iterable, collections.Sequence = collections.abc.Iterable, collections.abc.Sequence
    np.asscalar = np.ndarray.item

# chainer-chemistry imports these for reading molecules and for metrics, and no model needs them.
for name in "joblib", "pandas", "rdkit", "rdkit.Chem", "rdkit.Chem.Scaffolds", "sklearn":
    sys.modules[name] = mock.MagicMock()


def trained(model, dataset, converter=chainer.dataset.concat_examples):
    optimizer = chainer.optimizers.MomentumSGD(0.01).setup(model)
    batches = chainer.iterators.SerialIterator(dataset, 4)
    updater = chainer.training.StandardUpdater(batches, optimizer, converter)
    log = chainer.training.extensions.LogReport(trigger=(1, "iteration"))
    with tempfile.TemporaryDirectory() as folder:
        trainer = chainer.training.Trainer(updater, (6, "iteration"), folder)
        trainer.extend(log)
        trainer.run()
    return [entry["main/loss"] for entry in log.log]


def chainercv_segnet():
    from chainercv.links import PixelwiseSoftmaxClassifier, SegNetBasic

    images = np.random.rand(8, 3, 32, 32).astype(np.float32)
    labels = images.argmax(axis=1).astype(np.int32)
    model = PixelwiseSoftmaxClassifier(SegNetBasic(n_class=3))
    return trained(model, chainer.datasets.TupleDataset(images, labels))


def chainerrl_dqn():
    import chainerrl
    from chainerrl.envs.abc import ABC

    env = ABC(size=3, discrete=True, episodic=True)
    q = chainerrl.q_functions.FCStateQFunctionWithDiscreteAction(5, 3, 16, 1)
    agent = chainerrl.agents.DQN(
        q,
        chainer.optimizers.Adam(0.01).setup(q),
        chainerrl.replay_buffer.ReplayBuffer(100),
        gamma=0.9,
        explorer=chainerrl.explorers.ConstantEpsilonGreedy(0.5, lambda: np.random.randint(3)),
        replay_start_size=8,
        minibatch_size=8,
        target_update_interval=10,
        average_loss_decay=0,
    )
    losses = []
    for _ in range(20):
        state, reward, done = env.reset(), 0, False
        while not done:
            state, reward, done, _ = env.step(agent.act_and_train(state, reward))
        agent.stop_episode_and_train(state, reward, done)
        losses.append(agent.average_loss)
    return losses[-6:]


def chainer_chemistry_ggnn():
    from chainer_chemistry import models
    from chainer_chemistry.dataset.converters import concat_mols
    from chainer_chemistry.datasets import NumpyTupleDataset

    atoms = np.random.randint(1, 9, (8, 6)).astype(np.int32)
    bonds = (np.random.rand(8, 4, 6, 6) < 0.2).astype(np.float32)
    targets = atoms.mean(axis=1, keepdims=True, dtype=np.float32) / 4
    model = models.Regressor(models.GraphConvPredictor(models.GGNN(8, 8, 2), models.MLP(1, 8)))
    return trained(model, NumpyTupleDataset(atoms, bonds, targets), concat_mols)


if __name__ == "__main__":
    losses = {}
    for train in chainercv_segnet, chainerrl_dqn, chainer_chemistry_ggnn:
        np.random.seed(0)
        random.seed(0)
        losses[train.__name__] = [float(loss) for loss in train()]
    with open(sys.argv[1], "w") as file:
        print(json.dumps(losses, indent=2), file=file)
