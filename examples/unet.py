"""Trains a U-Net to tell, for each pixel of a cluttered scene, which kind of clothing it shows.

The way down sees more and more of the scene. The way up brings that knowledge back to each pixel,
and takes the fine outlines from the way down.
"""

from itertools import pairwise

import common
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import nnkit
import nnkit.functions as F
import nnkit.links as L

KINDS = ["background", "top", "trousers", "shoe", "bag"]
KIND_OF_LABEL = np.array([1, 2, 1, 1, 1, 3, 1, 3, 4, 3])  # from Fashion-MNIST's ten
SIZE, BATCH_SIZE, LEARNING_RATE = 48, 16, 0.01


def double_conv(inputs: int, outputs: int) -> nnkit.Sequential:
    layers = []
    for size in inputs, outputs:
        conv = L.Convolution2D(size, outputs, 3, pad="same", nobias=True)
        layers += [conv, L.GroupNormalization(4, outputs), F.silu]
    return nnkit.Sequential(*layers)


class UNet(nnkit.Chain):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        with self.init_scope():
            self.down = nnkit.ChainList(*(double_conv(a, b) for a, b in pairwise([1, *widths])))
            self.up = nnkit.ChainList(*(double_conv(a + b, b) for a, b in pairwise(widths[::-1])))
            self.scores = L.Convolution2D(widths[0], len(KINDS), 1)

    def forward(self, x: np.ndarray) -> nnkit.Variable:
        """(N, 1, H, W) -> (N, kinds, H, W)."""
        skips: list[nnkit.Variable] = []
        for block in self.down:
            skips.append(block(F.max_pooling_2d(skips[-1], 2) if skips else x))
        h = skips.pop()
        for block, skip in zip(self.up, reversed(skips)):
            h = block(F.concat([F.resize_images(h, skip.shape[2:], mode="nearest"), skip]))
        return self.scores(h)


def scenes(clothes: nnkit.datasets.TupleDataset, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns noisy images of two items each, and the kind of each pixel."""
    images = np.random.uniform(0, 0.3, (count, 1, SIZE, SIZE)).astype(np.float32)
    kinds = np.zeros((count, SIZE, SIZE), np.int32)
    for i in np.repeat(range(count), 2):
        (item,), label = clothes[np.random.randint(len(clothes))]
        top, left = np.random.randint(SIZE - 27, size=2)
        place, is_item = np.s_[top : top + 28, left : left + 28], item > 0.1
        images[i, 0][place][is_item], kinds[i][place][is_item] = item[is_item], KIND_OF_LABEL[label]
    return images, kinds


def mean_iou(guesses: np.ndarray, kinds: np.ndarray) -> float:
    """The mean over the kinds of the pixels in both masks, as a share of those in either."""
    pairs = [(guesses == kind, kinds == kind) for kind in range(len(KINDS))]
    return float(np.mean([(a & b).sum() / max((a | b).sum(), 1) for a, b in pairs]))


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("unet", __doc__)
    parser.add_argument("--steps", type=common.at_least(1), default=600, help="updates")
    parser.add_argument(
        "--width", type=int, choices=[4, 8, 16, 32], default=8, help="the first layer's channels"
    )
    args = common.set_up(parser, argv)
    train, test = nnkit.datasets.get_fashion_mnist(ndim=3, root=common.SAMPLE)

    model = UNet([args.width * 2**level for level in range(4)]).to_device(args.device)
    optimizer = nnkit.optimizers.AdamW(weight_decay=0.05).setup(model)
    optimizer.add_group(nnkit.optimizers.norms_and_biases, weight_decay=0)
    average = nnkit.training.WeightAverage(model, decay=0.9)
    for step in trange(args.steps, leave=False, disable=None):
        optimizer.lr = LEARNING_RATE * min((step + 1) / 20, 1 - step / args.steps)
        images, kinds = map(args.device.send, scenes(train, BATCH_SIZE))
        model.cleargrads()
        scores = model(images)
        # Most pixels are background. The Dice loss gives each kind the same weight.
        (F.softmax_cross_entropy(scores, kinds) + F.dice_loss(scores, kinds)).backward()
        optimizer.update()
        average.update()

    images, kinds = scenes(test, 128)
    guesses = nnkit.cuda.to_cpu(average.model(args.device.send(images)).argmax(axis=1).array)
    baseline = mean_iou(np.zeros_like(kinds), kinds)
    print(f"held-out mean IoU {mean_iou(guesses, kinds):.1%}, all background {baseline:.1%}")

    figure = Figure(figsize=(10, 4), layout="constrained")
    rows = figure.subplots(3, 8, subplot_kw={"xticks": [], "yticks": []})
    for row, title, shown in zip(rows, ["scene", "truth", "U-Net"], [images[:, 0], kinds, guesses]):
        row[0].set_ylabel(title)
        for axes, image in zip(row, shown):
            colours = {"cmap": "gray"} if title == "scene" else {"vmin": 0, "vmax": len(KINDS) - 1}
            axes.imshow(image, **colours)
    figure.savefig(args.out / "masks.png")
    print(f"wrote {args.out / 'masks.png'}")


if __name__ == "__main__":
    main()
