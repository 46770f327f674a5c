"""The inference benchmark's nets in nnkit, with weights of the scale that trained ones have."""

import numpy as np

import nnkit
import nnkit.links as L
from benchmarks import nnkit_nets
from benchmarks.inference_workloads import Inference


def new_net(workload: Inference) -> nnkit.Link:
    make = getattr(nnkit_nets, workload.net, None) or getattr(nnkit.models, workload.net)
    return make(**workload.sizes)


def build_net(workload: Inference) -> nnkit.Link:
    """Returns the net, with the same weights each time. Call it in evaluation mode."""
    np.random.seed(0)
    net = new_net(workload)
    for param in net.params():
        if param.name != "W":  # a runtime could drop a bias of zeros or a scale of ones
            param.array += np.random.normal(0, 0.1, param.shape)
    # Statistics of real activations keep every layer's output near unit scale.
    if norms := [link for link in net.links() if isinstance(link, L.BatchNormalization)]:
        for norm in norms:
            norm.decay = 0
        with nnkit.using_config("train", True), nnkit.no_backprop_mode():
            net(*workload.inputs(2))
    return net
