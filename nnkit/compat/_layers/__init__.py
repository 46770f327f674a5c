"""Links, hooks, optimizers, models and distributions that Chainer has and nnkit leaves out."""

from nnkit.compat._layers import (  # noqa: F401
    caffe,
    cells,
    connection,
    crf,
    distributions,
    googlenet,
    inception,
    normalization,
    optimizers,
    precision,
    profiling,
    refusals,
    resnet,
    vgg,
    vocabulary,
    weight_hooks,
)
