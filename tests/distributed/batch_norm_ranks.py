"""What each rank runs to test batch normalization. With the argument ``gpu``, it trains on one."""

import sys

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import distributed
from nnkit.serializers._saving import arrays_of

comm = distributed.create_communicator()
close = np.testing.assert_allclose


def check_training(device):
    """20 steps give the parameters and statistics that one CPU process gets on whole batches."""
    np.random.seed(0)
    net = nnkit.Sequential(
        L.Linear(5, 4, nobias=True), L.BatchNormalization(4), F.tanh, L.Linear(4, 3)
    )
    shared = distributed.create_mnbn_model(net, comm).to_device(device)
    assert type(net[1]) is L.BatchNormalization
    alone = nnkit.optimizers.MomentumSGD(0.05).setup(net)
    together = distributed.create_multi_node_optimizer(nnkit.optimizers.MomentumSGD(0.05), comm)
    together.setup(shared)
    start, mine = arrays_of(net), slice(comm.rank, None, comm.size)
    for _ in range(20):
        x, t = np.random.randn(12, 5).astype(np.float32), np.random.randint(3, size=12)
        alone.update(lambda x, t: F.softmax_cross_entropy(net(x), t), x, t)
        batch = shared.device.send((x[mine].copy(), t[mine].copy()))
        together.update(lambda x, t: F.softmax_cross_entropy(shared(x), t), *batch)
    assert shared[1].avg_mean.__class__ is shared.xp.ndarray
    expected, everyones = arrays_of(net), comm.allgather_obj(arrays_of(shared))
    assert everyones[0].keys() == expected.keys()
    assert abs(expected["0/W"] - start["0/W"]).max() > 0.01
    for key, array in everyones[comm.rank].items():
        assert array.tobytes() == everyones[0][key].tobytes(), key
        close(array, expected[key], rtol=0, atol=1e-5, err_msg=key)


def passes(layer, x, gy, twice):
    x = nnkit.Variable(x)
    layer.cleargrads()
    y = layer(x)
    loss = F.sum(F.tanh(y) * gy)
    if twice:
        loss = F.sum(nnkit.grad([loss], [x], enable_double_backprop=True)[0] ** 2)
    loss.backward()
    return y.array, x.grad


def check_unequal_batches():
    rng = np.random.RandomState(1)
    for sizes, shape, options in [
        ([1, 4, 2], (3, 2, 2), {"size": 3}),
        ([0, 5, 1], (3,), {"size": 3, "use_beta": False}),
        ([2, 3, 1], (2, 3), {"size": None, "axis": (0, 1)}),
    ]:
        sizes = sizes[: comm.size]
        mine = slice(sum(sizes[: comm.rank]), sum(sizes[: comm.rank + 1]))
        x, gy = rng.randn(2, sum(sizes), *shape)
        options |= {"dtype": np.float64, "initial_gamma": 1.5}
        for twice in False, True:
            plain = L.BatchNormalization(**options)
            layer = distributed.MultiNodeBatchNormalization(comm=comm, **options)
            for got, whole in zip(
                passes(layer, x[mine], gy[mine], twice), passes(plain, x, gy, twice)
            ):
                close(got, whole[mine], rtol=1e-9, atol=1e-11)
            for param, whole in zip(layer.params(), plain.params(), strict=True):
                close(comm.allreduce(param.grad), whole.grad, rtol=1e-9, atol=1e-11)
            close([layer.avg_mean, layer.avg_var], [plain.avg_mean, plain.avg_var], rtol=1e-12)


def check_precision():
    for dtype, offset, tolerance in (
        (np.float64, 1e8, 1e-6),
        (np.float32, 1e3, 1e-3),
        (np.float16, 9, 1e-2),
    ):
        x = (offset + np.random.RandomState(2).randn(12, 2)).astype(dtype)
        layer = distributed.MultiNodeBatchNormalization(2, comm, dtype=dtype)
        mine = x[comm.rank :: comm.size].copy()
        y, gx = passes(layer, mine, np.ones_like(mine), twice=False)
        wide = x.astype(np.float64)
        expected = (wide - wide.mean(0)) / np.sqrt(wide.var(0) + layer.eps)
        assert y.dtype == gx.dtype == dtype
        close(y, expected[comm.rank :: comm.size], atol=tolerance)


def check_exchanges():
    layer, x = distributed.MultiNodeBatchNormalization(2, comm), np.eye(2, dtype=np.float32)
    before = comm._channel._begun
    passes(layer, x, x, twice=False)
    assert comm._channel._begun == before + 2
    with nnkit.using_config("train", False):
        passes(layer.copy("copy"), x, x, twice=False)
    assert comm._channel._begun == before + 2
    with pytest.raises(TypeError, match="create_communicator"):
        distributed.MultiNodeBatchNormalization(2, 0.9)


def check_subclasses():
    class Named(L.BatchNormalization):
        pass

    class Different(L.BatchNormalization):
        def forward(self, x):
            return F.batch_normalization(x, self.gamma, self.beta)

    layer = distributed.create_mnbn_model(Named(1, decay=0), comm)
    layer(np.full((1, 1), comm.rank, np.float32))
    assert isinstance(layer, Named)
    assert layer.avg_mean == (comm.size - 1) / 2
    with pytest.raises(TypeError, match="/0 is a Different"):
        distributed.create_mnbn_model(nnkit.Sequential(Different(1)), comm)


if sys.argv[1:] == ["gpu"]:
    from tests.gpu import ways

    ways.import_cupy()
    check_training(0)
else:
    check_training(-1)
    check_unequal_batches()
    check_precision()
    check_exchanges()
    check_subclasses()
if comm.rank == 0:
    print("passed on", comm.size)
