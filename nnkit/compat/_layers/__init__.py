"""Links, functions, models and distributions that Chainer has and nnkit leaves out."""

from nnkit.compat._layers import (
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
