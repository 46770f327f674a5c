"""Differentiable functions. Each takes Variables or arrays, and returns Variables."""

from nnkit.functions import _operators
from nnkit.functions.activation import *
from nnkit.functions.adaptive_pooling import *
from nnkit.functions.arithmetic import *
from nnkit.functions.array import *
from nnkit.functions.attention import *
from nnkit.functions.columns import *
from nnkit.functions.connection import *
from nnkit.functions.contraction import *
from nnkit.functions.convolution import *
from nnkit.functions.ctc import *
from nnkit.functions.dice import *
from nnkit.functions.elementwise import *
from nnkit.functions.expanding import *
from nnkit.functions.exponential import *
from nnkit.functions.extrema import *
from nnkit.functions.forget import *
from nnkit.functions.indexing import *
from nnkit.functions.inverses import *
from nnkit.functions.joining import *
from nnkit.functions.linear_algebra import *
from nnkit.functions.logic import *
from nnkit.functions.loss import *
from nnkit.functions.magnitudes import *
from nnkit.functions.n_step import *
from nnkit.functions.noise import *
from nnkit.functions.normalization import *
from nnkit.functions.pooling import *
from nnkit.functions.rearranging import *
from nnkit.functions.recurrent import *
from nnkit.functions.reduction import *
from nnkit.functions.regression_loss import *
from nnkit.functions.resize import *
from nnkit.functions.roi import *
from nnkit.functions.rotary import *
from nnkit.functions.sample_normalization import *
from nnkit.functions.sampling import *
from nnkit.functions.softmax import *
from nnkit.functions.sorting import *
from nnkit.functions.sparse import *
from nnkit.functions.trigonometric import *

# Each family lists its own public names, so these are all the imported ones but the modules.
__all__ = sorted(name for name, value in vars().items() if callable(value) and name[0] != "_")
