"""``nnkit.profile`` finds the same work on a GPU as on the host."""

import numpy as np

import nnkit
from tests.core.test_profile import counts


def test_the_rows_are_those_of_the_host():
    found = []
    for device in map(nnkit.get_device, (-1, 0)):
        net = nnkit.Sequential(nnkit.links.Linear(3, 2)).to_device(device)
        optimizer = nnkit.optimizers.SGD().setup(net)
        x = device.send(np.ones((5, 3), np.float32))
        with nnkit.profile() as p:
            nnkit.functions.sum(net(x)).backward()
            optimizer.update()
        found.append(counts(p))
    assert found[0] == found[1]
    assert found[1]["/0", "MatMul", "backward"] == (1, 60)
