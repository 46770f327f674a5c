"""Automatic differentiation, and the links that own parameters.

Read in this order: ``variable``, ``graph``, ``function_node``, ``backprop``, ``link``,
``transfer``. The rest can wait: ``ownership`` saves copies, ``retention`` and ``summing`` keep
gradients exact, and ``observers`` lets others watch.
"""

from nnkit.core import transfer  # noqa: F401
from nnkit.core.backprop import backward, grad
from nnkit.core.containers import Chain, ChainList
from nnkit.core.function import Function, FunctionAdapter
from nnkit.core.function_node import FunctionNode, force_backprop_mode, no_backprop_mode
from nnkit.core.hooks import FunctionHook, LinkHook
from nnkit.core.link import Link
from nnkit.core.parameter import Parameter
from nnkit.core.sequential import Sequential
from nnkit.core.variable import Variable, as_array, as_variable

__all__ = [
    "Chain",
    "ChainList",
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "Link",
    "LinkHook",
    "Parameter",
    "Sequential",
    "Variable",
    "as_array",
    "as_variable",
    "backward",
    "force_backprop_mode",
    "grad",
    "no_backprop_mode",
]
