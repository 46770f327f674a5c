"""Layers that own parameters."""

from nnkit.links.activation import *
from nnkit.links.affine import *
from nnkit.links.attention import *
from nnkit.links.classifier import *
from nnkit.links.connection import *
from nnkit.links.convolution import *
from nnkit.links.linear import *
from nnkit.links.n_step import *
from nnkit.links.normalization import *
from nnkit.links.recurrent import *
from nnkit.links.sample_normalization import *
from nnkit.links.vision import *

# Each family lists its own public names, so these are all the imported ones but the modules.
__all__ = sorted(name for name, value in vars().items() if callable(value) and name[0] != "_")
