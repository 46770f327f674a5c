"""Calls of ``chainer.functions`` that run on nnkit and on Chainer.

``python tests/compat/function_cases.py``, with the oracle's Python, records Chainer's results.
A call is source text. ``x(2, 3)`` is a random Variable of that shape, ``p`` a positive one, ``c`` a
positive array, and ``i(k, ...)`` integers below ``k``. ``t="f"`` gives another dtype than float64.
"""

import json
import warnings
import zlib
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("function_results.json")

_BOXES = "np.array([[1, 1, 7, 7], [2, 6, 12, 8], [-9, 1, 3, 3]], 'f'), np.array([0, 1, 1], 'i')"
_IMAGES = "x(2, 1, 7, 5, t='f')"

# Chainer differentiates these twice.
TWICE = """
F.lgamma(p(3))
F.digamma(p(3))
F.polygamma(i(3, 3), p(3))
F.zeta(2.5, p(3))
F.erfinv(x(3))
F.erfcinv(p(3))
F.erfcx(x(3))
F.ndtr(x())
F.log_ndtr(x(3) * 9)
F.ndtri(p(3))
F.cholesky((lambda a: a @ a.T + np.eye(3))(x(3, 3)))
F.slstm(x(1, 2), x(1, 2), x(1, 8), x(1, 8))
F.gumbel_softmax(x(2, 3), 0.5)
F.rrelu(x(5))
F.rrelu(x(5), r=c(5))
F.zoneout(x(5), x(5))
F.zoneout(x(2), x(2), 1)
F.simplified_dropconnect(x(2, 3), x(2, 3), x(2))
F.simplified_dropconnect(x(2, 3), x(2, 3), None, 0.3, True, None, False)
F.black_out(x(2, 2), i(4, 2), x(4, 2), i(4, 2, 3))
F.fft((x(2, 3), x(2, 3)))
F.ifft((x(4), x(4)))[1]
F.discriminative_margin_based_clustering_loss(x(3, 3, 1, 4), i(4, 3, 1, 4), 0.2, 3.0, 3)
F.linear(x(2, 3), x(2, 3, t='f'), x(2))
F.linear(x(2, 3, t='e'), x(2, 3, t='f'))
F.convolution_2d(x(1, 1, 3, 3, t='f'), x(1, 1, 2, 2), x(1, t='f'))
F.deconvolution_nd(x(1, 1, 3), x(1, 1, 2, t='f'), x(1, t='e'))
F.matmul(x(2, 3, t='f'), x(3))
x(2, 3) @ x(3, 1, t='f')
F.tensordot(x(2, 3, t='e'), x(3, t='f'), 1)
F.sparse_matmul(chainer.utils.to_coo(c(2, 3, t='f')), x(3, 2))
L.Linear(3, 2, nobias=True, initialW=0.3)(x(2, 3))
L.ConvolutionND(1, 1, 1, 2, initialW=0.3)(x(1, 1, 3))
F.get_item(x(2, 3), [[0, 1], [1, 1]])
x(2, 3)[[slice(None), 0]]
F.math.basic_math.PowConstVar(2.0).apply((x(2),))
F.math.basic_math.Sub().apply((x(2), x(2)))
F.math.basic_math.rdiv(p(2), 3.0)
F.array.stack.Stack(1).apply((x(2), x(2)))
F.array.where.Where(np.array([True, False])).apply((x(2), x(2)))
F.connection.convolution_nd.ConvolutionND(1, 2, 1).apply((x(1, 1, 4), x(1, 1, 2)))
F.math.minmax.Max(0, True).apply((x(2, 3),))
""".strip().splitlines()

ONCE = f"""
F.batch_renormalization(x(4, 2), x(2), x(2), 1.2, 0.3, 0.1, c(2), c(2), 0.8, True)
F.decorrelated_batch_normalization(x(5, 4), groups=2, running_projection=c(2, 2, 2))
F.fixed_decorrelated_batch_normalization(x(2, 4), c(2, 2), c(2, 2, 2), 2)
F.batch_normalization(x(3, 2), x(2, t='f'), x(2, t='f'), running_mean=c(2), running_var=c(2))
L.BatchNormalization(axis=0)(x(3, 2))
F.tree_lstm(x(1, 2), x(1, 2), x(1, 10))
F.cross_covariance(x(4, 2), x(4, 1))
F.decov(x(4, 2), 'no')
F.as_strided(x(2, 3), (2, 2), (-1, 0), 3)
F.as_strided(x(6)[2:], (3,), (1,))
F.as_strided(F.broadcast_to(x(3), (2, 3)), (3,), (1,))
F.shift(x(1, 10, 2, 2))
F.roi_max_pooling_2d({_IMAGES}, {_BOXES}, (2, 3), 0.6)
F.roi_average_pooling_2d({_IMAGES}, {_BOXES}, (2, 3), 0.6)
F.roi_max_align_2d({_IMAGES}, {_BOXES}, (2, 1), 0.6)
F.sigmoid_cross_entropy(x(2, 3), i(2, 2, 3), False)
""".strip().splitlines()

