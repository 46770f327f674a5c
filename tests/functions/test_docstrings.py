"""Runs the examples in every docstring of the package."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest

import nnkit

ROOT = Path(nnkit.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    namespace = {"np": np, "nnkit": nnkit, "F": nnkit.functions, "L": nnkit.links}
    results = doctest.testmod(importlib.import_module(name), globs=namespace, verbose=False)
    assert results.attempted and not results.failed
