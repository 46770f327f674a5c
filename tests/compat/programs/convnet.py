#!/usr/bin/env python
# ruff: noqa: I001, UP008, UP010, UP031
"""A small residual network on noisy patterns, with a hand-written training loop.

For a net of CIFAR size: --size 32 --width 32 --blocks 2 --batchsize 64
"""

from __future__ import division, print_function

import argparse
import time

import numpy as np
import chainer
import chainer.functions as F
import chainer.links as L
from chainer import cuda, optimizers, serializers
from chainer.functions.pooling.average_pooling_2d import average_pooling_2d
from chainer.links.connection.linear import Linear


class ConvBN(chainer.Chain):
    def __init__(self, n_in, n_out, stride=1):
        w = chainer.initializers.HeNormal()
        super(ConvBN, self).__init__(
            conv=L.Convolution2D(n_in, n_out, 3, stride, 1, initialW=w, nobias=True),
            bn=L.BatchNormalization(n_out),
        )

    def __call__(self, x):
        return self.bn(self.conv(x))


class Block(chainer.Chain):
    def __init__(self, n_in, n_out, stride):
        super(Block, self).__init__(a=ConvBN(n_in, n_out, stride), b=ConvBN(n_out, n_out))
        if stride != 1:
            self.add_link("shortcut", L.Convolution2D(n_in, n_out, 1, stride, nobias=True))

    def __call__(self, x):
        h = self.b(F.relu(self.a(x)))
        if "shortcut" in self._children:
            x = self.shortcut(x)
        return F.relu(h + x)


class Stage(chainer.ChainList):
    def __init__(self, n_blocks, n_in, n_out):
        super(Stage, self).__init__(Block(n_in, n_out, n_out // n_in))
        for _ in range(n_blocks - 1):
            self.add_link(Block(n_out, n_out, 1))

    def __call__(self, x):
        for block in self.children():
            x = block(x)
        return x


class ResNet(chainer.Chain):
    def __init__(self, width, n_blocks, n_class=10):
        super(ResNet, self).__init__()
        links = [("stem", ConvBN(3, width))]
        links += [("res1", Stage(n_blocks, width, width))]
        links += [("res2", Stage(n_blocks, width, 2 * width))]
        links += [("res3", Stage(n_blocks, 2 * width, 4 * width))]
        links += [("fc", Linear(None, n_class))]
        for link in links:
            self.add_link(*link)
        self.forward = links

    def __call__(self, x):
        h = F.relu(self.stem(x))
        for name, _ in self.forward[1:-1]:
            h = self[name](h)
        return self.fc(average_pooling_2d(h, h.data.shape[2:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", "-g", type=int, default=-1)
    parser.add_argument("--size", type=int, default=8, help="height and width of an image")
    parser.add_argument("--width", type=int, default=4, help="channels of the first stage")
    parser.add_argument("--blocks", type=int, default=1, help="residual blocks in a stage")
    parser.add_argument("--batchsize", "-b", type=int, default=16)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--lr", type=float, default=0.05)
    args = parser.parse_args()

    rng = np.random.RandomState(0)
    patterns = rng.randn(10, 3, args.size, args.size) + rng.randn(10, 3, 1, 1)

    def minibatch():
        t = rng.randint(10, size=args.batchsize).astype(np.int)
        x = patterns[t] + 0.5 * rng.randn(args.batchsize, *patterns.shape[1:])
        xp = model.xp
        return chainer.Variable(xp.asarray(x, "f")), chainer.Variable(xp.asarray(t, "i"))

    np.random.seed(0)
    model = ResNet(args.width, args.blocks)
    if args.gpu >= 0:
        cuda.get_device_from_id(args.gpu).use()
        model.to_gpu()
    optimizer = optimizers.MomentumSGD(args.lr)
    optimizer.setup(model)
    optimizer.add_hook(chainer.optimizer.WeightDecay(5e-4))

    times = []
    for step in range(args.steps):
        if step == args.steps * 2 // 3:
            optimizer.lr *= 0.5
        x, t = minibatch()
        start = time.time()
        loss = F.softmax_cross_entropy(model(x), t)
        model.zerograds()
        loss.backward()
        optimizer.update()
        value = float(cuda.to_cpu(loss.data))
        times.append(time.time() - start)
        print("step %d loss=%f" % (optimizer.t, value))

    x, t = minibatch()
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        print("test_loss=%f" % F.softmax_cross_entropy(model(x), t).data)
    print("%d parameters" % sum(p.data.size for p in model.params()))
    print("median time per step: %.1f ms" % (1000 * np.median(times)))

    model.to_cpu()
    serializers.save_npz("model.npz", model)
    serializers.save_hdf5("model.h5", model)


if __name__ == "__main__":
    main()
