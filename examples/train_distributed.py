"""Trains one net in several processes: mpiexec -n 2 python examples/train_distributed.py"""

from pathlib import Path

import common
import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import datasets, distributed, iterators, training
from nnkit.training import extensions

BATCH_SIZE = 32  # on each rank


class ConvNet(nnkit.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(1, 16, 3, pad=1)
            self.conv2 = L.Convolution2D(16, 32, 3, pad=1)
            self.hidden = L.Linear(None, 128)
            self.scores = L.Linear(None, 10)

    def forward(self, x: np.ndarray) -> nnkit.Variable:
        """(N, 1, 28, 28), from 0 to 1 -> (N, 10)."""
        h = F.max_pooling_2d(F.relu(self.conv1(x)), 2)
        h = F.max_pooling_2d(F.relu(self.conv2(h)), 2)
        return self.scores(F.dropout(F.relu(self.hidden(h)), 0.25))


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("train_distributed", __doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=common.SAMPLE,
        metavar="DIR",
        help="Fashion-MNIST's four IDX files (default: a 5,000-image sample of those)",
    )
    parser.add_argument(
        "--device", type=int, default=-1, help="the first GPU of each host, or -1 for the CPU"
    )
    parser.add_argument("--epochs", type=common.at_least(1), default=8)
    parser.add_argument("--resume", action="store_true", help="go on from the snapshot in --out")
    args = parser.parse_args(argv)  # not common.set_up: the device and seed depend on the rank

    comm = distributed.create_communicator()  # change 1: join the other ranks
    with common.usage_errors(parser):
        device = nnkit.get_device(-1 if args.device < 0 else args.device + comm.intra_rank)
        train, test = datasets.get_fashion_mnist(ndim=3, root=args.data)
    train = distributed.scatter_dataset(train, comm, shuffle=True, seed=args.seed)  # change 2

    # Other dropout masks on each rank. Rank 0's weights win.
    np.random.seed((args.seed + comm.rank) % 2**32)
    model = L.Classifier(ConvNet()).to_device(device)
    optimizer = nnkit.optimizers.Adam(alpha=0.002)
    optimizer = distributed.create_multi_node_optimizer(optimizer, comm)  # change 3
    optimizer.setup(model)

    batches = iterators.SerialIterator(train, min(BATCH_SIZE, len(train)))
    updater = training.StandardUpdater(batches, optimizer, device=device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)

    # Optional: each rank tests on a share of the images, rather than on them all.
    test = distributed.scatter_dataset(test, comm)
    test_batches = iterators.SerialIterator(test, BATCH_SIZE, repeat=False, shuffle=False)
    evaluator = extensions.Evaluator(test_batches, model, device=device)
    trainer.extend(distributed.create_multi_node_evaluator(evaluator, comm), name="test")

    # Every rank adds these, and rank 0 alone prints and writes.
    trainer.extend(extensions.LogReport())
    columns = ["epoch", "main/loss", "test/main/accuracy", "elapsed_time"]
    trainer.extend(extensions.PrintReport(columns))
    curves = ["main/accuracy", "test/main/accuracy"]
    trainer.extend(extensions.PlotReport(curves, "epoch", filename="accuracy.png"))
    trainer.extend(extensions.snapshot(filename="snapshot.npz", autoload=args.resume))

    if comm.rank == 0:
        print(f"Ranks: {comm.size}. Hosts: {comm.inter_size}.")
    trainer.run()

    if comm.rank == 0:
        nnkit.serializers.save_npz(args.out / "model.npz", model.predictor)
        print(f"The weights, the log and accuracy.png are in {args.out}.")


if __name__ == "__main__":
    main()
