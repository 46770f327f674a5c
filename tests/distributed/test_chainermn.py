"""Programs written for ChainerMN, under ``python -m nnkit run`` and ``check``."""

import importlib
import json

import numpy as np
import pytest

from examples.make_sample import SAMPLE, write_sample
from nnkit import distributed
from nnkit.compat import _chainermn, _install
from nnkit.compat._check import check
from tests.distributed.launch import launch

PROGRAM = """
import sys

import chainer
import chainer.functions as F
import chainer.links as L
import chainermn
from chainer import training
from chainer.training import extensions
from chainermn import global_except_hook
from chainermn.links import MultiNodeBatchNormalization


class MLP(chainer.Chain):
    def __init__(self, comm):
        super(MLP, self).__init__(
            l1=L.Linear(None, 32), bn=MultiNodeBatchNormalization(32, comm), l2=L.Linear(None, 10)
        )

    def __call__(self, x):
        return self.l2(F.relu(self.bn(self.l1(x))))


out = sys.argv[1]
global_except_hook.add_hook()
comm = chainermn.create_communicator("naive")
model = L.Classifier(MLP(comm))
optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.Adam(0.01), comm)
optimizer.setup(model)

if comm.rank == 0:
    train, test = chainer.datasets.get_fashion_mnist(root=out)
else:
    train, test = None, None
train = chainermn.scatter_dataset(train, comm, shuffle=True)
test = chainermn.scatter_dataset(test, comm, shuffle=True)
train_iter = chainer.iterators.SerialIterator(train, 20)
test_iter = chainer.iterators.SerialIterator(test, 20, repeat=False, shuffle=False)

updater = training.StandardUpdater(train_iter, optimizer, device=-1)
trainer = training.Trainer(updater, (3, "epoch"), out=out)
evaluator = extensions.Evaluator(test_iter, model, device=-1)
trainer.extend(chainermn.create_multi_node_evaluator(evaluator, comm))
checkpointer = chainermn.create_multi_node_checkpointer(name="mlp", comm=comm)
checkpointer.maybe_load(trainer, optimizer)
trainer.extend(checkpointer, trigger=(1, "epoch"))
if comm.rank == 0:
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["epoch", "validation/main/accuracy"]))
trainer.run()
chainer.serializers.save_npz("{}/model{}".format(out, comm.rank), model)
"""


@pytest.fixture
def chainermn():
    try:
        _install.install()
        yield importlib.import_module("chainermn")
    finally:
        _install.uninstall()


def test_a_program_learns_on_two_ranks(tmp_path):
    write_sample(SAMPLE, tmp_path, 40, 10)
    program = tmp_path / "train.py"
    program.write_text(
        "import numpy, os; numpy.random.seed(int(os.getenv('PMI_RANK', 0)))" + PROGRAM
    )
    assert check([program]) == 0
    job = launch(2, "-m", "nnkit", "run", program, tmp_path)
    assert job.returncode == 0, job.stderr

    last = json.loads((tmp_path / "log").read_text())[-1]
    assert last["iteration"] == 3 * 400 // (2 * 20) and last["validation/main/accuracy"] > 0.6
    assert (tmp_path / f"mlp.{last['iteration']}").exists()
    with np.load(tmp_path / "model0") as first, np.load(tmp_path / "model1") as second:
        np.testing.assert_equal(dict(first), dict(second))


def test_every_module_imports_and_gives_nnkits_own_objects(chainermn):
    served = set()
    for path, names in _chainermn.MODULES.items():
        module = importlib.import_module(f"chainermn.{path}".strip("."))
        assert set(names) <= set(module.__all__)
        served |= {getattr(module, name) for name in names}
    public = {getattr(distributed, name) for name in distributed.__all__}
    assert served == public | {chainermn.global_except_hook.add_hook}
    assert chainermn.CommunicatorBase is distributed.Communicator


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from chainermn import MultiNodeChainList", "MultiNodeChainList: keep the whole model"),
        ("from chainermn.functions import send", "functions.send: keep the whole model"),
        ("from chainermn import scatter_datasets", "nearest name is chainermn.scatter_dataset"),
        ("import chainermn.nccl", "lacks chainermn.nccl"),
    ],
)
def test_a_missing_name_gets_advice(chainermn, tmp_path, capsys, source, message):
    with pytest.raises(ImportError, match=message):
        exec(source, {})
    (tmp_path / "a.py").write_text(source)
    assert check([tmp_path]) == 1 and message in capsys.readouterr().out
