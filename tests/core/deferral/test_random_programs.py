"""Fused passes give the values of separate ones, whatever the program does."""

from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnkit
import nnkit.functions as F
from nnkit.core import fused_readers
from tests.core.deferral.parts import Doubling, Layers, by_pixels, gated, image, unfused

OPS = [
    *(lambda m, a, b: m.conv(a), lambda m, a, b: m.pointwise(a), lambda m, a, b: m.depthwise(a)),
    *(lambda m, a, b: m.norm(a), lambda m, a, b: m.group_norm(a), lambda m, a, b: m.scale * a),
    lambda m, a, b: F.relu(m.norm(a)),
    lambda m, a, b: F.relu6(m.other_norm(m.conv(a)) * 4),
    lambda m, a, b: F.clipped_relu(m.other_norm(a), 1.0),
    lambda m, a, b: F.relu(m.norm(m.pointwise(a)) + b),
    lambda m, a, b: F.silu(m.norm(a)),
    lambda m, a, b: m.depthwise(F.relu6(m.other_norm(a))),
    lambda m, a, b: F.gelu(m.linear(a, n_batch_axes=-1)) + b,
    lambda m, a, b: m.conv(a) + m.pointwise(b),
    lambda m, a, b: a * F.sigmoid(F.mean(a, (2, 3), keepdims=True)),
    lambda m, a, b: a * F.relu6(a + 3) / 6,
    lambda m, a, b: F.tanh(a) * F.sigmoid(b),
    lambda m, a, b: F.tile(gated(*F.split_axis(a, 2, 1)), (1, 2, 1, 1)),
    lambda m, a, b: F.concat([F.tanh(each) for each in F.split_axis(a, 2, 1)][::-1]),
    *(lambda m, a, b: a + b, lambda m, a, b: a - b, lambda m, a, b: 1 - a, lambda m, a, b: -a),
    *(lambda m, a, b: F.relu(a), lambda m, a, b: F.leaky_relu(a), lambda m, a, b: F.elu(a)),
    *(lambda m, a, b: F.maximum(a, b), lambda m, a, b: a / (b**2 + 1), lambda m, a, b: abs(a)),
    lambda m, a, b: F.max_pooling_2d(F.relu(a), 3, 1, 1),
    lambda m, a, b: F.max_pooling_2d(F.relu(a) + b, 3, 1, 1),
    *(lambda m, a, b: F.identity(a), lambda m, a, b: a[:, ::-1], lambda m, a, b: F.clip(a, -1, 1)),
    lambda m, a, b: Doubling().apply((a,))[0],
    lambda m, a, b: a / F.sqrt(F.mean(a * a, 1, keepdims=True) + 1),
    lambda m, a, b: b - F.mean(a, (0, 3), keepdims=True),
    lambda m, a, b: b * F.tanh(F.sum((a - b) ** 2, 2, keepdims=True)),
    lambda m, a, b: F.tanh(a[:, :1] - b[:, :, :1]),
    lambda m, a, b: F.concat([a, a * b, b], 3)[..., ::3],
    lambda m, a, b: b + F.sin(m.scale * a) ** 2 / m.scale,
    lambda m, a, b: a - F.logsumexp(a + b, 1)[:, None],
    lambda m, a, b: a[:, :1] * b[:, :, :1] + m.scale,
    lambda m, a, b: F.where(image(3) > 0, m.conv(a), b),
    lambda m, a, b: F.where(image(4)[:1, :, :1] > 0, -1.0, a * b),
    lambda m, a, b: b * F.cast(image(6) > 0, b.dtype),
    lambda m, a, b: F.cast(nnkit.Variable(image(7)) < 1, a.dtype) - a,
    lambda m, a, b: F.where(image(5) > 0, m.scale, F.tanh(a)),
    lambda m, a, b: F.concat([a[:, 1::2] * b[:, ::2], a[:, ::2] - a[:, 1::2]]),
    lambda m, a, b: F.concat([a[..., 1:] * a[..., :-1], b[..., :1]], 3),
    lambda m, a, b: by_pixels(lambda a, b: F.softmax(a * 2 + b, -1) * b, a, b),
    lambda m, a, b: by_pixels(
        lambda a, b: F.log_softmax(a / 3, 3) + m.linear(b, n_batch_axes=3), a, b
    ),
    lambda m, a, b: by_pixels(lambda a, b: F.softmax(-a, -1) + image(6).reshape(a.shape), a, b),
    lambda m, a, b: F.stack([F.tanh(each) for each in F.separate(a)[::-1]]),
]


def run_program(seed, train, record):
    """Applies random ops to earlier results, and forgets, reads and overwrites some of those."""
    random, seen = Random(seed), []
    with nnkit.using_config("dtype", np.float64):
        model = Layers()
    x = nnkit.Variable(image(seed, np.float64))
    live = [x, F.max_pooling_2d(x, 1)]
    with nnkit.using_config("train", train), nnkit.using_config("enable_backprop", record):
        for _ in range(random.randint(3, 12)):
            a = live[-1] if random.random() < 0.7 else random.choice(live)
            live.append(random.choice(OPS)(model, a, random.choice(live)))
            if random.random() < 0.7 and len(live) > 2:
                del live[random.randrange(1, len(live) - 1)]
            if random.random() < 0.1:
                seen.append(random.choice(live).array.copy())
            if random.random() < 0.15 and not record:
                random.choice([*live, *model.params()]).array[...] *= 0.5
            del a
        loss = sum([F.sum(y * image(i, np.float64)) for i, y in enumerate(live[1:])])
        last = live[-1] if random.random() < 0.5 else x
        del live
    for _ in range(random.choice([1, 2]) if record else 0):
        loss.backward(retain_grad=random.random() < 0.2)
    grads = [each.grad for each in (x, *model.params()) if each.grad is not None]
    return [loss.array, last.array, *seen, *grads, model.norm.avg_var]


@pytest.mark.parametrize("record", [False, True], ids=["no graph", "graph"])
@pytest.mark.parametrize("train", [False, True], ids=["evaluation", "training"])
@pytest.mark.parametrize("fuses_sums", [False, True], ids=["as it is", "with float32's sums"])
def test_random_programs(fuses_sums, train, record, monkeypatch):
    if fuses_sums:
        monkeypatch.setattr(fused_readers, "SUMMED_DTYPES", (np.float64,))
    for seed in range(60):
        with unfused():
            expected = run_program(seed, train, record)
        for ours, theirs in zip(run_program(seed, train, record), expected, strict=True):
            assert_allclose(ours, theirs, 0, 1e-9 * max(abs(theirs).max(), 1), err_msg=str(seed))
