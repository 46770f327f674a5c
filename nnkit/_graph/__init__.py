"""A trace of the ops that a model applies, and of what it computes without them."""

from nnkit._graph.array_ops import Predicate
from nnkit._graph.recorder import Recorder, Session
from nnkit._graph.sizes import Size, Undecided, is_free
from nnkit._graph.trace import Doubt, Op, Read, Trace, Value, same
from nnkit._graph.trees import leaves, mapped

__all__ = [
    "Doubt",
    "Op",
    "Predicate",
    "Read",
    "Recorder",
    "Session",
    "Size",
    "Trace",
    "Undecided",
    "Value",
    "is_free",
    "leaves",
    "mapped",
    "same",
]
