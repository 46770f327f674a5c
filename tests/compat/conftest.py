import importlib

import pytest

from nnkit.compat import _install


@pytest.fixture
def chainer():
    """The module ``chainer``, with the compatibility layer on for one test."""
    try:
        _install.install()
        yield importlib.import_module("chainer")
    finally:
        _install.uninstall()
