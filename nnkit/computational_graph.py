"""Describes the graph behind some Variables in Graphviz's language."""

from nnkit._inspect.drawing import *
from nnkit._inspect.drawing import __all__
