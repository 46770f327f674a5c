"""Loads a published model, whatever its architecture."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nnkit._base.files import PathLike
from nnkit._base.numbers import integer, must_be
from nnkit.models import bert, convnext, efficientnet, gpt2, llama, resnet, vgg, vit
from nnkit.models._checkpoint import Checkpoint, open_checkpoint, unsupported
from nnkit.models._finding import CONFIG, WEIGHTS, Folder, locate
from nnkit.models._layers import without_drawing
from nnkit.serializers._mismatch import MismatchError

__all__ = ["from_pretrained"]

Loader = Callable[[Checkpoint], Any]

_BY_MODEL_TYPE: dict[str, Loader] = {  # as transformers writes it
    **dict.fromkeys(["bert", "roberta", "xlm-roberta", "camembert"], bert.load),
    "gpt2": gpt2.load,
    "llama": llama.load,
    **dict.fromkeys(["vit", "dinov2"], vit.load),
    **dict.fromkeys(["convnext", "convnextv2"], convnext.load),
    "resnet": resnet.load,
}
_BY_ARCHITECTURE: dict[str, Loader] = {  # as timm writes it
    family.TIMM_NAMES: family.load_timm for family in (vit, convnext, efficientnet, resnet, vgg)
}


def from_pretrained(id_or_folder: PathLike, num_classes: int | None = None) -> Any:
    """Builds the network that a ``config.json`` describes, and loads its weights.

    The model is in evaluation mode. Call ``model.train()`` before fine-tuning it.

    Args:
        id_or_folder: A Hugging Face id, which is downloaded once and cached, or a folder that
            transformers or timm saved, with single or sharded safetensors.
        num_classes: If given, the model classifies into so many classes. It gets a new head,
            unless the weights have one of that size.

    Returns:
        A ``TextEncoder`` for BERT and RoBERTa, a ``LanguageModel`` for GPT-2 and Llama, and
        otherwise an ``ImageClassifier``.
    """
    op = "from_pretrained"
    if not isinstance(id_or_folder, str | os.PathLike):
        raise TypeError(must_be(op, "id_or_folder", "a hub id or a folder", id_or_folder))
    if num_classes is not None:
        num_classes = integer(op, "num_classes", num_classes, minimum=1)
    folder = locate(id_or_folder)
    if isinstance(folder, Path):
        if folder.name not in (WEIGHTS, CONFIG):
            raise ValueError(f"{op}: {folder} is a file. Give a folder with {CONFIG} and weights.")
        folder = Folder(str(folder.parent))
    if (config := folder.json(CONFIG)) is None:
        raise FileNotFoundError(f"{folder.name} has no {CONFIG} to tell its architecture.")
    try:
        load = _loader(config)
        with open_checkpoint(folder, config) as checkpoint, without_drawing():
            model = load(checkpoint)
        model.classes = _classes(config, model.num_classes)
    except MismatchError as error:
        raise MismatchError(f"Cannot load {folder.name}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"a JSON file lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot load {folder.name}: {reason}") from error
    if num_classes not in (None, model.num_classes):
        model.replace_head(num_classes)
    return model.eval()


def _loader(config: dict[str, Any]) -> Loader:
    if config.get("quantization_config"):
        raise unsupported("quantized weights")
    if architecture := config.get("architecture"):
        for pattern, load in _BY_ARCHITECTURE.items():
            if re.fullmatch(pattern, architecture.split(".")[0]):
                return load
        raise unsupported(f"timm's architecture {architecture}")
    if (kind := config.get("model_type")) not in _BY_MODEL_TYPE:
        raise ValueError(
            f"its model_type is {kind!r}, and nnkit has only {', '.join(_BY_MODEL_TYPE)}. For "
            f"another, write the network and fill it with serializers.load_safetensors."
        )
    return _BY_MODEL_TYPE[kind]


def _classes(config: dict[str, Any], count: int | None) -> list[str] | None:
    labels = config.get("id2label") or {}
    names = [labels.get(str(i)) for i in range(len(labels))] or config.get("label_names") or []
    return list(map(str, names)) if len(names) == count else None
