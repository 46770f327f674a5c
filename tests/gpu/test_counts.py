"""What a step asks of the device, which decides its speed there: launches, products and waits."""

from functools import partial

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from benchmarks.launches import count_step
from nnkit import optimizer_hooks as hooks
from tests.gpu.test_optimizers import OPTIMIZERS
from tests.hostcuda.counting import counting

pytestmark = pytest.mark.usefixtures("on_host")
CALLS = "launched", "products", "waits", "h2d", "d2h"


def calls(spent):
    return {kind: spent[kind] for kind in CALLS}


@pytest.mark.parametrize("name", ["resnet18", "mobile", "gpt2"])
def test_a_step_takes_few_launches_and_no_wait_at_any_batch(name):
    small, large = (count_step(name, batch) for batch in (2, 16))
    ops = large["forward"]["ops"]
    assert large["forward"]["launched"] <= 1.5 * ops
    assert large["backward"]["launched"] <= 3 * ops
    assert large["update"]["launched"] == 1
    assert not any(spent["waits"] for spent in large.values())
    assert list(map(calls, small.values())) == list(map(calls, large.values()))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("ksize", [1, 3])
def test_a_convolution_takes_three_products_for_any_groups(cupy, ksize, dtype):
    counts = []
    for groups in 1, 2, 16:
        x = nnkit.Variable(cupy.ones((3, 32, 5, 5), dtype))
        W = nnkit.Variable(cupy.ones((32, 32 // groups, ksize, ksize), dtype))
        with counting() as spent:
            nnkit.grad([F.convolution_2d(x, W, groups=groups)], [x, W])
        counts.append(calls(spent))
    assert counts[0] == counts[1] == counts[2] and counts[0]["products"] == 3


def counted_update(kind, count, dtype=np.float32, added=(), scale=None, prepare=lambda _: None):
    link = nnkit.Link(**{f"p{i}": ((i % 5 + 1, 3), dtype) for i in range(count)}).to_gpu()
    prepare(optimizer := kind().setup(link))
    for hook in added:
        optimizer.add_hook(hook)
    if scale:
        optimizer.set_loss_scale(scale)
    for _ in range(2):
        link.cleargrads()
        with counting():
            sum(F.sum(p) for p in link.params()).backward(loss_scale=scale)
        with counting() as spent:
            optimizer.update()
    return calls(spent)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_update_is_one_launch(kind):
    assert counted_update(kind, 200) == dict.fromkeys(CALLS, 0) | {"launched": 1}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_decay_and_groups_do_not_launch_for_each_parameter(kind):
    def grouped(optimizer):
        optimizer.add_group(lambda _, param: len(param) == 1, lr_scale=0.1, weight_decay=0)

    def make():
        return kind(lr=0.5, weight_decay=0.1)

    few, many = (counted_update(make, count, prepare=grouped) for count in (3, 50))
    assert few == many and few["launched"] <= 3


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, None), (np.float16, 8)])
def test_hooks_and_master_weights_do_not_launch_for_each_parameter(dtype, scale):
    added = hooks.GradientClipping(1), hooks.WeightDecay(0.1), hooks.GradientHardClipping(-1, 1)
    few, many = (counted_update(nnkit.optimizers.Adam, n, dtype, added, scale) for n in (3, 200))
    assert few == many and few["waits"] == bool(scale)


def attend(x, t):
    return L.MultiHeadAttention(4, 2).to_gpu()(x, mask=t[:, None] > 0, causal=True)


@pytest.mark.parametrize(
    "function",
    [
        attend,
        lambda x, t: F.embed_id(t, x[0]),
        lambda x, t: x[t[:, 0]],
        lambda x, t: (
            F.softmax_cross_entropy(x.transpose(0, 2, 1), t) + F.accuracy(x[:, 0], t[:, 0])
        ),
        lambda x, t: F.contrastive(x[:, 0], x[:, 1], t[:, 0]),
        lambda x, t: F.sigmoid_cross_entropy(x[..., 0], t),
        lambda x, t: F.sigmoid_cross_entropy(x, x.array),
        lambda x, t: F.dice_loss(x.transpose(0, 2, 1), t),
        lambda x, t: F.normalize(F.group_normalization(x, 1, x[0, :, 0], x[1, :, 0])),
        lambda x, t: F.rms_normalization(F.layer_normalization(x, x[0, 0], x[0, 1]), x[0, 2]),
    ],
)
def test_no_check_waits(cupy, function):
    x, t = nnkit.Variable(cupy.ones((2, 3, 4), "f")), cupy.ones((2, 3), "i")
    with counting() as spent:
        nnkit.grad([function(x, t)], [x])
    assert spent["launched"] and not spent["waits"]


@pytest.mark.parametrize(
    ("setting", "expected"), {"never": 0, "convolution": 1, "always": 2}.items()
)
def test_tf32_is_used_only_where_it_is_allowed(cupy, setting, expected):
    x = cupy.ones((2, 2, 2, 2), "f")
    with nnkit.using_config("use_tf32", setting), counting() as spent:
        F.matmul(F.convolution_2d(x, x), x[..., :1, :])
    assert (spent["products"], spent["tf32_products"]) == (2, expected)


def test_a_formula_is_one_launch(cupy):
    x = nnkit.Variable(cupy.ones((3, 4), np.float16))
    for function in F.gelu, F.silu, F.softplus, F.erf, F.softmax, F.dropout:
        with nnkit.no_backprop_mode(), counting() as spent:
            function(x)
        assert spent["launched"] == 1, function


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_recipe_neither_waits_nor_launches_for_each_parameter(cupy, dtype):
    def counted(count):
        link = nnkit.Link().to_gpu()
        for i in range(count):
            link.add_param(f"p{i}", (2, 3), dtype, 0.5)
        model = L.Classifier(link.p0.__mul__, partial(F.softmax_cross_entropy, label_smoothing=0.1))
        optimizer = nnkit.optimizers.AdamW(lr=0.1, weight_decay=0.1).setup(link)
        optimizer.add_hook(hooks.GradientClipping(1))
        average, reporter = nnkit.training.WeightAverage(link), nnkit.Reporter()
        reporter.add_observers("", [("main", link), ("model", model)])
        x, t = cupy.ones((2, 3), dtype), cupy.ones(2, "i")

        def lossfun(x, t):
            return model(x, t) + model(*nnkit.transforms.mixup(x, t, 3))

        for _ in range(2):
            with reporter, counting() as spent:
                nnkit.training.accumulate_gradients(optimizer, lossfun, [(x, t), (x, t)])
                optimizer.update()
                average.update()
        assert "main/grad_norm" in reporter.observation
        return calls(spent)

    few, many = counted(2), counted(40)
    assert few == many and not few["waits"]
