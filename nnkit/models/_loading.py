"""Builds a model and fills it from a checkpoint, whichever library wrote that."""

import functools
import zipfile
from collections.abc import Callable, Container
from pathlib import Path

from nnkit import serializers
from nnkit._base.arrays import Shape
from nnkit._base.files import PathLike
from nnkit._base.numbers import integer
from nnkit.models._base import ImageClassifier
from nnkit.models._config import read_config
from nnkit.models._finding import find
from nnkit.models._layers import GlobalPool, without_drawing
from nnkit.models._names import Scheme, translate
from nnkit.serializers._mismatch import MismatchError
from nnkit.serializers._stored import parsing
from nnkit.serializers._undo import disposable
from nnkit.serializers.npz import contents_of
from nnkit.serializers.safetensors import open_safetensors

Weights = PathLike | None
Shapes = dict[str, Shape]


def build(
    name: str,
    make: Callable[[Shapes], ImageClassifier],
    schemes: Callable[[ImageClassifier], list[Scheme]],
    weights: Weights,
    num_classes: int | None,
) -> ImageClassifier:
    """``make`` takes the shapes in the checkpoint, and returns the model without its head."""
    if num_classes is not None:
        num_classes = integer(name, "num_classes", num_classes, minimum=1)
    if weights is None:
        model = make({})
        model.replace_head(num_classes or 1000)
        return model

    path, folder = find(weights)
    config = read_config(folder, name) if folder else None
    shapes = _shapes_in(path)
    with without_drawing():
        model = make(shapes)
        if config is not None:
            config.apply_to(model)
        for kind in GlobalPool.KINDS:
            if f"neck/{kind}_pooling" in shapes and isinstance(model.neck, GlobalPool):
                model.neck.kind = kind
        names = best_naming(model, schemes(model), shapes)
        saved_classes = (shapes.get(names("head/W") or "") or (0,))[0]
        if saved_classes:
            model.replace_head(saved_classes)
    try:
        with disposable(model):
            if _is_npz(path):
                serializers.load_npz(path, model)
            else:
                serializers.load_safetensors(path, model, names, ignore_names=_is_counter)
    except MismatchError as error:
        details = [line for line in str(error).splitlines() if line[0] == " " or line[-1] == ":"]
        advice = f"{weights} does not hold a {name}. Call the function of its own architecture."
        if all(key.startswith(("predictor", "_")) for key in shapes):
            advice = f"{weights} holds a Classifier. Save its .predictor, which is the {name}."
        raise MismatchError("\n".join([advice, *details])) from None
    if not saved_classes and num_classes is None:
        raise ValueError(f"{weights} has no head. Pass num_classes= for a new one.")
    if num_classes is not None and num_classes != saved_classes:
        model.replace_head(num_classes)
    return model


def _is_counter(name: str) -> bool:
    return name.endswith(".num_batches_tracked")


def best_naming(
    model: ImageClassifier, schemes: list[Scheme], found: Container[str]
) -> Callable[[str], str | None]:
    """Returns the naming, our own or one of ``schemes``, that finds the most in the file."""
    namings: list[Callable[[str], str | None]] = [functools.partial(translate, s) for s in schemes]
    keys = [path[1:] for path, _ in model.namedparams()]
    return max([*namings, str], key=lambda names: sum(names(key) in found for key in keys))


def _is_npz(path: Path) -> bool:
    with open(path, "rb") as file:
        if file.read(4) != b"PK\3\4":
            return False
    with parsing(str(path)), zipfile.ZipFile(path) as archive:  # PyTorch's pickles are zipped too
        return any(name.endswith(".npy") for name in archive.namelist())


def _shapes_in(path: Path) -> Shapes:
    if _is_npz(path):
        with parsing(str(path)), zipfile.ZipFile(path) as archive:
            return {key: stored.shape for key, stored in contents_of(archive).items() if stored}
    with open_safetensors(path) as contents:
        return {name: stored.shape for name, stored in contents.items() if stored}
