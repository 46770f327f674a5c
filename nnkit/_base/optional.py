"""Imports an optional package at the moment when it is needed."""

import importlib
from typing import Any

# Where the name on PyPI is not the module's.
_PACKAGES = {"PIL": "pillow", "huggingface_hub": "huggingface-hub", "ml_dtypes": "ml-dtypes"}


def require(module: str, purpose: str) -> Any:
    """Returns ``module``, or raises an ImportError that names ``purpose`` and what to install."""
    top = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != top:
            raise
        package = _PACKAGES.get(top, top)
        raise ModuleNotFoundError(
            f"{purpose} needs {package}, which is not installed. Run `pip install {package}`.",
            name=top,
        ) from None
