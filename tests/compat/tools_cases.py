"""Small programs that run on Chainer and on nnkit. Each returns plain data to compare.

To record their results and the HDF5 snapshot, run this file with Chainer 7.8.1.
"""

import importlib
import json
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

RESULTS = Path(__file__).with_name("tools_results.json")
SNAPSHOT = Path(__file__).with_name("tools_snapshot.h5")


def examples(n=12):
    x = np.sin(np.arange(n * 3, dtype="f")).reshape(n, 3)
    return list(zip(x, np.arange(n, dtype="i") % 2))


def optimizer_of(chainer, kind="MomentumSGD"):
    weights = np.cos(np.arange(6, dtype="f")).reshape(2, 3)
    model = chainer.links.Classifier(chainer.links.Linear(3, 2, initialW=weights))
    return getattr(chainer.optimizers, kind)().setup(model)


def in_order(chainer, data, batch_size):
    return chainer.iterators.SerialIterator(data, batch_size, shuffle=False)


def trainer_of(chainer, updater, steps, out):
    trainer = chainer.training.Trainer(updater, (steps, "iteration"), str(out))
    trainer.extend(chainer.training.extensions.LogReport(trigger=(2, "iteration")))
    return trainer


def outcome(trainer):
    trainer.run()
    log = trainer.get_extension("LogReport").log
    return {
        "log": [{k: v for k, v in entry.items() if k != "elapsed_time"} for entry in log],
        "W": trainer.updater.get_optimizer("main").target.predictor.W.array.tolist(),
    }


def adam_trainer(chainer, steps, out):
    np.random.seed(steps)
    iterator = chainer.iterators.SerialIterator(examples(), 2)
    updater = chainer.training.StandardUpdater(iterator, optimizer_of(chainer, "Adam"))
    # No LogReport yet: on Python 3, Chainer cannot write its text to HDF5.
    trainer = chainer.training.Trainer(updater, (steps, "iteration"), str(out))
    trainer.extend(chainer.training.extensions.ExponentialShift("alpha", 0.9, init=0.1))
    return trainer


def resumed_from_hdf5(chainer, out):
    trainer = adam_trainer(chainer, 6, out)
    chainer.serializers.load_hdf5(str(SNAPSHOT), trainer)
    trainer.extend(chainer.training.extensions.LogReport(trigger=(1, "iteration")))
    return outcome(trainer)


def parallel(chainer, out):
    updater = chainer.training.ParallelUpdater(
        in_order(chainer, examples(), 5), optimizer_of(chainer), devices={"main": -1, "other": -1}
    )
    return outcome(trainer_of(chainer, updater, 4, out))


def multiprocess_hyperparameters(chainer, out):
    cls, found = chainer.training.updaters.MultiprocessParallelUpdater, {}
    for kind in ("SGD", "Adam", "AdaGrad", "RMSprop", "RMSpropGraves", "AdaDelta"):
        optimizer = optimizer_of(chainer, kind)
        iterators = [in_order(chainer, examples(), 2) for _ in range(3)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cls(iterators, optimizer, devices=[-1] * 3)
        found[kind] = [getattr(optimizer.hyperparam, name, 0) * 1e8 for name in ("lr", "eps")]
    return found


def statistics(chainer, out):
    optimizer = optimizer_of(chainer)
    updater = chainer.training.StandardUpdater(in_order(chainer, examples(), 3), optimizer)
    trainer, extensions = trainer_of(chainer, updater, 2, out), chainer.training.extensions
    link = optimizer.target.predictor
    trainer.extend(extensions.ParameterStatistics(link, prefix="p", trigger=(2, "iteration")))
    trainer.extend(extensions.unchain_variables())
    return outcome(trainer)


def columns(chainer, out):
    conv, conv_nd = chainer.utils.conv, chainer.utils.conv_nd
    image = np.arange(30.0).reshape(1, 1, 5, 6)
    col = conv.im2col_cpu(image, 2, 3, 2, 3, 0, 1, pval=-1, cover_all=True, dy=2)
    cut = conv.im2col(image, 2, 2, 2, 1, 1, 0, out_h=2, out_w=3)
    line = conv_nd.im2col_nd_cpu(image[0], (3,), (2,), (1,))
    back = conv.col2im_cpu(col, 2, 3, 0, 1, 5, 6, dy=2)
    arrays = col, cut, line, back, conv_nd.col2im_nd_cpu(line, (2,), (1,), (6,))
    return [[list(a.shape), a.ravel().tolist()] for a in arrays]


def text(chainer, out):
    paths = [str(Path(out, name)) for name in "ab"]
    Path(paths[0]).write_bytes("é\r\ny\nz".encode())
    Path(paths[1]).write_bytes(b"1\n2\n3\n")
    both = chainer.datasets.TextDataset(paths, "utf-8", filter_func=lambda a, b: b != "2\n")
    return [both[:], chainer.datasets.TextDataset(paths[0], "utf-8", newline="")[:]]


def helpers(chainer, out):
    testing, utils = importlib.import_module("chainer.testing"), chainer.utils
    convert, check = chainer.dataset.convert, utils.type_check
    types = check.get_types((np.ones((2, 3), "f"),), "xs", False)

    class Seeded(unittest.TestCase):
        @testing.fix_random()
        def test_draw(self):
            self.drawn = np.random.rand()

    seeded = Seeded("test_draw")
    seeded.test_draw()
    return [
        seeded.drawn,
        testing.product({"b": [1, 2], "a": [3, 4]}),
        testing.product([[{"a": 1}, {"a": 2}], [{"b": 1}]]),
        convert._concat_arrays([(1, 2), (3, 4)], None).tolist(),
        convert._concat_arrays_with_padding([np.ones(1), np.ones(2)], -1).tolist(),
        chainer.dataset.ConcatWithAsyncTransfer()(examples(2))[0].tolist(),
        chainer.initializer.get_fans((2, 3, 4, 5)),
        utils.argument.parse_kwargs({"a": 1}, ("a", 0), ("b", 2)),
        [utils.conv_nd.as_tuple(x, 2) for x in (3, [1, 2])],
        utils.sum_to(np.ones((2, 3, 4)), (3, 1)).tolist(),
        [utils.force_array([1]), utils.size_of_shape((2, 3))],
        [check.same_types(np.ones(1), x) for x in (np.ones(1, "f"), 1)],
        [types.size().eval(), check.eval(check.prod(types[0].shape)), str(types[0].shape[1])],
        (check.Variable(3, "a") * check.Constant(2) + 1).eval(),
    ]


CASES = [
    resumed_from_hdf5,
    parallel,
    multiprocess_hyperparameters,
    statistics,
    columns,
    text,
    helpers,
]

if __name__ == "__main__":
    import chainer

    with tempfile.TemporaryDirectory() as folder:
        first_half = adam_trainer(chainer, 3, folder)
        first_half.run()
        chainer.serializers.save_hdf5(str(SNAPSHOT), first_half, compression=None)
        # This updater's constructor looks for NCCL and CuPy, but computes nothing with them.
        chainer.training.updaters.MultiprocessParallelUpdater.available = lambda *args: True
        cupy = mock.Mock()
        with mock.patch.object(chainer.backends.cuda, "cupy", cupy):
            cupy.cuda.driver.ctxGetCurrent.side_effect = OSError
            cupy.cuda.driver.CUDADriverError = OSError
            results = {case.__name__: case(chainer, folder) for case in CASES}
    RESULTS.write_text(json.dumps(results) + "\n")
