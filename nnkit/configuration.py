"""Settings that change how ops run: process-wide defaults with per-thread overrides."""

from nnkit._base.configuration import *
from nnkit._base.configuration import __all__
