"""What each rank runs for test_optimizer.py."""

import copy
import io
import itertools

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import optimizer_hooks, optimizers, serializers
from nnkit.distributed import create_communicator, create_multi_node_optimizer

BATCHES = np.random.RandomState(7).normal(size=(20, 6, 5)).astype(np.float32)


class Net(nnkit.Chain):
    def __init__(self, seed, lazy):
        super().__init__()
        np.random.seed(seed)
        with self.init_scope():
            self.first = L.Linear(None if lazy else 5, 70)
            self.wide = self.again = L.Linear(70, 70)
            self.lstm = L.LSTM(None if lazy else 70, 3)
            self.frozen = L.Linear(3, 1)
            self.unused = L.Linear(None, 2)
        self.frozen.disable_update()
        self.add_persistent("offset", np.random.rand(1).astype(np.float32))

    def forward(self, x):
        self.lstm.reset_state()
        h = self.again(F.tanh(self.wide(F.tanh(self.first(x)))))
        return F.mean((self.frozen(self.lstm(h)) + self.offset - x[:, :1]) ** 2)


def optimizer_for(model, comm=None):
    optimizer = optimizers.MomentumSGD()
    if comm is not None:
        optimizer = create_multi_node_optimizer(optimizer, comm)
    optimizer.setup(model).lr = 0.05
    optimizer.add_hook(optimizer_hooks.GradientClipping(0.5))  # not linear: it must see the mean
    optimizer.add_hook(optimizer_hooks.WeightDecay(0.01))
    return optimizer


def train(optimizer, batches, plain):
    for x in batches:
        if plain == "in parts":
            nnkit.training.accumulate_gradients(optimizer, optimizer.target, [x[:1], x[1:]])
            optimizer.update()
        elif plain:
            optimizer.target.cleargrads()
            optimizer.target(x).backward()
            optimizer.update()
        else:
            optimizer.update(optimizer.target, x)
    return np.concatenate([param.array.ravel() for param in optimizer.target.params(False)])


def shard(comm, batches=BATCHES):
    return batches[:, comm.rank :: comm.size]


def check_against_one_process(comm):
    for lazy, plain in itertools.product([False, True], [False, True, "in parts"]):
        expected = train(optimizer_for(Net(0, lazy)), BATCHES, plain)
        optimizer = optimizer_for(Net(comm.rank, lazy), comm)
        actual = train(optimizer, shard(comm), plain)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
        assert len(set(comm.allgather_obj(actual.tobytes()))) == 1
        assert optimizer.t == 20


def check_what_one_rank_does_alone(comm):
    expected = train(optimizer_for(Net(0, True)), BATCHES[:2], True)
    optimizer = optimizer_for(Net(comm.rank, True), comm)
    if comm.rank == 0:
        optimizer.target(BATCHES[0])
    else:
        copy.deepcopy(optimizer.target)(BATCHES[0])
    comm.barrier()
    np.testing.assert_allclose(train(optimizer, shard(comm)[:2], True), expected, atol=1e-5)


def check_weights_changed_after_setup(comm):
    expected = train(optimizer_for(Net(0, False)), BATCHES[:1], False)
    optimizer = optimizer_for(Net(comm.rank, False), comm)
    optimizer.target.wide.b.array += comm.rank
    with pytest.raises(ValueError, match=r"different values of parameter /again/b.*bcast_data"):
        train(optimizer, shard(comm), plain=True)
    np.testing.assert_allclose(train(optimizer, shard(comm)[:1], False), expected, atol=1e-5)


def check_resuming(comm):
    first = optimizer_for(Net(comm.rank, True), comm)
    train(first, shard(comm)[:2], False)
    first.target.offset += comm.rank  # a rank's own persistent value survives
    second = optimizer_for(Net(9 + comm.rank, True), comm)
    for source, target in (first.target, second.target), (first.actual_optimizer, second):
        serializers.save_npz(file := io.BytesIO(), source)
        file.seek(0)
        serializers.load_npz(file, target)
    results = [train(each, shard(comm)[2:4], False) for each in (first, second)]
    np.testing.assert_array_equal(*results)
    second.t += comm.rank
    with pytest.raises(ValueError, match="load the snapshot on every rank"):
        second.update()


