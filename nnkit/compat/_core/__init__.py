"""The rest of Chainer's contract for variables, graphs, links, optimizers, devices and settings."""

from nnkit.compat._core import (  # noqa: F401
    applying,
    backends,
    gradients,
    graph,
    layouts,
    links,
    loading,
    optimizers,
    residents,
    settings,
    variables,
)
