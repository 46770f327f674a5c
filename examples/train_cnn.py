"""Trains a convolutional net to tell ten kinds of clothing apart in Fashion-MNIST."""

import argparse
import math
import time
from pathlib import Path

import fashion_mnist
import numpy as np
from tqdm import tqdm

import nnkit
import nnkit.functions as F
import nnkit.links as L

BATCH_SIZE = 64
LEARNING_RATE = 0.002


class Stage(nnkit.Chain):
    """Two 3×3 convolutions, then pooling that halves the image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        with self.init_scope():
            # None: the number of input channels is found at the first call.
            self.conv1 = L.Convolution2D(None, channels, 3, pad=1, nobias=True)
            self.norm1 = L.BatchNormalization(channels)
            self.conv2 = L.Convolution2D(None, channels, 3, pad=1, nobias=True)
            self.norm2 = L.BatchNormalization(channels)

    def forward(self, x: nnkit.Variable) -> nnkit.Variable:
        h = F.relu(self.norm1(self.conv1(x)))
        h = F.relu(self.norm2(self.conv2(h)))
        return F.max_pooling_2d(h, 2)


class ConvNet(nnkit.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.stage1 = Stage(32)
            self.stage2 = Stage(64)
            self.hidden = L.Linear(None, 128, nobias=True)
            self.norm = L.BatchNormalization(128)
            self.scores = L.Linear(None, fashion_mnist.CLASSES)

    def forward(self, images: np.ndarray) -> nnkit.Variable:
        # (N, 1, height, width), from 0 to 1, and on the same device as the weights.
        x = self.device.send(images[:, None].astype(np.float32) / 255)
        h = F.dropout(self.stage2(self.stage1(x)), 0.25)
        h = F.dropout(F.relu(self.norm(self.hidden(h))), 0.25)
        return self.scores(h)


def batches(indices: np.ndarray) -> list[np.ndarray]:
    """Splits indices into batches of nearly equal size."""
    return np.array_split(indices, math.ceil(len(indices) / BATCH_SIZE))


def evaluate(model: ConvNet, images: np.ndarray, labels: np.ndarray) -> float:
    """Returns the share of images that the model labels correctly."""
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        scores = [model(images[batch]).array for batch in batches(np.arange(len(images)))]
    return float(F.accuracy(np.concatenate(nnkit.cuda.to_cpu(scores)), labels).array)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=fashion_mnist.SAMPLE,
        metavar="DIR",
        help="a folder with the four IDX files, gzipped or not (default: a 5,000-image sample)",
    )
    parser.add_argument(
        "--device", default="-1", help="a GPU's number, or -1 for the CPU (default)"
    )
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 1 or not 0 <= args.seed < 2**32:
        parser.error("--epochs must be at least 1, and --seed from 0 to 2**32 - 1.")
    try:
        device = nnkit.get_device(args.device)
        images, labels = fashion_mnist.load(args.data, "train")
        test_set = fashion_mnist.load(args.data, "t10k")
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(str(error))

    np.random.seed(args.seed)  # weights, dropout and the order of the images
    model = ConvNet().to_device(device)
    optimizer = nnkit.optimizers.Adam().setup(model)
    start = time.perf_counter()
    for epoch in range(args.epochs):
        title = f"epoch {epoch + 1}/{args.epochs}"
        shuffled = batches(np.random.permutation(len(images)))
        losses = []
        for step, batch in enumerate(tqdm(shuffled, title, leave=False, unit="batch")):
            # The rate falls to zero along half a cosine.
            progress = (epoch + step / len(shuffled)) / args.epochs
            optimizer.alpha = LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2

            model.cleargrads()
            loss = F.softmax_cross_entropy(model(images[batch]), device.send(labels[batch]))
            loss.backward()
            optimizer.update()
            losses.append(float(loss.array))
        print(
            f"{title}  loss {np.mean(losses):.4f}  test accuracy {evaluate(model, *test_set):.1%}"
            f"  {time.perf_counter() - start:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
