"""The references themselves, against loops and formulas that share no code with them."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from nnkit._base.arrays import FLOAT64
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.registry import KERNELS
from tests.kernels.cases import CASES
from tests.kernels.compare import assert_matches, in_float64, run


def visits(window):
    """Yields (position, tap, flat index of the tap, input cell) wherever a tap sees the input."""
    for position in np.ndindex(*window.out_size):
        for flat, tap in enumerate(np.ndindex(*window.ksize)):
            axes = zip(position, tap, window.stride, window.dilate, window.pad)
            cell = tuple(o * s + t * d - p for o, t, s, d, p in axes)
            if all(0 <= i < size for i, size in zip(cell, window.in_size)):
                yield (..., *position), (..., *tap), flat, (..., *cell)


def split(array, axis, groups):
    """Makes the group an axis of its own, before ``axis``."""
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def channels_last(x):
    return np.moveaxis(x, 1, -1)


def per_channel(formula, *activations):
    """Applies a formula to activations with their channels last, where (C,) arrays broadcast."""
    return np.moveaxis(formula(*map(channels_last, activations)), -1, 1)


def plus_bias(y, bias):
    return y if bias is None else per_channel(lambda y: y + bias, y)


def conv_forward(x, W, bias, window, groups):
    y = np.zeros((len(x), len(W), *window.out_size))
    xs, Ws, ys = split(x, 1, groups), split(W, 0, groups), split(y, 1, groups)
    for position, tap, _, cell in visits(window):
        ys[position] += np.einsum("ngc,gkc->ngk", xs[cell], Ws[tap])
    return plus_bias(y, bias)


def conv_fused(x, W, bias, window, groups, epilogue):
    def last(each):
        return channels_last(each) if np.ndim(each) > 1 else each

    y = last(conv_forward(x, W, bias, window, groups))
    if epilogue.scale is not None:
        y = y * epilogue.scale + epilogue.shift
    if epilogue.residual is not None:
        y = y + last(epilogue.residual)
    y = np.where(y < epilogue.low, epilogue.low, np.where(y > epilogue.high, epilogue.high, y))
    if epilogue.formula is not None:
        y = epilogue.formula(np, y, *map(last, epilogue.operands))
    return np.moveaxis(y, -1, 1)


def conv_grad_input(gy, W, bias, window, groups):
    gx = np.zeros((len(gy), W.shape[1] * groups, *window.in_size))
    xs, Ws, ys = split(gx, 1, groups), split(W, 0, groups), split(gy, 1, groups)
    for position, tap, _, cell in visits(window):
        xs[cell] += np.einsum("ngk,gkc->ngc", ys[position], Ws[tap])
    return plus_bias(gx, bias)


def conv_grad_weight(x, gy, window, groups):
    gW = np.zeros((gy.shape[1], x.shape[1] // groups, *window.ksize))
    xs, Ws, ys = split(x, 1, groups), split(gW, 0, groups), split(gy, 1, groups)
    for position, tap, _, cell in visits(window):
        Ws[tap] += np.einsum("ngk,ngc->gkc", ys[position], xs[cell])
    return gW


def im2col(x, window, fill):
    col = np.full((*x.shape[:2], *window.ksize, *window.out_size), fill)
    for position, tap, _, cell in visits(window):
        col[position][tap] = x[cell]
    return col


def col2im(col, window):
    x = np.zeros((*col.shape[:2], *window.in_size))
    for position, tap, _, cell in visits(window):
        x[cell] += col[position][tap]
    return x


def max_pool(x, window):
    y = np.zeros((*x.shape[:2], *window.out_size))
    taps = np.full(y.shape, -1)
    for position, _, flat, cell in visits(window):
        first_nan = np.isnan(x[cell]) & ~np.isnan(y[position])
        wins = (taps[position] < 0) | (x[cell] > y[position]) | first_nan
        y[position][wins], taps[position][wins] = x[cell][wins], flat
    return y, taps.astype(tap_dtype(window))


def pool_scatter(y, taps, window):
    x = np.zeros((*y.shape[:2], *window.in_size))
    for position, _, flat, cell in visits(window):
        x[cell] += np.where(taps[position] == flat, y[position], 0)
    return x


def pool_gather(x, taps, window):
    y = np.zeros(taps.shape)
    for position, _, flat, cell in visits(window):
        y[position] = np.where(taps[position] == flat, x[cell], y[position])
    return y


def sum_pool(x, window, scale):
    y = np.zeros((*x.shape[:2], *window.out_size))
    for position, _, _, cell in visits(window):
        y[position] += x[cell] * scale
    return y


def sum_unpool(y, window, scale):
    x = np.zeros((*y.shape[:2], *window.in_size))
    for position, _, _, cell in visits(window):
        x[cell] += y[position] * scale
    return x


def matmul(a, b, bias):
    return np.einsum("...mk,...kn->...mn", a, b) + (0 if bias is None else bias)


def scaled_sum(x, axes, scale):
    for axis in axes:
        x = sum(np.split(x, x.shape[axis], axis)) if x.shape[axis] else x.sum(axis, keepdims=True)
    return np.asarray(x * scale)


def cumsum(x, axis, reverse):
    y, lines = np.zeros(x.shape), np.moveaxis(x, axis, 0)
    for i in range(len(lines)):
        np.moveaxis(y, axis, 0)[i] = (lines[i:] if reverse else lines[: i + 1]).sum(0)
    return y


def cumprod(x, axis):
    y = np.zeros(x.shape)
    for i, line in enumerate(itertools.accumulate(np.moveaxis(x, axis, 0), np.multiply)):
        np.moveaxis(y, axis, 0)[i] = line
    return y


def take_along(x, places, axis):
    return np.take_along_axis(x, places, axis)


def add_along(values, places, axis, length):
    shape = (*values.shape[:axis], length, *values.shape[axis + 1 :])
    offsets = np.take_along_axis(np.arange(math.prod(shape)).reshape(shape), places, axis)
    return np.bincount(offsets.ravel(), values.ravel(), math.prod(shape)).reshape(shape) * 1.0


def bin_max(x, axis, count):
    size = x.shape[axis]
    runs = [range(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]
    places = np.stack([x.take(run, axis).argmax(axis) + run.start for run in runs], axis)
    return np.take_along_axis(x, places, axis), places


def product(x, axes):
    for axis in axes:
        ones = np.ones((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = math.prod((x.take([i], axis) for i in range(x.shape[axis])), start=ones)
    return x


def extremum(x, axes, method):
    for axis in axes:
        x = functools.reduce(getattr(np, f"{method}imum"), np.split(x, x.shape[axis], axis))
    return x


def take(x, index):
    return x.flat[np.arange(x.size).reshape(x.shape)[index]]


def alignments(log_p, can_skip, frames, places):
    totals, visits = np.zeros(len(frames)), np.zeros(log_p.shape)
    for n, count in enumerate(frames):
        for moves in itertools.product(range(3), repeat=count):
            walk = np.cumsum((0, *moves))
            ends_well = places[n] - 2 <= walk[-1] < places[n]
            if ends_well and can_skip[n, walk[1:][np.diff(walk) == 2]].all():
                visited = np.arange(count), n, walk[1:]
                totals[n] += (probability := np.exp(log_p[visited].sum()))
                visits[visited] += probability
    with np.errstate(divide="ignore"):
        return np.log(totals), visits / np.where(totals, totals, 1)[:, None]


def corners(rows, columns, size, slopes):
    """Yields (point, pixel or None, weight)."""
    for point, steps in itertools.product(np.ndindex(*rows.shape), np.ndindex(2, 2)):
        place, weight = np.array([rows[point], columns[point]]), 1.0
        pixel = np.floor(place) + steps
        for distance, step, is_slope in zip(abs(place - pixel), steps, slopes):
            weight *= 2 * step - 1 if is_slope else 1 - distance
        is_inside = ((pixel >= 0) & (pixel < size)).all()
        yield point, (point[0], slice(None), *pixel.astype(int)) if is_inside else None, weight


def sample(x, rows, columns, slopes):
    y = np.zeros((*rows.shape, x.shape[1]))
    for point, pixel, weight in corners(rows, columns, x.shape[2:], slopes):
        y[point] += weight * (x[pixel] if pixel else 0)
    return y


def unsample(values, rows, columns, slopes, size):
    x = np.zeros((len(values), values.shape[2], *size))
    for point, pixel, weight in corners(rows, columns, size, slopes):
        if pixel:
            x[pixel] += weight * values[point]
    return x


def sample_grad_points(x, rows, columns, gy):
    return tuple((sample(x, rows, columns, slopes) * gy).sum(2) for slopes in [(1, 0), (0, 1)])


def resize(x, rows, row_weights, columns, column_weights):
    y = np.zeros((*x.shape[:2], len(rows), len(columns)))
    for (i, k), (j, m) in itertools.product(np.argwhere(row_weights), np.argwhere(column_weights)):
        y[..., i, j] += row_weights[i, k] * column_weights[j, m] * x[..., rows[i, k], columns[j, m]]
    return y


def spread(y, shape):
    return y * np.ones(shape)


def scatter_add(total, index, values):
    places = np.arange(total.size).reshape(total.shape)[index]
    total += np.bincount(places.ravel(), values.ravel(), total.size).reshape(total.shape)


def channel_sum(x):
    return np.array([x[:, c].sum() for c in range(x.shape[1])])


def channel_moments(x):
    channels = [x[:, c] for c in range(x.shape[1])]
    return np.array([c.mean() for c in channels]), np.array([c.var() for c in channels])


def axis_norm(x, gamma, beta, axis, eps):
    x = np.moveaxis(x, axis, -1)
    mean = x.mean(-1, keepdims=True) * (beta is not None)
    variance = ((x - mean) ** 2).mean(-1, keepdims=True)
    y = gamma * (x - mean) / np.sqrt(variance + eps) + (0 if beta is None else beta)
    return tuple(np.moveaxis(result, -1, axis) for result in (y, mean, variance))


def axis_norm_grad(x, gy, gamma, mean, variance, axis, eps, centered):
    x, gy, mean, std = (np.moveaxis(a, axis, -1) for a in (x, gy, mean, np.sqrt(variance + eps)))
    unit, g, rows = (x - mean) / std, gy * gamma, tuple(range(x.ndim - 1))
    gx = g - centered * g.mean(-1, keepdims=True) - unit * (g * unit).mean(-1, keepdims=True)
    return np.moveaxis(gx / std, -1, axis), (gy * unit).sum(rows), gy.sum(rows)


def l2_norm(x, axis, eps):
    return x / (np.linalg.norm(x, axis=axis, keepdims=True) + eps), (x**2).mean(axis, keepdims=True)


def l2_norm_grad(x, gy, mean_square, axis, eps):
    norm = np.linalg.norm(x, axis=axis, keepdims=True)
    direction = np.divide(x, norm, out=np.zeros_like(x), where=norm > 0)
    return gy / (norm + eps) - direction * (gy * x).sum(axis, keepdims=True) / (norm + eps) ** 2


def _group_means(x, groups):
    return np.array([[group.mean() for group in np.split(sample, groups)] for sample in x])


def _over_groups(values, x):
    return np.repeat(values, x[0].size // values.shape[1], axis=1).reshape(x.shape)


def group_norm(x, gamma, beta, groups, eps):
    mean = _group_means(x, groups)
    variance = _group_means((x - _over_groups(mean, x)) ** 2, groups)
    unit = (x - _over_groups(mean, x)) / _over_groups(np.sqrt(variance + eps), x)
    return per_channel(lambda unit: gamma * unit + beta, unit), mean, variance


def group_norm_grad(x, gy, gamma, mean, variance, eps):
    std = _over_groups(np.sqrt(variance + eps), x)
    unit, g = (x - _over_groups(mean, x)) / std, per_channel(lambda gy: gy * gamma, gy)
    level, slope = (_over_groups(_group_means(terms, mean.shape[1]), x) for terms in (g, g * unit))
    return (g - level - unit * slope) / std, channel_sum(gy * unit), channel_sum(gy)


def channel_affine(x, center, scale, shift):
    return per_channel(lambda x: (x - center) * scale + shift, x)


def channel_grad_sums(x, gy, center):
    return channel_sum(gy), channel_sum(per_channel(lambda x, gy: gy * (x - center), x, gy))


def batch_norm_grad(x, gy, center, x_scale, shift, gy_scale):
    return per_channel(lambda x, gy: (x - center) * x_scale + shift + gy * gy_scale, x, gy)


def cell_by_cell(formula):
    return np.vectorize(formula, otypes=[float])


add = cell_by_cell(lambda a, b: a + b)
relu = cell_by_cell(lambda x: 0.0 if x < 0 else x)
relu_grad = cell_by_cell(lambda y, gy: gy if y > 0 else 0.0)


def logistic(x):
    return 1 / (1 + math.exp(-x)) if x > 0 else math.exp(x) / (1 + math.exp(x))


def normal_area(x):
    return math.erfc(-x / math.sqrt(2)) / 2


def gated(x, gate):
    """``x * gate``, for a gate that closes faster than ``x`` grows."""
    return x * gate if gate else 0.0


# Each activation's value and slope.
ACTIVATIONS = {
    "tanh": (math.tanh, lambda y: (1 - y) * (1 + y)),
    "sigmoid": (logistic, lambda y: y * (1 - y)),
    "leaky_relu": (lambda x, a: x if x > 0 else a * x, lambda x, a: a if x <= 0 else 1),
    "clipped_relu": (lambda x, z: min(max(x, 0), z), lambda x, z: 0 < x < z),
    "elu": (
        lambda x, a: x if x > 0 else a * math.expm1(x),
        lambda x, a: a * math.exp(x) if x <= 0 else 1,
    ),
    "silu": (
        lambda x: gated(x, logistic(x)),
        lambda x: logistic(x) + gated(x, logistic(x) * logistic(-x)),
    ),
    "gelu": (
        lambda x: gated(x, normal_area(x)),
        lambda x: normal_area(x) + gated(x, math.exp(-x * x / 2) / math.sqrt(2 * math.pi)),
    ),
}


def activation(x, name, scalars):
    return cell_by_cell(ACTIVATIONS[name][0])(x, *scalars)


def activation_grad(x, gy, name, scalars):
    return np.array(gy * cell_by_cell(ACTIVATIONS[name][1])(x, *scalars))


def evaluate(x, formula, *others):
    points = np.broadcast(x, *others)
    return np.array([formula(np, *point) for point in points], float).reshape(points.shape)


def evaluate_several(x, formulas, shapes, *others):
    totals = tuple(np.zeros(shape) for shape in shapes)
    for formula, total in zip(formulas, totals):
        y = evaluate(x, formula, *others)
        places = np.broadcast_to(np.arange(total.size).reshape(total.shape), y.shape)
        np.add.at(total.reshape(-1), places.ravel(), y.ravel())
    return totals


def convert(x, dtype):
    return np.array(x.tolist(), dtype).reshape(x.shape)


def predicate(a, name, b):
    initials = {"less": "lt", "greater": "gt", "equal": "eq"}.get(name) or name[0] + "e"
    pairs = np.broadcast(a, b)
    return np.array([getattr(operator, initials)(*pair) for pair in pairs], bool).reshape(
        pairs.shape
    )


def assign(target, source):
    target.flat = [value for _, value in np.broadcast(target, source)]


def accumulate(target, source):
    target.flat = [a + b for a, b in np.broadcast(target, source)]


def copy(x):
    return reshape(x, x.shape)


def concatenate(first, axis, *others):
    lines = [line for x in (first, *others) for line in np.moveaxis(x, axis, 0)]
    shape = (len(lines), *first.shape[:axis], *first.shape[axis + 1 :])
    return np.moveaxis(np.array(lines).reshape(shape), 0, axis)


def reshape(x, shape):
    return np.array(list(x.flat)).reshape(shape)


def murmur_finalizer(bits):
    bits = (bits ^ bits >> 16) * 0x85EBCA6B % 2**32
    bits = (bits ^ bits >> 13) * 0xC2B2AE35 % 2**32
    return bits ^ bits >> 16


def dropout(x, key, ratio):
    y = np.zeros(x.shape)
    for index, value in enumerate(x.flat):
        bits = murmur_finalizer(murmur_finalizer((index + key) % 2**32) ^ key >> 32)
        y.flat[index] = value / (1 - ratio) if bits >= int(ratio * 2**32) else 0
    return y


def rotary(x, turns, interleaved, inverse):
    y, width = np.zeros(x.shape), x.shape[-1]
    for pair in range(width // 2):
        both = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + width // 2)
        for i, j in both, both[::-1]:
            sine = turns[..., width + i] * (-1 if inverse else 1)
            y[..., i] = x[..., i] * turns[..., i] + x[..., j] * sine
    return y


def softmax(x, axis, log):
    total = np.logaddexp.reduce(x, axis, keepdims=True)
    y = np.where(total == np.inf, np.nan, x - total)
    return y if log else np.exp(y)


def logsumexp(x, axis):
    return np.logaddexp.reduce(x, axis, keepdims=True)


def softmax_grad(y, gy, axis, log):
    y, gy = np.moveaxis(y, axis, -1), np.moveaxis(gy, axis, -1)
    gx = np.zeros(y.shape)
    for line in np.ndindex(y.shape[:-1]):
        jacobian = np.eye(y.shape[-1]) - (np.exp(y[line]) if log else y[line])
        gx[line] = gy[line] @ (jacobian if log else y[line][:, None] * jacobian)
    return np.moveaxis(gx, -1, axis)


def cross_entropy(x, t, ignore):
    losses, x = np.zeros(t.shape), channels_last(x)
    for row in zip(*np.nonzero(t != ignore)):
        losses[row] = np.logaddexp.reduce(x[row]) - x[row][t[row]]
    return losses


def cross_entropy_grad(x, t, ignore, scale):
    gx = np.zeros(x.shape)
    x, lines = channels_last(x), channels_last(gx)
    for row in zip(*np.nonzero(t != ignore)):
        lines[row] = np.exp(x[row] - np.logaddexp.reduce(x[row])) * scale[row]
        lines[row][t[row]] -= scale[row]
    return gx


def sgd_update(param, grad, lr):
    param -= lr * grad


def momentum_update(param, grad, v, lr, momentum):
    v *= momentum
    v -= lr * grad
    param += v


def corrected_momentum_update(param, grad, v, lr, momentum):
    v[...] = momentum * v - grad
    param += lr * v


def nesterov_update(param, grad, v, lr, momentum):
    v[...] = momentum * v - lr * grad
    param += momentum**2 * v - lr * grad - momentum * lr * grad


def attention_weights(query, key, mask, weighing):
    """Returns the weights, dropout's factors for them, and the statistics."""
    key = key.repeat(query.shape[1] // key.shape[1], 1)
    scores = np.einsum("nhte,nhse->nhts", query, key) * weighing.scale
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    if weighing.causal:
        queries, keys = scores.shape[2:]
        scores += np.triu(np.full((queries, keys), -np.inf), keys - queries + 1)
    peaks = np.nan_to_num(scores.max(3), neginf=0)
    powers = np.exp(scores - peaks[..., None])
    shares = 1 / np.where(powers.any(3), powers.sum(3), 1)
    factors = KERNELS["dropout"].reference(
        np.ones(scores.shape), weighing.dropout_key, weighing.dropout_ratio
    )
    return powers * shares[..., None], factors, np.stack([peaks, shares], 2)


def attention(query, key, value, mask, weighing):
    weights, factors, statistics = attention_weights(query, key, mask, weighing)
    y = (weights * factors) @ value.repeat(query.shape[1] // key.shape[1], 1)
    return y, statistics, np.array(True)


def attention_grad(query, key, value, mask, weighing, y, statistics, gy, with_mask):
    weights, factors, _ = attention_weights(query, key, mask, weighing)
    group, key_heads = query.shape[1] // key.shape[1], key.shape[1]
    g_weights = np.einsum("nhtv,nhsv->nhts", gy, value.repeat(group, 1)) * factors
    g_scores = weights * (g_weights - (weights * g_weights).sum(3, keepdims=True))
    g_key = np.einsum("nhts,nhte->nhse", g_scores, query) * weighing.scale
    g_value = np.einsum("nhts,nhtv->nhsv", weights * factors, gy)
    gradients = [g_scores @ key.repeat(group, 1) * weighing.scale]
    gradients += [split(g, 1, key_heads).sum(2) for g in (g_key, g_value)]
    if with_mask:
        shared = tuple(axis for axis in range(3) if mask.shape[axis] == 1)
        gradients.append(g_scores.sum(shared, keepdims=True))
    return *gradients, np.array(True)


def blend(mean, value, rate):
    mean[...] = (1 - rate) * mean + rate * value
    return mean


def adagrad_update(param, grad, h, lr, eps):
    h += grad**2
    param -= lr * grad / (h**0.5 + eps)


def adadelta_update(*arguments):
    scaled_adadelta(*arguments, 1)


def scaled_adadelta(param, grad, msg, msdx, rate, eps, lr):
    dx = grad * (msdx + eps) ** 0.5 / (blend(msg, grad**2, rate) + eps) ** 0.5
    blend(msdx, dx**2, rate)
    param -= lr * dx


def rmsprop_update(param, grad, ms, lr, rate, inner_eps, outer_eps):
    param -= lr * grad / ((blend(ms, grad**2, rate) + inner_eps) ** 0.5 + outer_eps)


def rmsprop_graves_update(param, grad, n, g, delta, lr, rate, momentum, eps):
    variance = blend(n, grad**2, rate) - blend(g, grad, rate) ** 2
    momentum_update(param, grad / (variance + eps) ** 0.5, delta, lr, momentum)


def adam_update(param, grad, m, v, *scalars):
    adabound_update(param, grad, m, v, *scalars, 0, np.inf)


def adabound_update(param, grad, m, v, *scalars):
    amsbound_update(param, grad, m, v, np.zeros_like(v), *scalars)


def amsbound_update(param, grad, m, v, vhat, step, m_rate, v_rate, eps, decay, lower, upper):
    vhat[...] = np.maximum(vhat, blend(v, grad**2, v_rate))
    factor = np.minimum(np.maximum(step / (vhat**0.5 + eps), lower), upper)
    param[...] = (1 - decay) * param - factor * blend(m, grad, m_rate)


def scan_ids(ids, low, high, ignore, complaint):
    return np.array(ids, np.int64), np.array(ids != ignore)


def batch_norm(x, gamma, beta, eps, *running):
    rows = channels_last(x).reshape(-1, x.shape[1])
    y = (channels_last(x) - rows.mean(0)) / np.sqrt(rows.var(0) + eps) * gamma + beta
    return np.moveaxis(y, -1, 1), rows.mean(0), rows.var(0)


def batch_norm_backward(x, gy, gamma, mean, variance, eps):
    std, others = np.sqrt(variance + eps), tuple(range(x.ndim - 1))
    unit, gy = (channels_last(x) - mean) / std, channels_last(gy)
    gx = (gy - gy.mean(others) - unit * (gy * unit).mean(others)) * gamma / std
    return np.moveaxis(gx, -1, 1), (gy * unit).sum(others), gy.sum(others)


def clearing_matmul(a, b):
    a, b = a[..., None], b[..., None, :, :]
    return np.where((a == 0) | (b == 0), 0, a * b).sum(-2)


def squared_norm(*arrays):
    return np.array(sum(np.vdot(x, x) for x in arrays))


def unscale(grad, scale):
    return np.array(grad / scale)


def refresh_master(param, master):
    return param.copy()  # in one dtype, the master either equals it or is replaced


# The recurrence is defined by the layer made of ordinary ops, and by Chainer's recorded results.
@pytest.mark.parametrize("name", [name for name in KERNELS if not name.startswith("recur")])
@settings(max_examples=25, phases=[Phase.generate])
@given(data=st.data())
def test_reference_matches_its_definition(name, data):
    call = data.draw(CASES[name].calls(FLOAT64))
    expected = [(value, value.dtype) for value in run(globals()[name], in_float64(call))]
    assert_matches(run(KERNELS[name].reference, call), expected, call, name)


@pytest.mark.parametrize("ratio", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_nearby_keys_are_unrelated(ratio):
    x = np.ones(100_000)
    masks = [KERNELS["dropout"].reference(x, key, ratio) == 0 for key in (7, 8, 7 + 2**32)]
    np.testing.assert_allclose(np.mean(masks, axis=1), ratio, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(3), atol=0.02)
