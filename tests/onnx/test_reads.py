"""What a model does with its inputs' values and sizes outside ops: followed, harmless or refused.

Every example is one row of ones, so no other branch, mask or chunk ever shows in a run.
"""

import copy
import logging
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.onnx import ExportError, export
from tests.onnx.runtime import assert_agrees, line_of, session_of

EXAMPLE = np.ones((1, 6), np.float32)
TABLE = np.arange(2400, dtype=np.float32).reshape(400, 6) / 2400
WILD = np.float32([0, np.nan, np.inf, -np.inf, 1, 2])
NORM = L.BatchNormalization(1)
W = nnkit.Parameter(TABLE[:6].copy())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def heads(x):
    b, t, d = x.reshape(len(x), 2, 3).shape
    h = F.reshape(x, (b * t, 1, d)) / d**0.5
    return F.reshape(F.matmul(h, h, transa=True), (len(h) // t, -1)) * np.sqrt(d)


def filled(x):
    z = x.xp.zeros((len(x), 6), dtype=x.dtype)
    z[:, 0] = 1
    z[..., 1:3] += 2
    return x + z


def tail(x):
    z = np.empty(x.shape, np.float32)
    z[...] = 0
    z[8:] = 1
    z[z > 0] = 3
    z[::2, 1] = np.arange(0, len(x), 2)
    z *= 2
    return x + z


def checked(x):
    assert x.shape == (len(x), 6)
    assert len(x) < 1000, f"{len(x)} is too many"
    assert np.isfinite(x.array).all()
    if x.array.max() > 1e9:
        raise ValueError(f"{x.array.max()} is too large")
    if len(x) == 0 or not len(x) or len(x) != len(F.relu(x)) or x.size < 6:
        return None
    return F.relu(x)


def measured(x):
    y = F.tanh(x)
    right = (y.array.argmax(axis=1) == 0).astype(float)
    right[right < 0] = 0
    share = float(right.sum()) / max(int(np.count_nonzero(right)), 1)
    kept = np.asarray(y)[0].tolist(), np.argmax(y), y[0, 0].item(), float(F.sum(y))
    nnkit.report({"share": round(share, 2), "mean": F.sum(y) * (1 / len(x)), "kept": kept})
    nnkit.report({"root": math.sqrt(len(x)), "each": F.sum(y) / (y.array != 0).sum()})
    if share < 0:
        print(f"{share:.2f}", y)
    logging.getLogger(__name__).debug("%s", y.array)
    return y


def typed(x):
    n = int(len(x))  # noqa: RUF046
    is_usual = isinstance(n, int) and isinstance(x.array, np.ndarray) and x.dtype != float
    return x * np.ones(6, int).astype(x.array.dtype) if is_usual else None


def as_in_training(x):
    with nnkit.using_config("train", True), nnkit.force_backprop_mode():
        return NORM(x[:, None]) * F.relu(x)[:, None]


def rewritten_constant(x):
    w = W * 2
    w.array[0] = 1
    return x @ w


FOLLOWED = {
    "flatten": lambda x: F.reshape(x[:, None], (len(x), -1)),
    "heads": heads,
    "size": lambda x: x.reshape(x.size // len(x), -1) / x.size,
    "array's shape": lambda x: x.reshape(x.array.shape[0], 2, -1) / len(x.array),
    "np.shape": lambda x: x.reshape(np.prod(np.shape(x)), 1) / np.size(x.array),
    "divide": lambda x: F.sum(x, axis=0) / len(x),
    "float": lambda x: F.sum(x, axis=0) / float(x.shape[0]),
    "int": lambda x: x.reshape(int(np.prod(x.shape[:-1])), 3, 2),
    "line": lambda x: (0.5 * len(x) - 3) * x + (1 - len(x)) / 4,
    "at least one": lambda x: x / max(len(x), 1) / max(1, len(x)),
    "zeros": lambda x: F.concat([x, np.zeros((len(x), 2), np.float32)]),
    "zeros as a Variable": lambda x: x + nnkit.Variable(np.ones(x.shape).astype("f") * 2),
    "like": lambda x: F.maximum(x, x.xp.zeros_like(x.array)) + np.ones_like(x),
    "full": lambda x: x * np.full((len(x), 1), 2, "f") + np.full_like(x.array, 3),
    "filled": filled,
    "rows": lambda x: x + np.tile(TABLE[0], (len(x), 1)),
    "token": lambda x: F.concat([x, F.broadcast_to(W[0], (len(x), 6)), F.tile(W[1], (len(x), 1))]),
    "count": lambda x: x[np.arange(len(x)), F.argmax(x, axis=1)],
    "column": lambda x: x * np.arange(len(x), dtype="f")[:, None],
    "positions": lambda x: x + nnkit.Variable(TABLE)[: len(x)],
    "pairs": lambda x: F.reshape(x[:, None] - x[None], (len(x) ** 2, 6)),
    "diagonal": lambda x: F.diagonal(x @ x.T),
    "halves": lambda x: F.split_axis(F.concat([x, -x], axis=0), 2, 0),
    "half": lambda x: (lambda h: h[: len(h) // 2])(F.concat([x, -x], axis=0)),
    "first eight": lambda x: F.linear(x[:8].reshape(-1, 2, 3), TABLE[:4, :3], n_batch_axes=2),
    "after eight": lambda x: x[8:] * 2,
    "steps": lambda x: (x[1:] - x[:-1], x[::3]),
    "apart": lambda x: x[:, :, None, None][:, [0, 2], None, :, [0, 0]],
    "backwards": lambda x: (x[::-1, -9::-1], x[:, 9:0:-2]),
    "mask": lambda x: x * F.cast(F.argmax(x, axis=1), np.float32)[:, None],
    "mask of values": lambda x: F.where(x.array < 0.1, x, -x) * (x.data != 2),
    "mask of ids": lambda x: x * (F.argmax(x, axis=1).array != 3)[:, None].astype("f"),
    "additive mask": lambda x: x + (1 - (x.array >= 0).astype(x.dtype)) * -9 / 2,
    "logic": lambda x: ~(abs(x.array) > 1) & (x.array >= 0) | (x.array == x.array[:, :1]),
    "finite": lambda x: np.where(np.isnan(h := (x + WILD).array), h < 0, np.isfinite(h)),
    "detached": lambda x: F.relu(x.array) + nnkit.Variable(F.tanh(x).data) + np.asarray(x),
    "index": lambda x: W[F.argmax(x, axis=1).array],
    "form": lambda x: x * x.array.ndim / x.array.shape[1] * x.array.dtype.itemsize,
    "fixed loop": lambda x: F.stack([x[:, t] for t in range(x.shape[1]) if t % 2]),
    "typed": typed,
    "weights": lambda x: x @ (W / float(F.sum(W * W).array) if W.array.max() > 0 else W),
    "rewritten constant": rewritten_constant,
    "as in training": as_in_training,
    "checks": checked,
    "metrics": measured,
    "accuracy": lambda x: (F.accuracy(x, F.argmax(x, axis=1)), F.relu(x))[1],
    "promoted mask": lambda x: x * (F.argmax(x, axis=1).array < 2.5)[:, None],
    "copy": lambda x: x + copy.deepcopy(x)[0],
    "power": lambda x: x * len(x) ** 2 * 2 ** (len(x) % 3) * len(x) ** -0.5,
    "rounded": lambda x: x * int(len(x) / 8) + round(len(x) / 4) - math.ceil(-len(x) / 3),
    "rounded array": lambda x: x * np.full(6, len(x) / 8).astype(int),
    "quotient": lambda x: x * (1 + len(x) // 100) + (5 - len(x)) // 4 + 9 // len(x),
    "min and max": lambda x: x / min(len(x), 100) / max(len(x) - 1, 1) + max(x.shape),
    "root": lambda x: x / math.sqrt(len(x)) + np.log(len(x)),
    "NumPy's numbers": lambda x: x * (np.int64(7) < len(x)) - np.float32(2) * len(x),
    "truth as a number": lambda x: x * (len(x) > 7),
    "mask of a count": lambda x: x * (np.arange(len(x)) < 100)[:, None],
    "tail": tail,
    "table": lambda x: x + TABLE[: len(x)],
    "clamped": lambda x: x / len(x[:100]) / len(x[:2]) * len(x[::100]) * len(x[: 10**9]),
    "clamped table": lambda x: x / len(nnkit.Variable(TABLE[:100])[: len(x)]),
    "windows": lambda x: x * len(F.max_pooling_1d(x.T[None], 1, 100, cover_all=False).T),
    "oblong diagonal": F.diagonal,
    "unused op": lambda x: (F.inv(np.eye(2, dtype=np.float32)), F.relu(x))[1],
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_the_file_follows_the_model(name, path):
    export(FOLLOWED[name], EXAMPLE, path)
    session, rng = session_of(path), np.random.default_rng(0)
    for n in 1, 2, 7, 10, 300:
        assert_agrees(session, FOLLOWED[name], [rng.standard_normal((n, 6), np.float32)], 1e-4)


def clipped(x):
    x.array[x.array > 1e6] = 0  # here
    return x


def scaled(x):
    array = x.array
    array *= 1  # here
    return x


def buffered(x):
    buffer = np.zeros((1, 6), np.float32)
    buffer[:] = F.sum(x, axis=0).array  # here
    return x + buffer


def counted(x):
    counts = np.zeros(6, np.float32)
    np.add.at(counts, F.argmax(x, axis=1).array, 0)  # here
    return x + counts


def late(x):
    y, z = F.relu(x), F.tanh(x)
    peak = float(x.array.max())
    return z if peak > 1e6 else y  # here


def swallowed(x):
    try:
        return x if x.array.max() < 1e6 else -x  # here
    except Exception:
        return x


def caught(x):
    try:
        if x.array.max() > 1e6:  # here
            raise ValueError
        return x
    except ValueError:
        return -x


def caught_size(x):
    try:
        assert len(x) < 1000  # here
        x = -x
    except AssertionError:
        print("large")
    return x


def check_with_effect(x):
    if x.array.max() > 1e6:  # here
        print("large")
        x = x / 2
    return x


def alias(x):
    z = np.zeros(x.shape, np.float32)
    view = z[:, :2]
    view += 1  # here
    return x + z


def in_turns(x):
    parts, start = [], 0
    while start < len(x):  # here
        parts.append(x[start : start + 8])
        start += 8
    return F.concat(parts, 0)


VALUES = {
    "branch": lambda x: F.relu(x) if x.array.max() > 1e6 else x,
    "mask": lambda x: F.where(np.isin(x.array, [12345]), x, -x),
    "converted mask": lambda x: x * (x.data < x.data.mean() + 1e6),
    "mean": lambda x: x - x.array.mean(axis=1, keepdims=True),
    "number": lambda x: x * float(x.array.max()),
    "scalar": lambda x: x / max(x.array.max(), 1e6),
    "setting": lambda x: F.leaky_relu(x, x.array.max()),
    "switch": lambda x: F.sum(x, 1, keepdims=x.array.max() < 1e6),
    "item": lambda x: x * F.max(x).item(),
    "float": lambda x: x if float(F.max(x)) < 1e6 else -x,
    "int": lambda x: x[:, int(F.argmax(x[0]))],
    "bound": lambda x: x[:, F.argmax(x[0]).array :] * 2,
    "asarray": lambda x: x * np.sign(np.asarray(x)),
    "np.array": lambda x: x + np.array([x[0]]),
    "as_array": lambda x: x * np.sign(nnkit.as_array(x)),
    "np.argmax": lambda x: x[:, np.argmax(x)],
    "rewrapped": lambda x: x if nnkit.Variable(x.array).array.any() else -x,
    "pickle": lambda x: x + pickle.loads(pickle.dumps(x.array[0])),
    "dlpack": lambda x: x + np.from_dlpack(x)[0],
    "list": lambda x: x if 12345 in x.array[0].tolist() else -x,
    "lookup": lambda x: x + TABLE[F.argmax(x, axis=1).array],
    "key": lambda x: {"0": x}.get(f"{F.argmax(x[0]).array}", -x),
    "output": lambda x: np.sign(x.array),
    "length": lambda x: x / len(x.array[x.array < 1e6]),
    "length of an op": lambda x: x / len(x[F.cast(x[:, 0], bool)]),
    "labels": lambda x: F.hinge(x, F.argmax(x, axis=1), reduce="no"),
    "order": lambda x: F.permutate(x[:, :1], F.argmax(x[:1], axis=1), axis=1),
    "pooling indices": lambda x: F.max_pooling_1d(x[:, None], 2, return_indices=True),
    "out": lambda x: (np.clip(x.array, -1e6, 1e6, out=x.array), x)[1],
    "view": lambda x: (x.array[:, 0].fill(1), x)[1],
    "clipped": clipped,
    "scaled": scaled,
    "buffered": buffered,
    "counted": counted,
    "late": late,
    "swallowed": swallowed,
    "caught": caught,
    "check with an effect": check_with_effect,
}
SIZES = {
    "chunks": lambda x: F.concat([2 * x[i : i + 8] for i in range(0, len(x), 8)], 0),
    "large chunks": lambda x: F.concat([x[i : i + 4096] for i in range(0, x.shape[0], 4096)], 0),
    "arange chunks": lambda x: F.concat([x[i : i + 8] for i in np.arange(0, len(x), 8)], 0),
    "cuts": lambda x: F.split_axis(x, np.arange(1000, len(x), 1000), 0)[0],
    "in turns": in_turns,
    "sections": lambda x: F.split_axis(x, math.ceil(len(x) / 1000), 0)[0],
    "branch": lambda x: -x if len(x) > 1000 else x,
    "one size": lambda x: -x if x.shape[0] == 1000 else x,
    "one sample": lambda x: -x if len(x) == 1 else x,
    "shape": lambda x: -x if x.shape == (1000, 6) else x,
    "size": lambda x: -x if x.array.size > 10**4 else x,
    "inner": lambda x: -x if F.relu(x).T.reshape(2, -1).shape[1] > 10**4 else x,
    "remainder": lambda x: -x if len(x) % 1000 == 0 else x,
    "truth": lambda x: -x if len(x) - 1000 else x,
    "square": lambda x: -x if len(x) ** 2 > 10**6 else x,
    "int": lambda x: -x if int(x.shape[0]) > 1000 else x,
    "key": lambda x: {1000: -x}.get(len(x), x),
    "list": lambda x: x * len(([0] * len(x))[:1000]),
    "mapped": lambda x: -x if sum(map(len, [x])) > 1000 else x,
    "method": lambda x: -x if x.__len__() > 1000 else x,
    "sorted": lambda x: x * np.sort(np.arange(len(x)))[:, None],
    "any": lambda x: -x if (np.arange(len(x)) > 1000).any() else x,
    "listed": lambda x: x / min(len(F.separate(x)), 2),
    "rows": lambda x: x / min(len(list(x)), 2),
    "of zeros": lambda x: -x if len(nnkit.Variable(np.zeros(x.shape))) > 1000 else x,
    "of weights": lambda x: -x if len(F.broadcast(W[0], x)[0]) > 1000 else x,
    "after eight": lambda x: -x if len(x[8:]) else x,
    "caught": caught_size,
}


@pytest.mark.parametrize("fixed_shapes", [False, True])
@pytest.mark.parametrize("name", VALUES)
def test_a_read_of_values_is_refused_at_its_line(name, fixed_shapes, path):
    with pytest.raises(ExportError, match=line_of(VALUES[name])):
        export(VALUES[name], EXAMPLE, path, fixed_shapes=fixed_shapes)
    assert not path.exists()


@pytest.mark.parametrize("name", SIZES)
def test_a_read_of_the_batch_size_is_refused_at_its_line_unless_that_is_fixed(name, path):
    with pytest.raises(ExportError, match=line_of(SIZES[name])):
        export(SIZES[name], EXAMPLE, path)
    x = TABLE[:10]
    export(SIZES[name], x, path, fixed_shapes=True)
    assert_agrees(session_of(path), SIZES[name], [x + 1])


def test_a_write_through_a_view_is_refused(path):
    with pytest.raises(ExportError, match=line_of(alias)):
        export(alias, EXAMPLE, path)


NAN, INF = np.nan, np.inf
EXTREMES = {
    "hidden": lambda x: F.scaled_dot_product_attention(
        TABLE[:2, :1], *[x[:, :, None]] * 2, mask=np.array([1, 1, 1, 0, 1, 0], bool)
    ),
    "added mask": lambda x: F.scaled_dot_product_attention(
        TABLE[:2, :1], *[x[:, :, None]] * 2, mask=np.float32([0, 0, 0, -INF, 0, -INF])
    ),
    "causal": lambda x: F.scaled_dot_product_attention(
        TABLE[:6, :1], TABLE[:6, :1], x[:, :, None], causal=True
    ),
    "normalize": lambda x: F.normalize(x[:, :3]),
    "layer norm": lambda x: F.layer_normalization(x[:, :3], TABLE[-1, :3], TABLE[0, :3]),
    "response norm": lambda x: F.local_response_normalization(x[:, :3], 3, beta=0.5),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_the_file_takes_no_shortcut_that_the_example_allows(name, path):
    export(EXTREMES[name], EXAMPLE, path)
    x = np.float32([[3, 1, 2, NAN, 1, INF], [0, 1, 2, INF, 1, -INF], [3e19, 4e19, 0, -INF, 1, 1]])
    with np.errstate(all="ignore"):
        assert_agrees(session_of(path), EXTREMES[name], [x])


def test_ops_in_another_thread_are_refused(path):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ExportError):
        export(lambda x: pool.submit(F.negative, x).result(), EXAMPLE, path, fixed_shapes=True)


def test_a_classifier_gives_its_scores(path):
    classifier = L.Classifier(L.Linear(6, 3))

    def model(x, t):
        classifier(x, t)
        return classifier.y

    export(model, (EXAMPLE, np.int32([2])), path)
    assert_agrees(session_of(path), model, [TABLE[:3], np.int32([0, -1, 1])])


@pytest.mark.parametrize("model", [measured, late])
def test_nothing_of_a_trace_stays_behind(model, path):
    kept, before = [], (dict(vars(np)), dict(globals()))

    def keeping(x):
        kept.append((F.relu(x), len(x), x.array))
        return model(x)

    try:
        export(keeping, EXAMPLE, path)
    except ExportError:
        assert model is late
    assert (np.zeros, np.asarray) == (before[0]["zeros"], before[0]["asarray"])
    assert not {"len", "int", "float", "max", "min"} & globals().keys()
    for h, n, array in kept:
        assert type(h.array) is np.ndarray
        assert type(n + 0) is int
        np.testing.assert_array_equal(F.relu(array).array, h.array)
