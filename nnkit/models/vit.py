"""The Vision Transformer (Dosovitskiy et al., 2021), and DINOv2 (Oquab et al., 2024)."""

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import nnkit.functions as F
import nnkit.links as L
from nnkit.core import Chain, Link, Parameter, Sequential, Variable
from nnkit.models._base import ImageClassifier
from nnkit.models._checkpoint import Checkpoint, unsupported
from nnkit.models._config import timm_config
from nnkit.models._layers import InitialWeights
from nnkit.models._preprocessing import published_preprocessing
from nnkit.models._transformer import MLP, Block, GatedMLP, attention, dropout


@dataclass
class Config:
    """The names and defaults are those of transformers' config.json. The weights give the sizes."""

    num_attention_heads: int = 12
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    drop_path_rate: float = 0.0


@dataclass
class DinoConfig(Config):
    layer_norm_eps: float = 1e-6


class Patches(Chain):
    """Makes a token of each patch, after one for the whole image, and adds their positions."""

    def __init__(self, channels: int, width: int, size: int, grid: int, dropout: float) -> None:
        super().__init__()
        self.grid, self.dropout = grid, dropout
        with self.init_scope():
            self.conv = L.Convolution2D(channels, width, size, size, initialW=InitialWeights())
            self.first = Parameter(0.0, (1, 1, width))
            self.positions = Parameter(0.0, (1, 1 + grid * grid, width))

    def forward(self, images: Variable) -> Variable:
        """(N, channels, H, W) -> (N, 1 + patches, width). Positions are resized to fit."""
        h = self.conv(images)
        n, width, rows, columns = h.shape
        grid = F.reshape(self.positions[:, 1:], (1, self.grid, self.grid, width))
        grid = F.transpose(grid, (0, 3, 1, 2))
        h = h + F.resize_images(grid, (rows, columns), mode="bicubic", align_corners=False)
        patches = F.reshape(F.transpose(h, (0, 2, 3, 1)), (n, rows * columns, width))
        first = F.broadcast_to(self.first + self.positions[:, :1], (n, 1, width))
        return dropout(F.concat([first, patches], axis=1), self.dropout)


class FirstToken(Link):
    """Takes the token of the whole image. DINOv2's classifier joins the patches' mean to it."""

    def __init__(self, with_mean: bool) -> None:
        super().__init__()
        self.with_mean = with_mean

    def forward(self, h: Variable) -> Variable:
        return F.concat([h[:, 0], F.mean(h[:, 1:], axis=1)]) if self.with_mean else h[:, 0]


def _build(checkpoint: Checkpoint, c: Config, with_mean: bool = False) -> ImageClassifier:
    width, channels, size, _ = checkpoint.shape("patches.conv.weight")
    grid = math.isqrt(checkpoint.shape("patches.positions")[1] - 1)
    norm = partial(L.LayerNormalization, width, c.layer_norm_eps)

    def block() -> Block:
        layer = attention(width, c.num_attention_heads, c.attention_probs_dropout_prob)
        for name in ("query", "key", "value"):
            if not checkpoint.has(f"blocks.0.attention.{name}.bias"):
                delattr(layer, name)
                layer.add_link(name, L.Linear(width, width, nobias=True, initialW=InitialWeights()))
        hidden = checkpoint.shape("blocks.0.mlp.up.weight")[0]
        is_gated = checkpoint.has("blocks.0.mlp.gate")
        mlp = (
            GatedMLP(width, hidden, "silu", True) if is_gated else MLP(width, hidden, c.hidden_act)
        )
        scaled = width if checkpoint.has("blocks.0.scale1") else None
        return Block(layer, mlp, norm, c.hidden_dropout_prob, c.drop_path_rate, scaled)

    *blocks, last = [block() for _ in range(checkpoint.count("blocks"))]
    patches = Patches(channels, width, size, grid, c.hidden_dropout_prob)
    stages = [patches, *blocks, Sequential(last, norm())]
    model = ImageClassifier(stages, FirstToken(with_mean), width * (1 + with_mean))
    checkpoint.rename(
        {
            r"^patches": "stages.0",
            rf"^blocks\.{len(blocks)}\.": f"stages.{len(blocks) + 1}.0.",
            **{rf"^blocks\.{i}\.": f"stages.{i + 1}." for i in range(len(blocks))},
            r"^norm": f"stages.{len(blocks) + 1}.1",
        }
    )
    if classes := checkpoint.outputs("head"):
        model.replace_head(classes)
    checkpoint.fill(model)
    return model


def _check_square(size: Any) -> None:
    if isinstance(size, list) and len(set(size)) > 1:
        raise unsupported(f"positions for oblong images, {size}")


_NAMES = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patches.conv",
    r"^embeddings\.cls_token": "patches.first",
    r"^embeddings\.position_embeddings": "patches.positions",
    r"^encoder\.layer": "blocks",
    r"layernorm_before": "norm1",
    r"attention\.attention": "attention",
    r"attention\.output\.dense": "attention.output",
    r"layernorm_after": "norm2",
    r"intermediate\.dense|mlp\.fc1": "mlp.up",
    r"output\.dense|mlp\.fc2|mlp\.weights_out": "mlp.down",
    r"layer_scale(\d)\.lambda1": r"scale\1.weight",
    r"^layernorm": "norm",
    r"^classifier": "head",
}


def load(checkpoint: Checkpoint) -> ImageClassifier:
    is_dino = checkpoint.config["model_type"] == "dinov2"
    config = checkpoint.settings(DinoConfig if is_dino else Config)
    _check_square(checkpoint.config.get("image_size"))
    checkpoint.drop(r"embeddings\.mask_token$|pooler\.dense\.")
    checkpoint.rename(_NAMES)
    checkpoint.split("weights_in", ["gate", "up"])
    checkpoint.check_sizes(
        num_hidden_layers=checkpoint.count("blocks"),
        hidden_size=checkpoint.shape("patches.conv.weight")[0],
    )
    model = _build(checkpoint, config, with_mean=is_dino)
    model.preprocess = published_preprocessing(checkpoint.folder)
    return model


_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16}
TIMM_NAMES = rf"(?:vit|deit)_({'|'.join(_HEADS)})_patch\d+_(?:224|384|dinov2)"
_TIMM_LAYERS = {
    r"^patch_embed\.proj": "patches.conv",
    r"^cls_token": "patches.first",
    r"^pos_embed": "patches.positions",
    r"attn\.proj": "attn.output",
    r"attn\.": "attention.",
    r"mlp\.fc1": "mlp.up",
    r"mlp\.fc2": "mlp.down",
    r"ls(\d)\.gamma": r"scale\1.weight",
}


def load_timm(checkpoint: Checkpoint) -> ImageClassifier:
    config = timm_config(checkpoint.config, poolings=["token"], shown=["img_size"])
    _check_square((checkpoint.config.get("model_args") or {}).get("img_size"))
    (size,) = re.findall(TIMM_NAMES, checkpoint.config["architecture"])
    checkpoint.rename(_TIMM_LAYERS)
    checkpoint.split("qkv", ["query", "key", "value"])
    return config.apply_to(_build(checkpoint, Config(_HEADS[size], layer_norm_eps=1e-6)))
