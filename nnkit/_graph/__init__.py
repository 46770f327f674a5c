"""A trace of the ops that a model applies, and of what it computes without them."""

from nnkit._graph.array_ops import Predicate
from nnkit._graph.recorder import Recorder, Session
from nnkit._graph.sizes import indexed_axes
from nnkit._graph.trace import Op, Read, Trace, Value, same
from nnkit._graph.trees import leaves, mapped

__all__ = [
    "Op",
    "Predicate",
    "Read",
    "Recorder",
    "Session",
    "Trace",
    "Value",
    "indexed_axes",
    "leaves",
    "mapped",
    "same",
]
