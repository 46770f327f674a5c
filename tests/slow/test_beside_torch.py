"""nnkit and PyTorch in one process, each with its own threads."""

import importlib.util

import pytest

from tests.kernels.process import output_of

TAKE_TURNS = """
import numpy as np
x, W = np.random.default_rng(0).standard_normal((2, 32, 32, 3, 3), np.float32)
torch.set_num_threads(2)
for _ in range(3):
    ours, theirs = nnkit.Variable(W), torch.tensor(W, requires_grad=True)
    nnkit.functions.sum(nnkit.functions.convolution_2d(x, ours, pad=1)).backward()
    torch.conv2d(torch.tensor(x), theirs, padding=1).sum().backward()
    print(np.allclose(ours.grad, theirs.grad.numpy(), atol=1e-3))
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("imports", ["nnkit.functions, torch", "torch, nnkit.functions"])
def test_either_may_be_imported_first(imports):
    output = output_of("-c", f"import {imports}{TAKE_TURNS}", NNKIT_NUM_THREADS="2")
    assert output.split() == ["True"] * 3
