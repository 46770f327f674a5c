#!/usr/bin/env python
# ruff: noqa: I001, UP008, UP032
"""A DCGAN with spectral normalization and a gradient penalty, on pictures of blobs."""

import argparse

import numpy as np
import chainer
import chainer.functions as F
import chainer.links as L
from chainer import Variable, cuda, training
from chainer.functions.array.broadcast import broadcast_to
from chainer.functions.connection import convolution_2d
from chainer.links.connection.convolution_2d import Convolution2D
from chainer.training import extensions


class SNConvolution2D(Convolution2D):
    """A convolution whose weight is divided by its largest singular value."""

    def __init__(self, in_channels, out_channels, ksize, stride=1, pad=0, initialW=None):
        super(SNConvolution2D, self).__init__(
            in_channels, out_channels, ksize, stride, pad, False, initialW, None
        )
        self.u = np.random.normal(size=(1, out_channels)).astype("f")
        self.register_persistent("u")

    @property
    def W_bar(self):
        xp = cuda.get_array_module(self.W.data)
        W = self.W.reshape(self.W.shape[0], -1)
        v = xp.dot(self.u, W.data)
        v /= xp.linalg.norm(v)
        u = xp.dot(v, W.data.T)
        u /= xp.linalg.norm(u)
        if chainer.config.train:
            self.u[:] = u
        sigma = F.sum(F.linear(u, F.transpose(W)) * v)
        return self.W / broadcast_to(sigma.reshape((1, 1, 1, 1)), self.W.shape)

    def __call__(self, x):
        if self.W.data is None:
            self._initialize_params(x.shape[1])
        return convolution_2d.convolution_2d(x, self.W_bar, self.b, self.stride, self.pad)


class Generator(chainer.Chain):
    def __init__(self, n_hidden=4, ch=8):
        super(Generator, self).__init__()
        self.n_hidden, self.ch = n_hidden, ch
        w = chainer.initializers.Normal(0.1)
        with self.init_scope():
            self.l0 = L.Linear(n_hidden, 2 * 2 * ch, initialW=w)
            self.dc1 = L.Deconvolution2D(ch, ch // 2, 4, 2, 1, initialW=w, nobias=True)
            self.dc2 = L.Deconvolution2D(ch // 2, 1, 4, 2, 1, initialW=w)
            self.bn1 = L.BatchNormalization(ch // 2)

    def make_hidden(self, batchsize):
        return np.random.uniform(-1, 1, (batchsize, self.n_hidden, 1, 1)).astype(np.float32)

    def __call__(self, z):
        h = F.reshape(F.relu(self.l0(z)), (len(z), self.ch, 2, 2))
        return F.tanh(self.dc2(F.relu(self.bn1(self.dc1(h)))))


class Discriminator(chainer.Chain):
    def __init__(self, ch=8):
        w = chainer.initializers.GlorotUniform()
        super(Discriminator, self).__init__(
            c0=SNConvolution2D(1, ch // 2, 4, 2, 1, initialW=w),
            c1=SNConvolution2D(None, ch, 4, 2, 1, initialW=w),
            l2=L.Linear(None, 1, initialW=w),
        )

    def __call__(self, x):
        return self.l2(F.leaky_relu(self.c1(F.leaky_relu(self.c0(x)))))


class GANUpdater(chainer.training.StandardUpdater):
    def __init__(self, *args, **kwargs):
        self.gen, self.dis = kwargs.pop("models")
        super(GANUpdater, self).__init__(*args, **kwargs)

    def loss_dis(self, x_real, x_fake):
        y_real, y_fake = self.dis(x_real), self.dis(Variable(x_fake.data))
        (slope,) = chainer.grad([F.sum(y_real)], [x_real], enable_double_backprop=True)
        loss = F.sum(F.softplus(-y_real) + F.softplus(y_fake)) + 0.1 * F.sum(slope**2)
        loss /= len(y_real)
        chainer.report({"loss": loss}, self.dis)
        return loss

    def update_core(self):
        batch = self._iterators["main"].next()
        x_real = Variable(self.converter(batch, self.device)) * 2 - 1
        xp = chainer.cuda.get_array_module(x_real.data)
        x_fake = self.gen(Variable(xp.asarray(self.gen.make_hidden(len(batch)))))
        self.get_optimizer("dis").update(self.loss_dis, x_real, x_fake)

        y_fake = self.dis(x_fake)
        loss = F.sigmoid_cross_entropy(y_fake, xp.ones(y_fake.shape, dtype=xp.int32))
        self.gen.cleargrads()
        loss.backward()
        self._optimizers["gen"].update()
        chainer.reporter.report({"gen/loss": loss})


def out_generated_image(gen, dst):
    @chainer.training.make_extension()
    def make_image(trainer):
        with chainer.using_config("train", False):
            x = gen(gen.xp.zeros((1, gen.n_hidden), "f"))
        np.save("{}/image{:0>4}".format(dst, trainer.updater.iteration), cuda.to_cpu(x.data))

    return make_image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", "-g", type=int, default=-1)
    parser.add_argument("--iteration", type=int, default=20)
    parser.add_argument("--out", "-o", default="result")
    args = parser.parse_args()

    np.random.seed(0)
    rows, columns = np.mgrid[:8, :8]
    y, x = np.random.uniform(2, 5, (2, 48, 1, 1, 1))
    train = np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 4).astype(np.float32)

    gen, dis = Generator(), Discriminator()
    if args.gpu >= 0:
        chainer.backends.cuda.get_device_from_id(args.gpu).use()
        gen.to_gpu()
        dis.to_gpu()

    def make_optimizer(model):
        optimizer = chainer.optimizers.Adam(alpha=0.01, beta1=0.5)
        optimizer.setup(model)
        optimizer.add_hook(chainer.optimizer.WeightDecay(0.0001), "hook_dec")
        return optimizer

    updater = GANUpdater(
        models=(gen, dis),
        iterator=chainer.iterators.SerialIterator(train, 8),
        optimizer={"gen": make_optimizer(gen), "dis": make_optimizer(dis)},
        device=args.gpu,
    )
    trainer = training.Trainer(updater, (args.iteration, "iteration"), out=args.out)
    end = (args.iteration, "iteration")
    trainer.extend(extensions.LogReport(trigger=(2, "iteration")))
    trainer.extend(extensions.PrintReport(["epoch", "iteration", "gen/loss", "dis/loss"]))
    trainer.extend(extensions.snapshot(filename="snapshot_{.updater.iteration}.npz"), trigger=end)
    trainer.extend(out_generated_image(gen, args.out), trigger=end)
    for name, model in [("gen", gen), ("dis", dis)]:
        trainer.extend(extensions.snapshot_object(model, name + ".npz"), trigger=end)
        trainer.extend(
            extensions.snapshot_object(model, name + ".h5", savefun=chainer.serializers.save_hdf5),
            trigger=end,
        )
    trainer.run()


if __name__ == "__main__":
    main()
