"""Fine-tunes a pretrained BERT to sort texts into classes, wholly or through LoRA adapters.

Without a file, it learns which of Python's modules a function's description is from.
"""

import csv
import importlib
import inspect
import io
import json
from collections import Counter
from pathlib import Path

import common
import numpy as np
from tqdm import tqdm

import nnkit
import nnkit.functions as F
from nnkit import models

BATCH_SIZE, MAX_TOKENS = 16, 128
MODULES = "argparse", "calendar", "decimal", "email.message", "ipaddress", "logging", "tarfile"


def docstrings() -> list[tuple[str, str]]:
    """The first line of each docstring in a few modules, with its module."""
    lines = {}
    for name in MODULES:
        parts = [part for _, part in inspect.getmembers(importlib.import_module(name), callable)]
        own = [part for part in parts if getattr(part, "__module__", None) == name]
        for part in own + [x for kind in filter(inspect.isclass, own) for x in vars(kind).values()]:
            if inspect.isroutine(part) and part.__doc__:
                lines.setdefault(part.__doc__.strip().splitlines()[0], name)
    return list(lines.items())


def read_examples(path: Path) -> list[tuple[str, str]]:
    rows = csv.reader(io.StringIO(common.read_text(path, 1)))
    header = [name.strip().lower() for name in next(rows)]
    if not {"text", "label"} <= set(header):
        raise ValueError(f"{path} needs the columns text and label, between commas, not {header}.")
    examples = []
    for row in filter(any, rows):
        cells = dict(zip(header, map(str.strip, row)))
        if len(row) != len(header) or not cells["label"]:
            raise ValueError(
                f"{path}, line {rows.line_num}: needs {len(header)} cells, with a label. Put a "
                f"text that has commas in quotes."
            )
        examples.append((cells["text"], cells["label"]))
    if len(examples) < 5 or len({label for _, label in examples}) < 2:
        raise ValueError(f"{path} needs at least 2 labels and 5 texts.")
    return examples


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("text_classifier", __doc__)
    parser.add_argument("file", type=Path, nargs="?", help="CSV with the columns text and label")
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub id or a folder"
    )
    parser.add_argument("--epochs", type=common.at_least(1), default=5)
    parser.add_argument("--lr", type=float, help="the peak rate (default: 1e-4, or 2e-3 for LoRA)")
    parser.add_argument("--lora", type=common.at_least(1), metavar="RANK", help="train adapters")
    args = common.set_up(parser, argv)
    with common.usage_errors(parser):
        texts, names = zip(*(read_examples(args.file) if args.file else docstrings()))
        classes, labels = np.unique(names, return_inverse=True)
        model = models.from_pretrained(args.model, len(classes)).to_device(args.device)
    test, train = np.split(np.random.permutation(len(texts)), [len(texts) // 5])

    def scores(chosen: np.ndarray) -> nnkit.Variable:
        limit = min(MAX_TOKENS, model.max_length or MAX_TOKENS)
        return model(*model.tokenize([texts[i] for i in chosen], limit))

    def batches(indices: np.ndarray) -> list[np.ndarray]:
        return np.array_split(indices, -(-len(indices) // BATCH_SIZE))

    if args.lora:
        models.add_lora(model, args.lora)
    print(f"training {model.count_params(trainable=True):,} of {model.count_params():,} weights")
    optimizer = nnkit.optimizers.AdamW(weight_decay=0.01).setup(model.train())
    optimizer.add_group(nnkit.optimizers.norms_and_biases, weight_decay=0)
    optimizer.add_group(model.head, lr_scale=1 if args.lora else 10)  # it starts from nothing
    optimizer.add_hook(nnkit.optimizer_hooks.GradientClipping(1.0))
    steps = [b for _ in range(args.epochs) for b in batches(np.random.permutation(train))]
    peak = args.lr or (2e-3 if args.lora else 1e-4)
    for step, chosen in enumerate(tqdm(steps, leave=False, disable=None)):
        optimizer.lr = peak * min((step + 1) / 10, 1 - step / len(steps))
        model.cleargrads()
        targets = args.device.send(labels[chosen])
        F.softmax_cross_entropy(scores(chosen), targets, label_smoothing=0.1).backward()
        optimizer.update()

    model.eval()
    with nnkit.no_backprop_mode():
        guesses = [i for chosen in batches(test) for i in scores(chosen).argmax(axis=1).tolist()]
    accuracy, commonest = np.mean(guesses == labels[test]), max(Counter(labels[test]).values())
    print(f"held-out accuracy {accuracy:.1%}, commonest class {commonest / len(test):.1%}")
    path = args.out / ("adapters.safetensors" if args.lora else "weights.safetensors")
    (models.save_lora if args.lora else nnkit.serializers.save_safetensors)(path, model)
    (args.out / "classes.json").write_text(json.dumps(classes.tolist()))
    print(f"wrote {path} and classes.json")


if __name__ == "__main__":
    main()
