"""Measures what a Trainer costs over a plain loop, on small-cnn.

The loop slices shuffled batches out of two arrays. The Trainer draws them from a TupleDataset, with
a schedule, LogReport, PrintReport and ProgressBar. The two take turns, four steps each.
"""

import io
import itertools
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
from benchmarks import runners as r
from benchmarks import workloads as w
from benchmarks.nnkit_side import build_net
from nnkit import training
from nnkit.training import extensions

WORKLOAD = w.WORKLOADS["small-cnn"]
BATCH = WORKLOAD.input_shape[0]
STEPS = 100  # in an epoch
TURN = 4  # short, so that both meet the same noise


def plain_loop(images: np.ndarray, labels: np.ndarray) -> Iterator[None]:
    net = build_net(WORKLOAD.layers)
    optimizer = nnkit.optimizers.Adam().setup(net)
    while True:
        for batch in np.random.permutation(len(images)).reshape(STEPS, BATCH):
            net.cleargrads()
            F.softmax_cross_entropy(net(images[batch]), labels[batch]).backward()
            optimizer.update()
            yield


def measure(epochs: int) -> dict:
    images = np.random.rand(STEPS * BATCH, *WORKLOAD.input_shape[1:]).astype(np.float32)
    labels = np.random.randint(w.CLASSES, size=len(images), dtype=np.int32)
    loop = plain_loop(images, labels)
    model = L.Classifier(build_net(WORKLOAD.layers))
    model.compute_accuracy = False  # the loop computes none either
    batches = nnkit.iterators.SerialIterator(nnkit.datasets.TupleDataset(images, labels), BATCH)
    updater = training.StandardUpdater(batches, nnkit.optimizers.Adam().setup(model))
    loop_seconds, trainer_seconds, start = [], [], time.perf_counter()

    def let_the_loop_run(_: training.Trainer) -> None:
        nonlocal start
        trainer_seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
        list(itertools.islice(loop, TURN))
        loop_seconds.append(time.perf_counter() - start)
        start = time.perf_counter()

    with tempfile.TemporaryDirectory() as out:
        trainer = training.Trainer(updater, (epochs * STEPS + TURN, "iteration"), out)
        trainer.extend(extensions.CosineShift("alpha", 2 * epochs * STEPS))
        trainer.extend(extensions.LogReport())
        trainer.extend(extensions.PrintReport(["epoch", "main/loss"], out=io.StringIO()))
        trainer.extend(extensions.ProgressBar())
        trainer.extend(let_the_loop_run, trigger=(TURN, "iteration"), priority=-1000)
        trainer.run()
    ours, plain = sum(trainer_seconds[1:]), sum(loop_seconds[1:])  # the first turn warms up
    return {"loop_ms": 1000 * plain / (epochs * STEPS), "overhead": ours / plain - 1}


def main() -> None:
    parser = r.new_parser("trainer", __doc__)
    parser.add_argument("--epochs", type=r.positive(int), default=4, help="(default: 4)")
    args = parser.parse_args()
    result = measure(args.epochs)
    print("A step of the loop: {loop_ms:.2f} ms. The Trainer: {overhead:+.1%}.".format(**result))
    r.save(args.json, result)


if __name__ == "__main__":
    main()
