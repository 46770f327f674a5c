"""What torchvision, timm and transformers call our layers.

Each function returns, for each naming scheme, a dict from a link's path to its name there. It
covers the links under that one too, if they have the same names in both.
"""

from nnkit.core.serializer import NOTE_KEY
from nnkit.models._base import ImageClassifier

Scheme = dict[str, str]

_ARRAYS = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "avg_mean": "running_mean",
    "avg_var": "running_var",
}


def dotted(key: str) -> str | None:
    """``blocks/0/norm1/gamma`` becomes ``blocks.0.norm1.weight``, and a counter becomes None."""
    *path, array = key.split("/")
    return None if array in ("N", NOTE_KEY) else ".".join([*path, _ARRAYS.get(array, array)])


def translate(scheme: Scheme, key: str) -> str | None:
    """``stages/1/0/bn1/gamma`` becomes ``layer1.0.bn1.weight``, and a counter becomes None."""
    *path, array = key.split("/")
    if array not in _ARRAYS:
        return None
    known = next(n for n in range(len(path), 0, -1) if "/".join(path[:n]) in scheme)
    return ".".join([scheme["/".join(path[:known])], *path[known:], _ARRAYS[array]])


def resnet(model: ImageClassifier) -> list[Scheme]:
    layers = {f"stages/{i}": f"layer{i}" for i in range(1, len(model.stages))}
    torchvision = {"stages/0/conv1": "conv1", "stages/0/bn1": "bn1", **layers, "head": "fc"}
    return [torchvision, _transformers_resnet(model, "resnet."), _transformers_resnet(model, "")]


def _transformers_resnet(model: ImageClassifier, prefix: str) -> Scheme:
    units = {("stages/0/conv1", "stages/0/bn1"): "embedder.embedder"}
    for i, stage in enumerate(list(model.stages)[1:]):
        for j in range(len(stage)):
            ours, theirs = f"stages/{i + 1}/{j}", f"encoder.stages.{i}.layers.{j}"
            units[f"{ours}/downsample/0", f"{ours}/downsample/1"] = f"{theirs}.shortcut"
            for k in range(3):
                units[f"{ours}/conv{k + 1}", f"{ours}/bn{k + 1}"] = f"{theirs}.layer.{k}"
    scheme = {"head": "classifier.1"}
    for (conv, norm), unit in units.items():
        scheme |= {conv: f"{prefix}{unit}.convolution", norm: f"{prefix}{unit}.normalization"}
    return scheme


def vgg(model: ImageClassifier) -> list[Scheme]:
    convolutions, position = {}, 0
    for i, stage in enumerate(model.stages):
        for j in range(len(stage)):
            convolutions[f"stages/{i}/{j}"] = f"features.{position}"
            position += 2  # they count the ReLU
        position += 1  # and the pooling
    torchvision = {"neck/fc1": "classifier.0", "neck/fc2": "classifier.3", "head": "classifier.6"}
    timm = {"neck": "pre_logits", "head": "head.fc"}
    return [convolutions | torchvision, convolutions | timm]


def mobilenet(model: ImageClassifier) -> list[Scheme]:
    torchvision = {"stages/0": "features.0", "stages/7/1": "features.18", "head": "classifier.1"}
    timm = {"stages/0/0": "conv_stem", "stages/0/1": "bn1", "head": "classifier"}
    timm |= {"stages/7/1/0": "conv_head", "stages/7/1/1": "bn2"}
    blocks = [(i, j) for i in range(1, 8) for j in range(len(model.stages[i]))][:-1]
    for position, (i, j) in enumerate(blocks, 1):
        units = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        if model.stages[i][j].expand is None:
            units = {"depthwise": "conv_dw", "project": "conv_pw"}
        for k, (unit, convolution) in enumerate(units.items()):
            ours, theirs = f"stages/{i}/{j}/{unit}", f"features.{position}.conv"
            timm[f"{ours}/0"] = f"blocks.{i - 1}.{j}.{convolution}"
            timm[f"{ours}/1"] = f"blocks.{i - 1}.{j}.bn{k + 1}"
            if unit == "project":
                torchvision |= {f"{ours}/0": f"{theirs}.{k}", f"{ours}/1": f"{theirs}.{k + 1}"}
            else:
                torchvision[ours] = f"{theirs}.{k}"
    return [torchvision, timm]
