#!/usr/bin/env python
# ruff: noqa: I001, RUF017, UP008, UP010, UP032
"""A recurrent language model, trained with truncated backpropagation through time."""

from __future__ import division, print_function

import argparse

import numpy as np
import chainer
import chainer.functions as F
import chainer.links as L
from chainer import cuda, optimizers, serializers


class RNNLM(chainer.Chain):
    def __init__(self, n_vocab, n_units, dropout):
        super(RNNLM, self).__init__(
            embed=L.EmbedID(n_vocab, n_units),
            l1=L.LSTM(n_units, n_units),
            l2_x=L.Linear(n_units, 4 * n_units),
            l2_h=L.Linear(n_units, 4 * n_units, nobias=True),
        )
        self.add_param("bias", (n_vocab,))  # The output layer shares its weight with embed.
        self.n_units, self.dropout = n_units, dropout
        self.reset_state()

    def reset_state(self):
        self.l1.reset_state()
        self.c2 = self.h2 = None

    def __call__(self, x):
        if self.c2 is None:
            zeros = self.xp.zeros((len(x.data), self.n_units), dtype=np.float32)
            self.c2, self.h2 = chainer.Variable(zeros), chainer.Variable(zeros.copy())
        h1 = self.l1(F.dropout(self.embed(x), self.dropout))
        self.c2, self.h2 = F.lstm(self.c2, self.l2_x(h1) + self.l2_h(self.h2))
        return F.linear(F.dropout(h1 + self.h2, self.dropout), self.embed.W, self.bias)


def load_data(n_sentences, seed):
    rng = np.random.RandomState(seed)
    grammar = [["the"], ["cat", "dog"], ["sees", "likes"], ["a"], ["bird", "fish"], ["<eos>"]]
    vocab = {word: i for i, word in enumerate(sum(grammar, []))}
    words = np.array([rng.choice(w) for _ in range(n_sentences) for w in grammar], np.object)
    return np.array([vocab[word] for word in words], dtype=np.int32), vocab


def evaluate(model, dataset):
    evaluator = model.copy()  # to use a different state
    evaluator.predictor.reset_state()
    total = 0
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        for i in range(dataset.size - 1):
            x = chainer.Variable(model.xp.asarray(dataset[i : i + 1]))
            t = chainer.Variable(model.xp.asarray(dataset[i + 1 : i + 2]))
            total += evaluator(x, t).data
    return float(total) / (dataset.size - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", "-g", type=int, default=-1)
    parser.add_argument("--batchsize", "-b", type=int, default=4)
    parser.add_argument("--bproplen", "-l", type=int, default=5)
    parser.add_argument("--epoch", "-e", type=int, default=2)
    parser.add_argument("--unit", "-u", type=int, default=12)
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--gradclip", "-c", type=float, default=3)
    args = parser.parse_args()

    train, vocab = load_data(27, seed=0)
    valid, _ = load_data(2, seed=1)

    np.random.seed(0)
    model = L.Classifier(RNNLM(len(vocab), args.unit, args.dropout))
    model.compute_accuracy = False
    for _, param in sorted(model.namedparams()):
        param.data[...] = np.random.uniform(-0.5, 0.5, param.data.shape)
    if args.gpu >= 0:
        cuda.get_device(args.gpu).use()
        model.to_gpu()
    xp = model.xp

    optimizer = optimizers.RMSprop(lr=0.005)
    optimizer.use_cleargrads()
    optimizer.setup(model)
    optimizer.add_hook(chainer.optimizer.GradientClipping(args.gradclip))

    jump = len(train) // args.batchsize
    offsets = jump * np.arange(args.batchsize)
    accum_loss = 0
    for i in range(jump * args.epoch):
        x = chainer.Variable(xp.asarray(train[(offsets + i) % len(train)]))
        t = chainer.Variable(xp.asarray(train[(offsets + i + 1) % len(train)]))
        accum_loss += model(x, t)
        if (i + 1) % args.bproplen == 0:
            model.zerograds()
            accum_loss.backward()
            accum_loss.unchain_backward()  # truncate
            optimizer.update()
            print("iter {} loss={}".format(i + 1, float(accum_loss.data) / args.bproplen))
            accum_loss = 0
        if (i + 1) % jump == 0:
            print("epoch {} valid_loss={}".format((i + 1) // jump, evaluate(model, valid)))

    serializers.save_npz("model.npz", model)
    serializers.save_hdf5("model.h5", model)
    serializers.save_npz("optimizer.npz", optimizer)


if __name__ == "__main__":
    main()
