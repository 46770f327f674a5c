#!/usr/bin/env python
# ruff: noqa: I001, UP010, UP032
"""Tells horizontal, vertical and diagonal bars apart. Requires Chainer 1."""

from __future__ import print_function

import argparse

import numpy as np
import chainer.functions as F
from chainer import FunctionSet, Variable, cuda, optimizers, serializers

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
conv = F.Convolution2D(1, 4, 3, pad=1, wscale=2, use_cudnn=False)
l1 = F.Linear(64, 16, wscale=2)
l2 = F.Linear(16, 3, wscale=0.01)
model = FunctionSet(conv=conv, bn=F.BatchNormalization(4), l1=l1, l2=l2)
if args.gpu >= 0:
    cuda.get_device(args.gpu).use()
    model.to_gpu()


def forward(x_data, y_data, train=True):
    x, t = Variable(x_data, volatile=not train), Variable(y_data, volatile=not train)
    h = F.relu(model.bn(model.conv(x), test=not train), use_cudnn=False)
    h = F.max_pooling_2d(h, 2, stride=2)
    h = F.dropout(F.relu(model.l1(h)), ratio=args.dropout, train=train)
    y = model.l2(h)
    return F.softmax_cross_entropy(y, t), F.accuracy(y, t)


optimizer = optimizers.MomentumSGD(lr=0.05, momentum=0.9)
optimizer.setup(model)

for epoch in range(1, args.epoch + 1):
    perm = rng.permutation(N)
    sum_loss = 0
    for i in range(0, N, args.batchsize):
        x_batch = xp.asarray(x_train[perm[i : i + args.batchsize]])
        y_batch = xp.asarray(y_train[perm[i : i + args.batchsize]])
        optimizer.zero_grads()
        loss, acc = forward(x_batch, y_batch)
        loss.backward()
        optimizer.weight_decay(0.001)
        optimizer.clip_grads(1.0)
        optimizer.update()
        sum_loss += float(cuda.to_cpu(loss.data)) * len(y_batch)
    print("epoch {} train_loss={}".format(epoch, sum_loss / N))

    sum_loss = sum_accuracy = 0
    for i in range(0, N_test, args.test_batchsize):
        x_batch = xp.asarray(x_test[i : i + args.test_batchsize])
        y_batch = xp.asarray(y_test[i : i + args.test_batchsize])
        loss, acc = forward(x_batch, y_batch, train=False)
        assert loss.creator is None  # volatile: no graph is kept
        sum_loss += float(loss.data) * len(y_batch)
        sum_accuracy += float(acc.data) * len(y_batch)
    print("test_loss={}, accuracy={}".format(sum_loss / N_test, sum_accuracy / N_test))
    optimizer.lr *= 0.9

serializers.save_npz("model.npz", model)
serializers.save_hdf5("model.h5", model)
serializers.save_hdf5("optimizer.h5", optimizer)
