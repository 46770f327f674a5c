"""Trains a convolutional net on Fashion-MNIST, or on a folder of your own images."""

from pathlib import Path

import common
import numpy as np
from matplotlib.figure import Figure

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import datasets, iterators, training, transforms
from nnkit.training import extensions

BATCH_SIZE = 64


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
    def __init__(self, classes: int) -> None:
        super().__init__()
        with self.init_scope():
            self.stage1 = Stage(32)
            self.stage2 = Stage(64)
            self.hidden = L.Linear(None, 128, nobias=True)
            self.norm = L.BatchNormalization(128)
            self.scores = L.Linear(None, classes)

    def forward(self, x: np.ndarray) -> nnkit.Variable:
        """(N, channels, height, width), from 0 to 1 -> (N, classes)."""
        h = F.dropout(self.stage2(self.stage1(x)), 0.25)
        h = F.dropout(F.relu(self.norm(self.hidden(h))), 0.25)
        return self.scores(h)


def load_photos(folder: Path, size: int) -> tuple:
    """Returns the training set, a fifth of the images for testing, and the classes' names."""
    shrink = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size)])
    photos = datasets.ImageFolder(folder, transform=shrink)
    small = photos[:]  # decoded once, not in every epoch
    train, test = datasets.split_dataset_random(small, len(small) * 4 // 5, seed=0)
    augment = transforms.Compose([transforms.RandomCrop(size, size // 16), transforms.RandomFlip()])
    return datasets.TransformDataset(train, augment), test, photos.classes


def load(folder: Path, size: int) -> tuple:
    if any(folder.glob("*-ubyte*")):
        train, test = datasets.get_fashion_mnist(ndim=3, root=folder)
        return train, test, datasets.get_fashion_mnist_labels()
    return load_photos(folder, size)


def show_predictions(net: ConvNet, examples: list, classes: list[str], path: Path) -> None:
    images, labels = nnkit.dataset.concat_examples(examples)
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        guesses = net(net.device.send(images)).array.argmax(axis=1).tolist()
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for place, (image, label, guess) in enumerate(zip(images, labels, guesses), 1):
        axes = figure.add_subplot(3, 8, place, xticks=[], yticks=[])
        axes.imshow(image.transpose(1, 2, 0).clip(0, 1), cmap="gray")
        axes.set_title(classes[guess], color="black" if guess == label else "red", size=10)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("train_cnn", __doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=common.SAMPLE,
        metavar="DIR",
        help="a folder of images for each class, or Fashion-MNIST's four IDX files (default: a "
        "5,000-image sample of those)",
    )
    parser.add_argument(
        "--size", type=common.at_least(4), default=32, help="photos shrink to this many pixels"
    )
    parser.add_argument("--epochs", type=common.at_least(1), default=8)
    parser.add_argument("--resume", action="store_true", help="go on from the snapshot in --out")
    args = common.set_up(parser, argv)
    with common.usage_errors(parser):
        train, test, classes = load(args.data, args.size)

    model = L.Classifier(ConvNet(len(classes))).to_device(args.device)
    optimizer = nnkit.optimizers.Adam(alpha=0.002).setup(model)
    batch_size = min(BATCH_SIZE, len(train))
    batches = iterators.SerialIterator(train, batch_size)
    test_batches = iterators.SerialIterator(test, batch_size, repeat=False, shuffle=False)

    updater = training.StandardUpdater(batches, optimizer, device=args.device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    trainer.extend(extensions.CosineShift("alpha", args.epochs * len(train) // batch_size))
    trainer.extend(extensions.Evaluator(test_batches, model, device=args.device), name="test")
    trainer.extend(extensions.LogReport())
    columns = ["epoch", "main/loss", "test/main/accuracy", "elapsed_time"]
    trainer.extend(extensions.PrintReport(columns))
    trainer.extend(extensions.ProgressBar())
    trainer.extend(extensions.snapshot(filename="snapshot.npz", autoload=args.resume))
    trainer.run()

    nnkit.serializers.save_npz(args.out / "model.npz", model.predictor)
    show_predictions(model.predictor, test[:24], classes, args.out / "predictions.png")
    print(f"The weights, the log and predictions.png are in {args.out}.")


if __name__ == "__main__":
    main()
