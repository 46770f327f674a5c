"""EfficientNet (Tan and Le, 2019), its V2 and Lite forms, and MobileNetV3 (Howard et al., 2019).

All are stages of inverted residual blocks. An architecture's name gives its strides and
activations, and the weights give every size.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import nnkit.functions as F
import nnkit.links as L
from nnkit.core import Chain, Link, Sequential, Variable
from nnkit.models._base import ImageClassifier
from nnkit.models._checkpoint import Checkpoint
from nnkit.models._config import timm_config
from nnkit.models._layers import GlobalPool, InitialWeights, linear
from nnkit.models._names import translate

Activation = Callable[[Variable], Variable]


def hard_gate(x: Variable) -> Variable:
    return F.relu6(x + 3) / 6  # F.hard_sigmoid has another slope


@dataclass
class Design:
    strides: tuple[int, ...]  # of each stage's first block
    activation: Activation
    relu_stages: int = 0  # so many of the first stages have ReLU instead
    squeeze: Activation = F.silu
    gate: Activation = F.sigmoid


_V3 = Design((), F.hard_swish, squeeze=F.relu, gate=hard_gate)
_DESIGNS = {
    r"efficientnet_(b\d|l2)": Design((1, 2, 2, 2, 1, 2, 1), F.silu),
    r"efficientnet_lite\d|mobilenetv2_\d+d?": Design((1, 2, 2, 2, 1, 2, 1), F.relu6),
    r"efficientnet_e[sml]": Design((1, 2, 2, 2, 1, 2), F.relu),
    r"efficientnetv2_(rw_)?(b\d|[tsml]|xl)": Design((1, 2, 2, 2, 1, 2, 1), F.silu),
    r"mobilenetv3_large_\d+d?": replace(_V3, strides=(1, 2, 2, 2, 1, 2, 1), relu_stages=3),
    r"mobilenetv3_small_\d+": replace(_V3, strides=(2, 2, 2, 1, 2, 1), relu_stages=2),
    r"mobilenetv3_large_minimal_100": Design((1, 2, 2, 2, 1, 2, 1), F.relu),
    r"mobilenetv3_small_minimal_100": Design((2, 2, 2, 1, 2, 1), F.relu),
}
TIMM_NAMES = f"(tf_)?({'|'.join(_DESIGNS)})"


class SqueezeExcitation(Chain):
    """Scales each channel by a gate, which sees the means of all channels."""

    def __init__(self, width: int, narrow: int, design: Design) -> None:
        super().__init__()
        self.squeeze, self.gate = design.squeeze, design.gate
        with self.init_scope():
            self.conv_reduce, self.conv_expand = linear(width, narrow), linear(narrow, width)

    def forward(self, x: Variable) -> Variable:
        h = self.squeeze(self.conv_reduce(F.mean(x, axis=(2, 3))))
        return x * self.gate(self.conv_expand(h))[:, :, None, None]


class Residual(Sequential):
    def forward(self, *x: Variable) -> Variable:
        return x[0] + super().forward(*x)


class _Builder:
    """Makes each layer in the size of its weights, and notes what the file calls it."""

    def __init__(self, checkpoint: Checkpoint, design: Design, is_tensorflow: bool) -> None:
        self.checkpoint, self.design, self.is_tensorflow = checkpoint, design, is_tensorflow
        self.names: dict[int, str] = {}
        self.width = checkpoint.shape("conv_stem.weight")[1]  # of the latest layer's result

    def named(self, link: Link, name: str) -> Any:
        self.names[id(link)] = name
        return link

    def unit(self, conv: str, norm: str, stride: int = 1) -> list:
        """A convolution and its batch norm. TensorFlow has a padding and an eps of its own."""
        inputs = self.width
        self.width, per_group, ksize, _ = self.checkpoint.shape(f"{conv}.weight")
        pad = "same" if self.is_tensorflow and stride > 1 else ksize // 2
        groups = inputs // per_group
        layer = L.Convolution2D(
            inputs, self.width, ksize, stride, pad, True, InitialWeights(), groups=groups
        )
        batch_norm = L.BatchNormalization(self.width, eps=1e-3 if self.is_tensorflow else 1e-5)
        return [self.named(layer, conv), self.named(batch_norm, norm)]

    def block(self, name: str, stride: int, activation: Activation) -> Sequential:
        """Widens, filters, gates and narrows. Some blocks lack a step, or join the first two."""
        has, inputs = self.checkpoint.has, self.width
        if has(f"{name}.conv"):
            layers = [*self.unit(f"{name}.conv", f"{name}.bn1", stride), activation]
            is_residual = self.design.activation is F.silu and (stride, inputs) == (1, self.width)
            return (Residual if is_residual else Sequential)(*layers)
        if not has(f"{name}.conv_pwl"):
            *convs, last = "conv_dw", "conv_pw"
        elif has(f"{name}.conv_exp"):
            *convs, last = "conv_exp", "conv_pwl"
        else:
            *convs, last = "conv_pw", "conv_dw", "conv_pwl"
        layers = []
        for i, conv in enumerate(convs, 1):
            step = stride if i == len(convs) else 1
            layers += [*self.unit(f"{name}.{conv}", f"{name}.bn{i}", step), activation]
        if narrow := self.checkpoint.outputs(f"{name}.se.conv_reduce"):
            gate = SqueezeExcitation(self.width, narrow, self.design)
            layers.append(self.named(gate, f"{name}.se"))
        layers += self.unit(f"{name}.{last}", f"{name}.bn{len(convs) + 1}")
        return (Residual if (stride, inputs) == (1, self.width) else Sequential)(*layers)

    def model(self) -> ImageClassifier:
        checkpoint, design = self.checkpoint, self.design
        stages = [Sequential(*self.unit("conv_stem", "bn1", 2), design.activation)]
        for i in range(checkpoint.count("blocks")):
            activation = F.relu if i < design.relu_stages else design.activation
            strides = [design.strides[i]] + [1] * (checkpoint.count(f"blocks.{i}") - 1)
            blocks = [self.block(f"blocks.{i}.{j}", s, activation) for j, s in enumerate(strides)]
            stages.append(Sequential(*blocks))
        neck = Sequential(GlobalPool())
        if checkpoint.has("bn2"):
            stages[-1].append(Sequential(*self.unit("conv_head", "bn2"), design.activation))
        else:  # MobileNetV3 pools first
            inputs, self.width = self.width, checkpoint.outputs("conv_head")
            neck.extend([self.named(linear(inputs, self.width), "conv_head"), design.activation])
        model = ImageClassifier(stages, neck, self.width)
        if classes := checkpoint.outputs("classifier"):
            model.add_link("head", self.named(linear(self.width, classes), "classifier"))
        return model


def load_timm(checkpoint: Checkpoint) -> ImageClassifier:
    config, name = timm_config(checkpoint.config), checkpoint.config["architecture"].split(".")[0]
    design = next(d for key, d in _DESIGNS.items() if re.fullmatch(f"(tf_)?({key})", name))
    builder = _Builder(checkpoint, design, is_tensorflow=name.startswith("tf_"))
    model, names = builder.model(), builder.names
    scheme = {path[1:]: names[id(link)] for path, link in model.namedlinks() if id(link) in names}
    checkpoint.fill(model, partial(translate, scheme))
    return config.apply_to(model)
