#!/usr/bin/env python
# ruff: noqa: I001, UP010, UP032
"""v1_bars.py, translated line by line for Chainer 7.

Chainer 1.24, the last with ``wscale``, multiplies the weights by its square root.
"""

from __future__ import print_function

import argparse
import math

import numpy as np
import chainer
import chainer.functions as F
import chainer.links as L
from chainer import Variable, cuda, optimizers, serializers
from chainer.initializers import LeCunNormal

parser = argparse.ArgumentParser(description="Chainer example: bars")
parser.add_argument("--gpu", "-g", default=-1, type=int, help="GPU ID (negative indicates CPU)")
parser.add_argument("--epoch", "-e", default=5, type=int)
parser.add_argument("--batchsize", "-b", default=16, type=int)
parser.add_argument("--test-batchsize", default=32, type=int)
parser.add_argument("--dropout", default=0.3, type=float)
args = parser.parse_args()
if args.gpu >= 0:
    cuda.check_cuda_available()
xp = cuda.cupy if args.gpu >= 0 else np

N, N_test = 64, 32
rng = np.random.RandomState(0)
target = rng.randint(3, size=N + N_test).astype(np.int32)
data = np.zeros((N + N_test, 1, 8, 8), dtype=np.float)
for image, label in zip(data, target):
    at = rng.randint(8)
    image[0][[np.s_[at, :], np.s_[:, at], np.diag_indices(8)][label]] = 1
data = (data + rng.normal(0, 0.3, data.shape)).astype(np.float32)
x_train, x_test = np.split(data, [N])
y_train, y_test = np.split(target, [N])

np.random.seed(0)
conv = L.Convolution2D(1, 4, 3, pad=1, initialW=LeCunNormal(math.sqrt(2)))
l1 = L.Linear(64, 16, initialW=LeCunNormal(math.sqrt(2)))
l2 = L.Linear(16, 3, initialW=LeCunNormal(0.1))
model = chainer.Chain(conv=conv, bn=L.BatchNormalization(4), l1=l1, l2=l2)
if args.gpu >= 0:
    cuda.get_device(args.gpu).use()
    model.to_gpu()


def forward(x_data, y_data):
    x, t = Variable(x_data), Variable(y_data)
    h = F.relu(model.bn(model.conv(x)))
    h = F.max_pooling_2d(h, 2, stride=2)
    h = F.dropout(F.relu(model.l1(h)), ratio=args.dropout)
    y = model.l2(h)
    return F.softmax_cross_entropy(y, t), F.accuracy(y, t)


optimizer = optimizers.MomentumSGD(lr=0.05, momentum=0.9)
optimizer.setup(model)
optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.001))
optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(1.0))

for epoch in range(1, args.epoch + 1):
    perm = rng.permutation(N)
    sum_loss = 0
    for i in range(0, N, args.batchsize):
        x_batch = xp.asarray(x_train[perm[i : i + args.batchsize]])
        y_batch = xp.asarray(y_train[perm[i : i + args.batchsize]])
        model.cleargrads()
        loss, acc = forward(x_batch, y_batch)
        loss.backward()
        optimizer.update()
        sum_loss += float(cuda.to_cpu(loss.data)) * len(y_batch)
    print("epoch {} train_loss={}".format(epoch, sum_loss / N))

    sum_loss = sum_accuracy = 0
    for i in range(0, N_test, args.test_batchsize):
        x_batch = xp.asarray(x_test[i : i + args.test_batchsize])
        y_batch = xp.asarray(y_test[i : i + args.test_batchsize])
        with chainer.using_config("train", False), chainer.no_backprop_mode():
            loss, acc = forward(x_batch, y_batch)
        assert loss.creator is None  # no graph is kept
        sum_loss += float(loss.data) * len(y_batch)
        sum_accuracy += float(acc.data) * len(y_batch)
    print("test_loss={}, accuracy={}".format(sum_loss / N_test, sum_accuracy / N_test))
    optimizer.lr *= 0.9

serializers.save_npz("model.npz", model)
serializers.save_hdf5("model.h5", model)
serializers.save_hdf5("optimizer.h5", optimizer)
