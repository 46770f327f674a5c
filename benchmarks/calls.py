"""The calls that ``benchmarks.functions`` times: each in nnkit, and in PyTorch if it has the op.

A call is an expression over the arrays of ``inputs``. In it, ``F`` is the framework's module of
functions, and ``np`` or ``torch`` is at hand. A test holds both sides to the same results.
"""

import functools
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Input(NamedTuple):
    shape: tuple[int, ...]
    draw: Callable[..., np.ndarray] = np.random.standard_normal  # takes size=
    is_image: bool = False  # whether it comes in both memory orders
    needs_gradient: bool = True


def between(low: float, high: float) -> Callable[..., np.ndarray]:
    return lambda size: np.random.uniform(low, high, size)


def image(*shape: int, draw: Callable = np.random.standard_normal) -> Input:
    return Input(shape, draw, is_image=True)


def constant(draw: Callable, *shape: int, is_image: bool = False) -> Input:
    return Input(shape, draw, is_image, needs_gradient=False)


def inputs(batch: int = 16, channels: int = 64, side: int = 56) -> dict[str, Input]:
    """The arrays by name. At the default sizes the large ones have three million elements."""
    n, c, s = batch, channels, side
    shape, rows, width, half = (n, c, s, s), n * s * s // 4, 4 * c, s // 2

    def below(stop: int, start: int = 0) -> Callable[..., np.ndarray]:
        return lambda size: np.random.randint(start, stop, size, np.int64)

    def near_identity(size: tuple[int, ...]) -> np.ndarray:
        return np.eye(size[-1]) + np.random.normal(0, 0.1 / size[-1], size)

    def boxes(size: tuple[int, ...]) -> np.ndarray:
        return np.random.uniform(0, half - 1, size) + np.array([0, 0, half, half])

    def weights(*shape: int) -> Input:
        return Input(shape, between(-0.05, 0.05))

    return {
        **dict.fromkeys(["x", "y"], image(*shape)),
        "positive": image(*shape, draw=between(0.5, 1.5)),
        "unit": image(*shape, draw=between(-0.9, 0.9)),
        "small": image(n, c, half, half),
        "line": image(n, c, s * s),
        "volume": image(n, c, 4, half, half),
        "offsets": image(n, 18, half, half),
        "pooled": image(n, c, 1, 1),
        "mask": constant(lambda size: np.random.random(size) < 0.5, *shape, is_image=True),
        "bits": constant(below(2), *shape, is_image=True),
        "pixel_labels": constant(below(c), n, s, s),
        **dict.fromkeys(["gamma", "beta"], Input((c,))),
        **dict.fromkeys(["mean", "var"], constant(between(0.5, 1.5), c)),
        "order": constant(lambda size: np.random.permutation(c), c),
        "W1": weights(c, c, 3),
        "W2": weights(c, c, 3, 3),
        "W3": weights(c, c, 3, 3, 3),
        "depthwise": weights(1, c, 3, 3),
        "theta": Input((n, 2, 3)),
        "grid": Input((n, 2, s, s), between(-1, 1)),
        "rois": constant(boxes, 4 * n, 4),
        "roi_images": constant(below(n), 4 * n),
        **dict.fromkeys(["a", "b", "c"], Input((rows, width))),
        "labels": constant(below(width), rows),
        "is_same": constant(below(2), rows),
        "W": weights(width, width),
        "bias": weights(width),
        "tensor": weights(c, c, 4),
        "square": Input((width, width), near_identity),
        "squares": Input((4 * n, c, c), near_identity),
        **dict.fromkeys(["q", "k", "v"], Input((n, 8, 4 * s, c))),
        "steps": Input((s, n, width)),
        "state": Input((2, n, width)),
        "text": constant(below(width, 1), n, s // 4),
    }


@functools.cache  # drawing takes longer than timing most calls
def _drawn(name: str, *sizes: int) -> np.ndarray:
    np.random.seed(zlib.crc32(name.encode()))
    spec = inputs(*sizes)[name]
    array = spec.draw(size=spec.shape)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


@functools.lru_cache(maxsize=4)
def _normal(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


class Call(NamedTuple):
    ours: str
    theirs: str | None = None

    @property
    def words(self) -> set[str]:
        """The names in our expression, less attributes and keywords."""
        return set(re.findall(r"(?<![.\w'])\w+\b(?!=)", self.ours))

    def orders(self) -> list[bool]:
        """The values of ``channels_last`` that make a difference."""
        has_image = any(spec.is_image for name, spec in inputs().items() if name in self.words)
        return [False, True] if has_image else [False]

    def arrays(self, channels_last: bool, *sizes: int) -> tuple[dict, dict]:
        """Returns, by name, the arrays that are differentiated and those that are not."""
        variables, constants = {}, {}
        for name, spec in inputs(*sizes).items():
            if name in self.words:
                array = _drawn(name, *sizes)
                if channels_last and spec.is_image:
                    array = np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
                (variables if spec.needs_gradient else constants)[name] = array
        return variables, constants


def output_gradient(y: np.ndarray) -> np.ndarray:
    """The same numbers on both sides, in the memory order of ``y``."""
    gy = np.empty_like(y, order="C" if 0 in y.strides else "K")
    gy[...] = _normal(y.shape)
    return gy


def alike(names: str, arguments: str, module: str = "torch") -> list[Call]:
    """Functions that PyTorch has under the same names."""
    return [
        Call(f"F.{name}({arguments})", f"{module}.{name}({arguments})") for name in names.split()
    ]


def sliding(rank: int, suffix: str, x: str) -> list[Call]:
    return [
        Call(f"F.convolution_{suffix}({x}, W{rank}, beta)", f"F.conv{rank}d({x}, W{rank}, beta)"),
        Call(f"F.deconvolution_{suffix}({x}, W{rank})", f"F.conv_transpose{rank}d({x}, W{rank})"),
        Call(f"F.max_pooling_{suffix}({x}, 2)", f"F.max_pool{rank}d({x}, 2)"),
        Call(f"F.average_pooling_{suffix}({x}, 2)", f"F.avg_pool{rank}d({x}, 2)"),
        Call(f"F.unpooling_{suffix}({x}, 2, cover_all=False)", f"F.interpolate({x}, None, 2)"),
    ]


def recurrent(cell: str, theirs: str, gates: int, ways: int) -> Call:
    """One layer's last states. All gates have the same weights, so their order does not matter."""
    h, lists = f"state[:{ways}]", f"[[W] * {2 * gates}] * {ways}, [[bias] * {2 * gates}] * {ways}"
    ours, their_state = (f"{h}, {h}", f"({h}, {h})") if cell == "lstm" else (h, h)
    stacked = f"([W.repeat({gates}, 1)] * 2 + [bias.repeat({gates})] * 2) * {ways}"
    return Call(
        f"F.n_step_{'bi' * (ways - 1)}{cell}(1, 0, {ours}, {lists}, F.separate(steps))[0]",
        f"torch.{theirs}(steps, {their_state}, {stacked}, True, 1, 0, True, {ways == 2}, False)[1]",
    )


ARITHMETIC = [
    *(Call(text, text) for text in ["x + y", "x - y", "x * y", "x / positive", "-x", "x * 2 + 1"]),
    *(Call(text, text) for text in ["x + pooled", "x * pooled", "x ** 2", "positive ** y"]),
    *alike("absolute arctan cos cosh erf erfc exp expm1 sin sinh square", "x"),
    *alike("arccos arcsin arctanh tan", "unit"),
    *alike("log log10 log1p log2 rsqrt sqrt", "positive"),
    *alike("add arctan2 maximum minimum", "x, y"),
    *alike("fmod", "x, positive"),
    *alike("clip", "x, -1.0, 1.0"),
    *alike("where", "mask, x, y"),
    Call("x * (x > 0)", "x * (x > 0)"),
    Call("F.bias(x, beta)", "x + beta[:, None, None]"),
    Call("F.scale(x, gamma)", "x * gamma[:, None, None]"),
    Call("F.linear_interpolate(unit, x, y)", "torch.lerp(y, x, unit)"),
    Call("F.cast(x, np.float64)", "x.double()"),
]
ACTIVATIONS = [
    *alike("elu gelu relu relu6 selu sigmoid silu softplus tanh", "x", "F"),
    *alike("leaky_relu", "x, 0.2", "F"),
    *alike("prelu", "x, gamma", "F"),
    *alike("softmax log_softmax", "x, 1", "F"),
    *alike("softmax log_softmax", "q, -1", "F"),
    *alike("gelu", "x, approximate='tanh'", "F"),
    Call("F.log_sigmoid(x)", "F.logsigmoid(x)"),
    Call("F.clipped_relu(x, 1.0)", "F.hardtanh(x, 0, 1)"),
    Call("F.crelu(x)", "torch.cat([x, -x], 1).relu_()"),
    Call("F.hard_sigmoid(x)", "F.hardsigmoid(1.2 * x)"),
    Call("F.hard_swish(x)", "F.hardswish(x)"),
    Call("x * F.relu6(x + 3) / 6", "x * F.relu6(x + 3) / 6"),
    Call("F.maxout(x, 2)", "x.unflatten(1, (-1, 2)).amax(2)"),
    Call("F.swish(x, gamma)", "x * (gamma[:, None, None] * x).sigmoid()"),
    Call("F.lstm(a[:, : a.shape[1] // 4], b)"),
]
RANDOM = [
    *alike("dropout", "x, 0.1", "F"),
    Call("F.stochastic_depth(x, 0.1)", "x * F.dropout(x.new_ones(len(x), 1, 1, 1), 0.1)"),
    Call("F.gaussian(x, y)", "x + (y / 2).exp() * torch.randn_like(x)"),
]
REDUCTIONS = [
    *alike("sum mean", "x"),
    *alike("sum mean logsumexp cumsum", "x, 1"),
    *alike("sum mean", "x, (2, 3)"),
    *alike("prod", "positive, 1"),
    *alike("cumprod", "positive, 1"),
    *alike("cosine_similarity", "a, b"),
    *alike("norm", "x, 2, 1"),
    Call("F.var(x, (2, 3))", "x.var((2, 3), correction=0)"),
    Call("F.std(x, 1, ddof=1)", "x.std(1)"),
    Call("F.sort(a)", "a.sort(stable=True).values"),
    Call("F.topk(a, 5)[0]", "a.topk(5).values"),
    Call("F.average(x, (0, 2, 3))", "x.mean((0, 2, 3))"),
    Call("F.max(x, 1)", "x.amax(1)"),
    Call("F.min(x, (2, 3))", "x.amin((2, 3))"),
    Call("F.sum_to(x, (*x.shape[:2], 1, 1))", "x.sum_to_size(*x.shape[:2], 1, 1)"),
    Call("F.batch_l2_norm_squared(x)", "x.square().sum((1, 2, 3))"),
]
NORMALIZATIONS = [
    Call("F.batch_normalization(x, gamma, beta)", "F.batch_norm(x, None, None, gamma, beta, True)"),
    Call("F.fixed_batch_normalization(x, gamma, beta, mean, var)",
         "F.batch_norm(x, mean, var, gamma, beta)"),
    Call("F.group_normalization(x, 4, gamma, beta)", "F.group_norm(x, 4, gamma, beta)"),
    Call("F.layer_normalization(q, gamma, beta)", "F.layer_norm(q, gamma.shape, gamma, beta)"),
    Call("F.layer_normalization(x, gamma, beta, axis=1)",
         "F.layer_norm(x.movedim(1, 3), gamma.shape, gamma, beta).movedim(3, 1)"),
    Call("F.rms_normalization(q, gamma)", "F.rms_norm(q, gamma.shape, gamma, 1e-5)"),
    Call("F.instance_normalization(x, gamma, beta)", "F.instance_norm(x, None, None, gamma, beta)"),
    Call("F.local_response_normalization(x)", "F.local_response_norm(x, 5, 5e-4, 0.75, 2)"),
    Call("F.normalize(x)", "F.normalize(x)"),
    Call("F.normalize(x, axis=(2, 3))", "F.normalize(x, dim=(2, 3))"),
]  # fmt: skip
ARRAYS = [
    *alike("concat stack", "[x, y], 1"),
    *alike("dstack hstack vstack", "[x, y]"),
    *alike("flatten fliplr flipud", "x"),
    *alike("moveaxis swapaxes", "x, 1, 3"),
    *alike("reshape", "x, (len(x), -1)"),
    *alike("diagonal", "x, 0, 2, 3"),
    *alike("roll", "x, 3, 2"),
    *alike("tril triu", "squares"),
    Call("F.take_along_axis(x, bits, 1)", "x.gather(1, bits)"),
    *alike("tile", "small, (2, 2)"),
    *alike("broadcast_to", "pooled, (*pooled.shape[:2], 56, 56)"),
    Call("F.broadcast(x, pooled)", "torch.broadcast_tensors(x, pooled)"),
    Call("F.copy(x, -1)", "x.clone()"),
    Call("F.identity(x)", "x.view_as(x)"),
    Call(
        "F.forget(F.tanh, x)", "torch.utils.checkpoint.checkpoint(F.tanh, x, use_reentrant=False)"
    ),
    Call("F.expand_dims(x, 0)", "x[None]"),
    Call("F.squeeze(x[None], 0)", "x[None].squeeze(0)"),
    Call("F.flip(x, 3)", "x.flip(3)"),
    Call("F.rollaxis(x, 3)", "x.movedim(3, 0)"),
    Call("F.transpose(q, (0, 2, 1, 3)).reshape(-1)", "q.transpose(1, 2).reshape(-1)"),
    Call("F.split_axis(x, 2, 1)", "x.chunk(2, 1)"),
    Call("F.separate(x)", "x.unbind()"),
    Call("F.repeat(small, 4, 1)", "small.repeat_interleave(4, 1)"),
    Call("F.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), 'constant')", "F.pad(x, [1] * 4)"),
    Call("F.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), 'reflect')", "F.pad(x, [1] * 4, 'reflect')"),
    Call("F.pad_sequence([a, b[9:]])", "torch.nn.utils.rnn.pad_sequence([a, b[9:]], True)"),
    Call("F.transpose_sequence(F.separate(steps))", "torch.stack(steps.unbind(), 1).unbind()"),
    Call("F.spatial_concat(x, pooled[:, :, 0, 0])", "torch.cat([x, pooled.expand_as(x)], 1)"),
    Call("F.get_item(x, np.s_[:, :, 1:-1, ::2])", "x[:, :, 1:-1, ::2]"),
    Call("a[labels]", "a[labels]"),
    Call("x[:, order, order % 8]", "x[:, order, order % 8]"),
    Call("W[pixel_labels, bits[:, 0]]", "W[pixel_labels, bits[:, 0]]"),
    Call("F.permutate(x, order, 1)", "x.index_select(1, order)"),
    Call("F.embed_id(labels, W)", "F.embedding(labels, W)"),
    Call("F.select_item(a, labels)", "a.gather(1, labels[:, None])[:, 0]"),
    Call("F.scatter_add(W, labels, a)", "W.index_add(0, labels, a)"),
]
IMAGES = [
    *sliding(1, "1d", "line"),
    *sliding(2, "2d", "x"),
    *sliding(3, "3d", "volume"),
    *sliding(2, "nd", "small"),
    *(Call(f"F.adaptive_{ours}_pooling_{rank}d({x}, 3)", f"F.adaptive_{theirs}_pool{rank}d({x}, 3)")
      for ours, theirs in [("average", "avg"), ("max", "max")]
      for rank, x in enumerate(["line", "x", "volume"], 1)),
    Call("F.dilated_convolution_2d(x, W2, dilate=2)", "F.conv2d(x, W2, dilation=2)"),
    Call("F.depthwise_convolution_2d(x, depthwise)",
         "F.conv2d(x, depthwise.transpose(0, 1), groups=x.shape[1])"),
    Call("F.deformable_convolution_2d_sampler(small, offsets, W2, pad=1)"),
    Call("F.upsampling_2d(*F.max_pooling_2d(x, 2, return_indices=True), 2, cover_all=False)",
         "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)"),
    Call("F.im2col(small, 3, pad=1)", "F.unfold(small, 3, 1, 1).unflatten(2, small.shape[2:])"),
    Call("F.col2im(x, 2)", "F.fold(x.flatten(2), x.shape[2] + 1, 2)"),
    Call("F.resize_images(small, (56, 56))",
         "F.interpolate(small, 56, mode='bilinear', align_corners=True)"),
    Call("F.resize_images(small, (56, 56), mode='nearest')", "F.interpolate(small, 56)"),
    Call("F.resize_images(small, (56, 56), mode='bicubic', align_corners=False)",
         "F.interpolate(small, 56, mode='bicubic')"),
    # PyTorch orders the channels of these two in another way.
    Call("F.depth2space(x, 2)", "x.unflatten(1, (2, 2, -1)).permute(0, 3, 4, 1, 5, 2)"
         ".flatten(4).flatten(2, 3)"),
    Call("F.space2depth(x, 2)", "x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))"
         ".permute(0, 3, 5, 1, 2, 4).flatten(1, 3)"),
    Call("F.spatial_pyramid_pooling_2d(x, 3, 'max')"),
    Call("F.spatial_transformer_grid(theta, (224, 224))",
         "F.affine_grid(theta, (len(theta), 1, 224, 224), True).permute(0, 3, 1, 2)"),
    Call("F.spatial_transformer_sampler(x, grid)",
         "F.grid_sample(x, grid.permute(0, 2, 3, 1), align_corners=True)"),
    Call("F.roi_average_align_2d(x, rois, roi_images, 7, 1.0)"),
    Call("F.roi_pooling_2d(x, np.c_[roi_images, rois].astype(np.float32), 7, 7, 1.0)"),
]  # fmt: skip
LOSSES = [
    Call("F.softmax_cross_entropy(a, labels)", "F.cross_entropy(a, labels)"),
    Call("F.softmax_cross_entropy(x, pixel_labels)", "F.cross_entropy(x, pixel_labels)"),
    Call("F.sigmoid_cross_entropy(x, bits)", "F.binary_cross_entropy_with_logits(x, bits.float())"),
    Call("F.bernoulli_nll(unit, y)",
         "F.binary_cross_entropy_with_logits(y, unit, reduction='sum')"),
    Call("F.mean_squared_error(x, y)", "F.mse_loss(x, y)"),
    Call("F.mean_absolute_error(x, y)", "F.l1_loss(x, y)"),
    Call("F.squared_error(x, y)", "F.mse_loss(x, y, reduction='none')"),
    Call("F.squared_difference(x, y)", "F.mse_loss(x, y, reduction='none')"),
    Call("F.absolute_error(x, y)", "F.l1_loss(x, y, reduction='none')"),
    Call("F.huber_loss(x, y, 1.0, 'no')", "F.huber_loss(x, y, reduction='none')"),
    Call("F.gaussian_nll(x, y, unit)",
         "F.gaussian_nll_loss(y, x, unit.exp(), True, reduction='sum')"),
    Call("F.gaussian_kl_divergence(x, y)"),
    Call("F.contrastive(a, b, is_same)"),
    Call("F.hinge(a, labels)"),
    Call("F.dice_loss(x, pixel_labels)"),
    Call("F.softmax_cross_entropy(a, labels, label_smoothing=0.1)",
         "F.cross_entropy(a, labels, label_smoothing=0.1)"),
    Call("F.triplet(a, b, c)"),
    Call("F.connectionist_temporal_classification(F.separate(steps), text, 0)",
         "F.ctc_loss(steps.log_softmax(2), text, [len(steps)] * len(text), "
         "[text.shape[1]] * len(text), reduction='none').mean()"),
]  # fmt: skip
SEQUENCES = [
    *alike("scaled_dot_product_attention", "q, k, v", "F"),
    Call("F.scaled_dot_product_attention(q, k, v, causal=True)",
         "F.scaled_dot_product_attention(q, k, v, is_causal=True)"),
    Call("F.rotary_embedding(q)", "rotate(q)"),
    *(recurrent("lstm", "lstm", 4, ways) for ways in (1, 2)),
    *(recurrent("gru", "gru", 3, ways) for ways in (1, 2)),
    *(recurrent("rnn", "rnn_tanh", 1, ways) for ways in (1, 2)),
]  # fmt: skip
LINEAR_ALGEBRA = [
    *alike("linear", "a, W, bias", "F"),
    *alike("matmul", "a, W"),
    *alike("einsum", "'bhtd,bhsd->bhts', q, k"),
    *alike("tensordot", "a, W, 1"),
    *alike("inv det", "square", "torch.linalg"),
    Call("F.matmul(q.transpose(1, 0, 2, 3), k.transpose(1, 0, 3, 2))",
         "q.permute(1, 0, 2, 3) @ k.permute(1, 0, 3, 2)"),
    Call("F.batch_matmul(squares, squares)", "torch.bmm(squares, squares)"),
    Call("F.batch_inv(squares)", "torch.linalg.inv(squares)"),
    Call("F.batch_det(squares)", "torch.linalg.det(squares)"),
    Call("F.bilinear(q[0, 0], k[0, 0], tensor)",
         "F.bilinear(q[0, 0], k[0, 0], tensor.permute(2, 0, 1))"),
    Call("F.sparse_matmul(CooMatrix(a[:, 0], labels, labels[::-1], W.shape), W)"),
]  # fmt: skip

GROUPS = {
    "arithmetic": ARITHMETIC,
    "activations": ACTIVATIONS,
    "random": RANDOM,
    "reductions": REDUCTIONS,
    "normalizations": NORMALIZATIONS,
    "arrays": ARRAYS,
    "images": IMAGES,
    "losses": LOSSES,
    "sequences": SEQUENCES,
    "linear-algebra": LINEAR_ALGEBRA,
}
CALLS = {call.ours: call for group in GROUPS.values() for call in group}