VALUES = """
F.classification_summary(x(9, 3, 2), i(4, 9, 2) - 1, 3, 2.0)
F.precision(x(9, 3), i(3, 9)) + F.recall(x(9, 3), i(3, 9)) + F.f1_score(x(9, 3), i(3, 9))
F.r2_score(x(4, 2), x(4, 2)), F.r2_score(x(4, 2), np.ones((4, 2)), None, 'raw_values')
L.GroupNormalization(1, 2)(x(1, 2, 2))
(lambda f: f.apply([x(1, 1, 4)]) + f.backward((0,), [x(1, 1, 2)]))(MaxPoolingND(1, 2))
F.floor(i(9, 3)), F.sign(i(3, 4) - 1), F.repeat(x(), 2, 0)
F.softmax_cross_entropy(x(2, 3), i(3, 2)).creator.y
np.array(F.softmax_cross_entropy(x(2, 3), i(3, 2), cache_score=False).creator.y is None)
F.gaussian(x(2), x(2)).creator.eps, F.rrelu(x(2)).creator.r
F.zoneout(x(4), x(4)).creator.flag_h, F.simplified_dropconnect(x(1, 2), x(2, 2)).creator.mask
""".strip().splitlines()

REFUSED = """
x(2) + x(3)
x(2) * x(2, t='f')
x(2, 3) @ x(2, 3)
x(2)[0, 0]
x(2, 3).reshape(4)
F.relu(i(2, 2))
F.concat([x(2, 3), x(3, 3)])
F.hstack([x(2), x()])
F.mean(x(2), 3)
F.sum(x(2), [0])
F.tile(x(2), [2])
F.average(x(2, 3), (0, 1), p(2, 3))
F.clip(x(2), 1.0, 1.0)
F.linear(x(2, 3), x(2, 3, t='f'), x(2, t='f'))
F.bilinear(x(1, 2, t='f'), x(1, 2, t='f'), x(2, 2, 1, t='f'), x(2, 1, t='f'))
F.batch_normalization(x(3, 2), x(2), x(2, t='f'))
F.batch_normalization(x(3, 2, 2), x(2), x(2), axis=(1, 0))
F.convolution_2d(x(1, 1, 2, 2), x(1, 1, 3, 3))
F.deconvolution_2d(x(1, 1, 1, 1), x(1, 1, 1, 1), pad=2)
F.embed_id(np.int32([4]), x(4, 2))
F.hinge(x(2, 3), i(3, 2), 'L3')
F.softmax_cross_entropy(x(2, 3), i(3, 2), reduce='sum')
F.softmax_cross_entropy(x(2, 3), i(3, 2), class_weight=p(3))
F.dropout(x(2), 1.0)
F.forget(lambda: 1)
F.forget(lambda: int('one'))
F.cholesky(x(2, 3))
F.local_convolution_2d(x(1, 1, 2, 2), x(1, 2, 2, 1, 1, 1), x(2, 2))
F.slstm(x(1, 2), x(1, 2), x(1, 8), x(1, 4))
F.as_strided(x(6), (3, 3), (3, 1))
F.shift(x(1, 9, 2, 2), 2)
L.Linear(3, 2)(x(2, 4, t='f'))
L.Linear(3, 2)(x(2, 3))
L.Convolution2D(1, 1, 1)(x(1, 1, 2, 2))
L.BatchNormalization(3)(x(2, 4, t='f'))
""".strip().splitlines()


def results(chainer, call, order=0, xp=np):
    """Returns the outputs, the arrays from ``c`` afterwards, and the gradients up to ``order``."""
    random, inputs, arrays = np.random.RandomState(zlib.crc32(call.encode())), [], []

    def maker(low, high, made, wrap):
        def make(*shape, t="d"):
            made.append(wrap(xp.asarray(random.uniform(low, high, shape), t)))
            return made[-1]

        return make

    scope = {"chainer": chainer, "F": chainer.functions, "L": chainer.links, "np": xp}
    scope["x"], scope["p"] = (maker(low, 0.9, inputs, chainer.Variable) for low in (-0.9, 0.2))
    scope["MaxPoolingND"] = chainer.functions.pooling.max_pooling_nd.MaxPoolingND
    scope["c"] = maker(0.2, 0.9, arrays, xp.asarray)
    scope["i"] = lambda k, *shape: xp.asarray(random.randint(k, size=shape), np.int32)
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ys = eval(call, scope)
    ys = list(ys) if isinstance(ys, tuple) else [ys]
    found = ys + arrays
    for _ in range(order):
        seeds = [chainer.Variable(xp.asarray(random.uniform(-1, 1, y.shape), y.dtype)) for y in ys]
        gxs = chainer.grad(ys, inputs, seeds, enable_double_backprop=True)
        gxs = [x * 0 if gx is None else gx for x, gx in zip(inputs, gxs)]
        found += gxs
        ys = [gx + x * 0 for x, gx in zip(inputs, gxs)]  # so that each has a graph
        inputs = inputs + seeds
    return [np.asarray(chainer.cuda.to_cpu(getattr(each, "array", each))) for each in found]


ORDERS = {**dict.fromkeys(TWICE, 2), **dict.fromkeys(ONCE, 1), **dict.fromkeys(VALUES, 0)}


def record():
    import chainer

    recorded = {}
    for call, order in ORDERS.items():
        recorded[call] = [
            [a.dtype.name, a.shape, [float(f"{v:.9g}") for v in a.ravel().tolist()]]
            for a in results(chainer, call, order)
        ]
    for call in REFUSED:
        try:
            results(chainer, call)
        except Exception as error:
            recorded[call] = type(error).__name__
    rows = (f"{json.dumps(call)}: {json.dumps(value)}" for call, value in recorded.items())
    RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    record()