def zeros(**dtypes):
    link = nnkit.Link()
    for name, dtype in dtypes.items():
        link.add_param(name, 3, dtype, initializer=0)
    return link


def check_missing_gradients(comm):
    link = zeros(a="f2", b="f4", c="f8", never="f4")
    link.a.grad = np.full(3, 60_000, "f2")  # their sum is no float16
    link.c.grad = np.full(3, comm.rank, "f8")
    if comm.rank == 1:
        link.b.grad = np.full(3, 6, "f4")
    create_multi_node_optimizer(optimizers.SGD(1).setup(link), comm).update()
    actual = [param.array[0] for param in (link.a, link.b, link.c)]
    assert actual == [-60_000, -6 / comm.size, -(comm.size - 1) / 2]
    assert (link.never.grad, link.never.update_rule.t) == (None, 0)

    kept = link.c.grad
    addresses = []
    for _ in range(2):
        link.zerograds()
        comm.multi_node_mean_grad(link)
        addresses.append(link.c.grad.ctypes.data)
    assert kept[0] == (comm.size - 1) / 2
    assert addresses[0] == addresses[1]


def check_a_layer_that_rank_0_does_not_meet(comm):
    np.random.seed(comm.rank)
    model = nnkit.ChainList(L.Linear(5, 1), L.Linear(None, 1))
    optimizer = create_multi_node_optimizer(optimizers.SGD(), comm).setup(model)
    optimizer.update(lambda: F.sum(model[min(comm.rank, 1)](BATCHES[0])))
    assert len(set(comm.allgather_obj(model[1].W.array.tobytes()))) == 1
    assert model[1].W.update_rule.t == 1


def check_loss_scaling(comm):
    link = zeros(a="f2", b="f4")
    optimizer = create_multi_node_optimizer(optimizers.SGD(1), comm).setup(link)
    optimizer.loss_scaling()
    for factor in 1, 1, 20_000:  # the last overflows, on rank 1 alone
        if comm.rank == 1:
            optimizer.update(lambda factor=factor: F.sum(link.a * factor))
        else:
            optimizer.update(lambda: F.sum(link.b))
    assert optimizer.loss_scale == 2
    np.testing.assert_allclose(link.a.array, -2 / comm.size, rtol=1e-3)
    np.testing.assert_allclose(link.b.array, -2 + 2 / comm.size, rtol=1e-6)


def check_float16_transport(comm):
    comm = create_communicator(allreduce_grad_dtype="float16")
    link, values = zeros(a="f4", b="f4", c="f4"), np.float32([0.1, -0.7, 1])
    sizes = {link.a: 1e30, link.b: 1e-20, link.c: 0}
    for param, size in sizes.items():
        param.grad = values * size * (comm.rank + 1)
    comm.multi_node_mean_grad(link)
    for param, size in sizes.items():
        np.testing.assert_allclose(param.grad, values * size * (comm.size + 1) / 2, rtol=1e-3)
    link.c.grad = np.float32([np.inf if comm.rank else 0, 1, 1])
    comm.multi_node_mean_grad(link)
    assert link.c.grad.tolist() == [np.inf, 1, 1]


def check_models_that_differ(comm):
    odd = comm.rank == 1
    frozen = zeros(a="f4")
    if odd:
        frozen.disable_update()
    for model, message in [
        (L.Linear(2 + odd, 1), r"/W has shape \(1, 2\) on rank 0, but \(1, 3\) on rank 1"),
        (L.Linear(None, 1), r"/W has shape \(1, 2\) on rank 0, but \(1, 3\) on rank 1"),
        (zeros(a="f8" if odd else "f4"), "/a is float32 on rank 0, but float64 on rank 1"),
        (L.Linear(2, 1, nobias=odd), "/b .* missing on rank 1"),
        (frozen, "/a is frozen on only one of ranks 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer = create_multi_node_optimizer(optimizers.SGD(), comm).setup(model)
            if isinstance(model, L.Linear):
                model(BATCHES[0, :, : 2 + odd])
            optimizer.update()


if __name__ == "__main__":
    comm = create_communicator()
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check(comm)
    print("passed")
