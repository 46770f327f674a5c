"""Links, functions, models and distributions that Chainer has and nnkit leaves out."""

from nnkit.compat._layers import (  # noqa: F401
    caffe,
    connection,
    crf,
    distributions,
    googlenet,
    inception,
    resnet,
    vgg,
    vocabulary,
)
