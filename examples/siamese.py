"""Trains a siamese network to lay out Fashion-MNIST on a plane, with like clothes together.

One network embeds both images of a pair. The contrastive loss knows only whether the two are of
the same kind: it pulls them together if so, and otherwise pushes them a margin apart.
"""

from pathlib import Path

import common
import numpy as np
from matplotlib.figure import Figure

import nnkit
import nnkit.functions as F
import nnkit.links as L

CLASSES = "T-shirt trousers pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905
PAIRS_PER_STEP = 64
LEARNING_RATE = 0.002
MARGIN = 1.0


class Embedder(nnkit.Chain):
    """Images (N, 1, 28, 28) -> points (N, 2)."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(1, 16, 5, pad=2)
            self.conv2 = L.Convolution2D(16, 32, 3, pad=1)
            self.hidden = L.Linear(32 * 7 * 7, 128)
            self.point = L.Linear(128, 2)

    def forward(self, images: np.ndarray) -> nnkit.Variable:
        h = F.relu(F.max_pooling_2d(self.conv1(self.device.send(images)), 2))
        h = F.relu(F.max_pooling_2d(self.conv2(h), 2))
        return self.point(F.relu(self.hidden(h)))


def draw_pairs(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the first and second images of random pairs, about half of them alike.

    Left to chance, only one pair in ten would be alike.
    """
    first, second = np.random.randint(len(labels), size=(2, count))
    for i in range(count // 2):
        second[i] = np.random.choice(np.flatnonzero(labels == labels[first[i]]))
    return first, second


def train(model: Embedder, images: np.ndarray, labels: np.ndarray, steps: int) -> None:
    optimizer = nnkit.optimizers.Adam().setup(model)
    losses = []
    for step in range(steps):
        optimizer.alpha = LEARNING_RATE * (1 - step / steps)
        first, second = draw_pairs(labels, PAIRS_PER_STEP)
        alike = model.device.send((labels[first] == labels[second]).astype(np.int32))

        # The twins are one model called twice, and backward adds up the gradients of both calls.
        loss = F.contrastive(model(images[first]), model(images[second]), alike, MARGIN)
        model.cleargrads()
        loss.backward()
        optimizer.update()

        losses.append(float(loss.array))
        if len(losses) % 100 == 0:
            print(f"step {step + 1}/{steps}  loss {np.mean(losses[-100:]):.4f}", flush=True)


def embed(model: Embedder, images: np.ndarray) -> np.ndarray:
    with nnkit.no_backprop_mode():
        return nnkit.cuda.to_cpu(model(images).array)


def neighbour_accuracy(points: np.ndarray, labels: np.ndarray) -> float:
    """The share of points whose nearest other point has the same label."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(labels[distances.argmin(axis=1)] == labels))


def plot(embeddings: dict[str, np.ndarray], labels: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    for axes, (title, points) in zip(figure.subplots(1, len(embeddings)), embeddings.items()):
        for label, name in enumerate(CLASSES):
            axes.scatter(*points[labels == label].T, s=8, label=name)
        axes.set_title(title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", markerscale=2)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("siamese", __doc__)
    parser.add_argument("--steps", type=common.at_least(1), default=600)
    args = common.set_up(parser, argv)

    train_set, test_set = nnkit.datasets.get_fashion_mnist(ndim=3, root=common.SAMPLE)
    images, labels = nnkit.dataset.concat_examples(train_set[:])
    test_images, test_labels = nnkit.dataset.concat_examples(test_set[:])
    model = Embedder().to_device(args.device)

    embeddings = {"Before training": embed(model, test_images)}
    train(model, images, labels, args.steps)
    embeddings["After training"] = embed(model, test_images)

    for title, points in embeddings.items():
        accuracy = neighbour_accuracy(points, test_labels)
        print(f"{title}, {accuracy:.1%} of held-out images lie nearest to one of their own kind.")
    plot(embeddings, test_labels, args.out / "embedding.png")
    print(f"Wrote {args.out / 'embedding.png'}")


if __name__ == "__main__":
    main()
