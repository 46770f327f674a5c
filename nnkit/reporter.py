"""Lets code deep inside a model hand values, such as its loss, to whoever runs it."""

from nnkit.core.reporter import *
from nnkit.core.reporter import __all__
