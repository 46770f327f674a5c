"""Reads the config.json that timm publishes beside a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnkit._base.numbers import fraction
from nnkit.models._base import ImageClassifier
from nnkit.models._finding import CONFIG, Folder
from nnkit.models._layers import GlobalPool
from nnkit.models._preprocessing import preprocessing, published_preprocessing
from nnkit.serializers._mismatch import MismatchError
from nnkit.transforms import Compose

_SHOWN_BY_THE_WEIGHTS = {"in_chans", "num_classes"}
_ONLY_FOR_TRAINING = {"drop_block_rate", "drop_path_rate", "zero_init_last"}

# timm's other arguments, with the values for which its model is ours. None always means those.
_RESNET: dict[str, list[Any]] = {
    "act_layer": ["relu"],
    "avg_down": [False],
    "base_width": [64],
    "block_args": [{}],
    "block_reduce_first": [1],
    "cardinality": [1],
    "down_kernel_size": [1],
    "norm_layer": ["batchnorm", "batchnorm2d"],
    "replace_stem_pool": [False],
    "stem_type": [""],
    "stem_width": [64],
}
_MOBILENET: dict[str, list[Any]] = {
    "act_layer": ["relu6"],
    "bn_eps": [1e-5],
    "bn_momentum": [0.1],
    "norm_layer": ["batchnorm", "batchnorm2d"],
    "pad_type": [""],
}
_VGG: dict[str, list[Any]] = {"act_layer": ["relu"], "mlp_ratio": [1]}
FIXED = {"resnet": _RESNET, "mobilenet_v2": _MOBILENET, "vgg16": _VGG}
# The same for transformers' ResNet.
PLAIN_RESNET = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


@dataclass
class Config:
    """What a config.json says beyond the weights."""

    preprocess: Compose
    pooling: str
    dropout: float | None

    def apply_to(self, model: ImageClassifier) -> ImageClassifier:
        model.preprocess = self.preprocess
        for link in model.neck.links():
            if isinstance(link, GlobalPool):
                link.kind = self.pooling
        if self.dropout is not None:
            model.dropout = self.dropout
        return model


def read_config(folder: Folder, name: str) -> Config | None:
    """Returns the settings for the model ``name``, or raises an error if it cannot have them."""
    if (config := folder.json(CONFIG)) is None:
        return None
    path, architecture = folder.file(CONFIG), config.get("architecture")
    try:
        if not architecture and (kind := config.get("model_type")):
            if kind == "resnet" and all(config.get(k, v) == v for k, v in PLAIN_RESNET.items()):
                return Config(published_preprocessing(folder), "avg", None)
            architecture = f"{kind} for from_pretrained"
        # Variants such as resnetblur50 have the very same arrays, and compute something else.
        if not architecture or name.replace("_", "") in architecture.split(".")[0].split("_"):
            poolings = ["avg"] if name == "vgg16" else GlobalPool.KINDS
            return timm_config(config, FIXED.get(name, FIXED["resnet"]), poolings, name=name)
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot use {path}: {error}") from error
    raise MismatchError(f"{path} says that these weights are a {architecture}, not a {name}.")


def timm_config(
    config: dict[str, Any],
    fixed: dict[str, list[Any]] | None = None,
    poolings: Sequence[str] = GlobalPool.KINDS,
    shown: Sequence[str] = (),
    name: str | None = None,
) -> Config:
    """``fixed`` gives the values that timm's arguments may have. The weights show the ``shown``."""
    name = name or config["architecture"]
    given = {"global_pool": config.get("global_pool")} | (config.get("model_args") or {})
    arguments = {key: value for key, value in given.items() if value is not None}
    allowed: dict[str, list[Any]] = {"output_stride": [32], "global_pool": list(poolings)}
    allowed |= fixed or {}
    unchecked = {*_SHOWN_BY_THE_WEIGHTS, *shown, *_ONLY_FOR_TRAINING, "drop_rate"}
    others = [
        f"{key}={value!r}"
        for key, value in arguments.items()
        if key not in unchecked and value not in allowed.get(key, [])
    ]
    if others:
        raise ValueError(
            f"it describes a {name} with {', '.join(others)}, which nnkit cannot build. Use a "
            f"checkpoint of the plain {name}, or write that network and fill it with "
            f"serializers.load_safetensors."
        )
    dropout = arguments.get("drop_rate")
    if dropout is not None:
        fraction("model_args", "drop_rate", dropout)
    # The older form is flat: the whole file is the pretrained_cfg.
    preprocess = preprocessing(config.get("pretrained_cfg") or config, arguments.get("in_chans"))
    return Config(preprocess, arguments.get("global_pool", "avg"), dropout)
