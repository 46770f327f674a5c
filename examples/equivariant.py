"""Writes a rotation-equivariant convolution as a FunctionNode, checks it, and trains with it.

Shift a convolution's input and its output shifts too. This one does the same for quarter turns, by
applying each filter in all four orientations. Feature maps so gain an axis: (N, C, 4, H, W). A net
that averages over it at the end knows a boot on its side, having seen only upright ones.
"""

from pathlib import Path

import common
import numpy as np
from matplotlib.figure import Figure

import nnkit
import nnkit.functions as F
import nnkit.links as L

BATCH_SIZE = 32
LEARNING_RATE = 0.01
ANGLES = 0, 90, 180, 270


def turn(maps: nnkit.Variable | np.ndarray, quarters: int) -> nnkit.Variable:
    """Rotates feature maps or filters, (N, C, R, H, W), anticlockwise.

    The pixels move, and what was found in one of the R orientations is now found in the next.
    """
    maps = nnkit.as_variable(maps)
    for _ in range(quarters % 4):
        maps = F.flip(F.swapaxes(maps, 3, 4), 3)
    orientations = F.separate(maps, axis=2)
    count = len(orientations)
    return F.stack([orientations[(i - quarters) % count] for i in range(count)], axis=2)


def as_channels(maps: nnkit.Variable | np.ndarray) -> nnkit.Variable:
    """(N, C, R, H, W) -> (N, C * R, H, W), which an ordinary convolution takes."""
    return F.reshape(maps, (len(maps), -1, *maps.shape[3:]))


def filter_bank(W: nnkit.Variable | np.ndarray) -> nnkit.Variable:
    """Each filter in each orientation: (K, C, R, size, size) -> (K * 4, C * R, size, size)."""
    bank = F.stack([turn(W, quarters) for quarters in range(4)], axis=1)
    return as_channels(bank.reshape(-1, *W.shape[1:]))


