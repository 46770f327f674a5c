"""Trains a convolutional net on Fashion-MNIST, or on a folder of your own images."""

import argparse
from pathlib import Path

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(__file__).parent / "data",
        metavar="DIR",
        help="a folder of images for each class, or Fashion-MNIST's four IDX files (default: a "
        "5,000-image sample of those)",
    )
    parser.add_argument("--size", type=int, default=32, help="photos shrink to this many pixels")
    parser.add_argument("--device", default="-1", help="a GPU's number, or -1 for the CPU")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("result/train_cnn"), metavar="DIR")
    parser.add_argument("--resume", action="store_true", help="go on from the snapshot in --out")
    args = parser.parse_args()
    if args.epochs < 1 or args.size < 4 or not 0 <= args.seed < 2**32:
        parser.error("--epochs must be at least 1, --size at least 4, --seed from 0 to 2**32 - 1.")
    try:
        device = nnkit.get_device(args.device)
        train, test, classes = load(args.data, args.size)
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(str(error))

    snapshot = args.out / "snapshot.npz"
    if snapshot.exists() and not args.resume:
        earlier = snapshot.replace(args.out / "earlier-snapshot.npz")
        print(f"Starting afresh, without --resume. The last run's snapshot is now {earlier}.")

    np.random.seed(args.seed)  # weights, dropout, augmentation and the order of the images
    model = L.Classifier(ConvNet(len(classes))).to_device(device)
    optimizer = nnkit.optimizers.Adam(alpha=0.002).setup(model)
    batch_size = min(BATCH_SIZE, len(train))
    batches = iterators.SerialIterator(train, batch_size)
    test_batches = iterators.SerialIterator(test, batch_size, repeat=False, shuffle=False)

    updater = training.StandardUpdater(batches, optimizer, device=device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    trainer.extend(extensions.CosineShift("alpha", args.epochs * len(train) // batch_size))
    trainer.extend(extensions.Evaluator(test_batches, model, device=device), name="test")
    trainer.extend(extensions.LogReport())
    columns = ["epoch", "main/loss", "test/main/accuracy", "elapsed_time"]
    trainer.extend(extensions.PrintReport(columns))
    trainer.extend(extensions.ProgressBar())
    trainer.extend(extensions.snapshot(filename=snapshot.name, autoload=args.resume))
    trainer.run()

    nnkit.serializers.save_npz(args.out / "model.npz", model.predictor)
    show_predictions(model.predictor, test[:24], classes, args.out / "predictions.png")
    print(f"The weights, the log and predictions.png are in {args.out}.")


if __name__ == "__main__":
    main()
