"""Checkpoints as torchvision and timm would publish them, and what PyTorch computed from them."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import nnkit
from tests.models.weights import array_for

with np.load(Path(__file__).with_name("recorded.npz")) as file:
    RECORDED = dict(file)


def write_checkpoint(path, model, library="torchvision", without=()):
    shapes = json.loads(RECORDED[f"{model}/{library}/shapes"].item())
    names = [name for name in shapes if not name.endswith(without)]
    save_file({name: array_for(model, name, shapes[name]) for name in names}, path)
    return path


def scores(model, x):
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        return model(x).array
