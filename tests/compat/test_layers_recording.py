"""The cases of test_layers.py. Run this file with Chainer 7.8.1 to record them again."""

import hashlib
from pathlib import Path
from unittest import mock

import numpy as np

RECORDED = Path(__file__).with_name("test_layers.npz")


def normal(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).standard_normal(shape).astype("f")


def ints(*values):
    return np.array(values, "i")


def layout(link):
    """The names and shapes of everything in a link's file."""
    shapes = [(name, param.shape) for name, param in link.namedparams()]
    for path, part in link.namedlinks():
        shapes += [(f"{path}/{n}", np.shape(getattr(part, n))) for n in part._persistent]
    return np.frombuffer(hashlib.sha256(repr(sorted(shapes)).encode()).digest(), np.uint8)


def differentiate(ch, function, *arrays, link=None):
    """Returns the output, and the gradients of the inputs and of the link's parameters."""
    inputs = [ch.Variable(array) for array in arrays]
    params = [param for _, param in sorted(link.namedparams())] if link is not None else []
    for seed, param in enumerate(params):
        param.array[...] = normal(*param.shape, seed=seed) / 2
        param.cleargrad()
    np.random.seed(0)
    y = function(*inputs)
    ch.functions.sum(y * normal(*y.shape)).backward()
    grads = [np.zeros_like(v.array) if v.grad is None else v.grad for v in inputs + params]
    return [y.array, *grads, *([] if link is None else [layout(link)])]


def through(ch, link, x, *args, **kwargs):
    return differentiate(ch, lambda x: link(x, *args, **kwargs), x, link=link)


def walker_alias(ch):
    np.random.seed(0)
    weights = [1, 1, 1], [5, 1, 1, 7, 2, 0, 4], np.random.randint(1, 9, 300)
    return [ch.utils.WalkerAlias(w).sample((20, 10)) for w in weights]


def negative_sampling(ch):
    link = ch.links.NegativeSampling(3, [9, 2, 3, 4, 2], 4)
    x, t = normal(4, 3), ints(0, -1, 4, 2)
    results = [link.W.array.copy(), *through(ch, link, x, t), *through(ch, link, x, t, "no")]
    return [*results, link(x, t, return_samples=True)[1]]


def hierarchical_softmax(ch):
    cls = ch.links.BinaryHierarchicalSoftmax
    counts = dict(enumerate(np.random.RandomState(0).randint(1, 6, 30)))
    return through(ch, cls(3, cls.create_huffman_tree(counts)), normal(30, 3), ints(*range(30)))


def crf(ch):
    link, results = ch.links.CRF1d(3), []
    ys = [ints(0, 2, 1), ints(1, 1), ints(2, 0), ints(0)]
    for transpose, labels in (False, ys), (True, [ys[3], ys[0], ys[1]]):
        xs = [normal(len(y), 3, seed=i) for i, y in enumerate(labels)]
        for reduce in "mean", "no":
            args = labels, reduce, transpose
            results += differentiate(ch, lambda *xs, a=args: link(xs, *a), *xs, link=link)
        score, path = link.argmax(xs, transpose)
        results += [score.array, *path]
    return results


def parameter(ch):
    link = ch.links.Parameter(normal(2, 3))
    return [link().array.copy(), *differentiate(ch, link, link=link)]


def local_convolution(ch):
    arrays = normal(2, 3, 5, 7), normal(4, 2, 3, 3, 2, 3), normal(4, 2, 3)
    return differentiate(ch, lambda *a: ch.functions.local_convolution_2d(*a, stride=2), *arrays)


def blocks(ch):
    L, block = ch.links, ch.links.model.vision.resnet.BuildingBlock
    links = [
        L.MLPConvolution2D(2, (3, 2), 3),
        L.Inception(2, 1, 2, 3, 2, 1, 2),
        L.InceptionBN(2, 1, 2, 3, 2, 2, "avg", 2),
        L.InceptionBN(2, 0, 2, 3, 2, 2, "max", stride=2),
        block(2, 2, 2, 3, 2),
        block(3, 2, 2, 3, 2, downsample_fb=True),
    ]
    return [a for link in links for a in through(ch, link, normal(2, 2, 4, 4))]


def prepare(ch):
    vision, pixels = ch.links.model.vision, np.random.RandomState(0).uniform(0, 255, (4, 5, 3))
    images = pixels, pixels.transpose(2, 0, 1), pixels[..., 0], pixels[None, ..., 0]
    modules = vision.vgg, vision.resnet, vision.googlenet
    return [m.prepare(image, None) for m in modules for image in images] + [
        vision.vgg.prepare(pixels, (3, 2))
    ]


def models(ch):
    """Layouts only: the weights are never allocated."""

    def hollow(self, shape):
        self.array = np.broadcast_to(np.float32(0), shape)

    results = []
    with mock.patch.object(ch.Parameter, "initialize", hollow):
        for name in "VGG16", "VGG19", "ResNet50", "ResNet101", "ResNet152", "GoogLeNet":
            model = getattr(ch.links, name if name == "GoogLeNet" else name + "Layers")(None)
            results += [layout(model), np.array(model.available_layers)]
    return results


def distributions(ch):
    D, results = ch.distributions, []
    makers = [
        lambda a, b: D.Normal(a, b * b + 1),
        lambda a, b: D.Normal(a, log_scale=b / 4),
        lambda a, b: D.Bernoulli(logit=a * b),
        lambda a, b: D.Bernoulli(ch.functions.sigmoid(a + b)),
        lambda a, b: D.Independent(D.Normal(a, log_scale=b / 4)),
        lambda a, b: D.Independent(D.Bernoulli(logit=a - b), 2),
    ]
    x, arrays = (normal(2, 2, 3) > 0).astype("f"), (normal(2, 3), normal(2, 3, seed=1))
    for make in makers:

        def quantities(a, b, make=make):
            d, other = make(a, b), make(b, a / 2)
            values = [d.mean, d.stddev, d.variance, d.entropy, d.log_prob(x), d.prob(x)]
            values += [ch.kl_divergence(d, other)]
            if d.support == "real":
                values += [d.cdf(x), d.log_cdf(x), d.sample(2)]
            if isinstance(d, D.Normal):
                values += [d.survival_function(x), d.log_survival_function(x)]
            return ch.functions.concat([v.reshape(-1) for v in values], 0)

        d = make(*map(ch.Variable, arrays))
        results += differentiate(ch, quantities, *arrays)
        results += [d.sample((2, 1)).array, np.array(repr((d.batch_shape, d.event_shape)))]
    checked, x = D.Bernoulli(logit=normal(3), binary_check=True), np.float32([0, 0.5, 1])
    return [*results, checked.log_prob(x).array, checked.prob(x).array]


CASES = [
    walker_alias,
    negative_sampling,
    hierarchical_softmax,
    crf,
    parameter,
    local_convolution,
    blocks,
    prepare,
    models,
    distributions,
]

if __name__ == "__main__":
    import chainer

    arrays = {f"{c.__name__}/{i}": a for c in CASES for i, a in enumerate(c(chainer))}
    np.savez_compressed(RECORDED, **arrays)
