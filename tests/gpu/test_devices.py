"""Moving things between devices, and computing where they are."""

import argparse
import copy
import pickle

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import Variable, backend, cuda
from nnkit.__main__ import info
from nnkit.gradient_check import check_backward, check_double_backward, numerical_grad
from tests import pages
from tests.cases import ROWS
from tests.cases.table import LinkCase

X = np.random.RandomState(0).standard_normal((4, 3)).astype(np.float32)
T = np.array([0, 1, 1, 0], np.int32)
HOST = nnkit.get_device(-1)


def where(*values):
    return {backend.get_device_from_array(value).name for value in values}


def assert_close(actual, expected):
    actual, expected = (cuda.to_cpu(nnkit.as_array(value)) for value in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.fixture(params=["@cupy:0", "@cupy:1"])
def gpu(request, cupy):
    """The current GPU, and then one that is not current."""
    if request.param == "@cupy:1":
        request.getfixturevalue("two_devices")
    yield nnkit.get_device(request.param)
    assert cupy.cuda.Device().id == 0


@pytest.fixture(params=[(-1, 0), (0, -1), (0, 1), (1, 0), (1, -1), (-1, 1)], ids=str)
def pair(request):
    if 1 in request.param:
        request.getfixturevalue("two_devices")
    return [nnkit.get_device(i) for i in request.param]


class Net(nnkit.Chain):
    """Has no shapes until its first call."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.first = L.Linear(3, nobias=True)
            self.norm = L.BatchNormalization(axis=0)
            self.last = L.Linear(2)

    def forward(self):
        x, t = self.device.send([X, T])
        return F.softmax_cross_entropy(self.last(self.norm(self.first(x))), t)


def trained(*devices):
    """Returns an optimizer that has taken a step on each device in turn."""
    np.random.seed(0)
    optimizer = nnkit.optimizers.MomentumSGD(0.1).setup(Net())
    for device in devices:
        optimizer.update(optimizer.target.to_device(device))
    return optimizer


def arrays_of(model):
    found = [model.norm.avg_mean, model.norm.avg_var]
    for param in model.params():
        found += [param.array, param.grad, param.update_rule.state["v"]]
    return found


def test_names_of_a_gpu(cupy, gpu):
    i = gpu.device.id
    specs = i, np.int64(i), str(i), f"@cupy:{i}", cupy.cuda.Device(i), copy.deepcopy(gpu)
    assert {nnkit.get_device(spec) for spec in specs} == {gpu} != {HOST}
    x = gpu.send(X)
    found = cuda.get_device(None, i), cuda.get_device(X, x), cuda.get_device_from_id(i)
    assert [*found, cuda.get_device_from_array(X, x)] == [cuda.Device(i)] * 4
    assert cuda.available and isinstance(x, cuda.ndarray)
    assert cuda.cupy is gpu.xp is cuda.get_array_module(X, Variable(x)) is cupy
    assert gpu.is_array_supported(x) and not gpu.is_array_supported(X)
    with nnkit.using_device(i):
        assert where(cupy.empty(1), cuda.to_gpu(X), L.Linear(1).to_gpu().b) == {gpu.name}


def test_the_examples_in_the_docs(cupy):
    names = pages.run(pages.blocks_of("docs/gpu.md"))
    assert names["accuracy"] > 0.9
    assert_close(names["Square"]().apply((cupy.asarray(X),))[0], X * X)


def test_a_wrong_id(cupy):
    count = cupy.cuda.runtime.getDeviceCount()
    for ask in nnkit.get_device, cuda.get_device_from_id, L.Linear(1).to_gpu:
        with pytest.raises(ValueError, match=f"no GPU {count}: this process sees .*{count - 1}"):
            ask(count)


def test_info_lists_the_gpus(cupy, capsys):
    info(argparse.Namespace())
    output = capsys.readouterr().out
    assert output.count("@cupy:") == cupy.cuda.runtime.getDeviceCount()
    assert cupy.__version__ in output


@pytest.mark.parametrize("x", [X, X.T, X[::-1], X.astype(">f4"), X[:0], X[0, 0], T], ids=range(7))
def test_there_and_back(x, gpu):
    sent, none, same = cuda.to_gpu([x, None, x], gpu)
    assert where(sent) == {gpu.name} and none is None and same is sent is gpu.send(sent)
    assert sent.flags.c_contiguous and (sent.shape, sent.dtype.name) == (x.shape, x.dtype.name)
    np.testing.assert_array_equal(cuda.to_cpu(sent), x)


def test_cuda_copy(gpu):
    x, out = gpu.send(X).T, cuda.to_gpu(np.zeros_like(X.T))
    copies = cuda.copy(x), cuda.copy(x, out_device=0), cuda.copy(x, out)
    assert [where(c) for c in copies] == [{gpu.name}, {"@cupy:0"}, {"@cupy:0"}]
    for c in copies:
        assert c.data.ptr != x.data.ptr
        assert_close(c, X.T)
    assert copies[2] is out
    with pytest.raises(ValueError, match="out has shape"):
        cuda.copy(x, out.T)


def test_own_kernels_are_made_once():
    def kernels():
        return (
            cuda.elementwise("T x", "T y", "y = x * x", "square"),
            cuda.reduce("T x", "T y", "x", "a + b", "y = a", "0", "total"),
        )

    square, total = kernels()
    assert kernels()[0] is square and kernels()[1] is total
    assert_close(total(square(cuda.to_gpu(X))), (X * X).sum())


def test_memoize_for_each_device(two_devices):
    shared, apart = (cuda.memoize(each)(lambda: object()) for each in (False, True))
    first = shared(), apart()
    with nnkit.using_device(1):
        assert shared() is first[0] and apart() is not first[1]
    assert apart() is first[1]


def test_training_goes_on_after_a_move(pair):
    model, expected = trained(*pair).target, arrays_of(trained(HOST, HOST).target)
    for device in pair[::-1]:
        assert where(*arrays_of(model.to_device(device))) == {device.name}
        assert (model.device, model.xp, model.norm.gamma.xp) == (device, device.xp, device.xp)
        for actual, wanted in zip(arrays_of(model), expected):
            assert_close(actual, wanted)


def test_a_move_between_forward_and_backward(pair):
    model, expected = trained(pair[0]).target, trained(HOST).target
    loss = model()
    model.to_device(pair[1])
    loss.backward()
    expected().backward()
    for param, wanted in zip(model.params(), expected.params()):
        assert where(param.grad) == {pair[1].name}
        assert_close(param.grad, wanted.grad)


def test_a_result_that_moves_keeps_its_history(pair):
    x = Variable(pair[0].send(X))
    h = x * x
    h.to_device(pair[1])
    F.sum(h + h).backward(retain_grad=True)
    assert (where(x.grad), where(h, h.grad)) == ({pair[0].name}, {pair[1].name})
    assert_close(x.grad, 4 * X)


def test_assigning_an_array_takes_the_rest_along(pair):
    W = trained(pair[0]).target.last.W
    W.array = pair[1].send(W.array)
    assert where(W.grad, W.update_rule.state["v"]) == {pair[1].name}
    W.array = None
    W.initialize((1, 1))
    assert W.device == pair[1]


def test_what_is_made_later_appears_on_the_device(gpu):
    bare = L.BatchNormalization(axis=0, use_gamma=False, use_beta=False).to_device(gpu)
    empty = nnkit.Link().to_device(gpu)
    assert bare.device == empty.device == gpu
    empty.add_param("W", 2, initializer=lambda array: array.fill(3))
    y = bare(gpu.send(X))
    with nnkit.using_config("train", False):
        assert where(y, bare(y), bare.avg_mean, bare.avg_var, empty.W) == {gpu.name}
    assert_close(empty.W, [3, 3])


def test_shared_things_stay_shared(gpu):
    layer = L.Linear(2, 2)
    model = nnkit.ChainList(layer, layer.copy("share"), L.Linear(2, 2), layer)
    model[2].W = layer.W
    layer.add_persistent("alias", layer.b.array)
    layer.add_persistent("classes", np.array(["cat", "dog"]))
    model.to_device(gpu)
    assert where(*model.params()) == {gpu.name}
    assert model[2].W is layer.W and model[1].W.array is layer.W.array
    assert layer.alias is layer.b.array and layer.classes[0] == "cat"


def test_a_failed_move_changes_nothing(monkeypatch):
    model = trained(HOST).target
    before, send = arrays_of(model), backend.GpuDevice.send_array
    for unlucky in before:

        def send_or_fail(self, array, unlucky=unlucky):
            if array is unlucky:
                raise MemoryError
            return send(self, array)

        monkeypatch.setattr(backend.GpuDevice, "send_array", send_or_fail)
        with pytest.raises(MemoryError):
            model.to_gpu()
        assert all(a is b for a, b in zip(arrays_of(model), before))


def test_copies_and_sums_across_devices(pair):
    source, target = trained(pair[0]).target, Net().to_device(pair[1])
    for count in 1, 2:  # without shapes and gradients, then with them
        target.copyparams(source)
        target.addgrads(source)
        assert where(target.norm.avg_var) == {pair[1].name}
        assert_close(target.norm.avg_var, source.norm.avg_var)
        for mine, theirs in zip(target.params(), source.params()):
            assert where(mine, mine.grad) == {pair[1].name} != where(theirs, theirs.grad)
            assert_close(mine, theirs)
            assert_close(mine.grad, count * HOST.send(theirs.grad))
            mine.array = pair[1].send(np.zeros(mine.shape, np.float32))
    target.zerograds()
    assert where(target.last.W.grad) == {pair[1].name}


def test_deep_copies_stay_and_pickles_load_on_the_current_gpu(gpu):
    def through_pickle(value):
        return pickle.loads(pickle.dumps(value))

    for duplicate, device in (copy.deepcopy, gpu.name), (through_pickle, "@cupy:0"):
        for steps in [], [gpu]:
            optimizer = trained(*steps)
            optimizer.target.to_device(gpu)
            twin = duplicate(optimizer)
            twin.update(twin.target)
            assert where(*arrays_of(twin.target)) == {device}
            assert_close(twin.target.last.W, trained(*steps, gpu).target.last.W)


def test_a_link_that_came_back_pickles_without_cupy(gpu):
    model = trained(gpu).target
    with model.init_scope():
        model.given = nnkit.Parameter(gpu.send(X))
        model.lazy = L.Linear(4, initialW=gpu.send(X))
    assert b"cupy" in pickle.dumps(model)
    assert b"cupy" not in pickle.dumps(model.to_cpu())


def test_a_function_split_across_devices(pair):
    def split(x):
        h = F.copy(x * x, pair[1])
        assert where(h) == {pair[1].name}
        return h * h

    x, gy = pair[0].send(X.astype(float)), pair[1].send(np.ones(X.shape))
    check_backward(split, x, gy, eps=1e-5, dtype=np.float64)
    check_double_backward(split, x, gy, x, eps=1e-5)
    (gx,) = numerical_grad(lambda: split(Variable(x)), [x], [gy], 1e-5)
    assert where(gx) == {pair[0].name}
    assert_close(gx, 4 * X**3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: 1 - x,
        lambda x, t: x * t[:, None],
        lambda x, t: x[t],
        lambda x, t: x.T[[0, 0]],
        lambda x, t: F.dropout(x, return_mask=True)[1],
        lambda x, t: F.max_pooling_1d(x[None], 2, return_indices=True)[1],
        lambda x, t: F.average_pooling_1d(x[None], 2, pad=1, pad_value=None),
        lambda x, t: F.softmax_cross_entropy(x, F.softmax(x)),
        lambda x, t: F.accuracy(x, t),
    ],
)
def test_functions_run_where_their_inputs_are(function, gpu):
    results = []
    for device in HOST, gpu:
        np.random.seed(0)
        x = Variable(device.send(X))
        y = nnkit.as_variable(function(x, device.send(T)))
        x.zerograd()
        if y.requires_grad:
            F.sum(y * y).backward()
        assert where(y, x.grad) == {device.name}
        results.append((y, x.grad))
    for actual, expected in zip(*results):
        assert_close(actual, expected)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_every_row_runs_on_a_gpu_that_is_not_current(row, two_devices):
    gpu = nnkit.get_device(1)
    moving = [lambda link: link.to_device(gpu)] if isinstance(row, LinkCase) else []
    assert where(*row.run(nnkit, np.float32, gpu.send, *moving).values()) == {gpu.name}


def test_user_code_runs_with_the_right_gpu_current(cupy, gpu):
    seen = []

    def note(*args):
        seen.append(cupy.cuda.Device())
        return args[-1]

    class Same(nnkit.FunctionNode):
        forward_gpu = backward = note

    class Rule(nnkit.UpdateRule):
        update_core_gpu = note

    note.call_for_each_param = True
    link = nnkit.Link(W=()).to_device(gpu)
    optimizer = nnkit.optimizers.SGD().setup(link)
    optimizer.add_hook(note)
    link.W.update_rule = Rule()
    Same().apply((link.W,))[0].backward(loss_scale=4)
    optimizer.update()
    assert seen == [gpu.device] * 4
    assert link.W.grad.item() == 1


@pytest.mark.parametrize(
    "mix",
    [
        lambda a, b: Variable(a.send(X)) + b.send(X),
        lambda a, b: Variable(a.send(X), grad=b.send(X)),
        lambda a, b: nnkit.grad([Variable(a.send(X))], [], [b.send(X)]),
        lambda a, b: L.Linear(2).to_device(a)(b.send(X)),
        lambda a, b: L.BatchNormalization(3).to_device(a)(b.send(X)),
        lambda a, b: L.BatchNormalization(axis=0).to_device(a)(b.send(X)),
        lambda a, b: F.softmax_cross_entropy(a.send(X), b.send(T)),
        lambda a, b: F.softmax_cross_entropy(a.send(X), b.send(X)),
        lambda a, b: F.accuracy(a.send(X), b.send(T)),
        lambda a, b: F.get_item(a.send(X), b.send(T)) if b != HOST else F.add(a.send(X), X),
    ],
)
def test_mixed_devices_are_named(mix, pair):
    with pytest.raises(TypeError, match="to_device") as caught:
        mix(*pair)
    assert all(device.name in str(caught.value) for device in pair)


def test_a_gradient_on_the_wrong_device_is_refused():
    class Careless(nnkit.FunctionNode):
        def forward(self, inputs):
            return inputs

        def backward(self, indexes, grads):
            return (F.copy(grads[0], -1),)

    with pytest.raises(TypeError, match=r"Careless\.backward: .*@cupy:0.*@numpy"):
        Careless().apply((Variable(cuda.to_gpu(1.0)),))[0].backward()


@pytest.mark.parametrize("is_sent", [False, True])
@pytest.mark.parametrize(
    ("before", "size"),
    [((), 2), ((0,), 3), ((None, slice(None)), 3), ((...,), 4), ((1, ..., None), 4)],
)
def test_indices_do_not_wrap_around(before, size, is_sent, gpu):
    x = np.arange(24.0).reshape(2, 3, 4)

    def pick(index):
        return F.get_item(gpu.send(x), (*before, gpu.send(np.array(index)) if is_sent else index))

    assert_close(pick([size - 1, -size]), x[*before, [size - 1, -size]])
    for bad in size, -size - 1:
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds .* size {size}"):
            pick([0, bad]).array.get()


@pytest.mark.parametrize(
    ("capability", "cuda", "works"),
    [("70", 13000, False), ("61", 12090, True), ("75", 13000, True), ("120", 13000, True)],
)
def test_cuda_13_is_refused_for_a_card_that_it_dropped(cupy, monkeypatch, capability, cuda, works):
    class Card(cupy.cuda.Device):
        compute_capability = capability

    monkeypatch.setattr(cupy.cuda, "Device", Card)
    monkeypatch.setattr(cupy.cuda.runtime, "runtimeGetVersion", lambda: cuda)
    if works:
        assert nnkit.get_device(0).name == "@cupy:0"
        return
    for ask in lambda: nnkit.get_device(0), lambda: nnkit.cuda.to_gpu(np.ones(1)):
        with pytest.raises(RuntimeError, match=r"capability 7\.0.*cupy-cuda12x"):
            ask()
