"""ConvNeXt (Liu et al., 2022) and ConvNeXt V2 (Woo et al., 2023)."""

from dataclasses import dataclass

import numpy as np

import nnkit.functions as F
import nnkit.links as L
from nnkit.core import Chain, Link, Parameter, Sequential, Variable
from nnkit.models._base import ImageClassifier
from nnkit.models._checkpoint import Checkpoint
from nnkit.models._config import timm_config
from nnkit.models._layers import ACTIVATIONS, GlobalPool, InitialWeights, Scale, conv, linear
from nnkit.models._preprocessing import published_preprocessing


@dataclass
class Config:
    """The names and defaults are those of transformers' config.json. The weights give the sizes."""

    hidden_act: str = "gelu"
    drop_path_rate: float = 0.0
    layer_norm_eps: float = 1e-12  # of the norm before the head


class ResponseNorm(Link):
    """Strengthens the channels that respond more than the others over the whole image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        with self.init_scope():
            self.gamma, self.beta = Parameter(0.0, (width, 1, 1)), Parameter(0.0, (width, 1, 1))

    def forward(self, x: Variable) -> Variable:
        response = F.norm(x, axis=(2, 3), keepdims=True)
        share = response / (F.mean(response, axis=1, keepdims=True) + 1e-6)
        return x * (1 + self.gamma * share) + self.beta


class Block(Chain):
    """A transformer's block, with a depthwise convolution in place of attention."""

    def __init__(self, width: int, is_v2: bool, eps: float, activation: str, skip: float) -> None:
        super().__init__()
        self.activation, self.skip = ACTIVATIONS[activation], skip
        with self.init_scope():
            self.depthwise = conv(width, width, 7, groups=width, bias=True)
            self.norm = channel_norm(width, eps)
            self.up = conv(width, 4 * width, 1, bias=True)
            self.response = ResponseNorm(4 * width) if is_v2 else None
            self.down = conv(4 * width, width, 1, bias=True)
            self.scale = Scale((width, 1, 1)) if not is_v2 else None

    def forward(self, x: Variable) -> Variable:
        h = self.activation(self.up(self.norm(self.depthwise(x))))
        h = self.down(self.response(h) if self.response else h)
        h = self.scale(h) if self.scale else h
        return x + (F.stochastic_depth(h, self.skip) if self.skip else h)


def channel_norm(width: int, eps: float) -> L.LayerNormalization:
    return L.LayerNormalization(width, eps, axis=1)


def patch_conv(inputs: int, outputs: int, size: int) -> L.Convolution2D:
    return L.Convolution2D(inputs, outputs, size, size, initialW=InitialWeights())


def _stem(checkpoint: Checkpoint, eps: float) -> Sequential:
    width, channels, size, _ = checkpoint.shape("stem.0.weight")
    if not checkpoint.has("stem.2"):
        return Sequential(patch_conv(channels, width, size), channel_norm(width, eps))
    wider = checkpoint.outputs("stem.1")  # timm's overlapping stem
    convs = conv(channels, width, 3, 2, bias=True), conv(width, wider, 3, 2, bias=True)
    return Sequential(*convs, channel_norm(wider, eps))


def _build(checkpoint: Checkpoint, c: Config, eps: float = 1e-6) -> ImageClassifier:
    depths = [checkpoint.count(f"stages.{i}.blocks") for i in range(checkpoint.count("stages"))]
    skips = iter(np.linspace(0, c.drop_path_rate, sum(depths)).tolist())
    is_v2 = checkpoint.has("stages.0.blocks.0.response")
    stages, names, width = [_stem(checkpoint, eps)], {}, 0
    for i, depth in enumerate(depths):
        inputs, width = width, checkpoint.outputs(f"stages.{i}.blocks.0.depthwise")
        stage = Sequential(channel_norm(inputs, eps), patch_conv(inputs, width, 2)) if i else None
        blocks = [Block(width, is_v2, eps, c.hidden_act, next(skips)) for _ in range(depth)]
        stages.append(Sequential(*([] if stage is None else [stage]), *blocks))
        names[rf"^stages\.{i}\.downsample"] = f"stages.{i + 1}.0"
        for j in range(depth):
            names[rf"^stages\.{i}\.blocks\.{j}\."] = f"stages.{i + 1}.{j + (i > 0)}."
    norm = channel_norm(width, c.layer_norm_eps)
    if checkpoint.has("norm_pre"):
        neck, names["^norm_pre"] = Sequential(norm, GlobalPool()), "neck.0"
    else:
        neck, names[r"^head\.norm"] = Sequential(GlobalPool(), norm), "neck.1"
    if hidden := checkpoint.outputs("head.pre_logits.fc"):
        neck.extend([linear(width, hidden), F.gelu])
        width, names[r"^head\.pre_logits\.fc"] = hidden, "neck.2"
    checkpoint.rename(names | {r"^stem": "stages.0", r"^head\.fc": "head"})
    model = ImageClassifier(stages, neck, width)
    if classes := checkpoint.outputs("head"):
        model.replace_head(classes)
    checkpoint.fill(model)
    return model


_NAMES = {
    r"^convnext(v2)?\.": "",
    r"^embeddings\.patch_embeddings": "stem.0",
    r"^embeddings\.layernorm": "stem.1",
    r"^encoder\.": "",
    r"downsampling_layer": "downsample",
    r"\.layers\.": ".blocks.",
    r"dwconv": "depthwise",
    r"\.layernorm": ".norm",
    r"pwconv1": "up",
    r"grn": "response",
    r"pwconv2": "down",
    r"layer_scale_parameter": "scale.weight",
    r"^layernorm": "head.norm",
    r"^classifier": "head.fc",
}


def load(checkpoint: Checkpoint) -> ImageClassifier:
    config = checkpoint.settings(Config)
    checkpoint.rename(_NAMES)
    stages = range(checkpoint.count("stages"))
    checkpoint.check_sizes(
        depths=[checkpoint.count(f"stages.{i}.blocks") for i in stages],
        hidden_sizes=[checkpoint.outputs(f"stages.{i}.blocks.0.depthwise") for i in stages],
    )
    model = _build(checkpoint, config)
    model.preprocess = published_preprocessing(checkpoint.folder)
    return model


_SIZES = "atto|femto|pico|nano|tiny|small|base|large|xlarge|xxlarge|huge"
TIMM_NAMES = rf"convnext(v2)?_({_SIZES})(_ols|_hnf|_mlp)?"
_TIMM_LAYERS = {
    r"conv_dw": "depthwise",
    r"mlp\.fc1": "up",
    r"mlp\.grn": "response",
    r"mlp\.fc2": "down",
    r"gamma": "scale.weight",
}


def load_timm(checkpoint: Checkpoint) -> ImageClassifier:
    eps = 1e-5 if "xxlarge" in checkpoint.config["architecture"] else 1e-6
    config = timm_config(checkpoint.config, shown=["depths", "dims"])
    checkpoint.rename(_TIMM_LAYERS)
    return config.apply_to(_build(checkpoint, Config(layer_norm_eps=eps), eps))
