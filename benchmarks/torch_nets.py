"""``nnkit_nets`` and three of ``nnkit.models`` in idiomatic PyTorch.

Parameters have the paths that they have in nnkit's nets.
"""

import functools
import itertools
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.modern import TIME_FEATURES, VOCABULARY
from benchmarks.workloads import CLASSES

LayerNorm = partial(nn.LayerNorm, eps=1e-6)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def loss_or_scores(scores: Tensor, labels: Tensor | None) -> Tensor:
    return scores if labels is None else F.cross_entropy(scores, labels)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.heads, self.causal, self.dropout = heads, causal, dropout
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (split_heads(part, self.heads) for part in self.qkv(x).chunk(3, -1))
        y = F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=self.causal, dropout_p=self.dropout
        )
        return self.out(merge_heads(y))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.attention = SelfAttention(width, heads, causal, dropout)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.norm1(x)))
        return x + self.dropout(self.down(F.gelu(self.up(self.norm2(x)))))


class GPT2(nn.Module):
    def __init__(self, length: int, width: int, depth: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.embed, self.dropout = nn.Embedding(VOCABULARY, width), nn.Dropout(dropout)
        nn.init.normal_(self.embed.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        blocks = [TransformerBlock(width, heads, True, dropout) for _ in range(depth)]
        self.blocks, self.norm = nn.Sequential(*blocks), LayerNorm(width)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        h = self.norm(self.blocks(self.dropout(self.embed(x) + self.positions)))
        return token_loss(F.linear(h, self.embed.weight), targets)


class BertBlock(TransformerBlock):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norm1(x + self.attention(x, mask))
        return self.norm2(x + self.down(F.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(vocabulary, width), LayerNorm(width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks = nn.ModuleList(BertBlock(width, heads) for _ in range(depth))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        h = self.norm(self.embed(ids) + self.positions[: ids.shape[1]])
        # A mask to add, as in published BERTs. One of bools is exported with a guard against NaN.
        mask = (1 - mask[:, None, None].to(h.dtype)) * torch.finfo(h.dtype).min
        for block in self.blocks:
            h = block(h, mask)
        return h


@functools.cache
def rotation(steps: int, width: int, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    rates = 10000 ** -(torch.arange(0, width, 2).double() / width)
    angles = torch.outer(torch.arange(steps), rates).repeat(1, 2)
    return [table.to(device, dtype) for table in (angles.cos(), angles.sin())]


def rotate(x: Tensor) -> Tensor:
    (cos, sin), (first, second) = rotation(*x.shape[-2:], x.dtype, x.device), x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class LlamaBlock(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, key_heads: int) -> None:
        super().__init__()
        self.heads, self.key_heads = heads, key_heads
        linear, key_width = partial(nn.Linear, bias=False), width // heads * key_heads
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-6), nn.RMSNorm(width, 1e-6)
        self.query, self.out = linear(width, width), linear(width, width)
        self.key, self.value = linear(width, key_width), linear(width, key_width)
        self.gate, self.up = linear(width, hidden), linear(width, hidden)
        self.down = linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q = rotate(split_heads(self.query(h), self.heads))
        k = rotate(split_heads(self.key(h), self.key_heads))
        v = split_heads(self.value(h), self.key_heads)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(merge_heads(y))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, width: int, hidden: int, depth: int, heads: int, key_heads: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        blocks = [LlamaBlock(width, hidden, heads, key_heads) for _ in range(depth)]
        self.blocks, self.norm = nn.Sequential(*blocks), nn.RMSNorm(width, 1e-6)
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return token_loss(self.head(self.norm(self.blocks(self.embed(x)))), targets)


class ViT(nn.Module):
    def __init__(
        self, size: int, patch: int, width: int, depth: int, heads: int, classes: int = CLASSES
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn((size // patch) ** 2 + 1, width))
        self.blocks = nn.Sequential(*[TransformerBlock(width, heads) for _ in range(depth)])
        self.norm, self.head = LayerNorm(width), nn.Linear(width, classes)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        h = self.patches(x).flatten(2).transpose(1, 2)
        h = torch.cat([self.token.expand(len(x), -1, -1), h], 1) + self.positions
        return loss_or_scores(self.head(self.norm(self.blocks(h)[:, 0])), labels)


class DoubleConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm1, self.norm2 = nn.GroupNorm(8, outputs), nn.GroupNorm(8, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm2(self.conv2(self.norm1(self.conv1(x)).relu_())).relu_()


class UNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.stem = DoubleConvolution(3, widths[0])
        self.down = nn.ModuleList(DoubleConvolution(a, b) for a, b in pairs)
        self.up = nn.ModuleList(DoubleConvolution(a + b, a) for a, b in pairs[::-1])
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        h, skips = self.stem(x), []
        for block in self.down:
            skips.append(h)
            h = block(F.max_pool2d(h, 2))
        for block, skip in zip(self.up, skips[::-1]):
            h = block(torch.cat([skip, F.interpolate(h, skip.shape[2:], mode="bilinear")], 1))
        logits = self.head(h)
        if labels is None:
            return logits
        found = logits.softmax(1)
        wanted = torch.zeros_like(found).scatter_(1, labels[:, None], 1)
        overlap, total = (found * wanted).sum((0, 2, 3)), (found + wanted).sum((0, 2, 3))
        return F.cross_entropy(logits, labels) + 1 - ((2 * overlap + 1) / (total + 1)).mean()


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm, self.dropout = LayerNorm(width), dropout
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.scale = nn.Parameter(torch.full((width,), 1e-6))

    def forward(self, x: Tensor) -> Tensor:
        h = self.down(F.gelu(self.up(self.norm(self.depthwise(x).permute(0, 2, 3, 1)))))
        h = (self.scale * h).permute(0, 3, 1, 2)
        if self.training:
            h = h * F.dropout(x.new_ones(len(x), 1, 1, 1), self.dropout)
        return x + h


class ConvNeXt(nn.Module):
    def __init__(
        self, widths: list[int], depths: list[int], dropout: float, classes: int = CLASSES
    ) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, widths[0], 4, 4), ChannelNorm(widths[0], 1e-6)]
        layers += [ConvNeXtBlock(widths[0], dropout) for _ in range(depths[0])]
        for (inputs, outputs), depth in zip(itertools.pairwise(widths), depths[1:], strict=True):
            layers += [ChannelNorm(inputs, 1e-6), nn.Conv2d(inputs, outputs, 2, 2)]
            layers += [ConvNeXtBlock(outputs, dropout) for _ in range(depth)]
        self.layers = nn.Sequential(*layers)
        self.norm, self.head = LayerNorm(widths[-1]), nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        h = F.adaptive_avg_pool2d(self.layers(x), 1).flatten(1)
        return loss_or_scores(self.head(self.norm(h)), labels)


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, ksize: int = 1, stride: int = 1, groups: int = 1):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, ksize, stride, ksize // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class MBConv(nn.Module):
    """SiLU is not in place here: its gradient needs the input, which PyTorch would copy."""

    def __init__(self, inputs: int, outputs: int, expansion: int, ksize: int, stride: int) -> None:
        super().__init__()
        width, self.is_residual = inputs * expansion, stride == 1 and inputs == outputs
        self.expand = ConvNorm(inputs, width) if expansion > 1 else None
        self.depthwise = ConvNorm(width, width, ksize, stride, groups=width)
        self.squeeze = nn.Conv2d(width, inputs // 4, 1)
        self.excite = nn.Conv2d(inputs // 4, width, 1)
        self.project = ConvNorm(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        h = F.silu(self.depthwise(x if self.expand is None else F.silu(self.expand(x))))
        gates = self.excite(F.silu(self.squeeze(F.adaptive_avg_pool2d(h, 1)))).sigmoid()
        h = self.project(h * gates)
        return h.add_(x) if self.is_residual else h


class EfficientNet(nn.Module):
    def __init__(self, stages: list[tuple], features: int, classes: int = CLASSES) -> None:
        super().__init__()
        blocks, width = [], 32
        for expansion, ksize, stride, outputs, count in stages:
            for index in range(count):
                blocks.append(MBConv(width, outputs, expansion, ksize, 1 if index else stride))
                width = outputs
        self.stem, self.blocks = ConvNorm(3, 32, 3, 2), nn.Sequential(*blocks)
        self.top, self.head = ConvNorm(width, features), nn.Linear(features, classes)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        h = F.silu(self.top(self.blocks(F.silu(self.stem(x)))))
        return loss_or_scores(self.head(F.adaptive_avg_pool2d(h, 1).flatten(1)), labels)


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(8, inputs), nn.Conv2d(inputs, outputs, 3, 1, 1)
        self.norm2, self.conv2 = nn.GroupNorm(8, outputs), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.time = nn.Linear(time_width, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x))).add_(self.time(time)[:, :, None, None])
        return self.conv2(F.silu(self.norm2(h))).add_(self.shortcut(x))


class PixelAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(8, width), SelfAttention(width, heads)

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        return x + self.attention(pixels).transpose(1, 2).reshape(x.shape)


class Denoiser(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        wide, block = 2 * width, partial(TimedBlock, time_width=4 * width)
        self.time1 = nn.Linear(TIME_FEATURES, 4 * width)
        self.time2 = nn.Linear(4 * width, 4 * width)
        self.stem, self.down1 = nn.Conv2d(3, width, 3, 1, 1), block(width, width)
        self.shrink1, self.down2 = nn.Conv2d(width, width, 3, 2, 1), block(width, wide)
        self.shrink2, self.middle = nn.Conv2d(wide, wide, 3, 2, 1), block(wide, wide)
        self.up2, self.up1 = block(2 * wide, wide), block(wide + width, width)
        self.attend_down, self.attend_up = PixelAttention(wide, heads), PixelAttention(wide, heads)
        self.norm, self.head = nn.GroupNorm(8, width), nn.Conv2d(width, 3, 3, 1, 1)

    def forward(self, x: Tensor, time: Tensor, noise: Tensor) -> Tensor:
        def joined(h: Tensor, skip: Tensor) -> Tensor:
            return torch.cat([F.interpolate(h, skip.shape[2:]), skip], 1)

        time = F.silu(self.time2(F.silu(self.time1(time))))
        full = self.down1(self.stem(x), time)
        half = self.attend_down(self.down2(self.shrink1(full), time))
        h = self.middle(self.shrink2(half), time)
        h = self.attend_up(self.up2(joined(h, half), time))
        h = self.up1(joined(h, full), time)
        return F.mse_loss(self.head(F.silu(self.norm(h))), noise)


class GatedLayer(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(width, 2 * width, 2, dilation=dilation)
        self.out, self.dilation = nn.Conv1d(width, width, 1), dilation

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.conv(F.pad(x, (self.dilation, 0))).chunk(2, 1)
        return self.out(value.tanh() * gate.sigmoid()).add_(x)


class TCN(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv1d(1, width, 1), nn.Conv1d(width, CLASSES, 1)
        self.layers = nn.Sequential(*[GatedLayer(width, 2**i) for i in range(depth)])

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.layers(self.stem(x))), labels)


class Classifier(nn.Module):
    def __init__(self, stages: list[nn.Module], width: int) -> None:
        super().__init__()
        self.stages, self.head = nn.Sequential(*stages), nn.Linear(width, 1000)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(F.adaptive_avg_pool2d(self.stages(x), 1).flatten(1))


def conv_norm(*sizes: int, groups: int = 1) -> list[nn.Module]:
    return list(ConvNorm(*sizes, groups=groups).children())


class Stem(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_norm(3, 64, 7, 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)


class ResNetBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        sizes, narrow = [(inputs, outputs, 3, stride), (outputs, outputs, 3)], outputs // 4
        if is_bottleneck:
            sizes = [(inputs, narrow), (narrow, narrow, 3, stride), (narrow, outputs)]
        self.layers = [conv_norm(*each) for each in sizes]
        for number, (conv, norm) in enumerate(self.layers, 1):
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
        shortcut = conv_norm(inputs, outputs, 1, stride) if inputs != outputs else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        h = x
        for index, (conv, norm) in enumerate(self.layers):
            h = norm(conv(F.relu(h) if index else h))
        return F.relu(h + self.downsample(x))


def resnet(depths: list[int], is_bottleneck: bool) -> Classifier:
    stages, inputs = [Stem()], 64
    for index, depth in enumerate(depths):
        width = (256 if is_bottleneck else 64) << index
        blocks = [ResNetBlock(inputs, width, 2 if index else 1, is_bottleneck)]
        blocks += [ResNetBlock(width, width, 1, is_bottleneck) for _ in range(depth - 1)]
        stages.append(nn.Sequential(*blocks))
        inputs = width
    return Classifier(stages, inputs)


resnet18, resnet50 = partial(resnet, [2, 2, 2, 2], False), partial(resnet, [3, 4, 6, 3], True)


def unit(*sizes: int, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(*conv_norm(*sizes, groups=groups), nn.ReLU6())


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide, self.is_residual = inputs * expansion, inputs == outputs and stride == 1
        self.expand = unit(inputs, wide) if expansion > 1 else nn.Identity()
        self.depthwise = unit(wide, wide, 3, stride, groups=wide)
        self.project = nn.Sequential(*conv_norm(wide, outputs))

    def forward(self, x: Tensor) -> Tensor:
        h = self.project(self.depthwise(self.expand(x)))
        return x + h if self.is_residual else h


def mobilenet_v2() -> Classifier:
    stages, inputs = [unit(3, 32, 3, 2)], 32
    widths = 16, 24, 32, 64, 96, 160, 320
    for width, depth, stride in zip(widths, (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1)):
        blocks = [InvertedResidual(inputs, width, stride, 6 if width > 16 else 1)]
        blocks += [InvertedResidual(width, width, 1, 6) for _ in range(depth - 1)]
        stages.append(nn.Sequential(*blocks))
        inputs = width
    stages[-1].append(unit(inputs, 1280))
    return Classifier(stages, 1280)
