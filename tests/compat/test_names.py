"""The names that public Chainer programs use are all there."""

import functools
from pathlib import Path

import numpy as np

from nnkit.compat import _names

LINES = (Path(__file__).parent / "required_names.txt").read_text().splitlines()
NAMES = [name for line in LINES if not line.startswith("#") for name in line.split()]
MODULES = {
    "F": "functions",
    "L": "links",
    "extensions": "training.extensions",
    "triggers": "training.triggers",
}
# Methods that belong to a relative of the class that they are listed under.
OWNERS = {
    "Function.get_retained_inputs": "FunctionNode",
    "Link.reset_state": "LSTM",
    "Link.start_finetuning": "BatchNormalization",
}


def instances(chainer, out):
    model = chainer.Chain()
    with model.init_scope():
        model.layer = chainer.links.Linear(2, 2)
    optimizer = chainer.optimizers.SGD()
    optimizer.setup(model)
    iterator = chainer.iterators.SerialIterator(np.ones((2, 2), "f"), 1)
    updater = chainer.training.StandardUpdater(iterator, optimizer)
    return {
        "BatchNormalization": chainer.links.BatchNormalization(2),
        "Function": chainer.Function(),
        "FunctionNode": chainer.FunctionNode(),
        "Iterator": iterator,
        "Link": model,
        "LSTM": chainer.links.LSTM(2, 2),
        "Optimizer": optimizer,
        "Trainer": chainer.training.Trainer(updater, (1, "epoch"), out=str(out)),
        "Updater": updater,
        "Variable": model.layer.W,
    }


def missing(chainer, names, out):
    objects = instances(chainer, out)
    for name in names:
        head, *rest = name.split(".")
        if head in objects:
            found = hasattr(objects[OWNERS.get(name, head)], *rest)
        else:
            *path, last = rest if head == "chainer" else MODULES.get(head, head).split(".") + rest
            module = functools.reduce(lambda owner, part: getattr(owner, part, None), path, chainer)
            found = last in dir(module) or hasattr(module, last)  # dir does not import CuPy
            fault = _names.fault_of(".".join(["chainer", *path, last]))
            found = found and (fault is None or "caffe" in name)
        if not found:
            yield name


def test_every_required_name_is_there(chainer, tmp_path):
    assert len(NAMES) > 250
    assert list(missing(chainer, NAMES, tmp_path)) == []


def test_a_missing_name_is_noticed(chainer, tmp_path):
    names = ["F.nothing", "Link.nothing", "chainer.nothing", "nothing.Link"]
    assert list(missing(chainer, names, tmp_path)) == names


def test_caffe_exists_only_to_say_that_it_is_unsupported(chainer):
    for name in "chainer.links.caffe.CaffeFunction", "chainer.exporters.caffe.export":
        assert _names.fault_of(name).startswith(f"nnkit does not support {name}: ")
