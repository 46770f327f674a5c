"""The modern nets, in nnkit's ordinary public layers.

Each returns its loss. Those that also serve inference return their scores when given no labels.
"""

import itertools
from functools import partial

import nnkit
import nnkit.functions as F
import nnkit.links as L
from benchmarks.modern import TIME_FEATURES, VOCABULARY
from benchmarks.workloads import CLASSES
from nnkit import Variable
from nnkit.initializers import Normal

Linear = partial(L.Linear, last_axis=True)


def split_heads(x: Variable, heads: int) -> Variable:
    """(B, T, heads * D) -> (B, heads, T, D)."""
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def merge_heads(x: Variable) -> Variable:
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


def token_loss(logits: Variable, targets: Variable) -> Variable:
    return F.softmax_cross_entropy(logits.reshape(-1, VOCABULARY), targets.reshape(-1))


def loss_or_scores(scores: Variable, labels: Variable | None) -> Variable:
    return scores if labels is None else F.softmax_cross_entropy(scores, labels)


class SelfAttention(nnkit.Chain):
    def __init__(self, width: int, heads: int, causal: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.heads, self.causal, self.dropout = heads, causal, dropout
        with self.init_scope():
            self.qkv, self.out = Linear(width, 3 * width), Linear(width, width)

    def forward(self, x: Variable, mask: Variable | None = None) -> Variable:
        q, k, v = (split_heads(part, self.heads) for part in F.split_axis(self.qkv(x), 3, -1))
        y = F.scaled_dot_product_attention(q, k, v, mask, self.causal, dropout_ratio=self.dropout)
        return self.out(merge_heads(y))


class TransformerBlock(nnkit.Chain):
    def __init__(self, width: int, heads: int, causal: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.dropout = partial(F.dropout, ratio=dropout) if dropout else lambda x: x
        with self.init_scope():
            self.norm1, self.norm2 = L.LayerNormalization(width), L.LayerNormalization(width)
            self.attention = SelfAttention(width, heads, causal, dropout)
            self.up, self.down = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, x: Variable) -> Variable:
        x = x + self.dropout(self.attention(self.norm1(x)))
        return x + self.dropout(self.down(F.gelu(self.up(self.norm2(x)))))


class GPT2(nnkit.Chain):
    def __init__(self, length: int, width: int, depth: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        with self.init_scope():
            self.embed = L.EmbedID(VOCABULARY, width, Normal(0.02))
            self.positions = nnkit.Parameter(Normal(0.02), (length, width))
            blocks = [TransformerBlock(width, heads, True, dropout) for _ in range(depth)]
            self.blocks, self.norm = nnkit.Sequential(*blocks), L.LayerNormalization(width)

    def forward(self, x: Variable, targets: Variable) -> Variable:
        h = self.norm(self.blocks(F.dropout(self.embed(x) + self.positions, self.dropout)))
        return token_loss(F.linear(h, self.embed.W, n_batch_axes=-1), targets)


class BertBlock(TransformerBlock):
    """The same layers, with each norm after its sum."""

    def forward(self, x: Variable, mask: Variable) -> Variable:
        x = self.norm1(x + self.attention(x, mask))
        return self.norm2(x + self.down(F.gelu(self.up(x))))


class Bert(nnkit.Chain):
    """Maps ids (B, T) and a mask (B, T), which is false at padding, to states (B, T, width)."""

    def __init__(self, vocabulary: int, length: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed, self.norm = L.EmbedID(vocabulary, width), L.LayerNormalization(width)
            self.positions = nnkit.Parameter(Normal(0.02), (length, width))
            self.blocks = nnkit.ChainList(*[BertBlock(width, heads) for _ in range(depth)])

    def forward(self, ids: Variable, mask: Variable) -> Variable:
        h, mask = self.norm(self.embed(ids) + self.positions[: ids.shape[1]]), mask[:, None, None]
        for block in self.blocks:
            h = block(h, mask)
        return h


class LlamaBlock(nnkit.Chain):
    def __init__(self, width: int, hidden: int, heads: int, key_heads: int) -> None:
        super().__init__()
        self.heads, self.key_heads = heads, key_heads
        linear, key_width = partial(Linear, nobias=True), width // heads * key_heads
        with self.init_scope():
            self.norm1, self.norm2 = (L.RMSNormalization(width) for _ in range(2))
            self.query, self.out = linear(width, width), linear(width, width)
            self.key, self.value = linear(width, key_width), linear(width, key_width)
            self.gate, self.up = linear(width, hidden), linear(width, hidden)
            self.down = linear(hidden, width)

    def forward(self, x: Variable) -> Variable:
        h = self.norm1(x)
        q = F.rotary_embedding(split_heads(self.query(h), self.heads))
        k = F.rotary_embedding(split_heads(self.key(h), self.key_heads))
        v = split_heads(self.value(h), self.key_heads)
        x = x + self.out(merge_heads(F.scaled_dot_product_attention(q, k, v, causal=True)))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nnkit.Chain):
    def __init__(self, width: int, hidden: int, depth: int, heads: int, key_heads: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(VOCABULARY, width)
            blocks = [LlamaBlock(width, hidden, heads, key_heads) for _ in range(depth)]
            self.blocks, self.norm = nnkit.Sequential(*blocks), L.RMSNormalization(width)
            self.head = Linear(width, VOCABULARY, nobias=True)

    def forward(self, x: Variable, targets: Variable) -> Variable:
        return token_loss(self.head(self.norm(self.blocks(self.embed(x)))), targets)


class ViT(nnkit.Chain):
    def __init__(
        self, size: int, patch: int, width: int, depth: int, heads: int, classes: int = CLASSES
    ) -> None:
        super().__init__()
        with self.init_scope():
            self.patches = L.Convolution2D(3, width, patch, patch)
            self.token = nnkit.Parameter(0, (1, 1, width))
            self.positions = nnkit.Parameter(Normal(0.02), ((size // patch) ** 2 + 1, width))
            self.blocks = nnkit.Sequential(*[TransformerBlock(width, heads) for _ in range(depth)])
            self.norm, self.head = L.LayerNormalization(width), Linear(width, classes)

    def forward(self, x: Variable, labels: Variable | None = None) -> Variable:
        h = self.patches(x)
        batch, width = h.shape[:2]
        h = h.reshape(batch, width, -1).transpose(0, 2, 1)
        h = F.concat([F.broadcast_to(self.token, (batch, 1, width)), h], 1) + self.positions
        return loss_or_scores(self.head(self.norm(self.blocks(h)[:, 0])), labels)


class DoubleConvolution(nnkit.Chain):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(inputs, outputs, 3, pad=1, nobias=True)
            self.conv2 = L.Convolution2D(outputs, outputs, 3, pad=1, nobias=True)
            self.norm1, self.norm2 = (L.GroupNormalization(8, outputs) for _ in range(2))

    def forward(self, x: Variable) -> Variable:
        return F.relu(self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x))))))


class UNet(nnkit.Chain):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        with self.init_scope():
            self.stem = DoubleConvolution(3, widths[0])
            self.down = nnkit.ChainList(*[DoubleConvolution(a, b) for a, b in pairs])
            self.up = nnkit.ChainList(*[DoubleConvolution(a + b, a) for a, b in pairs[::-1]])
            self.head = L.Convolution2D(widths[0], CLASSES, 1)

    def forward(self, x: Variable, labels: Variable | None = None) -> Variable:
        h, skips = self.stem(x), []
        for block in self.down:
            skips.append(h)
            h = block(F.max_pooling_2d(h, 2))
        for block, skip in zip(self.up, skips[::-1]):
            h = block(F.concat([skip, F.resize_images(h, skip.shape[2:], align_corners=False)]))
        logits = self.head(h)
        if labels is None:
            return logits
        found, wanted = F.softmax(logits), F.one_hot(labels, CLASSES, axis=1, dtype=logits.dtype)
        overlap, total = F.sum(found * wanted, (0, 2, 3)), F.sum(found + wanted, (0, 2, 3))
        return F.softmax_cross_entropy(logits, labels) + 1 - F.mean((2 * overlap + 1) / (total + 1))


class ConvNeXtBlock(nnkit.Chain):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        with self.init_scope():
            self.depthwise = L.Convolution2D(width, width, 7, pad=3, groups=width)
            self.norm = L.LayerNormalization(width, axis=1)
            self.up = L.Convolution2D(width, 4 * width, 1)
            self.down = L.Convolution2D(4 * width, width, 1)
            self.scale = nnkit.Parameter(1e-6, (width, 1, 1))

    def forward(self, x: Variable) -> Variable:
        h = self.down(F.gelu(self.up(self.norm(self.depthwise(x)))))
        return x + F.stochastic_depth(self.scale * h, self.dropout)


class ConvNeXt(nnkit.Chain):
    def __init__(
        self, widths: list[int], depths: list[int], dropout: float, classes: int = CLASSES
    ) -> None:
        super().__init__()
        layers = [L.Convolution2D(3, widths[0], 4, 4), L.LayerNormalization(widths[0], axis=1)]
        layers += [ConvNeXtBlock(widths[0], dropout) for _ in range(depths[0])]
        for (inputs, outputs), depth in zip(itertools.pairwise(widths), depths[1:], strict=True):
            layers += [L.LayerNormalization(inputs, axis=1), L.Convolution2D(inputs, outputs, 2, 2)]
            layers += [ConvNeXtBlock(outputs, dropout) for _ in range(depth)]
        with self.init_scope():
            self.layers = nnkit.Sequential(*layers)
            self.norm, self.head = L.LayerNormalization(widths[-1]), Linear(widths[-1], classes)

    def forward(self, x: Variable, labels: Variable | None = None) -> Variable:
        return loss_or_scores(self.head(self.norm(F.mean(self.layers(x), (2, 3)))), labels)


class ConvNorm(nnkit.Chain):
    def __init__(self, inputs: int, outputs: int, ksize: int = 1, stride: int = 1, groups: int = 1):
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(
                inputs, outputs, ksize, stride, ksize // 2, nobias=True, groups=groups
            )
            self.norm = L.BatchNormalization(outputs, eps=1e-5)

    def forward(self, x: Variable) -> Variable:
        return self.norm(self.conv(x))


class MBConv(nnkit.Chain):
    def __init__(self, inputs: int, outputs: int, expansion: int, ksize: int, stride: int) -> None:
        super().__init__()
        width, self.is_residual = inputs * expansion, stride == 1 and inputs == outputs
        with self.init_scope():
            self.expand = ConvNorm(inputs, width) if expansion > 1 else None
            self.depthwise = ConvNorm(width, width, ksize, stride, groups=width)
            self.squeeze = L.Convolution2D(width, inputs // 4, 1)
            self.excite = L.Convolution2D(inputs // 4, width, 1)
            self.project = ConvNorm(width, outputs)

    def forward(self, x: Variable) -> Variable:
        h = F.silu(self.depthwise(x if self.expand is None else F.silu(self.expand(x))))
        gates = F.sigmoid(self.excite(F.silu(self.squeeze(F.mean(h, (2, 3), keepdims=True)))))
        h = self.project(h * gates)
        return h + x if self.is_residual else h


class EfficientNet(nnkit.Chain):
    def __init__(self, stages: list[tuple], features: int, classes: int = CLASSES) -> None:
        super().__init__()
        blocks, width = [], 32
        for expansion, ksize, stride, outputs, count in stages:
            for index in range(count):
                blocks.append(MBConv(width, outputs, expansion, ksize, 1 if index else stride))
                width = outputs
        with self.init_scope():
            self.stem, self.blocks = ConvNorm(3, 32, 3, 2), nnkit.Sequential(*blocks)
            self.top, self.head = ConvNorm(width, features), Linear(features, classes)

    def forward(self, x: Variable, labels: Variable | None = None) -> Variable:
        h = F.silu(self.top(self.blocks(F.silu(self.stem(x)))))
        return loss_or_scores(self.head(F.mean(h, (2, 3))), labels)


class TimedBlock(nnkit.Chain):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        with self.init_scope():
            self.norm1 = L.GroupNormalization(8, inputs)
            self.conv1 = L.Convolution2D(inputs, outputs, 3, pad=1)
            self.time, self.norm2 = Linear(time_width, outputs), L.GroupNormalization(8, outputs)
            self.conv2 = L.Convolution2D(outputs, outputs, 3, pad=1)
            self.shortcut = L.Convolution2D(inputs, outputs, 1) if inputs != outputs else None

    def forward(self, x: Variable, time: Variable) -> Variable:
        h = self.conv1(F.silu(self.norm1(x))) + self.time(time)[:, :, None, None]
        h = self.conv2(F.silu(self.norm2(h)))
        return h + (x if self.shortcut is None else self.shortcut(x))


class PixelAttention(nnkit.Chain):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        with self.init_scope():
            self.norm, self.attention = L.GroupNormalization(8, width), SelfAttention(width, heads)

    def forward(self, x: Variable) -> Variable:
        pixels = self.norm(x).reshape(*x.shape[:2], -1).transpose(0, 2, 1)
        return x + self.attention(pixels).transpose(0, 2, 1).reshape(x.shape)


class Denoiser(nnkit.Chain):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        wide, block = 2 * width, partial(TimedBlock, time_width=4 * width)
        with self.init_scope():
            self.time1, self.time2 = Linear(TIME_FEATURES, 4 * width), Linear(4 * width, 4 * width)
            self.stem, self.down1 = L.Convolution2D(3, width, 3, pad=1), block(width, width)
            self.shrink1, self.down2 = L.Convolution2D(width, width, 3, 2, 1), block(width, wide)
            self.shrink2, self.middle = L.Convolution2D(wide, wide, 3, 2, 1), block(wide, wide)
            self.up2, self.up1 = block(2 * wide, wide), block(wide + width, width)
            self.attend_down, self.attend_up = (PixelAttention(wide, heads) for _ in range(2))
            self.norm, self.head = (
                L.GroupNormalization(8, width),
                L.Convolution2D(width, 3, 3, 1, 1),
            )

    def forward(self, x: Variable, time: Variable, noise: Variable) -> Variable:
        def joined(h: Variable, skip: Variable) -> Variable:
            return F.concat([F.resize_images(h, skip.shape[2:], mode="nearest"), skip])

        time = F.silu(self.time2(F.silu(self.time1(time))))
        full = self.down1(self.stem(x), time)
        half = self.attend_down(self.down2(self.shrink1(full), time))
        h = self.middle(self.shrink2(half), time)
        h = self.attend_up(self.up2(joined(h, half), time))
        h = self.up1(joined(h, full), time)
        return F.mean_squared_error(self.head(F.silu(self.norm(h))), noise)


class GatedLayer(nnkit.Chain):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        with self.init_scope():
            self.conv = L.Convolution1D(width, 2 * width, 2, dilate=dilation)
            self.out = L.Convolution1D(width, width, 1)

    def forward(self, x: Variable) -> Variable:
        past = F.pad(x, ((0, 0), (0, 0), (self.dilation, 0)), "constant")
        value, gate = F.split_axis(self.conv(past), 2, 1)
        return x + self.out(F.tanh(value) * F.sigmoid(gate))


class TCN(nnkit.Chain):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        with self.init_scope():
            self.stem, self.head = L.Convolution1D(1, width, 1), L.Convolution1D(width, CLASSES, 1)
            self.layers = nnkit.Sequential(*[GatedLayer(width, 2**i) for i in range(depth)])

    def forward(self, x: Variable, labels: Variable) -> Variable:
        return F.softmax_cross_entropy(self.head(self.layers(self.stem(x))), labels)
