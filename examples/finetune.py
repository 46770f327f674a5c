"""Fine-tunes a pretrained ResNet-18 on a folder of images, and writes it as an ONNX file."""

import json
import time
from pathlib import Path

import common
import numpy as np
from matplotlib.figure import Figure

import nnkit
import nnkit.functions as F
from nnkit import datasets, models, transforms
from nnkit.dataset import concat_examples

BATCH_SIZE = 32
HEAD_EPOCHS = 100


def infer(function, examples, device) -> tuple[np.ndarray, np.ndarray]:
    """Returns what ``function`` makes of each image, and the labels."""
    results, labels = [], []
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        for start in range(0, len(examples), BATCH_SIZE):
            x, t = concat_examples(examples[start : start + BATCH_SIZE])
            results.append(nnkit.cuda.to_cpu(function(device.send(x)).array))
            labels.append(t)
    return np.concatenate(results), np.concatenate(labels)


def fit(link: nnkit.Link, examples, epochs: int, rate: float) -> None:
    """Trains with Adam, at a rate that falls to zero."""
    optimizer = nnkit.optimizers.Adam(alpha=rate).setup(link)
    batches = -(-len(examples) // BATCH_SIZE)  # of nearly one size, as batch norm likes them
    for _ in range(epochs):
        for chosen in np.array_split(np.random.permutation(len(examples)), batches):
            x, t = concat_examples([examples[i] for i in chosen], link.device)
            optimizer.alpha = rate * (1 - optimizer.t / (epochs * batches))
            link.cleargrads()
            F.softmax_cross_entropy(link(x), t).backward()
            optimizer.update()


def show_predictions(paths: list[str], guesses, labels, classes: list[str], out: Path) -> None:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for place, (path, guess, label) in enumerate(zip(paths, guesses, labels), 1):
        axes = figure.add_subplot(3, 8, place, xticks=[], yticks=[])
        axes.imshow(transforms.Resize(128)(datasets.read_image(path)).transpose(1, 2, 0))
        color = "black" if guess == label else "red"
        axes.set_title(classes[guess], color=color, size=10, parse_math=False)
    figure.savefig(out)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("finetune", __doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of images for each class")
    parser.add_argument("--weights", default="timm/resnet18.a1_in1k", help="a hub id or a file")
    parser.add_argument(
        "--size", type=common.at_least(32), default=224, help="in pixels; smaller is faster"
    )
    parser.add_argument(
        "--epochs", type=common.at_least(0), default=5, help="of the last stage; 0 for none"
    )
    args = common.set_up(parser, argv)
    with common.usage_errors(parser):
        photos = datasets.ImageFolder(args.folder)
        if len(photos.classes) < 2 or len(photos) < 5:
            raise ValueError(f"{args.folder} needs at least 2 classes and 5 images.")
        model = models.resnet18(args.weights, len(photos.classes)).to_device(args.device)

    # The weights' own preprocessing, scaled to --size.
    resize, crop, normalize = model.preprocess.transforms
    resize = transforms.Resize(resize.size * args.size // crop.size[0], resize.interpolation)
    photos.transform = transforms.Compose([resize, transforms.CenterCrop(args.size), normalize])
    order = np.random.permutation(len(photos))
    test, train = datasets.split_dataset(photos, len(photos) // 5, order)
    print(f"{len(train)} images to learn from, {len(test)} held out, {len(photos.classes)} classes")
    start = time.perf_counter()

    def evaluate(title: str) -> tuple[np.ndarray, np.ndarray]:
        scores, labels = infer(model, test, args.device)
        guesses, seconds = scores.argmax(axis=1), time.perf_counter() - start
        print(f"{title}: held-out accuracy {np.mean(guesses == labels):.1%} after {seconds:.0f} s")
        return guesses, labels

    # While only the head learns, each image needs to pass through the backbone just once.
    fit(model.head, list(zip(*infer(model.embed, train, args.device))), HEAD_EPOCHS, rate=0.01)
    guesses, labels = evaluate("Head")
    if args.epochs:
        model.freeze_backbone(except_last=1)
        fit(model, datasets.TransformDataset(train, transforms.RandomFlip()), args.epochs, 0.001)
        guesses, labels = evaluate("Last stage")

    nnkit.serializers.save_safetensors(args.out / "weights.safetensors", model)
    paths = [photos.paths[i] for i in order[:24]]
    show_predictions(paths, guesses, labels, photos.classes, args.out / "predictions.png")
    about = {"classes": photos.classes, "resize": resize.size, "crop": args.size}
    about |= {"interpolation": resize.interpolation}
    about |= {"mean": normalize.mean.tolist(), "std": normalize.std.tolist()}
    (args.out / "model.json").write_text(json.dumps(about, indent=2))
    image = test[0][0][None]
    nnkit.onnx.export(model.to_cpu(), image, args.out / "model.onnx", ["images"], ["scores"])
    print(f"model.onnx, model.json, weights.safetensors and predictions.png are in {args.out}.")


if __name__ == "__main__":
    main()
