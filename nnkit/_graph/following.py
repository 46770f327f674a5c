"""Compiled inference for a link that may be trained or loaded between any two calls."""

import weakref
from collections.abc import Callable
from typing import Any

from nnkit._graph import objects
from nnkit._graph.arguments import handed_over
from nnkit._graph.compiled import CompiledModel, evaluating
from nnkit._graph.snapshot import is_copy
from nnkit.core import Link

_latest: weakref.WeakKeyDictionary[Link, CompiledModel] = weakref.WeakKeyDictionary()


def up_to_date(model: Link) -> Callable[..., Any]:
    """Returns the model compiled with the weights that it has now.

    NumPy does not say when an array is written to, so this compares them all with the copies.
    """
    if any(link._local_hooks or objects.is_users(type(link).__module__) for link in model.links()):
        # Hooks and subclasses may expect to run on the model itself.
        return evaluating()(lambda *args, **kwargs: handed_over(model(*args, **kwargs)))
    compiled = _latest.get(model)
    if compiled is None or not is_copy(model, compiled._private_model()):
        compiled = None  # the old weights go before the new are copied
        _latest.pop(model, None)
        compiled = _latest[model] = CompiledModel(model)
    return compiled
