"""A define-by-run neural network toolkit with fast CPU kernels and Chainer's API."""

import importlib
from typing import TYPE_CHECKING

from nnkit import backend, configuration, functions, initializers, reporter, serializer
from nnkit._base.configuration import (
    config,
    get_dtype,
    global_config,
    is_debug,
    set_debug,
    using_config,
)
from nnkit._base.devices import get_device, using_device
from nnkit._base.version import __version__
from nnkit._kernels import get_num_threads, set_num_threads
from nnkit.core import (
    Chain,
    ChainList,
    Function,
    FunctionAdapter,
    FunctionHook,
    FunctionNode,
    Link,
    LinkHook,
    Parameter,
    Sequential,
    Variable,
    as_array,
    as_variable,
    backward,
    force_backprop_mode,
    grad,
    no_backprop_mode,
)
from nnkit.core.initializers import Initializer
from nnkit.core.reporter import (
    DictSummary,
    Reporter,
    Summary,
    get_current_reporter,
    report,
    report_scope,
)
from nnkit.core.serializer import AbstractSerializer, Deserializer, Serializer

if TYPE_CHECKING:
    from nnkit import (
        computational_graph,
        cuda,
        dataset,
        datasets,
        distributed,
        gradient_check,
        iterators,
        links,
        models,
        onnx,
        ops,
        optimizer,
        optimizer_hooks,
        optimizers,
        serializers,
        training,
        transforms,
        utils,
    )
    from nnkit._graph.compiled import compile_inference
    from nnkit._inspect.capture import capture
    from nnkit._inspect.profile import Profile, profile
    from nnkit._inspect.summary import summary
    from nnkit.optimizer import GradientMethod, Optimizer, UpdateRule

__all__ = [
    "AbstractSerializer",
    "Chain",
    "ChainList",
    "Deserializer",
    "DictSummary",
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "GradientMethod",
    "Initializer",
    "Link",
    "LinkHook",
    "Optimizer",
    "Parameter",
    "Profile",
    "Reporter",
    "Sequential",
    "Serializer",
    "Summary",
    "UpdateRule",
    "Variable",
    "__version__",
    "as_array",
    "as_variable",
    "backend",
    "backward",
    "capture",
    "compile_inference",
    "computational_graph",
    "config",
    "configuration",
    "cuda",
    "dataset",
    "datasets",
    "distributed",
    "force_backprop_mode",
    "functions",
    "get_current_reporter",
    "get_device",
    "get_dtype",
    "get_num_threads",
    "global_config",
    "grad",
    "gradient_check",
    "initializers",
    "is_debug",
    "iterators",
    "links",
    "models",
    "no_backprop_mode",
    "onnx",
    "ops",
    "optimizer",
    "optimizer_hooks",
    "optimizers",
    "profile",
    "report",
    "report_scope",
    "reporter",
    "serializer",
    "serializers",
    "set_debug",
    "set_num_threads",
    "summary",
    "training",
    "transforms",
    "using_config",
    "using_device",
    "utils",
]

# Imported at first use. ``functions`` cannot wait, because it gives Variable its operators.
_LAZY_MODULES = (
    "computational_graph",
    "cuda",
    "dataset",
    "datasets",
    "distributed",
    "gradient_check",
    "iterators",
    "links",
    "models",
    "onnx",
    "ops",
    "optimizer",
    "optimizer_hooks",
    "optimizers",
    "serializers",
    "training",
    "transforms",
    "utils",
)
_LAZY_NAMES = {
    "GradientMethod": "optimizer",
    "Optimizer": "optimizer",
    "Profile": "_inspect.profile",
    "UpdateRule": "optimizer",
    "capture": "_inspect.capture",
    "compile_inference": "_graph.compiled",
    "profile": "_inspect.profile",
    "summary": "_inspect.summary",
}


def __getattr__(name: str) -> object:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES, *_LAZY_NAMES})