class RotatingConvolution(nnkit.FunctionNode):
    """x (N, C, R, H, W) and filters (K, C, R, size, size) -> (N, K, 4, H, W).

    R is 1 for an image, and 4 for the output of another such convolution.
    """

    def check_type_forward(self, in_types):
        x, W = in_types
        nnkit.utils.type_check.expect(
            x.ndim == 5,
            W.ndim == 5,
            x.shape[1] == W.shape[1],
            x.shape[2] == W.shape[2],
            W.shape[3] == W.shape[4],
            W.shape[3] % 2 == 1,  # a filter turns about its middle element
        )

    def forward(self, inputs):
        # Arrays in, arrays out. Nothing here is recorded, so backward must account for all of it.
        x, W = inputs
        self.retain_inputs((0, 1))
        y = F.convolution_2d(as_channels(x), filter_bank(W), pad=W.shape[3] // 2).array
        return (y.reshape(len(x), len(W), 4, *x.shape[3:]),)

    def backward(self, target_input_indexes, grad_outputs):
        # Variables in, Variables out, so that these gradients can be differentiated in turn.
        x, W = self.get_retained_inputs()
        gy, pad = as_channels(grad_outputs[0]), W.shape[3] // 2
        gx = gW = None
        if 0 in target_input_indexes:
            # Each output hands its gradient back to the window that it came from.
            gx = F.deconvolution_2d(gy, filter_bank(W), pad=pad).reshape(x.shape)
        if 1 in target_input_indexes:
            # The bank's gradient is a convolution too: of x with gy, summing over the batch.
            batch_as_channels = F.swapaxes(as_channels(x), 0, 1), F.swapaxes(gy, 0, 1)
            gbank = F.swapaxes(F.convolution_2d(*batch_as_channels, pad=pad), 0, 1)
            # Each filter was used four times: turn those gradients back, and add them.
            gbank = gbank.reshape(len(W), 4, *W.shape[1:])
            gW = F.add(*[turn(gbank[:, quarters], -quarters) for quarters in range(4)])
        return gx, gW


def rotating_convolution(x, W) -> nnkit.Variable:
    return RotatingConvolution().apply((x, W))[0]


def check(device: nnkit.backend.Device) -> None:
    """Raises an AssertionError unless the gradients are right and rotations carry through."""
    for orientations in 1, 4:
        shapes = (2, 3, orientations, 5, 6), (2, 3, orientations, 3, 3), (2, 2, 4, 5, 6)
        x, W, gy = (device.send(np.random.standard_normal(shape)) for shape in shapes)
        nnkit.gradient_check.check_backward(rotating_convolution, (x, W), gy)
        nnkit.gradient_check.check_double_backward(rotating_convolution, (x, W), gy, (x, W))

        turned_first = rotating_convolution(turn(x, 1), W)
        turned_last = turn(rotating_convolution(x, W), 1)
        assert abs(turned_first.array - turned_last.array).max() < 1e-10, "not equivariant"


class RotatingLayer(nnkit.Chain):
    """Convolution, batch norm and ReLU on (N, maps, H, W), where a filter makes four maps."""

    def __init__(self, in_maps: int, out_maps: int) -> None:
        super().__init__()
        self.in_shape = (1, 1) if in_maps == 1 else (in_maps // 4, 4)
        with self.init_scope():
            shape = out_maps // 4, *self.in_shape, 3, 3
            self.W = nnkit.Parameter(nnkit.initializers.LeCunNormal(), shape)
            # One scale and shift for all four orientations, or the layer could tell them apart.
            self.norm = L.BatchNormalization(out_maps // 4)

    def forward(self, x: nnkit.Variable) -> nnkit.Variable:
        h = rotating_convolution(x.reshape(len(x), *self.in_shape, *x.shape[2:]), self.W)
        return as_channels(F.relu(self.norm(h)))


def plain_layer(in_maps: int, out_maps: int) -> nnkit.Link:
    """The same arithmetic as a RotatingLayer, with four times the weights."""
    convolution = L.Convolution2D(in_maps, out_maps, 3, pad=1, nobias=True)
    return nnkit.Sequential(convolution, L.BatchNormalization(out_maps), F.relu)


class ConvNet(nnkit.Chain):
    def __init__(self, equivariant: bool) -> None:
        super().__init__()
        layer = RotatingLayer if equivariant else plain_layer
        self.features = 16 if equivariant else 64
        with self.init_scope():
            self.layer1, self.layer2 = layer(1, 16), layer(16, 32)
            self.layer3, self.layer4 = layer(32, 64), layer(64, 64)
            self.scores = L.Linear(self.features, 10)

    def forward(self, images: np.ndarray) -> nnkit.Variable:
        # Only even sizes are pooled, 28 and 14, so the windows look the same from every side.
        h = F.max_pooling_2d(self.layer1(self.device.send(images)), 2)
        h = F.max_pooling_2d(self.layer2(h), 2)
        h = self.layer4(self.layer3(h))
        # The mean forgets where a feature was found, and in which orientation if it has any.
        return self.scores(F.mean(h.reshape(len(h), self.features, -1), axis=2))


def train(model: ConvNet, dataset, steps: int, augment: bool) -> None:
    optimizer = nnkit.optimizers.Adam().setup(model)
    batches = nnkit.iterators.SerialIterator(dataset, BATCH_SIZE)
    for step in range(steps):
        optimizer.alpha = LEARNING_RATE * (1 - step / steps)
        images, labels = nnkit.dataset.concat_examples(batches.next())
        if augment:
            images = np.stack([np.rot90(image, np.random.randint(4), (1, 2)) for image in images])
        model.cleargrads()
        F.softmax_cross_entropy(model(images), model.device.send(labels)).backward()
        optimizer.update()


def evaluate(model: ConvNet, dataset, angle: int) -> float:
    """The accuracy, in percent, on images that are turned by a multiple of 90 degrees."""
    images, labels = nnkit.dataset.concat_examples(dataset[:])
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        scores = model(np.rot90(images, angle // 90, (2, 3)))
    return 100 * float(F.accuracy(scores, model.device.send(labels)).array)


def plot(accuracies: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for i, (name, values) in enumerate(accuracies.items()):
        axes.bar_label(axes.bar(np.add(ANGLES, 24 * (i - 1)), values, 22, label=name), fmt="%.1f")
    axes.set(xticks=ANGLES, xlabel="rotation (degrees)", ylabel="test accuracy (%)", ylim=(0, 100))
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("equivariant", __doc__)
    parser.add_argument(
        "--steps", type=common.at_least(1), default=600, help="for each of the three nets"
    )
    args = common.set_up(parser, argv)

    check(args.device)
    print("First and second derivatives match finite differences, and rotations carry through.")

    train_set, test_set = nnkit.datasets.get_fashion_mnist(ndim=3, root=common.SAMPLE)
    print(f"{'test accuracy at':24}", *(f"{angle:5}°" for angle in ANGLES), " weights", flush=True)
    accuracies = {}
    for name, equivariant, augment in [
        ("plain", False, False),
        ("plain, shown rotations", False, True),
        ("equivariant", True, False),
    ]:
        model = ConvNet(equivariant).to_device(args.device)
        train(model, train_set, args.steps, augment)
        accuracies[name] = [evaluate(model, test_set, angle) for angle in ANGLES]
        row = (f"{accuracy:5.1f}%" for accuracy in accuracies[name])
        print(f"{name:24}", *row, f"{model.count_params():8,}", flush=True)
    plot(accuracies, args.out / "accuracy.png")
    print(f"Wrote {args.out / 'accuracy.png'}")


if __name__ == "__main__":
    main()
