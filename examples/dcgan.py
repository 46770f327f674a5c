"""Trains a deep convolutional GAN to draw clothes like those of Fashion-MNIST.

A generator turns noise into images, and a discriminator learns to tell them from real ones. The
generator never sees a real image: it improves by following the discriminator's gradient.
"""

from pathlib import Path

import common
import numpy as np
from PIL import Image

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import training
from nnkit.training import extensions

BATCH_SIZE = 50
NOISE_SIZE = 64
PENALTY_WEIGHT = 0.5
INITIAL_W = nnkit.initializers.Normal(0.02)


class Generator(nnkit.Chain):
    """Noise (N, NOISE_SIZE) -> images (N, 1, 28, 28), from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.project = L.Linear(NOISE_SIZE, 48 * 7 * 7, nobias=True, initialW=INITIAL_W)
            self.norm1 = L.BatchNormalization(48)
            self.up1 = L.Deconvolution2D(48, 24, 4, 2, pad=1, nobias=True, initialW=INITIAL_W)
            self.norm2 = L.BatchNormalization(24)
            self.up2 = L.Deconvolution2D(24, 1, 4, 2, pad=1, initialW=INITIAL_W)

    def forward(self, noise: np.ndarray) -> nnkit.Variable:
        h = self.project(self.device.send(noise)).reshape(-1, 48, 7, 7)
        h = self.up1(F.relu(self.norm1(h)))
        return F.sigmoid(self.up2(F.relu(self.norm2(h))))


class Discriminator(nnkit.Chain):
    """Images (N, 1, 28, 28) -> the log-odds that each is real, (N, 1).

    It has no batch norm, with which one image's score would depend on the other images.
    """

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.down1 = L.Convolution2D(1, 24, 4, 2, pad=1)
            self.down2 = L.Convolution2D(24, 48, 4, 2, pad=1)
            self.score = L.Linear(48 * 7 * 7, 1)

    def forward(self, images: nnkit.Variable) -> nnkit.Variable:
        h = F.leaky_relu(self.down1(2 * images - 1))
        return self.score(F.leaky_relu(self.down2(h)))


def draw_noise(count: int) -> np.ndarray:
    return np.random.standard_normal((count, NOISE_SIZE)).astype(np.float32)


def gradient_penalty(scores: nnkit.Variable, images: nnkit.Variable) -> nnkit.Variable:
    """The mean squared slope of the scores at the images, known as the R1 penalty.

    It keeps the discriminator flat around real images, so that a generator which has arrived there
    is not pushed away again. The slope is itself a gradient, so minimizing it takes a backward pass
    through a backward pass.
    """
    (slopes,) = nnkit.grad([scores], [images], enable_double_backprop=True)
    return F.mean(F.batch_l2_norm_squared(slopes))


class GANUpdater(training.StandardUpdater):
    """Takes one step for the discriminator and then one for the generator."""

    def __init__(self, *args, penalize: bool, **kwargs) -> None:
        super().__init__(*args, **kwargs)
        self.penalize = penalize

    def update_core(self) -> None:
        generator = self.get_optimizer("generator").target
        discriminator = self.get_optimizer("discriminator").target
        batch = self.converter(self.get_iterator("main").next(), self.device)
        real = nnkit.Variable(batch, requires_grad=self.penalize)
        fake = generator(draw_noise(len(real)))

        # softplus(-score) is -log P(real), and softplus(score) is -log P(fake).
        real_scores = discriminator(real)
        fake_scores = discriminator(fake.array)  # a bare array: no gradient reaches the generator
        loss = F.mean(F.softplus(-real_scores) + F.softplus(fake_scores))
        if self.penalize:
            loss += PENALTY_WEIGHT * gradient_penalty(real_scores, real)
        self.descend("discriminator", loss)

        self.descend("generator", F.mean(F.softplus(-discriminator(fake))))

    def descend(self, name: str, loss: nnkit.Variable) -> None:
        optimizer = self.get_optimizer(name)
        optimizer.target.cleargrads()
        loss.backward()
        optimizer.update()
        nnkit.report({"loss": loss}, optimizer.target)


def generate(generator: Generator, noise: np.ndarray) -> np.ndarray:
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        return nnkit.cuda.to_cpu(generator(noise).array)


def features(images: np.ndarray) -> np.ndarray:
    """How strongly each of 16 fixed random filters responds in each ninth of an image: (N, 144)."""
    filters = np.random.default_rng(0).standard_normal((16, 1, 5, 5), np.float32)
    responses = F.relu(F.convolution_2d(images, filters, stride=2))
    return F.average_pooling_2d(responses, 4).array.reshape(len(images), -1)


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """The squared distance between Gaussians fitted to the rows of a and of b.

    A GAN's losses do not show progress, since each has a moving opponent. This does: it grows both
    when the samples look wrong and when they lack variety.
    """
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    overlap = np.sqrt(np.linalg.eigvals(cov_a @ cov_b).real.clip(0)).sum()
    return float(np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(cov_a + cov_b) - 2 * overlap)


def save_grid(images: np.ndarray, path: Path) -> None:
    """Writes the first 100 images in ten rows."""
    grid = images[:100].reshape(10, 10, 28, 28).swapaxes(1, 2).reshape(280, 280)
    Image.fromarray((255 * grid).astype(np.uint8)).resize((560, 560)).save(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("dcgan", __doc__)
    parser.add_argument(
        "--gradient-penalty", action="store_true", help="keep the discriminator smooth"
    )
    parser.add_argument("--steps", type=common.at_least(1), default=1200)
    args = common.set_up(parser, argv)

    train, test = nnkit.datasets.get_fashion_mnist(withlabel=False, ndim=3, root=common.SAMPLE)
    generator = Generator().to_device(args.device)
    discriminator = Discriminator().to_device(args.device)
    # Little momentum, because the opponent keeps moving.
    optimizers = {
        "generator": nnkit.optimizers.Adam(0.001, beta1=0.5).setup(generator),
        "discriminator": nnkit.optimizers.Adam(0.001, beta1=0.5).setup(discriminator),
    }
    iterator = nnkit.iterators.SerialIterator(train, BATCH_SIZE)
    updater = GANUpdater(iterator, optimizers, device=args.device, penalize=args.gradient_penalty)
    trainer = training.Trainer(updater, (args.steps, "iteration"), out=args.out)

    noise = draw_noise(len(test))  # always the same, so that only the generator changes

    def distance(images: np.ndarray) -> float:
        return frechet_distance(features(images), features(test))

    @training.make_extension(trigger=(1, "epoch"), priority=training.PRIORITY_WRITER)
    def preview(trainer: training.Trainer) -> None:
        samples = generate(generator, noise)
        save_grid(samples, args.out / "samples.png")
        nnkit.report({"distance": distance(samples)})

    columns = ["epoch", "generator/loss", "discriminator/loss", "distance", "elapsed_time"]
    trainer.extend(preview)
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(columns))
    trainer.extend(extensions.ProgressBar())

    before = distance(generate(generator, noise))
    trainer.run()
    samples = generate(generator, noise)
    save_grid(samples, args.out / "samples.png")
    print(
        f"Distance from held-out images: {before:.2f} before training, {distance(samples):.2f}"
        f" after, {distance(train[: len(test)]):.2f} for real images."
    )
    print(f"Wrote {args.out / 'samples.png'}")


if __name__ == "__main__":
    main()
